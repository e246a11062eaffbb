"""Follows a table that has no change stream: reads keys and write times, and then the rows in which they differ."""

import logging

from msgspec import Struct

from lakefeed import clock
from lakefeed.cassandra.last_poll import last_poll, note_poll
from lakefeed.cassandra.snapshot import scan_table
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.cassandra.table.compare import CellComparison
from lakefeed.cassandra.table.definition import describe
from lakefeed.cassandra.table.load import ImageLoad, place_images
from lakefeed.cassandra.table.resolve import chunks
from lakefeed.config import Config, Table
from lakefeed.lake.notes import Notes
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.store import Store
from lakefeed.rate_limit import RateLimiter
from lakefeed.snapshot.shard_scan import ScanOptions
from lakefeed.table.current_table import open_duckdb

_log = logging.getLogger(__name__)


class Polled(Struct):
    table: str
    started_ms: int
    rows: int = 0
    changed: int = 0
    deleted: int = 0
    unusable: int = 0


def poll_if_due(config: Config, store: Store, table: Table, running_since_ms: int) -> int:
    """Returns when the next is due."""
    assert table.cassandra.poll
    every_ms, last = clock.millis(table.cassandra.poll.every), last_poll(store, table)
    if Notes(store, table.name).dropped_ms() >= running_since_ms:
        return clock.now_ms() + every_ms
    if last is None or clock.now_ms() >= last.started_ms + every_ms:
        return poll_table(config, store, table).started_ms + every_ms
    return last.started_ms + every_ms


def poll_table(config: Config, store: Store, table: Table) -> Polled:
    assert table.cassandra.poll
    result, raw = Polled(table.name, clock.now_ms()), RawTable(store, table.name)
    if any(shard.first_loaded_ms for shard in raw.state.shards.values()):
        _read_changes(config, table, raw, result)
    else:
        result.rows = result.changed = scan_table(config, table, ScanOptions(rate=table.cassandra.poll.rate)).rows
    note_poll(store, table, result.started_ms)
    if result.unusable:
        message = "%s rows hold a key or a value that the lake cannot; `lakefeed verify` lists them"
        _log.warning(message, result.unusable, extra={"table": table.name})
    _log.info("polled", extra={"table": table.name, "changed": result.changed, "deleted": result.deleted})
    return result


def _read_changes(config: Config, table: Table, raw: RawTable, result: Polled) -> None:
    assert table.cassandra.poll
    throttle = RateLimiter(table.cassandra.poll.rate)
    with CassandraCluster(table.source[0], table.cassandra) as cluster, open_duckdb(config, raw.store) as db:
        definition = describe(table, raw.store, cluster)
        glance = CassandraReader(cluster, definition, throttle, table.cassandra.poll.columns or definition.by_name)
        comparison = CellComparison(raw.store, table, db, glance, times=True)
        comparison.read_source()
        result.rows = comparison.source_rows
        reader, files = CassandraReader(cluster, definition, throttle), list[RawFile]()
        load = ImageLoad(config, table, raw, place_images(raw, table, "repair"), definition)
        try:
            for suspects in chunks(comparison.suspects()):
                images = list(reader.look_up([suspect.key for suspect in suspects]))
                usable = [image for image in images if not comparison.problem(image)]
                result.unusable += len(images) - len(usable)
                result.deleted += sum(image.cells is None for image in usable)
                result.changed += sum(image.cells is not None for image in usable)
                files += load.write_images(usable)
            if files:
                load.commit(files, complete=False)
        finally:
            load.abandon()
