"""The SQL of a table's next merge, for `merge --print-sql`."""

from lakefeed.config import Config, Table
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.current_table import open_duckdb, raw_rows
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.engines.spark.script import merge_script
from lakefeed.table.plan import make_plan


def script_of(config: Config, store: Store, table: Table, engine: str, cutoff_ms: int | None) -> str:
    merged = MergedTable(store, table.name)
    raw = RawTable(store, table.name)
    plan = make_plan(table, raw, merged, cutoff_ms)
    if plan is None:
        return f"-- {table.name} has neither events nor a snapshot yet.\n"
    if engine == "spark":
        return f"-- {table.name}, on Spark\n{merge_script(config, plan, raw, merged, merged.new_folder())}"
    query = CurrentRowsQuery(plan, DuckDBDialect())
    with open_duckdb(config, store) as connection:
        steps = {
            "changes": query.changes(raw_rows(plan, raw, connection), query.unmerged()),
            "base": query.base(store.scan(plan.base.paths) if plan.base and plan.base.paths else None),
            "winners": query.winners("changes", "base"),
        }
    views = "".join(f"CREATE OR REPLACE TEMP VIEW {name} AS\n{rows};\n" for name, rows in steps.items())
    result = query.published(f"({query.current('base', 'winners')})")
    return f"-- {table.name}, on DuckDB, which runs this for one range of keys at a time\n{views}{result};\n"
