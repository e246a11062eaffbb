"""The steps of an erasure. Each is safe to repeat, so one that was cut short simply goes through them again.

1. `begin` stores the keys in one file. From then on, other jobs wait at their `ErasureFence`.
2. Each place fences off the writers that began earlier.
3. Each place removes the keys, upstream first, until a search of all of them finds nothing.
4. The receipt is stored, and the manifests of Iceberg tables lose their bounds.
5. One write removes the stored keys and lets the other jobs go on.
"""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from lakefeed import clock, retry
from lakefeed.catalogs import catalogs_of
from lakefeed.catalogs.iceberg.catalog import EarlierManifests
from lakefeed.config import Config, Table
from lakefeed.erase.base import Erasure, Keys, Place
from lakefeed.erase.masking import job as masking
from lakefeed.erase.places import places_of
from lakefeed.erase.report import EraseReport
from lakefeed.erase.stored_table import StoredTable
from lakefeed.errors import LakefeedError, NotReady, explained, is_failed_read
from lakefeed.lake import paths
from lakefeed.lake.erasures import LastErasure, Receipt, receipts, unfinished_erasure
from lakefeed.lake.locks import take_lock
from lakefeed.lake.store import Store
from lakefeed.storage.base import LockTaken
from lakefeed.table_models import model_of
from lakefeed.temp_folders import remove_abandoned

_log = logging.getLogger(__name__)
_ROUNDS = 5

T = TypeVar("T")
RequireLock = Callable[[], None]


@contextmanager
def erase_lock(store: Store, table: str, *, wait: bool = True) -> Iterator[RequireLock]:
    """Gives a function that raises if the lock was lost. Without `wait`, it raises `LockTaken` if another holds it."""
    with ExitStack() as stack:
        seconds = math.inf if wait else 0
        holds = take_lock(store, paths.erase_folder(table), stack, threading.Event(), wait_seconds=seconds)

        def require_lock() -> None:
            if not holds():
                raise NotReady(f"The erasure of {table} lost its lock.")

        yield require_lock


def begin(store: Store, report: EraseReport, keys: Keys | None, *, remove_trace: bool) -> None:
    """Needs the lock, and no unfinished erasure."""
    last = LastErasure(paths.fresh_name("erasure"), clock.now_ms(), remove_trace=remove_trace)
    last.keys, last.counts, last.notes = report.keys, report.counts, report.notes
    if keys:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, keys.rows.schema) as writer:
            writer.write_table(keys.rows)
        last.key_rows = sink.getvalue().to_pybytes()
    store.write_document(paths.last_erasure(report.table), last)


def finish(config: Config, store: Store, table: Table, require_lock: RequireLock) -> Receipt | None:
    """Does the rest of the unfinished erasure, if there is one. One that removes only the trace has no receipt."""
    store.delete(_drafts(store, table.name))
    if (last := unfinished_erasure(store, table.name)) is None:
        return None
    try:
        _do_steps(StoredTable(config, store, table), last, require_lock)
    except Exception as error:
        _log.debug("erase failed", exc_info=True)
        failure = explained(error)
        fix = f"{failure.fix} The erasure has begun, and other jobs wait until `lakefeed erase {table.name}` ends it."
        failure.fix = fix.strip()
        raise failure from None
    _sync_catalogs(config, store, table)
    return store.read_document(paths.erasure_receipt(table.name, last.id), Receipt)


def _do_steps(stored: StoredTable, last: LastErasure, require_lock: RequireLock) -> None:
    store, table = stored.store, stored.table
    places, receipt_path = places_of(stored), paths.erasure_receipt(table.name, last.id)
    remove_abandoned(stored.config.merge.temp_dir)
    if last.key_rows and store.read(receipt_path) is None:
        erasure = Erasure(last.id, last.started_ms, _stored_keys(stored, last))
        despite_other_writers(lambda: _remove(places, erasure, require_lock))
        traces = [trace for place in places for trace in place.traces()]
        require_lock()
        receipt = Receipt(last.id, table.name, last.started_ms, clock.now_ms(), last.keys, last.counts, traces)
        store.write_document(receipt_path, replace(receipt, notes=last.notes))
    if last.mask and store.read(receipt_path) is None:
        despite_other_writers(lambda: masking.apply(stored, last, require_lock))
        receipt = Receipt(last.id, table.name, last.started_ms, clock.now_ms(), 0, last.counts, notes=last.notes)
        store.write_document(receipt_path, replace(receipt, masked=masking.described(last.mask)))
    if last.remove_trace:
        despite_other_writers(lambda: _remove_traces(stored, places, require_lock))
    require_lock()
    EarlierManifests(store, table.name, last.id).clean()
    require_lock()
    store.write_document(paths.last_erasure(table.name), LastErasure(last.id, last.started_ms, last.purpose, True))


def has_work_left(store: Store, table: str) -> bool:
    return bool(unfinished_erasure(store, table) or _drafts(store, table))


def resume_if_abandoned(config: Config, store: Store, table: Table) -> bool:
    """Finishes an erasure whose process is gone. True if there was one."""
    if not has_work_left(store, table.name):
        return False
    try:
        with erase_lock(store, table.name, wait=False) as require_lock:
            finish(config, store, table, require_lock)
    except LockTaken:
        return False
    return True


def despite_other_writers(work: Callable[[], T]) -> T:
    """Does it again if a file went meanwhile, as when a sweep or a failed merge that began earlier deletes its own."""

    def attempt() -> T:
        try:
            return work()
        except duckdb.Error as error:
            if not is_failed_read(error):
                raise
            raise OSError(str(error)) from error

    return retry.retried(attempt, policy=retry.ERASE_SEARCH)


def _sync_catalogs(config: Config, store: Store, table: Table) -> None:
    try:
        catalogs_of(config, store).sync(table, model_of(table))
    except LakefeedError as error:  # The lake is clean, and the next merge does this too.
        _log.warning("the catalog is not up to date: %s", error, extra={"table": table.name})


def _stored_keys(stored: StoredTable, last: LastErasure) -> Keys:
    """Ingest goes on during an erasure, so a key column may have been renamed or widened since it began."""
    rows, schema = pa.ipc.open_stream(last.key_rows).read_all(), stored.key_schema
    if stored.columns and len(schema) == rows.num_columns:
        same_names = set(rows.column_names) == set(schema.names)
        rows = (rows.select(schema.names) if same_names else rows.rename_columns(schema.names)).cast(schema)
    return Keys(rows)


def _remove(places: Sequence[Place], erasure: Erasure, require_lock: RequireLock) -> None:
    for place in places:
        require_lock()
        place.fence(erasure)
    for _ in range(_ROUNDS):
        for place in places:
            require_lock()
            place.remove(erasure)
        if not (left := [place.name for place in places if place.count_left(erasure)]):
            return
    raise LakefeedError(
        f"The keys keep coming back to: {', '.join(left)}.", "Stop any older lakefeed that writes here."
    )


def _remove_traces(stored: StoredTable, places: Sequence[Place], require_lock: RequireLock) -> None:
    for place in places:
        require_lock()
        place.remove_traces()
    for receipt in receipts(stored.store, stored.name):
        if receipt.traces and receipt.traces_removed_ms is None:
            path = paths.erasure_receipt(stored.name, receipt.id)
            stored.store.write_document(path, replace(receipt, traces_removed_ms=clock.now_ms()))


def _drafts(store: Store, table: str) -> list[str]:
    """A kill in the middle of `begin` leaves one, with the keys in it."""
    return [file.path for file in store.list(paths.erase_folder(table)) if paths.is_unfinished(file.path)]
