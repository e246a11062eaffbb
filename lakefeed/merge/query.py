"""A DuckDB session in which a user's SQL finds the lake's tables."""

import re
from functools import partial

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, NotReady, UsageError, explained
from lakefeed.lake.merged import OWN_COLUMNS, MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.merge.engine import value_error
from lakefeed.merge.history import unpublished_versions
from lakefeed.merge.history_query import valid_at
from lakefeed.merge.live import LiveTable, with_zone
from lakefeed.merge.readiness import require_whole
from lakefeed.merge.state import LOST_VALUE
from lakefeed.transforms.merged import transformed

_BATCH_ROWS = 65_536


def run_query(
    config: Config, store: Store, connection: duckdb.DuckDBPyConnection, text: str, as_of_ms: int | None = None
) -> pa.RecordBatchReader:
    """Only the tables that the text mentions are opened, and one that cannot be read fails only if it is used."""
    failures: dict[str, LakefeedError] = {}
    connection.execute("CREATE SCHEMA merged; CREATE SCHEMA raw; CREATE SCHEMA history")
    unqualified = _live if as_of_ms is None else partial(_as_of, moment_ms=as_of_ms)
    for table in config.tables.values():
        mentions = re.findall(
            rf'(?:\b(merged|raw|history)"?\s*\.\s*"?)?(?<!\w){re.escape(table.name)}(?!\w)', text, re.IGNORECASE
        )
        for layer in {mention.lower() for mention in mentions}:
            try:
                rows = {"merged": _merged, "raw": _raw, "history": _history}.get(layer, unqualified)(
                    store, table, connection
                )
                connection.execute(f"CREATE VIEW {layer or 'main'}.{sql.identifier(table.name)} AS {rows}")
            except LakefeedError as error:
                failures[table.name.lower()] = error
    try:
        result = connection.sql(text)  # None after a statement such as COPY
        return pa.table({}).to_reader() if result is None else result.to_arrow_reader(_BATCH_ROWS)
    except duckdb.CatalogException as error:
        missing = re.search(r'Table with name "?([^\s"]+)"? does not exist', str(error))
        if missing and missing[1].lower() in failures:
            raise failures[missing[1].lower()] from None
        hint = f"The tables are {', '.join(list(config.tables)[:20])}." if missing else ""
        raise UsageError(str(error).splitlines()[0] if missing else str(error), hint) from None
    except (duckdb.ParserException, duckdb.BinderException) as error:
        raise UsageError(str(error)) from None
    except duckdb.OutOfMemoryException as error:
        raise explained(error) from None
    except duckdb.Error as error:
        raise value_error("the table", str(error)) if LOST_VALUE in str(error) else LakefeedError(str(error)) from None


def _live(store: Store, table: Table, connection: duckdb.DuckDBPyConnection) -> str:
    live = LiveTable(store, table, connection)
    if live.plan is None:
        raise NotReady(f"{table.name} has neither events nor a snapshot yet.", "Run `lakefeed ingest --drain`.")
    require_whole(table, live.raw.state)
    if table.transform:
        names = [field.name for field in live.plan.fields]
        return transformed(connection, table.transform, names, [names[at] for at in live.plan.key], live.rows())
    return live.rows()


def _as_of(store: Store, table: Table, connection: duckdb.DuckDBPyConnection, moment_ms: int) -> str:
    versions = unpublished_versions(store, table, connection, moment_ms) or _history(store, table, connection)
    return valid_at(versions, moment_ms)


def _history(store: Store, table: Table, connection: duckdb.DuckDBPyConnection) -> str:
    if table.mode != "history":
        raise UsageError(f"{table.name} keeps no history.", "Set `mode: history`.")
    return _stored(MergedTable(store, table.name, layer="history"), connection)


def _merged(store: Store, table: Table, connection: duckdb.DuckDBPyConnection) -> str:
    return _stored(MergedTable(store, table.name), connection)


def _stored(merged: MergedTable, connection: duckdb.DuckDBPyConnection) -> str:
    if merged.state is None:
        raise NotReady(f"{merged.name} has not been merged yet.", "Run `lakefeed merge`.")
    manifest = merged.manifest(merged.state.current)
    rows = merged.store.scan(merged.path(merged.state.current.folder, file.name) for file in manifest.files)
    if not manifest.files:
        rows = sql.identifier(f"_empty {merged.folder}")
        connection.register(f"_empty {merged.folder}", manifest.schema.empty_table())
    names = [(sql.identifier(column.name), column.type) for column in manifest.columns]
    columns = [f"{with_zone(name, type)} AS {name}" for name, type in names] + OWN_COLUMNS.names
    return f"SELECT {', '.join(columns)} FROM {rows}"


def _raw(store: Store, table: Table, connection: duckdb.DuckDBPyConnection) -> str:
    raw = RawTable(store, table.name)
    files = raw.files()
    day = "CAST(regexp_extract(filename, '.*/day=([0-9-]+)/', 1) AS DATE)" if files else "CAST(NULL AS DATE)"
    return f"SELECT *, {day} AS day FROM {raw.scan(connection, files)}"
