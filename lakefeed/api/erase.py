"""`erase` and `erase --check`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.erase import job
from lakefeed.erase.base import Keys, Place
from lakefeed.erase.check import count_earlier_bounds, count_left_over, unknown_files
from lakefeed.erase.masking import job as masking
from lakefeed.erase.masking.change import MaskChange, find_change
from lakefeed.erase.masking.refusals import require_possible
from lakefeed.erase.outside import still_in_source, unread_records
from lakefeed.erase.places import places_of
from lakefeed.erase.report import EraseCheck, EraseReport
from lakefeed.erase.selection import Selection, Selector
from lakefeed.erase.stored_table import StoredTable
from lakefeed.errors import Conflict, NotReady, UsageError
from lakefeed.lake.erasures import ErasureUnfinished, Receipt, last_erasure, receipts, unfinished_erasure
from lakefeed.lake.store import Store

_LISTED_KEYS = 1000


def erase(
    config: Config,
    table: Table,
    where: str | None,
    key_file: str | Path | None,
    *,
    remove_trace: bool,
    dry_run: bool,
    consent: Callable[[EraseReport], None],
) -> EraseReport:
    store, selects = Store(config.lake), _selects(where, key_file)
    finished: list[Receipt | None] = []

    def preview() -> tuple[EraseReport, Keys | None]:
        if not dry_run and job.has_work_left(store, table.name):
            with job.erase_lock(store, table.name) as require_lock:
                finished.append(job.finish(config, store, table, require_lock))
        report, keys = EraseReport(table.name, resumed=next(filter(None, finished), None)), None
        with _searching(config, store, table) as (stored, places):
            if selects:
                selection = _select(stored, places, where, key_file)
                _describe(report, stored, places, selection)
                keys = selection.keys
            if remove_trace:
                report.traces = [trace for place in places for trace in place.traces()]
        return report, keys

    if dry_run and unfinished_erasure(store, table.name):
        raise ErasureUnfinished(table.name)
    report, keys = job.despite_other_writers(preview)
    if dry_run or not (keys or report.traces):
        return report

    seen = last_erasure(store, table.name)
    consent(report)
    with job.erase_lock(store, table.name) as require_lock:
        report.resumed = job.finish(config, store, table, require_lock) or report.resumed
        if keys and last_erasure(store, table.name) != seen:  # Another erasure came first, perhaps of the same keys.
            report.counts = _counts(places_of(StoredTable(config, store, table)), keys)
        job.begin(store, report, keys, remove_trace=remove_trace)
        report.receipt, report.done = job.finish(config, store, table, require_lock), True
    return report


def mask_stored_values(
    config: Config, table: Table, *, dry_run: bool, consent: Callable[[EraseReport], None]
) -> EraseReport:
    store, resumed = Store(config.lake), None
    if unfinished_erasure(store, table.name) and dry_run:
        raise ErasureUnfinished(table.name)
    if job.has_work_left(store, table.name) and not dry_run:
        with job.erase_lock(store, table.name) as require_lock:
            resumed = job.finish(config, store, table, require_lock)
    _require_mask(table)

    def preview() -> tuple[EraseReport, MaskChange]:
        with _searching(config, store, table) as (stored, _):
            require_possible(stored, change := find_change(stored))
            counts = masking.count_unmasked(stored, change)
            notes = list(masking.consequences(stored, counts))
        return EraseReport(table.name, counts=counts, notes=notes, masked=masking.described(change.record)), change

    report, _ = job.despite_other_writers(preview)
    if not dry_run and any(report.counts.values()):
        consent(report)
        with job.erase_lock(store, table.name) as require_lock:
            resumed = job.finish(config, store, table, require_lock) or resumed
            report, change = job.despite_other_writers(preview)  # The table has gone on during the question.
            masking.begin(store, report, change)
            report.receipt, report.done = job.finish(config, store, table, require_lock), True
    report.resumed = resumed
    return report


def _require_mask(table: Table) -> None:
    if not (table.mask and (table.mask.drop or table.mask.hash)):
        raise UsageError(f"{table.name} has no `mask` to apply.", "Set one in the config first. It cannot be undone.")


def check(
    config: Config, table: Table, where: str | None, key_file: str | Path | None, *, of_mask: bool = False
) -> EraseCheck:
    """A mask that has been applied is checked even without `of_mask`."""
    store, selects = Store(config.lake), _selects(where, key_file)

    def search() -> EraseCheck:
        report = EraseCheck(table.name, unknown_files=unknown_files(store, table.name))
        report.receipts, report.unfinished = receipts(store, table.name), job.has_work_left(store, table.name)
        if not report.unfinished:
            with _searching(config, store, table) as (stored, places):
                if selects:
                    selection = _select(stored, places, where, key_file)
                    report.found, report.warnings = _counts(places, selection.keys), selection.warnings
                if report.receipts and stored.columns:
                    report.left_over = {place.name: count_left_over(stored, place) for place in places}
                report.left_over |= count_earlier_bounds(store, table.name)
                if table.mask and (of_mask or any(receipt.masked for receipt in report.receipts)):
                    report.unmasked = masking.count_unmasked(stored, find_change(stored))
                report.traces = [trace for place in places for trace in place.traces()]
        report.clean = report.failure() is None
        return report

    return job.despite_other_writers(search)


@contextmanager
def _searching(config: Config, store: Store, table: Table) -> Iterator[tuple[StoredTable, list[Place]]]:
    """Raises `Conflict` if another erasure began meanwhile, since the search may have read half-rewritten files."""
    seen, stored = last_erasure(store, table.name), StoredTable(config, store, table)
    try:
        yield stored, places_of(stored)
    finally:
        if last_erasure(store, table.name) != seen or (seen and not seen.finished):
            raise Conflict(f"Another erasure of {table.name} ran during the search.", "Try again.")


def _selects(where: str | None, key_file: str | Path | None) -> bool:
    if where is not None and key_file is not None:
        raise UsageError("--where and --keys each choose the rows.", "Run the command once for each.")
    if not isinstance(key_file, str | Path | None):
        raise UsageError("`keys` is the path of a file.", "Write the keys into one, or use `where`.")
    return where is not None or key_file is not None


def _select(stored: StoredTable, places: Sequence[Place], where: str | None, key_file: str | Path | None) -> Selection:
    if not stored.columns:
        raise NotReady(
            f"The lake has no row of {stored.name} that shows its columns.",
            f"Run `lakefeed ingest --drain` first. `lakefeed drop {stored.name}` removes all that it does have.",
        )
    selector = Selector(stored, places)
    selection = selector.by_condition(where or "") if key_file is None else selector.by_file(Path(key_file))
    for place in places if selection.keys else ():
        selection.keys = place.widen(selection.keys)
    return selection


def _counts(places: Sequence[Place], keys: Keys) -> dict[str, int]:
    return {place.name: place.count(keys) if keys else 0 for place in places}


def _describe(report: EraseReport, stored: StoredTable, places: Sequence[Place], selection: Selection) -> None:
    keys = selection.keys
    report.keys, report.counts = len(selection.matched), _counts(places, keys)
    report.unmatched, report.warnings = selection.unmatched.to_pylist(), [*selection.warnings, *unread_records(stored)]
    if not keys:
        return
    for place in places:
        place.require_removable(keys)
        report.notes += place.notes(keys)
    held, warnings = still_in_source(stored, keys)
    report.in_source, report.keys_in_source = len(held), held.slice(0, _LISTED_KEYS).to_pylist()
    report.warnings += warnings
    repeated = "SELECT * EXCLUDE (_shard), count(*) FROM given GROUP BY ALL HAVING count(*) > 1"
    if stored.key and (shared := len(sql.over(stored.connection, selection.matched, repeated))):
        report.warnings.append(
            f"{shared:,} of the keys match in more than one shard, where they may be different people's. "
            "`_shard`, in the condition or as a column of the file, chooses one."
        )
    if unknown := unknown_files(stored.store, stored.name):
        report.warnings.append(f"Files that lakefeed did not write stay as they are, such as {unknown[0]}.")
