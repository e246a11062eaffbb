"""The lake's side of a comparison."""

import duckdb

from lakefeed.config import Table
from lakefeed.errors import NotReady
from lakefeed.lake.store import Store
from lakefeed.table.model import CurrentRows
from lakefeed.table.whole_rows.current import current_whole_rows


def open_rows(store: Store, table: Table, db: duckdb.DuckDBPyConnection) -> CurrentRows:
    """The table's current rows, even where they are in doubt: such rows must differ, so that they can be mended."""
    lake = current_whole_rows(store, table, db, forgiving=True)
    if lake is None:
        raise NotReady(
            f"The lake holds nothing of {table.name} yet.",
            f"Run `lakefeed ingest` or `lakefeed snapshot {table.name}` first.",
        )
    return lake
