"""The checks that a plan's rows pass before a merge, a query, a view or a replication hands them on.

They read rows only for a table with a `primary_key`, with shards that may be copies of each other, with a new
column whose value in older rows is not known, with an enum label that was renamed of late, or with a new snapshot
whose position is in doubt.
"""

import duckdb

from lakefeed.config import Config, Table
from lakefeed.lake.raw import FileChanges, RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.table.doubts.copied_shards import ShardOverlap, compare_shards, copy_error
from lakefeed.table.doubts.key_checks import has_configured_key, require_sound_key
from lakefeed.table.doubts.old_labels import require_present_labels
from lakefeed.table.doubts.older_rows import require_older_values
from lakefeed.table.doubts.outlived_rows import misplaced_snapshots, require_none_outlived
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb
from lakefeed.table.plan import Plan


def require_right_rows(table: Table, raw: RawTable, plan: Plan, connection: duckdb.DuckDBPyConnection) -> ShardOverlap:
    """`connection` comes from `open_duckdb`. Returns what the comparison of the shards showed."""
    with explaining_bad_values(table.name):
        require_older_values(table, plan, raw, connection)
        require_present_labels(table, plan, raw, connection)
        require_none_outlived(table, raw, plan, connection)
        require_sound_key(table, raw, plan, connection)
        comparison = compare_shards(table, raw, plan, connection)
    if comparison.copies:
        raise copy_error(table, raw.state, comparison.copies[0])
    return comparison


def check_rows(config: Config, table: Table, raw: RawTable, plan: Plan, remember: bool = False) -> None:
    """The same on a connection of its own. With `remember`, raw's state notes the shards that proved distinct."""
    has_doubtful_column = any(field.unknown or field.old_labels for field in plan.fields)
    has_doubtful_rows = len(plan.shards) > 1 or misplaced_snapshots(table, raw.state, plan)
    if not (has_configured_key(table, raw, plan) or has_doubtful_rows or has_doubtful_column):
        return
    with open_duckdb(config, raw.store) as connection:
        distinct = require_right_rows(table, raw, plan, connection).distinct

    def note(state: RawState) -> FileChanges | None:
        if state.generation != raw.state.generation:
            return None
        for name in distinct:
            state.shards[name].compared = True
        return FileChanges()

    if remember and distinct:
        RawTable(raw.store, raw.name).update(note)  # `raw` must stay as the plan saw it
