"""Stops a table that has a new column, if some of its rows are older than the column and their value is not known.

Many migrations add a column and then update every row. So the table stops only while such an older row is left.
"""

from dataclasses import replace

import duckdb

from lakefeed import sql
from lakefeed.lake.raw import RawTable
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.plan import Plan


def require_older_values(plan: Plan, raw: RawTable, connection: duckdb.DuckDBPyConnection) -> None:
    for field in plan.fields:
        if field.unknown is None:
            continue
        stored = plan.base.columns.get(field.name) if plan.base else None
        is_merged = stored is not None and stored.readded_at == field.readded_at and not field.unknown.even_merged
        if _has_rows(plan, raw, connection, field.unknown.through, unmerged_only=is_merged):
            raise field.unknown.error


def _has_rows(
    plan: Plan, raw: RawTable, connection: duckdb.DuckDBPyConnection, through: dict[str, bytes], unmerged_only: bool
) -> bool:
    """Whether any current row was last written at or before its shard's order in `through`."""
    files = RawTable.files(raw)  # not `raw.files()`, which is empty for the raw table of a live view's plan
    pending = (file for file in files if not (plan.merged and plan.merged.holds(file)))
    if unmerged_only and all(raw.order_range(file)[0] > max(through.values()) for file in pending):
        return False
    query, dialect = CurrentRowsQuery(replace(plan.keys_only(), earliest=b""), DuckDBDialect()), DuckDBDialect()
    older = " OR ".join(f"(_shard = {sql.literal(s)} AND _order <= {dialect.binary(at)})" for s, at in through.items())
    changes = query.changes(raw.scan(connection, files), query.unmerged())
    base = f"({query.base(plan.scan_base(raw.store))})"
    winners = f"({query.winners(f'({changes})', base)})"
    rows = f"SELECT * FROM {winners} WHERE NOT _deleted" if unmerged_only else query.current(base, winners)
    return bool(connection.sql(f"SELECT 1 FROM ({rows}) WHERE {older} LIMIT 1").fetchall())
