"""The SQL of a table's next merge, for `merge --print-sql`."""

from lakefeed.config import Config, Table
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.table_models import model_of


def script_of(config: Config, store: Store, table: Table, engine: str, cutoff_ms: int | None) -> str:
    merged = MergedTable(store, table.name)
    raw = RawTable(store, table.name)
    model = model_of(table)
    plan = model.plan(table, raw, merged, cutoff_ms)
    if plan is None:
        return f"-- {table.name} has neither events nor a snapshot yet.\n"
    return model.merge_sql(config, plan, raw, merged, engine)
