"""PostgreSQL's intervals, which Debezium sends as microseconds unless it is told to send them exactly."""

import duckdb

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.connectors import Source
from lakefeed.connectors.source import INTERVAL_MODE
from lakefeed.debezium.schemas import MICROSECONDS
from lakefeed.errors import TableStopped
from lakefeed.table.source_shards import read_intervals_as
from lakefeed.verify.comparison import ColumnPair, RowComparison
from lakefeed.verify.lake_rows import LakeRows
from lakefeed.verify.scan import Scan


def exact_if_possible(db: duckdb.DuckDBPyConnection, table: Table, live: LakeRows, source: Source) -> RowComparison:
    """Messages without schemas do not show a change of the mode, but the lake's values do: an exact one has a P."""
    comparison = RowComparison(db, table, live, source)
    tests = [f"contains({sql.identifier(pair.lake.name)}::VARCHAR, 'P')" for pair in _approximate(comparison)]
    if tests and db.sql(f"SELECT 1 FROM ({live.rows()}) WHERE {' OR '.join(tests)} LIMIT 1").fetchall():
        read_intervals_as(source, "string")
        return RowComparison(db, table, live, source)
    return comparison


def lost_months(comparison: RowComparison, source: Source, scan: Scan) -> TableStopped | None:
    """Months have no fixed length, so equal microseconds do not show that such a value is right."""
    for pair in _approximate(comparison):
        name = source.sql.quote(pair.source.name)
        items = name if pair.source.type.item else f"ARRAY[{name}]"
        if scan.finds(f"EXISTS (SELECT FROM unnest({items}) AS item WHERE date_trunc('month', item) <> '0')"):
            return TableStopped(
                f"Column {pair.lake.name!r} has intervals with months or years, which the lake holds only as "
                "approximate microseconds.",
                f"Set {INTERVAL_MODE}=string on the connector and under the table's `debezium`, then run "
                f"`lakefeed verify --repair --table {source.table.name}`.",
            )
    return None


def _approximate(comparison: RowComparison) -> list[ColumnPair]:
    return [pair for pair in comparison.pairs if pair.source.declared == MICROSECONDS]
