"""Reads the source's whole rows for a set of keys."""

from collections.abc import Iterator

import duckdb
import pyarrow as pa

from lakefeed.config import Table
from lakefeed.connectors import Key, KeyRange
from lakefeed.connectors.source import not_unique
from lakefeed.relational.verify.pairing import ColumnPairing
from lakefeed.relational.verify.source_pass import SourcePass

_MOST_KEYS_IN_A_QUERY = 1000


def fetch_source_rows(
    db: duckdb.DuckDBPyConnection, table: Table, pairing: ColumnPairing, source_pass: SourcePass, keys: str
) -> str:
    """`keys` is a relation in `db`. Returns the name of a table with the rows, which is good until the next call."""
    db.execute(f"CREATE OR REPLACE TABLE theirs AS SELECT *, 0 AS _query FROM ({pairing.source_rows(None)})")

    def insert(rows: pa.RecordBatch, query_number: int, join: str = "") -> None:
        db.execute(f"INSERT INTO theirs SELECT *, {query_number} FROM ({pairing.source_rows(rows)}) AS found {join}")

    if pairing.can_look_up:
        for number, group in enumerate(_key_groups(db, pairing, keys, source_pass.chunk_rows)):
            for rows in source_pass.look_up(group):
                insert(rows, number)
    elif db.sql(f"SELECT 1 FROM {keys} LIMIT 1").fetchall():
        # The source does not know the keys in the lake's form, so all its rows are read.
        for span in source_pass.spans(KeyRange(pairing.index)):
            for rows in source_pass.read(span, as_snapshot=False):
                insert(rows, 0, f"SEMI JOIN {keys} AS wanted ON {pairing.same_key('found', 'wanted')}")

    if db.sql(f"SELECT 1 FROM theirs GROUP BY _query, {pairing.key_names} HAVING count(*) > 1 LIMIT 1").fetchall():
        raise not_unique(table, source_pass.source.name)
    # Two keys that differ only in case find the same row, which is then here twice if they were in two queries.
    db.execute(f"DELETE FROM theirs WHERE rowid NOT IN (SELECT max(rowid) FROM theirs GROUP BY {pairing.key_names})")
    return "theirs"


def _key_groups(db: duckdb.DuckDBPyConnection, pairing: ColumnPairing, keys: str, most: int) -> Iterator[list[Key]]:
    with db.cursor() as cursor:
        cursor.execute(f"SELECT {pairing.key_texts('wanted')} FROM {keys} AS wanted ORDER BY {pairing.key_names}")
        while group := cursor.fetchmany(min(most, _MOST_KEYS_IN_A_QUERY)):
            yield group
