"""The hourly upkeep of a table: fold, join small files, expire what is merged, and delete what nobody needs."""

import logging
from collections.abc import Callable
from contextlib import closing
from datetime import date
from itertools import groupby

import duckdb
import numpy as np
import pyarrow as pa
from msgspec import Struct

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.errors import Unavailable
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.lake.fold import fold, rewrite, rows_by_file
from lakefeed.lake.merged import MergeCursor, MergedTable
from lakefeed.lake.raw import FileChanges, RawFile, RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.store import Store
from lakefeed.lake.written_under import commit_config, require_same_kind, require_same_mode, with_recorded_retain
from lakefeed.maintain.sweep import sweep_merged, sweep_raw

_log = logging.getLogger(__name__)
_SQL_MEMORY = 256 << 20


class Compaction(Struct):
    table: str
    folded_rows: int = 0
    expired_rows: int = 0
    deleted_files: int = 0
    files: int = 0


def compact(config: Config, store: Store, table: Table, pinned: Callable[[], set[str]] = set) -> Compaction:
    """`pinned` gives the URLs of folders that a catalog still points at."""
    raw, result = RawTable(store, table.name), Compaction(table.name)
    if not raw.exists:
        return result
    require_same_kind(table, raw.state)
    commit_config(config, table, raw)
    require_same_mode(table, raw.state)
    table = with_recorded_retain(table, raw.state)
    pa.default_memory_pool().release_unused()  # DuckDB cannot use what Arrow kept from a backlog
    started_ms, generation = clock.now_ms(), raw.state.generation
    keep_ms = clock.millis(config.compact.keep_versions)
    merged = MergedTable(store, table.name)
    expirable, result.deleted_files = sweep_merged(merged, clock.millis(table.retain), keep_ms, pinned)
    history = MergedTable(store, table.name, layer="history")
    result.deleted_files += sweep_merged(history, clock.millis(table.retain), keep_ms, pinned)[1]
    with sql.connect(min(_SQL_MEMORY, config.merge.memory), temp_dir=config.merge.temp_dir) as connection:
        if expirable and table.mode == "upsert" and merged.state and merged.state.generation == generation:
            result.expired_rows = _expire(config, table, raw, connection, expirable)
        folded_stamp = raw.state.stamp
        folded = [fold(raw, connection, files) for files in _unfolded_days(raw)]
        result.folded_rows = sum(filter(None, folded))

    def finish(state: RawState) -> None:
        state.compacted_ms = started_ms
        if None not in folded and state.generation == generation:
            state.folded_stamp = folded_stamp

    result.deleted_files += sweep_raw(raw, keep_ms, finish)
    result.files = len(raw.files())
    _log.info("compacted", extra={name: getattr(result, name) for name in result.__struct_fields__})
    return result


def _unfolded_days(raw: RawTable) -> list[list[RawFile]]:
    def day(file: RawFile) -> date:
        return file.day

    days = [list(files) for _, files in groupby(sorted(raw.files(), key=day), day)]
    return [files for files in days if files[-1].stamp > raw.state.folded_stamp]


def _none_behind(config: Config, table: Table, state: RawState, merged: MergeCursor) -> bool:
    """Expiry makes older events unusable, so it waits for a partition that has yet to bring some."""
    if merged.cutoff_ms is not None or sum(map(len, state.offsets.values())) < 2:
        return True  # a dated merge has waited for every partition
    try:
        with closing(KafkaCluster(config.kafka)) as cluster:
            due = cluster.offsets_at(cluster.partitions(table), merged.stamp)
        behind = [f"{topic}[{n}] is behind" for (topic, n), at in due.items() if (state.offset(topic, n) or 0) < at]
    except Unavailable as error:
        behind = [error.cause]
    if behind:
        _log.warning("expiry put off: %s", behind[0], extra={"table": table.name})
    return not behind


def _expire(
    config: Config, table: Table, raw: RawTable, connection: duckdb.DuckDBPyConnection, merged: MergeCursor
) -> int:
    """Removes the files that every retained version holds, and remembers how far that went."""
    files, generation, stamp = raw.files(), raw.state.generation, raw.state.stamp
    written_under = raw.state.written_under
    old = [file for file in files if merged.holds(file)]
    if table.is_wide_column and (later := [raw.order_range(file)[0] for file in files if file not in old]):
        # A scan or a repair is merged by applying again all that was sent after it began.
        old = [file for file in old if raw.order_range(file)[1] < min(later)]
    if not old or not _none_behind(config, table, raw.state, merged):
        return 0
    old_rows, other_rows = raw.scan(connection, old), raw.scan(connection, [file for file in files if file not in old])
    # A statement that waited over midnight leaves a key's last change in the earlier day. It must outlive the other.
    connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE held AS
        SELECT file_index, file_row_number
        FROM (SELECT file_index, file_row_number, shard, row_key, log_order FROM {old_rows}) AS old
        SEMI JOIN (
            SELECT shard, row_key, log_order FROM {other_rows} WHERE log_order < (SELECT max(log_order) FROM {old_rows})
        ) AS other ON old.shard = other.shard AND old.row_key = other.row_key AND old.log_order > other.log_order
    """)
    horizons = connection.execute(f"""
        SELECT shard, max(log_order), max(greatest(ts_ms, source_ts_ms)), max(log_order) FILTER (op = 'd')
        FROM (SELECT file_index, file_row_number, shard, log_order, ts_ms, source_ts_ms, op FROM {old_rows})
        ANTI JOIN held USING (file_index, file_row_number) GROUP BY shard
    """).fetchall()
    held = rows_by_file(old, connection.sql("FROM held").to_arrow_table())
    old = [file for file in old if len(held.get(file, ())) < file.rows]
    dropped = {file: np.setdiff1d(np.arange(file.rows), held[file]) for file in old if file in held}
    new = [written for file in dropped for written in rewrite(raw, [file], dropped)]

    def forget(state: RawState) -> FileChanges | None:
        current = raw.files()
        if state.generation != generation or state.written_under != written_under or not set(old) <= set(current):
            return None
        arrived = raw.scan(connection, [file for file in current if file.stamp > stamp])
        query = f"SELECT shard, min(log_order) FROM {arrived} WHERE coalesce(stamp > {stamp}, true) GROUP BY shard"
        earliest = dict(connection.execute(query).fetchall())
        if any(earliest.get(name, last) < last for name, last, _, _ in horizons):
            return None  # an old event came meanwhile, and may need one of these rows to beat it
        for name, last, last_ms, last_delete in horizons:
            shard = state.shards[name]
            shard.expired, shard.expired_ms = max(shard.expired, last), max(shard.expired_ms, last_ms)
            # Without partial images, only a delete leaves nothing in the merged table to beat an older event.
            shard.forgotten = max(shard.forgotten, last if state.partial else last_delete or b"")
            passed = sorted((floor for floor in shard.floors if floor.order <= shard.expired), key=lambda f: f.order)
            shard.floors = [floor for floor in shard.floors if floor not in passed[:-1]]
        return FileChanges(new, old)

    done = bool(old) and raw.update(forget)
    return sum(file.rows for file in old) - sum(file.rows for file in new) if done else 0
