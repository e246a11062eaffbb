"""The live table: the merged rows with the raw changes on top, in DuckDB."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TypeVar

import duckdb

from lakefeed import sql
from lakefeed.config import Config, Table
from lakefeed.errors import TableStopped
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.model.types import Type
from lakefeed.table.current_rows import LOST_VALUE, CurrentRowsQuery
from lakefeed.table.dialects.base import UNFIT_VALUE
from lakefeed.table.dialects.duckdb import DuckDBDialect, add_functions
from lakefeed.table.engines.duckdb.ranged_changes import StoredWinners, fit_at_once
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
def explaining(table: str) -> Iterator[None]:
    """Turns DuckDB's failure on some value of the table into an error with the cause and the fix."""
    try:
        yield
    except (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.OutOfRangeException) as error:
        raise value_error(table, str(error)) from None
    except OSError as error:  # Arrow raises this for a failure in the middle of a stream
        if any(sign in str(error) for sign in _BAD_VALUE):
            raise value_error(table, str(error)) from None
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


class CurrentTable:
    """The table as of the moment it is opened. Its SQL has the published columns, `_shard`, `_ts_ms` and `_order`.

    Changes too many for memory are ranked ahead and stored, so the SQL is good only while this object lives. Asked
    `lazily`, it leaves them to the query: a filter on the key then saves most of the work, and a scan may fail.
    """

    dialect: DuckDBDialect = DuckDBDialect()

    def __init__(
        self, store: Store, table: Table, connection: duckdb.DuckDBPyConnection, forgiving: bool = False
    ) -> None:
        """`connection` comes from `open_duckdb`. `plan` is None while the table has neither events nor a snapshot.

        Only a `forgiving` one opens after a statement that left the rows unknown, so that they can be mended.
        """
        self._connection = connection
        self.merged = MergedTable(store, table.name)
        self.raw = RawTable(store, table.name)
        from lakefeed.cassandra.table.current import current_cells
        from lakefeed.table.completeness.resnapshots import fully_ingested
        from lakefeed.table.whole_rows.plan import make_plan

        self.cells = current_cells(store, table, connection) if table.model == "cells" else None
        self.plan: Plan | None = self.cells.plan if self.cells else None
        if self.cells:
            self.raw, self.merged = self.cells.raw, self.cells.merged
        elif table.model != "cells":
            resnapshots = fully_ingested(table, self.raw.state, self.merged)
            self.plan = make_plan(table, self.raw, self.merged, None, resnapshots, forgiving)

    @cached_property
    def is_crowded(self) -> bool:
        """Whether its changes are too many for memory."""
        return bool(self.plan) and not self.cells and not fit_at_once(self._connection, self._query(), self.raw.store)

    def store_for_connection(self) -> None:
        """Makes its SQL good for as long as the connection lives."""
        if self.is_crowded and self._winners:
            self._winners.removal.detach()

    def rows(self, lazily: bool = False) -> str:
        if self.cells:
            return self.cells.rows()
        return self._query().published(self._current(lazily), lambda value, field: with_zone(value, field.type))

    def changed_since(self, stamp: int, lazily: bool = False) -> str:
        """The present state of each key that raw has a row of from after `stamp`, with `_deleted`.

        Only the key of a deleted row is set. Rows that a floor removed are not among them, and neither are
        changes that have expired from raw.
        """
        if self.cells:
            return self.cells.changed_since(stamp)
        query = self._query()
        files = [file for file in self.raw.files() if file.stamp > stamp]
        changes = query.changes(self.raw.scan(self._connection, files), f"(stamp IS NULL OR stamp > {stamp})")
        key = ", ".join(dict.fromkeys([*query.key, "_shard"]))
        touched = f"(SELECT {key}, max(_ts_ms) AS _ts_ms, max(_order) AS _order FROM ({changes}) GROUP BY ALL)"
        values = [f"{'touched' if name in query.key else 'live'}.{name}" for name in query.values]
        named = (
            f"{with_zone(v, f.type)} AS {sql.identifier(f.name)}"
            for v, f in zip(values, query.plan.fields, strict=True)
        )
        return f"""
            SELECT {", ".join(named)}, touched._shard, coalesce(live._ts_ms, touched._ts_ms) AS _ts_ms,
                coalesce(live._order, touched._order) AS _order, live._order IS NULL AS _deleted
            FROM {touched} AS touched
            LEFT JOIN {self._current(lazily)} AS live ON {query.same_key("touched", "live")}
        """

    def _query(self, for_lookups: bool = True) -> CurrentRowsQuery:
        assert self.plan
        return CurrentRowsQuery(self.plan, self.dialect, for_lookups)

    def _current(self, lazily: bool) -> str:
        query = self._query()
        paths = query.plan.base.paths if query.plan.base else []
        base = f"({query.base(self.merged.store.scan(paths) if paths else None)})"
        if not query.plan.pending:
            return base
        if not lazily and self.is_crowded and self._winners:
            return f"({self._query(False).current(base, self._winners.rows)})" if self._winners.rows else base
        changes = query.changes(raw_rows(query.plan, self.raw, self._connection), query.unmerged())
        winners = query.winners(f"({changes})", base)
        return f"({query.current(base, f'({winners})')})"

    @cached_property
    def _winners(self) -> StoredWinners | None:
        """None if a value cannot be read, which must fail only a query that asks for it."""
        query = self._query(False)
        events = raw_rows(query.plan, self.raw, self._connection)
        with suppress(TableStopped), explaining(query.plan.table):
            return StoredWinners(self._connection, query, self.raw.store, events)
        return None
