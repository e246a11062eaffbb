"""Checks a follower's step. Its earlier rows have passed, so the full checks run only if something new may fail them.

The tests here are cheap and err on the side of suspicion. Only the full checks stop a table.
"""

import duckdb

from lakefeed.config import Table
from lakefeed.lake.follower_position import Checked, FollowerPosition
from lakefeed.lake.raw import RawTable
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.doubts.checks import require_right_rows
from lakefeed.table.doubts.copied_shards import pairs_to_compare
from lakefeed.table.doubts.doubled_rows import require_none_doubled, require_snapshots_applied
from lakefeed.table.doubts.key_checks import has_configured_key, layouts_under_other_keys
from lakefeed.table.doubts.old_labels import holds_old_label
from lakefeed.table.doubts.outlived_rows import misplaced_snapshots
from lakefeed.table.doubts.wrong_rows import WithoutFailures
from lakefeed.table.duckdb_session import explaining_bad_values
from lakefeed.table.following import digest
from lakefeed.table.plan import Plan
from lakefeed.table.whole_rows.touched import TouchedKeys


def require_right_changes(
    table: Table, raw: RawTable, plan: Plan, connection: duckdb.DuckDBPyConnection, since: FollowerPosition | None
) -> Checked:
    doubts = _doubts(table, raw, plan)
    if not plan.key:
        require_snapshots_applied(table, raw, plan)
    if since and since.checked.doubts == doubts:
        with explaining_bad_values(table.name):
            if since.stamp == raw.state.stamp or not _are_suspect(table, raw, plan, connection, since):
                return since.checked
    if not plan.key:
        require_none_doubled(table, raw, plan, connection)
    return Checked(doubts, tuple(sorted(require_right_rows(table, raw, plan, connection).undecided)))


def _doubts(table: Table, raw: RawTable, plan: Plan) -> str:
    """Changes with whatever can put a row in doubt that has passed."""
    return digest(
        [(field.name, field.unknown.through, field.unknown.even_merged) for field in plan.fields if field.unknown],
        [(field.name, field.old_labels) for field in plan.fields if field.old_labels],
        has_configured_key(table, raw, plan),
        misplaced_snapshots(table, raw.state, plan),
        pairs_to_compare(table, raw.state, plan),
        [] if plan.key else [floor.later for floor in plan.floors.values()],
    )


def _are_suspect(
    table: Table, raw: RawTable, plan: Plan, connection: duckdb.DuckDBPyConnection, since: FollowerPosition
) -> bool:
    """Whether the rows after the follower's stamp may fail a check. Without a reason for doubt, it reads none."""
    query = CurrentRowsQuery(plan, WithoutFailures(), for_lookups=True)
    new = TouchedKeys(query, raw, connection, since.stamp)
    if any(shard in new.lowest_orders for shard in since.checked.undecided):
        return True
    for at, field in enumerate(plan.fields):
        if field.unknown and any(new.reaches_down_to(*older) for older in field.unknown.through.items()):
            return True
        for change, shards in field.old_labels:
            values = f"SELECT _shard, c{at} AS _value FROM ({query.changes(new.rows, 'true')})"
            if connection.sql(
                f"FROM ({values}) WHERE {holds_old_label(plan, field, change, shards)} LIMIT 1"
            ).fetchall():
                return True
    return has_configured_key(table, raw, plan) and (
        any(new.reaches_down_to(layout.shard, layout.last) for layout in layouts_under_other_keys(plan))
        or not new.are_latest
        or new.take_a_held_key()
    )
