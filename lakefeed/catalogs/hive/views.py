"""The `<table>_live` view: the current-state query over one merged version and the raw Delta table.

Trino reads a view's original text and Spark its expanded text, so one entry serves both. Each also has its own
list of the columns, so the metastore's check of changed columns never applies.
"""

import base64
import json

from deltalake import Schema

from lakefeed.catalogs.hive.entries import (
    NO_COLUMNS,
    CatalogNames,
    MetastoreEntry,
    hive_name,
    require_fit,
    spark_schema,
)
from lakefeed.config import Config, Table
from lakefeed.errors import UsageError
from lakefeed.lake.merged import MergedTable, StoredColumn, merged_schema
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.raw_state import Floor
from lakefeed.model.types import Type
from lakefeed.table.completeness.readiness import require_whole
from lakefeed.table.completeness.resnapshots import fully_ingested
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.dialects.portable import PortableDialect
from lakefeed.table.dialects.spark import SETTINGS, SparkDialect
from lakefeed.table.dialects.trino import TrinoDialect
from lakefeed.table.plan import Plan
from lakefeed.table.whole_rows.plan import make_plan

BASE = "lakefeed.base"  # the property that names the table which a view reads
_OWN = [("_shard", Type("text")), ("_ts_ms", Type("int64")), ("_order", Type("binary"))]


class _AnyFiles(RawTable):
    """A view outlives raw's files, so its plan must rest on none.

    Nothing then bounds how old an unmerged row is, and the query remembers every delete. That also makes it right on
    merged rows whose `stamp` is still null: a later change of their key is in the base, or is such a delete.
    """

    def files(self, version: int | None = None) -> list[RawFile]:
        return []


def view_plan(table: Table, merged: MergedTable) -> tuple[Plan, RawTable] | None:
    if table.transform or (merged.state and merged.state.current.transform):
        raise UsageError(f"{table.name} has a `transform`, which a view cannot apply.", "Use `lakefeed query`.")
    raw = _AnyFiles(merged.store, table.name)
    require_whole(table, raw.state)
    plan = make_plan(table, raw, merged, resnapshots=fully_ingested(table, raw.state, merged))
    if plan is None:
        return None
    require_fit(table.name, (field.name for field in plan.fields))
    return plan, raw


def live_view(config: Config, table: Table, plan: Plan, raw: RawTable) -> MetastoreEntry:
    names, database = CatalogNames(table.name), hive_name(table.database)
    base = names.base(plan.base.version) if plan.base else None

    def text(sql: PortableDialect, hive: list[str], delta: list[str]) -> str:
        raw_rows = ".".join(map(sql.identifier, [*delta, database, names.raw]))
        merged_rows = base and ".".join(map(sql.identifier, [*hive, database, base]))
        query = CurrentRowsQuery(plan, sql)
        current = query.current("_lakefeed_base", "_lakefeed_winners")
        return f"""WITH _lakefeed_changes AS ({query.changes(raw_rows, query.unmerged())}),
_lakefeed_base AS ({query.base(merged_rows)}),
_lakefeed_winners AS ({query.winners("_lakefeed_changes", "_lakefeed_base")})
{query.published(f"({current})", lambda value, field: sql.shown(value, field.type))}
UNION ALL {_guard(query, sql, raw, raw_rows)}"""

    trino = text(TrinoDialect(), [config.trino.hive_catalog], [config.trino.delta_catalog])
    return _entry(names.live, plan.columns, trino, text(SparkDialect(), [], []), base)


def refusing_view(table: Table, columns: list[StoredColumn], why: str) -> MetastoreEntry:
    """Fails every query with the message, as `lakefeed query` does."""
    trino, spark = (f"{_nulls(sql, columns)} WHERE {_failing(sql, why)}" for sql in (TrinoDialect(), SparkDialect()))
    return _entry(CatalogNames(table.name).live, columns, trino, spark, None)


def _guard(query: CurrentRowsQuery, sql: PortableDialect, raw: RawTable, raw_rows: str) -> str:
    """Gives no rows, and fails on a raw row that the view would pass over or misread."""
    shards = raw.state.shards
    schemas = sorted({id for shard in shards.values() for id in shard.schemas})
    unknown = [
        f"schema_id NOT IN ({', '.join(map(sql.text, schemas))})",
        f"shard NOT IN ({', '.join(map(sql.text, shards))})",
        *["partial"] * (query.plan.placeholder is None),
        *(_newly_emptied(sql, name, shard.floors) for name, shard in shards.items()),
    ]
    why = f"lakefeed: {raw.name} has rows of a kind that this view does not know yet. `lakefeed ingest` renews it."
    one = f"CASE WHEN {' OR '.join(unknown)} THEN CAST({sql.fail(why)} AS INT) ELSE 1 END"
    # A planner that saw plain nulls would leave this part out of any query with a condition.
    nulls = (f"CAST(NULL AS {sql.shown_type(type)})" for _, type in _typed(query.plan.columns))
    values = ", ".join(f"element_at({sql.array_of.format(null)}, one)" for null in nulls)
    return f"SELECT {values} FROM (SELECT {one} AS one FROM {raw_rows}) AS checked WHERE one <> 1"


def _newly_emptied(sql: PortableDialect, shard: str, known: list[Floor]) -> str:
    """A truncate or a load leaves a row with the op 't'. One that is sent again has the time that it had before."""
    condition = f"op = 't' AND shard = {sql.text(shard)}"
    if known:
        condition += f" AND log_order > {sql.binary(max(floor.order for floor in known))}"
        condition += f" AND source_ts_ms > {max(floor.source_ms for floor in known)}"
    return condition


def _failing(sql: PortableDialect, why: str) -> str:
    return f"CAST({sql.fail(f'lakefeed: {why}')} AS BOOLEAN)"


def _nulls(sql: PortableDialect, columns: list[StoredColumn]) -> str:
    named = (f"CAST(NULL AS {sql.shown_type(type)}) AS {sql.identifier(name)}" for name, type in _typed(columns))
    return f"SELECT {', '.join(named)}"


def _typed(columns: list[StoredColumn]) -> list[tuple[str, Type]]:
    return [(column.name, column.type) for column in columns] + _OWN


def _entry(name: str, columns: list[StoredColumn], trino: str, spark: str, base: str | None) -> MetastoreEntry:
    schema = merged_schema(columns)
    definition = {
        "originalSql": trino,
        "columns": [
            {"name": name.lower(), "type": TrinoDialect().shown_type(type).lower()} for name, type in _typed(columns)
        ],
        "runAsInvoker": True,
    }
    encoded = base64.b64encode(json.dumps(definition, separators=(",", ":")).encode()).decode()
    properties = {"presto_view": "true", "comment": "Presto View", BASE: base or ""}
    properties |= spark_schema(json.loads(Schema.from_arrow(schema).to_json())["fields"])
    properties |= {f"view.sqlConfig.{setting}": value for setting, value in SETTINGS.items()}
    return MetastoreEntry(
        name, NO_COLUMNS, None, properties, trino_text=f"/* Presto View: {encoded} */", spark_text=spark
    )
