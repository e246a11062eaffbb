"""The `<table>_live` view: a SELECT of the live table, or else the current-state query over merged and raw.

A metastore keeps two texts for a view. Trino reads the original text and Spark the expanded one, so one entry serves
both. Each engine also gets the columns in a form of its own, and the entry's own list of columns never changes. So
the metastore's check against changed column types never refuses a new view.
"""

import base64
import json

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
from lakefeed.lake.raw_state import Floor, Shard
from lakefeed.model.types import Type
from lakefeed.table.completeness.known_rows import require_whole
from lakefeed.table.completeness.resnapshots import fully_ingested
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.dialects.portable import PortableDialect
from lakefeed.table.dialects.spark import SETTINGS, SparkDialect
from lakefeed.table.dialects.trino import TrinoDialect
from lakefeed.table.model import TableModel
from lakefeed.table.plan import Plan
from lakefeed.table.schema.orders import PLACE

BASE = "lakefeed.base"  # the property that names the table which a view reads
_OWN_COLUMNS = [("_shard", Type("text")), ("_ts_ms", Type("int64")), ("_order", Type("binary"))]


class _RawWithoutFiles(RawTable):
    """Raw's files change while a view lives, so the view's plan must not depend on which files there are.

    With no files to set a lower bound on the order of unmerged rows, the query applies every delete in raw again.
    That also makes it right for raw rows that are merged although their `stamp` is still null: any later change of
    their key is either in the base, or one of those deletes.
    """

    def files(self, version: int | None = None) -> list[RawFile]:
        return []


def view_plan(table: Table, model: TableModel, merged: MergedTable) -> tuple[Plan, RawTable] | None:
    """A plan that stays right as raw grows, with the raw table it was made from. None if the table is empty."""
    if table.transform or (merged.state and merged.state.current.transform):
        setting = "typed `columns`" if table.columns else "a `transform`"
        raise UsageError(
            f"{table.name} has {setting}, which a view cannot apply.", "Set `live: true`, or use `lakefeed query`."
        )
    raw = _RawWithoutFiles(merged.store, table.name)
    require_whole(table, raw.state)
    plan = model.plan(table, raw, merged, resnapshots=fully_ingested(table, raw.state, merged))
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


def live_table_view(config: Config, table: Table, columns: list[StoredColumn]) -> MetastoreEntry:
    """The name stays a view, since Trino's Hive connector does not open a Delta table, and a view can be altered."""
    names, database = CatalogNames(table.name), hive_name(table.database)

    def text(sql: PortableDialect, catalog: list[str]) -> str:
        values = ", ".join(sql.identifier(name) for name, _ in _typed(columns))
        return f"SELECT {values} FROM {'.'.join(map(sql.identifier, [*catalog, database, names.live_delta]))}"

    trino = text(TrinoDialect(), [config.trino.delta_catalog])
    return _entry(names.live, columns, trino, text(SparkDialect(), []), None)


def refusing_view(table: Table, columns: list[StoredColumn], why: str) -> MetastoreEntry:
    """Fails every query with the message, as `lakefeed query` does."""
    trino, spark = (f"{_nulls(sql, columns)} WHERE {_failing(sql, why)}" for sql in (TrinoDialect(), SparkDialect()))
    return _entry(CatalogNames(table.name).live, columns, trino, spark, None)


def _guard(query: CurrentRowsQuery, sql: PortableDialect, raw: RawTable, raw_rows: str) -> str:
    """A query that gives no rows, but fails if raw has a row that the view would skip or misread."""
    shards = raw.state.shards
    schemas = sorted({id for shard in shards.values() for id in shard.schemas})
    unknown = [
        f"schema_id NOT IN ({', '.join(map(sql.text, schemas))})",
        f"shard NOT IN ({', '.join(map(sql.text, shards))})",
        *(["partial"] if query.plan.placeholder is None else []),
        *(_newly_emptied(sql, name, shard.floors) for name, shard in shards.items()),
        *(_new_snapshot(sql, name, shard) for name, shard in shards.items() if not query.plan.key),
    ]
    why = f"lakefeed: {raw.name} has rows of a kind that this view does not know yet. `lakefeed ingest` renews it."
    one = f"CASE WHEN {' OR '.join(unknown)} THEN CAST({sql.fail(why)} AS INT) ELSE 1 END"
    # A planner that saw plain nulls would leave this part out of any query with a condition.
    nulls = (f"CAST(NULL AS {sql.shown_type(type)})" for _, type in _typed(query.plan.columns))
    values = ", ".join(f"element_at({sql.array_of.format(null)}, one)" for null in nulls)
    return f"SELECT {values} FROM (SELECT {one} AS one FROM {raw_rows}) AS checked WHERE one <> 1"


def _newly_emptied(sql: PortableDialect, shard: str, known: list[Floor]) -> str:
    """The condition for a truncate or a load that came after the view was made.

    Each leaves a raw row with the op 't'. A repeated truncate keeps its source time, so it does not count as new.
    """
    condition = f"op = 't' AND shard = {sql.text(shard)}"
    if known:
        condition += f" AND log_order > {sql.binary(max(floor.order for floor in known))}"
        condition += f" AND source_ts_ms > {max(floor.source_ms for floor in known)}"
    return condition


def _new_snapshot(sql: PortableDialect, name: str, shard: Shard) -> str:
    """The condition for a row of a later snapshot of the connector's, which without a key would be there twice."""
    known = max((floor.order for floor in shard.floors), default=b"")
    for snapshot in shard.snapshots[-1:]:
        end = (snapshot.last_sent_ms + 1).to_bytes(8) if snapshot.ended else b"\xff"
        known = max(known, snapshot.order[PLACE] + end)
    return f"op = 'r' AND topic IS NOT NULL AND shard = {sql.text(name)} AND log_order > {sql.binary(known)}"


def _failing(sql: PortableDialect, why: str) -> str:
    return f"CAST({sql.fail(f'lakefeed: {why}')} AS BOOLEAN)"


def _nulls(sql: PortableDialect, columns: list[StoredColumn]) -> str:
    named = (f"CAST(NULL AS {sql.shown_type(type)}) AS {sql.identifier(name)}" for name, type in _typed(columns))
    return f"SELECT {', '.join(named)}"


def _typed(columns: list[StoredColumn]) -> list[tuple[str, Type]]:
    return [(column.name, column.type) for column in columns] + _OWN_COLUMNS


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
    properties |= spark_schema(schema)
    properties |= {f"view.sqlConfig.{setting}": value for setting, value in SETTINGS.items()}
    return MetastoreEntry(
        name, NO_COLUMNS, None, properties, trino_text=f"/* Presto View: {encoded} */", spark_text=spark
    )
