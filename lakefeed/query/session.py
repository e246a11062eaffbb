"""A DuckDB session in which a user's SQL finds the lake's tables."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, Unavailable, UsageError, explained, is_failed_read, is_out_of_memory
from lakefeed.lake.applied_mask import require_not_being_masked
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.query.live_table import rows_if_current
from lakefeed.query.stored import day_ending_at, history_rows, merged_rows, no_such_day, raw_events, version_rows
from lakefeed.table.completeness.known_rows import require_whole
from lakefeed.table.history.build import unpublished_versions
from lakefeed.table.history.query import valid_at
from lakefeed.table.model import CurrentRows
from lakefeed.table.plan import no_rows_yet
from lakefeed.table.transformed import transformed
from lakefeed.table.value_errors import is_own_failure, value_error
from lakefeed.table_models import model_of

_BATCH_ROWS = 65_536
_SMALL_RESULT_BYTES = 16 << 20


_OpenTables = list[tuple[Table, CurrentRows]]


def run_query(
    config: Config, store: Store, connection: duckdb.DuckDBPyConnection, text: str, as_of_ms: int | None = None
) -> pa.RecordBatchReader:
    """Runs the SQL in `text` on a new connection from `open_duckdb`, which must stay open while the result is read."""
    opened, failures = _create_views(config, store, connection, text, as_of_ms)
    try:
        with _explaining(opened):
            reader = _run(connection, text, opened)
        return pa.RecordBatchReader.from_batches(reader.schema, _batches(reader, opened))
    except duckdb.CatalogException as error:
        missing = re.search(r'Table with name "?([^\s"]+)"? does not exist', str(error))
        if missing and missing[1].lower() in failures:
            raise failures[missing[1].lower()] from None
        hint = f"The tables are {', '.join(list(config.tables)[:20])}." if missing else ""
        raise UsageError(str(error).splitlines()[0] if missing else str(error), hint) from None
    except (duckdb.ParserException, duckdb.BinderException) as error:
        raise UsageError(str(error)) from None
    except duckdb.Error as error:
        raise (explained(error) if is_failed_read(error) else LakefeedError(str(error))) from None


def _create_views(
    config: Config, store: Store, connection: duckdb.DuckDBPyConnection, text: str, as_of_ms: int | None
) -> tuple[_OpenTables, dict[str, LakefeedError]]:
    """Makes a view of each table whose name occurs in the text. Returns the current rows behind them, and the errors.

    The name may just as well be a column's. So the error of a table that cannot be read is kept, by its name in lower
    case, and is raised only if DuckDB then misses that table.
    """
    opened: _OpenTables = []
    failures: dict[str, LakefeedError] = {}
    layers = {"merged": merged_rows, "raw": raw_events, "history": history_rows}
    connection.execute("CREATE SCHEMA merged; CREATE SCHEMA raw; CREATE SCHEMA history")
    for table in config.tables.values():
        mentions = re.findall(
            rf'(?:\b(merged|raw|history)"?\s*\.\s*"?)?(?<!\w){re.escape(table.name)}(?!\w)', text, re.IGNORECASE
        )
        for layer in {mention.lower() for mention in mentions}:
            try:
                if layer:
                    rows = layers[layer](store, table, connection)
                elif as_of_ms is not None:
                    rows = _as_of(config, store, table, connection, as_of_ms)
                else:
                    rows = _latest(store, table, connection, opened)
                connection.execute(f"CREATE VIEW {layer or 'main'}.{sql.identifier(table.name)} AS {rows}")
            except LakefeedError as error:
                failures[table.name.lower()] = error
    return opened, failures


def _run(connection: duckdb.DuckDBPyConnection, text: str, opened: _OpenTables) -> pa.RecordBatchReader:
    """Where a table's changes exceed memory, it first tries the query as it is, which is quick if it picks few keys.

    Only if that gives a large result or runs out of memory are the changes ranked ahead and stored.
    """
    if oversized := [(table, current) for table, current in opened if current.exceeds_memory]:
        if (result := _small_result(connection, text)) is not None:
            return result.to_reader()
        for table, current in oversized:
            current.store_for_connection()
            rows = _live(current, table, connection, lazily=False)
            connection.execute(f"CREATE OR REPLACE VIEW main.{sql.identifier(table.name)} AS {rows}")
    return _result(connection, text)


@contextmanager
def _explaining(opened: _OpenTables) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:
        if is_own_failure(str(error)):
            # The failure names only the column.
            having = (table.name for table, rows in opened if any(repr(f.name) in str(error) for f in rows.plan.fields))
            raise value_error(" or ".join(having) or "TABLE", str(error)) from None
        if is_out_of_memory(error):
            raise explained(error) from None
        raise


def _batches(reader: pa.RecordBatchReader, opened: _OpenTables) -> Iterator[pa.RecordBatch]:
    with _explaining(opened):
        yield from reader


def _result(connection: duckdb.DuckDBPyConnection, text: str) -> pa.RecordBatchReader:
    result = connection.sql(text)  # None after a statement such as COPY
    return pa.table({}).to_reader() if result is None else result.to_arrow_reader(_BATCH_ROWS)


def _small_result(connection: duckdb.DuckDBPyConnection, text: str) -> pa.Table | None:
    """None if the result is large or memory runs out. Only a single SELECT is tried, since it is safe to run twice."""
    if [statement.type for statement in connection.extract_statements(text)] != [duckdb.StatementType.SELECT]:
        return None
    batches, size = [], 0
    try:
        with _result(connection, text) as reader:
            for batch in reader:
                batches.append(batch)
                if (size := size + batch.nbytes) > _SMALL_RESULT_BYTES:
                    return None
            return pa.Table.from_batches(batches, reader.schema)
    except (duckdb.Error, OSError) as error:
        if is_out_of_memory(error):
            return None
        raise


def _latest(store: Store, table: Table, connection: duckdb.DuckDBPyConnection, opened: _OpenTables) -> str:
    """Reads the live table if that has the current rows. If not, it computes them, and adds the table to `opened`."""
    model = model_of(table)
    current = model.current(store, table, connection)
    if current is None:
        raise no_rows_yet(table)
    require_whole(table, current.raw.state)
    model.require_right_rows(table, current.raw, current.plan, connection)
    if table.live and (rows := rows_if_current(table, current, connection)):
        return rows
    opened.append((table, current))
    return _live(current, table, connection, lazily=True)


def _live(live: CurrentRows, table: Table, connection: duckdb.DuckDBPyConnection, lazily: bool) -> str:
    if table.transform:
        return transformed(
            connection, table, table.transform, live.plan.columns, live.plan.key_names, live.rows(lazily)
        )
    return live.rows(lazily)


def _as_of(config: Config, store: Store, table: Table, connection: duckdb.DuckDBPyConnection, moment_ms: int) -> str:
    """A history table answers for any time that it knows, and a merged table for the ends of its retained days."""
    require_not_being_masked(RawTable(store, table.name))
    merged = MergedTable(store, table.name)
    day = day_ending_at(merged, moment_ms, config.timezone)
    if table.mode == "history":
        try:
            versions = unpublished_versions(store, table, connection, moment_ms)
            return valid_at(versions or history_rows(store, table, connection), moment_ms)
        except LakefeedError as error:
            if day is None or isinstance(error, Unavailable):
                raise
    if day is None:
        raise no_such_day(merged)
    return version_rows(merged, day, connection)
