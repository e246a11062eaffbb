"""Intervals, which Debezium sends as approximate microseconds unless it is told to send them exactly."""

from collections.abc import Callable

import duckdb

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.connectors import Source
from lakefeed.connectors.source import INTERVAL_MODE
from lakefeed.connectors.sql_source import as_sql
from lakefeed.debezium.schemas import MICROSECONDS
from lakefeed.errors import TableStopped
from lakefeed.relational.verify.pairing import ColumnPair, ColumnPairing
from lakefeed.table.model import CurrentRows
from lakefeed.table.source_shards import read_intervals_as


def pair_exactly_if_possible(
    db: duckdb.DuckDBPyConnection, table: Table, lake: CurrentRows, source: Source
) -> ColumnPairing:
    """Pairs the columns, and reads the source's intervals exactly if the lake holds any in that form.

    Messages without schemas do not show that the connector's mode was changed, but the values do: an exact one is
    ISO 8601 text, with a P.
    """
    pairing = ColumnPairing(db, table, lake, source)
    tests = [f"contains({sql.identifier(pair.lake.name)}::VARCHAR, 'P')" for pair in _approximate(pairing)]
    if tests and db.sql(f"SELECT 1 FROM ({lake.rows()}) WHERE {' OR '.join(tests)} LIMIT 1").fetchall():
        read_intervals_as(source, "string")
        return ColumnPairing(db, table, lake, source)
    return pairing


def lost_months(pairing: ColumnPairing, source: Source, any_row_meets: Callable[[str], bool]) -> TableStopped | None:
    """Months have no fixed length, so equal microseconds do not show that such a value is right."""
    for pair in _approximate(pairing):
        if any_row_meets(as_sql(source).sql.has_months(pair.source)):
            return TableStopped(
                f"Column {pair.lake.name!r} has intervals with months or years, which the lake holds only as "
                "approximate microseconds.",
                f"Set {INTERVAL_MODE}=string on the connector and under the table's `debezium`, then run "
                f"`lakefeed verify --repair --table {source.table.name}`.",
            )
    return None


def _approximate(pairing: ColumnPairing) -> list[ColumnPair]:
    return [pair for pair in pairing.pairs if pair.source.declared == MICROSECONDS]
