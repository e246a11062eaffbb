"""Stops a table while it has rows that the connector's latest full snapshot lacks and could not remove.

A snapshot removes the rows that sort below it. That fails if it has no position, or that of the snapshot before it.
It can also fail where changes without a position lie in several partitions. The connector's clock still shows such
rows: the snapshot would have replaced each with one that was sent after it began.
"""

import duckdb

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.plan import Plan


def misplaced_snapshots(table: Table, state: RawState, plan: Plan) -> dict[str, int]:
    """By shard, the connector's time at the start of such a snapshot, unless a merge has passed it."""
    if table.resnapshot == "partial" or not plan.key:
        return {}
    starts = {name: _start_ms(table, state, shard, plan) for name, shard in state.active_shards.items()}
    return {name: start_ms for name, start_ms in starts.items() if start_ms}


def _start_ms(table: Table, state: RawState, shard: Shard, plan: Plan) -> int | None:
    if len(shard.snapshot_edges) < 2 or not shard.snapshot_edges[-1].is_last:
        return None
    *earlier, last = shard.snapshot_edges
    start_ms = earlier[-1].sent_ms + 1 if earlier[-1].is_last else earlier.pop().sent_ms  # An only row has one mark.
    was_partial = shard.snapshots and shard.snapshots[-1].partial and table.resnapshot != "full"
    if not earlier or was_partial or last.source_ms >= (plan.cursor.cutoff_ms or last.source_ms + 1):
        return None
    merged = plan.merged
    if merged and merged.stamp > shard.snapshot_stamp and last.source_ms < (merged.cutoff_ms or last.source_ms + 1):
        return None
    lacks_positions = not all(period.placed for period in state.logs[shard.log].unplaced.periods)
    is_split = len(state.offsets.get(shard.topic or "", ())) > 1
    is_in_doubt = not any(last.position) or last.position == earlier[-1].position or (lacks_positions and is_split)
    return start_ms if is_in_doubt else None


def require_none_outlived(table: Table, raw: RawTable, plan: Plan, connection: duckdb.DuckDBPyConnection) -> None:
    for shard, start_ms in misplaced_snapshots(table, raw.state, plan).items():
        query = CurrentRowsQuery(plan.keys_only(), DuckDBDialect())
        rows = f"({query.base(plan.scan_base(raw.store))})"
        if plan.pending:
            changes = query.changes(raw.scan(connection, plan.pending), query.unmerged())
            winners = query.winners(f"({changes})", rows)
            rows = f"({query.current(rows, f'({winners})')})"
        older = f"SELECT count(*) FROM {rows} WHERE _shard = {sql.literal(shard)} AND _ts_ms < {start_ms}"
        [(count,)] = connection.sql(older).fetchall()
        if count:
            raise TableStopped(
                f"The connector's latest snapshot of {shard} lacks {count} of the rows in {table.name}, and cannot "
                "remove them: its position in the log does not place it after them.",
                "If ingest is behind, let it catch up. Otherwise have the connector send one change and then take "
                f"another snapshot, or load an export with `lakefeed snapshot {table.name} --from`. If the snapshot "
                "was filtered, set `resnapshot: partial`.",
            )
