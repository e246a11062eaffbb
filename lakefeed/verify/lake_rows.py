"""The live table as a comparison reads it."""

import duckdb

from lakefeed.config import Table
from lakefeed.errors import NotReady
from lakefeed.lake.store import Store
from lakefeed.table.current_rows import LOST_VALUE
from lakefeed.table.current_table import CurrentTable
from lakefeed.table.dialects.duckdb import DuckDBDialect

# DuckDB casts this literal to text, to bytes and to every array, which are the types whose value can be lost.
# Null would not do: the source may hold null, and the row would pass as equal while a query fails on it.
LOST = f"'[{', '.join(['NULL'] * 37)}]'"


class _Forgiving(DuckDBDialect):
    def fail(self, message: str) -> str:
        return LOST if message.startswith(LOST_VALUE) else super().fail(message)


class LakeRows(CurrentTable):
    """An unchanged value that the lake never had reads as `LOST` here. So its row differs, and can be mended."""

    dialect = _Forgiving()

    def __init__(self, store: Store, table: Table, connection: duckdb.DuckDBPyConnection) -> None:
        super().__init__(store, table, connection, forgiving=True)


def open_rows(store: Store, table: Table, db: duckdb.DuckDBPyConnection) -> LakeRows:
    live = LakeRows(store, table, db)
    if live.plan is None:
        raise NotReady(
            f"The lake holds nothing of {table.name} yet.",
            f"Run `lakefeed ingest` or `lakefeed snapshot {table.name}` first.",
        )
    return live
