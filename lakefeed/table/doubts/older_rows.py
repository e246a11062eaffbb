"""Stops a table that has a new column, if some of its rows are older than the column and their value is not known.

Many migrations add a column and then update every row. So the table stops only while such an older row is left.
"""

import duckdb

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.remedies import LoadShards
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.doubts.wrong_rows import remedy_for_rows
from lakefeed.table.plan import Plan


def require_older_values(table: Table, plan: Plan, raw: RawTable, connection: duckdb.DuckDBPyConnection) -> None:
    for field in plan.fields:
        if field.unknown is None:
            continue
        through, error = field.unknown.through, field.unknown.error
        stored = plan.base.columns.get(field.name) if plan.base else None
        is_merged = stored is not None and stored.readded_at == field.readded_at and not field.unknown.even_merged
        pending = (file for file in RawTable.files(raw) if not (plan.merged and plan.merged.holds(file)))
        if is_merged and all(raw.order_range(file)[0] > max(through.values()) for file in pending):
            continue
        binary, load = DuckDBDialect().binary, LoadShards(tuple(through))
        older = " OR ".join(f"(_shard = {sql.literal(s)} AND _order <= {binary(at)})" for s, at in through.items())
        if remedy := remedy_for_rows(table, plan, raw, connection, where=older, for_many=load, unmerged_only=is_merged):
            raise TableStopped(error.cause, error.fix, remedy=remedy)
