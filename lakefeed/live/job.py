"""One update of a live table, from the checks to the note of why it could not be made."""

import logging
import threading
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

import duckdb
import msgspec

from lakefeed import clock, metrics, retry
from lakefeed.catalogs import catalogs_of
from lakefeed.config import Config, Table
from lakefeed.errors import Conflict, LakefeedError, NotReady, TableStopped, Unexpected, UsageError, explained
from lakefeed.lake import paths
from lakefeed.lake.erasures import ErasureFence
from lakefeed.lake.live import LiveTable, Position
from lakefeed.lake.live_progress import (
    LiveProgress,
    LiveTrouble,
    clear_trouble,
    delete_live_table,
    progress_of,
    record_trouble,
)
from lakefeed.lake.locks import take_lock
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.store import Store
from lakefeed.live.connections import Connections
from lakefeed.live.wanted import WantedRows
from lakefeed.storage.base import LockTaken
from lakefeed.table.completeness.ingested import IngestProgress
from lakefeed.table.completeness.readiness import Readiness
from lakefeed.table.completeness.undated import require_all_rows
from lakefeed.table.following import Step
from lakefeed.table.live.apply import apply_changes
from lakefeed.table.live.replace import replace_rows
from lakefeed.table.model import CurrentRows
from lakefeed.table.plan import NoRowsYet, no_rows_yet, version_to_build_on
from lakefeed.table.transformed import fingerprint
from lakefeed.table_models import model_of

_log = logging.getLogger(__name__)
_SECONDS_FOR_THE_LOCK = 30


@dataclass
class LiveOutcome:
    table: str
    trouble: LiveTrouble | None = None  # None if it holds all that raw does
    error: LakefeedError | None = None  # the cause of the trouble
    raw: RawState | None = None  # as it was read, if the rows passed the checks
    next_change_ms: int | None = None  # when a row may change with no commit to the table, as by a TTL
    changed_columns: bool = False  # also if the table is new

    @property
    def is_empty(self) -> bool:
        """True if it only waits for its first rows."""
        return isinstance(self.error, NoRowsYet)


class LiveUpdater:
    """Serves one thread for one round. Like a `Merger`, it keeps a connection to Kafka and what it has seen of other
    tables, so close it after the round.
    """

    def __init__(
        self, config: Config, store: Store, stop: threading.Event, connections: Connections | None = None
    ) -> None:
        self._config, self._store, self._stop = config, store, stop
        self._connections = connections or Connections(config, store)
        self._ingest = IngestProgress(config, store)
        self._readiness = Readiness(config, store, self._ingest)
        self._catalogs = catalogs_of(config, store)

    def close(self) -> None:
        self._ingest.close()

    def update(self, table: Table, *, insists: bool = False) -> LiveOutcome:
        """Raises only LockTaken, if another process is at work on the table.

        With `insists` it waits for that process a while, and then goes ahead. The lock only saves double work: of two
        commits that were built on one version, one fails.
        """
        outcome, began_ms = LiveOutcome(table.name), clock.now_ms()
        with ExitStack() as held:
            try:
                if not self._has_raw(table):  # Nothing is stored then, since it may have been dropped.
                    return LiveOutcome(table.name, "waiting", no_rows_yet(table))
                with suppress(LockTaken) if insists else nullcontext():
                    seconds = _SECONDS_FOR_THE_LOCK if insists else 0
                    take_lock(self._store, paths.live_job(table.name), held, self._stop, wait_seconds=seconds)
                retry.retried(partial(self._attempt, table, outcome), self._stop, policy=retry.LIVE_UPDATE)
            except LockTaken:
                raise
            except Exception as error:
                _log.debug("the live table was not updated", exc_info=True)
                outcome.trouble, outcome.error = _trouble_of(error), explained(error)
                metrics.JOB_FAILURES.labels(table.name, "live").inc(outcome.trouble == "failed")
            try:
                self._record(table, outcome, began_ms)
            except Exception as error:
                _log.warning(
                    "the live table's note or catalog entry is not up to date: %s",
                    explained(error),
                    extra=_fields(table),
                )
        return outcome

    def _attempt(self, table: Table, outcome: LiveOutcome) -> None:
        fence = ErasureFence(self._store, table.name)
        live = self._open(table, fence)  # before raw, so that older rows never replace newer ones
        held, transform = progress_of(live.state) if live.state else None, fingerprint(table)
        awaits_other_tables = self._readiness.confirm_resnapshots(table, model_of(table))
        with live.writing(), self._connections.of(table) as connection:
            position = held.position if held and held.transform == transform else None
            step = Step(model_of(table), self._store, table, connection, position)
            outcome.raw = step.current.raw.state
            self._require_complete(table, step.current, held)
            if not step.is_idle:
                if declarations := step.current.plan.declarations:
                    declarations.require_source_asked()
                wanted = WantedRows(table, step, connection)
                outcome.changed_columns = live.state is None or live.state.schema != wanted.schema
                with wanted.explaining_failures():
                    self._write(table, live, step, wanted, connection)
            outcome.next_change_ms = clock.now_ms() if awaits_other_tables else step.reached.expires_ms

    def _open(self, table: Table, fence: ErasureFence) -> LiveTable:
        try:
            return LiveTable(self._store, table.name, fence)
        except Exception as error:
            if retry.is_transient(failure := explained(error)):
                raise
            raise LakefeedError(
                f"live/{table.name} cannot be read. {failure.cause}",
                f"Restore it, or have it built anew with `lakefeed drop --live --table {table.name}`.",
            ) from None

    def _write(
        self, table: Table, live: LiveTable, step: Step, wanted: WantedRows, connection: duckdb.DuckDBPyConnection
    ) -> None:
        state, schema = step.current.raw.state, wanted.schema
        progress = msgspec.json.encode(LiveProgress(step.reached, fingerprint(table)))
        position = Position(state.generation, msgspec.Raw(progress), _newest_ms(step.current, live))
        if step.since and schema.key_is_unique and live.can_apply(schema):
            apply_changes(self._config, connection, live, wanted.changes(), schema, position)
        else:
            replace_rows(self._config, connection, live, wanted.all_rows(), schema, position)
            _log.debug(
                "compared all rows: %s", step.reason or "its key is not unique, or has changed", extra=_fields(table)
            )

    def _require_complete(self, table: Table, current: CurrentRows, held: LiveProgress | None) -> None:
        """What a merge without a date waits for."""
        raw = current.raw
        self._readiness.require_nothing_left_unread(table, model_of(table), raw.state)
        follows_on = held is not None and held.position.generation == raw.state.generation
        shards = set(held.position.through) if held and follows_on else set()
        merged = version_to_build_on(current.merged, raw.state)
        if merged and not follows_on:
            shards = set(current.merged.manifest(merged).through)
        was_reset = not (follows_on or merged) and (held or current.merged.state) is not None
        require_all_rows(self._readiness, table, raw, shards, was_reset=was_reset)

    def _record(self, table: Table, outcome: LiveOutcome, began_ms: int) -> None:
        """Tells `status`, `heal` and the catalogs."""
        dropped_ms = TableNotes(self._store, table.name).dropped_ms()
        if dropped_ms and (dropped_ms >= began_ms or not self._has_raw(table)):
            delete_live_table(self._store, table.name)  # The drop may have missed what was written here since.
            return
        if isinstance(outcome.error, Conflict):  # Another process has got further.
            return
        if outcome.trouble and outcome.error:
            is_news = record_trouble(self._store, table.name, outcome.trouble, outcome.error)
        else:
            is_news = clear_trouble(self._store, table.name)
        if is_news or outcome.changed_columns:
            self._catalogs.sync(table, model_of(table), may_write_files=False)

    def _has_raw(self, table: Table) -> bool:
        return bool(self._store.list(paths.delta_log(paths.raw(table.name)), recursive=False))


def _newest_ms(current: CurrentRows, live: LiveTable) -> int:
    """The source time of the latest event, load or statement. It dates the commit for `lakefeed changes`."""
    state = current.raw.state
    held = [live.state.position.source_ms] if live.state and live.state.generation == state.generation else []
    floors = (floor.source_ms for floor in current.plan.floors.values())
    files = (file.last_ms for file in current.raw.files())
    return max(0, state.source_ms, current.plan.declared_ms, *held, *floors, *files)


def _trouble_of(error: Exception) -> LiveTrouble:
    if isinstance(error, NotReady):
        return "waiting"
    is_doubt = isinstance(error, TableStopped | UsageError) and not isinstance(error, Unexpected)
    return "stopped" if is_doubt else "failed"


def _fields(table: Table) -> dict[str, object]:
    return {"table": table.name}
