"""Stops a table in `mode: append` while a snapshot or an export may hold rows that it also has from elsewhere.

With a key, such a row would replace its twin. Without one it would be there twice.
"""

import duckdb

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.errors import NotReady, TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor
from lakefeed.remedies import LoadShards
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.duckdb_session import explaining_bad_values
from lakefeed.table.plan import Plan
from lakefeed.table.schema.orders import just_above

_LOADED_MS = slice(25, 32)  # of a load's order


def require_none_doubled(table: Table, raw: RawTable, plan: Plan, connection: duckdb.DuckDBPyConnection) -> None:
    require_snapshots_applied(table, raw, plan)
    for shard, floor in plan.floors.items():
        with explaining_bad_values(table.name):
            is_in_doubt = floor.taken_ms and floor.later and _has_next_insert(raw, plan, connection, shard, floor)
        if is_in_doubt:
            raise TableStopped(
                f"The export of {shard} has a row equal to the first that was inserted after its --taken-at, so it "
                f"may hold that row and later ones, which {table.name} would have twice.",
                f"Run `lakefeed snapshot {table.name}` from `source`, or export again and pause the table's inserts "
                "until the export is loaded.",
                remedy=LoadShards((shard,)),
            )


def require_snapshots_applied(table: Table, raw: RawTable, plan: Plan) -> None:
    """A snapshot that follows other rows must replace them, which it can only once it is known to be whole."""
    cutoff_ms, load = plan.cursor.cutoff_ms, f"`lakefeed snapshot {table.name}`"
    for name, shard in raw.state.shards.items():
        floor = plan.floors.get(name, Floor(b"", 0))
        for snapshot in reversed(shard.snapshots):
            if cutoff_ms is not None and snapshot.source_ms >= cutoff_ms:
                continue
            if snapshot.order <= max(floor.order, floor.last_covered_order):
                break
            if all(span.first >= snapshot.order for span in shard.schemas.values()):
                break
            if snapshot.partial and table.resnapshot != "full":
                raise TableStopped(
                    f"The rows of the connector's partial snapshot of {name} cannot be told from those that "
                    f"{table.name} had.",
                    f"Run {load}, or set `resnapshot: full` if the snapshot is the whole table.",
                    remedy=LoadShards((name,)),
                )
            streamed_ms = raw.state.logs[shard.log].source_ms if shard.log in raw.state.logs else 0
            is_given_up = not (snapshot.ended or snapshot.may_end_unmarked) and streamed_ms > snapshot.source_ms
            raise NotReady(
                f"{table.name} waits for the connector's new snapshot of {name} to replace its rows.",
                f"Let ingest read all of it, and run `lakefeed merge`. If the connector gave it up, run {load}.",
                remedy=LoadShards((name,)) if is_given_up else None,
            )


def _has_next_insert(raw: RawTable, plan: Plan, db: duckdb.DuckDBPyConnection, shard: str, export: Floor) -> bool:
    """An export that holds any later row also holds the first, so only that one is looked for."""
    query, dialect = CurrentRowsQuery(plan, DuckDBDialect()), DuckDBDialect()
    of_shard, loaded_ms = f"shard = {sql.literal(shard)}", int.from_bytes(export.order[_LOADED_MS])
    files = raw.files() if shard in plan.new_floors else plan.pending
    is_next = f"{of_shard} AND log_order = {dialect.binary(export.later or b'')} AND source_ts_ms <= {loaded_ms}"
    insert = f"({query.changes(raw.scan(db, files), is_next)})"
    if not db.sql(f"SELECT 1 FROM {insert}").fetchall():
        return False
    values = ", ".join([*query.values, "_shard", "_order"])
    first, after = map(dialect.binary, (export.order, just_above(export.order)))
    exported = f"""
        FROM (SELECT {values} FROM ({query.changes(raw.scan(db, plan.pending), f"{of_shard} AND topic IS NULL")})
            UNION ALL SELECT {values} FROM ({query.base(plan.scan_base(raw.store))}))
        WHERE _{of_shard} AND _order BETWEEN {first} AND {after}
    """
    absent = {name for layout in plan.layouts if layout.loaded for name in layout.absent}
    compared = [f"c{at}" for at, field in enumerate(plan.fields) if field.name not in absent]
    same = " AND ".join(dialect.same(f"old.{name}", f"new.{name}") for name in compared)
    return bool(db.sql(f"SELECT 1 FROM ({exported}) AS old JOIN {insert} AS new ON {same} LIMIT 1").fetchall())
