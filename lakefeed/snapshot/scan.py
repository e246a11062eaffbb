"""Loads tables' history by scanning their sources, within a limit of connections and rows for each server."""

import logging
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field

from lakefeed.config import Config, Table
from lakefeed.connectors import Source
from lakefeed.debezium.schemas import unescape
from lakefeed.errors import LakefeedError, UsageError, explained
from lakefeed.lake.raw import FileChanges, RawTable
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.lake.store import Store
from lakefeed.rate_limit import RateLimiter
from lakefeed.snapshot.shard_scan import ScanOptions, ShardScan
from lakefeed.table.completeness.readiness import history_since
from lakefeed.table.source_shards import masked_columns, sources_by_shard, streamed_schemas
from lakefeed.table.vanished_shards import empty_shard, witness_of_vanishing

_log = logging.getLogger(__name__)
_MOST_READERS = 8  # over all servers, since each holds some 200 MB


@dataclass
class TableScan:
    table: Table
    shards: list[ShardScan] = field(default_factory=list)
    error: LakefeedError | None = None  # before any shard was begun, or after all had ended
    emptied: list[str] = field(default_factory=list)  # the shards whose tables are gone from the source

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def expected_rows(self) -> int:
        return sum(shard.rows if shard.finished else max(shard.rows, shard.expected_rows) for shard in self.shards)

    @property
    def errors(self) -> list[LakefeedError]:
        return [error for error in (self.error, *(shard.error for shard in self.shards)) if error]


def scan_tables(
    config: Config,
    tables: Sequence[Table],
    options: ScanOptions,
    shard: str | None = None,
    missing: bool = False,
    progress: Callable[[list[TableScan]], None] = lambda _: None,
) -> list[TableScan]:
    """With `missing`, only the shards that have no history. A table that fails does not stop the others."""
    store = Store(config.lake)
    scans = [_prepare(config, store, table, options, shard, missing) for table in tables]
    by_server: dict[str, list[ShardScan]] = {}
    for scan in scans:
        for part in scan.shards:
            by_server.setdefault(part.source.address.server, []).append(part)
    stop, readers = threading.Event(), threading.Semaphore(max(_MOST_READERS, options.connections))

    def work(part: ShardScan, throttle: RateLimiter) -> None:
        with readers:
            part.work(throttle, stop)

    with ExitStack() as pools:
        tasks: list[Future[None]] = []
        try:
            for parts in by_server.values():
                pool, throttle = pools.enter_context(ThreadPoolExecutor(options.connections)), RateLimiter(options.rate)
                # Every shard gets one reader before any gets a second.
                tasks += [pool.submit(work, part, throttle) for part in parts * options.connections]
            while wait(tasks, timeout=0.25).not_done:
                progress(scans)
        finally:
            stop.set()
    progress(scans)
    for scan in scans:
        if not (scan.errors or shard or missing):
            _empty_vanished(config, store, scan, options.wait)
        for part in () if scan.errors else scan.shards:
            part.forget()
    return scans


def _prepare(
    config: Config, store: Store, table: Table, options: ScanOptions, only: str | None, missing: bool
) -> TableScan:
    try:
        raw = RawTable(store, table.name)
        whole = bool(raw.state.shards) and all(_has_history(raw.state, name) for name in raw.state.active_shards)
        # Of shards and partitions, only the server knows whether there are more.
        if missing and whole and len(raw.state.shards) == 1 and not _sharded(table):
            return TableScan(table)
        sources = sources_by_shard(table, raw, only)
        sources = {name: source for name, source in sources.items() if not (missing and _has_history(raw.state, name))}
        for source in sources.values():
            _check(table, source)
        _require_sent(table, raw, sources)
        shards = [ShardScan(config, store, table, name, source, options) for name, source in sources.items()]

        def announce(state: RawState) -> FileChanges | None:
            """So that events join these shards, and no merge takes the table as whole before each is loaded."""
            new = {name: Shard() for name in sources if name not in state.shards}
            if any(f".{own}".endswith(f".{name}") for own in state.shards for name in new):
                raise LakefeedError(f"The first events of {table.name} came just now.", "Run the command again.")
            state.shards |= new
            return FileChanges() if new else None

        raw.update(announce)
        return TableScan(table, shards)
    except Exception as error:
        _log.debug("scan failed", exc_info=True)
        return TableScan(table, error=explained(error))


def _empty_vanished(config: Config, store: Store, scan: TableScan, wait: float) -> None:
    """A scan of the whole table also replaces the history of shards that the source no longer has."""
    try:
        raw, paired = RawTable(store, scan.table.name), {part.shard: part.source for part in scan.shards}
        for name in [name for name in raw.state.active_shards if name not in paired]:
            if witness := witness_of_vanishing(raw, name, paired):
                empty_shard(config, scan.table, raw, name, witness, wait)
                scan.emptied.append(name)
    except Exception as error:
        _log.debug("scan failed", exc_info=True)
        scan.error = explained(error)


def _sharded(table: Table) -> bool:
    return len(table.source) > 1 or any("*" in url for url in table.source)


def _has_history(state: RawState, name: str) -> bool:
    shard = state.shards.get(name)
    if shard is None or history_since(state, shard) is None:
        return False
    return not any(shard.topic in (gap.topic, None) and shard.loaded_ms < gap.resume_ms for gap in state.gaps)


def _check(table: Table, source: Source) -> None:
    if not source.columns(table.primary_key or source.definition().key):
        raise UsageError(f"{source.name} has no primary key.", f"Name unique columns in `primary_key` of {table.name}.")


def _require_sent(table: Table, raw: RawTable, sources: dict[str, Source]) -> None:
    """What the connector keeps out of Kafka must not enter the lake by a scan."""
    schemas = streamed_schemas(raw)
    read = {column.name for source in sources.values() for column in source.definition().columns}
    if masked := read & masked_columns(table, raw):
        raise UsageError(
            f"The connector masks or truncates {', '.join(sorted(masked))}, and a scan would load the true values.",
            f"Copy its column.mask and column.truncate settings to the `debezium` settings of {table.name}.",
        )
    # Avro's names have _ for every other character.
    sent = {_letters(unescape(name, table.debezium)) for schema in schemas for name in schema.names}
    sent |= {_letters(unescape(name, table.debezium)) for schema in schemas for name, _ in schema.hidden}
    unsent = sorted(name for name in read if _letters(name) not in sent)
    if sent and unsent and not table.debezium.keys() & {"column.exclude.list", "column.include.list"}:
        raise UsageError(
            f"No event has carried {', '.join(unsent)}, which the connector may leave out on purpose.",
            f"Copy its column.exclude.list or column.include.list to the `debezium` settings of {table.name}; "
            "if it has neither, write `column.exclude.list: ''`.",
        )


def _letters(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name).lstrip("_")
