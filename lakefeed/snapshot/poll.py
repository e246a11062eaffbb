"""`poll`: keeps a table current whose source has no change stream, by comparing the two again and again."""

import logging
import threading
from collections.abc import Sequence

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.errors import UsageError, explained
from lakefeed.lake.last_poll import last_poll, note_poll
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.snapshot.from_source import scan_sources
from lakefeed.snapshot.reports import PollReport
from lakefeed.table.access.base import PolledRows
from lakefeed.table.access.progress import require_not_stopped
from lakefeed.table.access.scan import ScanOptions
from lakefeed.table_models import model_of

_log = logging.getLogger(__name__)


def poll_tables(config: Config, tables: Sequence[Table], *, stop: threading.Event | None = None) -> list[PollReport]:
    """Makes one round of each table. A table that fails has the error in its report, and the others go on."""
    if not tables or not all(table.poll for table in tables):
        raise UsageError("Only tables with `cassandra.poll` are polled.", "Add `cassandra: {poll: true}` to the table.")
    store, reports = Store(config.lake), []
    for table in tables:
        started_ms = clock.now_ms()
        try:
            reports.append(_poll(config, store, table, stop))
        except Exception as error:
            _log.debug("poll failed", exc_info=True)
            reports.append(PollReport(table.name, started_ms, errors=[explained(error)]))
    return reports


def poll_if_due(config: Config, store: Store, table: Table, running_since_ms: int) -> int:
    """For a service: makes a round if the last one is old enough, and returns when the next is due.

    A table that was dropped since the service started is left alone. A failure is raised.
    """
    assert table.poll
    every_ms, last = clock.millis(table.poll.every), last_poll(store, table)
    if TableNotes(store, table.name).dropped_ms() >= running_since_ms:
        return clock.now_ms() + every_ms
    if last is None or clock.now_ms() >= last.started_ms + every_ms:
        return _poll(config, store, table, stop=None).started_ms + every_ms
    return last.started_ms + every_ms


def _poll(config: Config, store: Store, table: Table, stop: threading.Event | None) -> PollReport:
    require_not_stopped(stop, table.name)
    started_ms = clock.now_ms()
    if any(shard.first_loaded_ms for shard in RawTable(store, table.name).state.shards.values()):
        access = model_of(table).source_access(config, store, table)
        polled = access.load_changes(progress=lambda *_: require_not_stopped(stop, table.name))
    else:
        polled = _first_round(config, table, stop)
    note_poll(store, table, started_ms)
    if polled.unusable:
        message = "%s rows hold a key or a value that the lake cannot; `lakefeed verify` lists them"
        _log.warning(message, polled.unusable, extra={"table": table.name})
    _log.info("polled", extra={"table": table.name, "changed": polled.changed, "deleted": polled.deleted})
    return PollReport(
        table.name,
        started_ms,
        rows=polled.rows,
        changed=polled.changed,
        deleted=polled.deleted,
        unusable=polled.unusable,
    )


def _first_round(config: Config, table: Table, stop: threading.Event | None) -> PolledRows:
    """With nothing to compare yet, the round is a snapshot."""
    assert table.poll
    [scan] = scan_sources(config, [table], ScanOptions(rate=table.poll.rate), stop=stop)
    if scan.errors:
        raise scan.errors[0]
    return PolledRows(rows=scan.rows, changed=scan.rows)
