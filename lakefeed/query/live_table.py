"""Lets a query read a live table in place of computing the current rows."""

import logging

import duckdb
from deltalake.exceptions import DeltaError

from lakefeed.config import Table
from lakefeed.errors import LakefeedError, explained
from lakefeed.lake.live import LiveTable
from lakefeed.lake.live_progress import progress_of
from lakefeed.table.following import is_current
from lakefeed.table.live.rows import live_rows
from lakefeed.table.model import CurrentRows
from lakefeed.table.transformed import fingerprint

_log = logging.getLogger(__name__)


def rows_if_current(table: Table, current: CurrentRows, connection: duckdb.DuckDBPyConnection) -> str | None:
    """The SQL of the live table's rows. None if they may differ from the current rows under the present config."""
    try:
        live = LiveTable(current.raw.store, table.name)
        if live.state is None:
            return None
        held = progress_of(live.state)
        if held.transform != fingerprint(table) or not is_current(table, current, held.position):
            return None
        rows = live_rows(connection, live)
        connection.sql(rows)  # opens a file
    except (DeltaError, LakefeedError, OSError, duckdb.IOException) as error:
        _log.warning("the live table cannot be read: %s", explained(error), extra={"table": table.name})
        return None
    return rows
