"""Opens DuckDB for reading a table, and the small helpers that its readers share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

import duckdb

from lakefeed import sql
from lakefeed.config import Config
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.model.types import Type
from lakefeed.table.current_rows import LOST_VALUE
from lakefeed.table.dialects.base import UNFIT_VALUE
from lakefeed.table.dialects.duckdb import add_functions
from lakefeed.table.plan import Plan
from lakefeed.table.value_errors import value_error

Result = TypeVar("Result")

_IDLE_PROCESS_BYTES = 336 << 20  # Python, the libraries, and what their allocators hold back
_BAD_VALUE = (LOST_VALUE, UNFIT_VALUE, "Conversion Error", "Invalid Input Error", "Out of Range Error")


def open_duckdb(config: Config, store: Store, threads: int | None = None) -> duckdb.DuckDBPyConnection:
    """A connection that can read the lake, has the functions that our queries call, and keeps to `merge.memory`."""
    # The rest of the limit is for Arrow's batches and the Parquet writer.
    memory = max((config.merge.memory - _IDLE_PROCESS_BYTES) * 6 // 10, min(config.merge.memory // 2, 100 << 20))
    connection = sql.connect(memory, threads, config.merge.temp_dir)
    store.attach(connection)
    add_functions(connection)
    return connection


@contextmanager
def explaining_bad_values(table: str, columns: Sequence[str] = ()) -> Iterator[None]:
    """Turns DuckDB's failure on some value of the table into an error with the cause and the fix."""
    try:
        yield
    except (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.OutOfRangeException) as error:
        raise value_error(table, str(error), columns) from None
    except OSError as error:  # Arrow raises this for a failure in the middle of a stream
        if any(sign in str(error) for sign in _BAD_VALUE):
            raise value_error(table, str(error), columns) from None
        raise


def raw_rows(plan: Plan, raw: RawTable, connection: duckdb.DuckDBPyConnection) -> str:
    """The SQL of the raw rows that a plan reads."""
    if not plan.remembered:
        return raw.scan(connection, plan.pending)
    # The rows of remembered files are all merged, whatever their `stamp` says.
    remembered = f"SELECT * REPLACE (0::BIGINT AS stamp) FROM {raw.scan(connection, plan.remembered)}"
    return f"(SELECT * FROM {raw.scan(connection, plan.pending)} UNION ALL {remembered})"


def with_zone(value: str, type: Type) -> str:
    """Inside our queries an instant is a TIMESTAMP in UTC. This gives it its time zone, for a reader."""
    if type.element.kind != "instant":
        return value
    return f"CAST({value} AS {'TIMESTAMPTZ[]' if type.item else 'TIMESTAMPTZ'})"


def lazily_first(read: Callable[[bool], Result]) -> Result:
    """Calls `read` with `lazily` true (see `CurrentRows.rows`), and again with false if it runs out of memory."""
    with suppress(duckdb.OutOfMemoryException):
        return read(True)
    return read(False)
