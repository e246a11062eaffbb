"""The keys of a shard whose digests differ, in a DuckDB table.

Each has `_lake` and `_source`, the digests last seen on the two sides (null for no row), and is `_confirmed`
once ingestion has passed the reading of the source without a change to that key. `_large` stands for the large
values that the source had when the row was last read.
"""

from collections.abc import Iterator
from itertools import count

import duckdb
import pyarrow as pa

from lakefeed.connectors import Key
from lakefeed.table.current_table import lazily_first
from lakefeed.verify.comparison import RowComparison
from lakefeed.verify.lake_rows import LakeRows

_KEYS_IN_A_QUERY = 1000
_numbers = count()


class SuspectKeys:
    def __init__(self, db: duckdb.DuckDBPyConnection, comparison: RowComparison, shard: str) -> None:
        self._db, self._comparison, self._shard = db, comparison, shard
        self.table = f"suspects_{next(_numbers)}"
        self.open = f"(SELECT * FROM {self.table} WHERE NOT _confirmed)"
        own = "_lake BIGINT, _source BIGINT, _confirmed BOOLEAN, _large UBIGINT[]"
        db.execute(f"CREATE TABLE {self.table} ({comparison.key_columns()}, {own})")

    def count(self, only_open: bool = False) -> int:
        return int(self._db.sql(f"SELECT count(*) FROM {self.open if only_open else self.table}").fetchall()[0][0])

    def restore(self, rows: pa.Table) -> None:
        self._db.from_arrow(rows).insert_into(self.table)

    def gather(self, listed: str, lake: str) -> None:
        """From what a scan listed, and the lake's digests. A key of several rows stays a suspect."""
        key, same = self._comparison.key_names, self._comparison.same_key("listed", "lake")
        own = ", ".join(f"listed.{name}" for name in key.split(", "))
        # Ranges can overlap where the lake sorts text otherwise, and then a row is listed twice.
        several = "min(_digest) < max(_digest)" if self._comparison.is_unique else "count(_digest) > 1"
        self._db.execute(f"""
            INSERT INTO {self.table} SELECT {own}, lake._digest, listed._digest, false, NULL
            FROM (SELECT {key}, if({several}, -1, max(_digest)) AS _digest
                FROM {listed} GROUP BY {key}) AS listed
            LEFT JOIN {lake} AS lake ON {same} WHERE lake._digest IS DISTINCT FROM listed._digest
        """)

    def repeats_in_lake(self, listed: str, lake: str) -> bool:
        """Whether the lake has several rows for a key that a scan listed."""
        same, key = self._comparison.same_key("listed", "lake"), self._comparison.key_names
        rows = f"FROM {lake} AS lake SEMI JOIN {listed} AS listed ON {same}"
        return bool(self._db.sql(f"SELECT 1 {rows} GROUP BY {key} HAVING count(*) > 1 LIMIT 1").fetchall())

    def confirm_all(self) -> None:
        self._db.execute(f"UPDATE {self.table} SET _confirmed = true")

    def confirm_untouched(self, live: LakeRows, stamp: int) -> None:
        """Those that raw has no row of from after `stamp`. The others get the lake's digest of now."""
        self.touched(live, stamp)
        same = self._comparison.same_key(self.table, "touched")
        self._db.execute(f"""
            UPDATE {self.table} SET _confirmed = NOT EXISTS (SELECT 1 FROM touched WHERE {same});
            UPDATE {self.table} SET _lake = touched._digest FROM touched WHERE {same}
        """)
        self._clear()

    def touched(self, live: LakeRows, stamp: int) -> None:
        """Fills the table `touched` with the lake's digests of the suspects that changed after `stamp`."""

        def read(lazily: bool) -> None:
            comparison = self._comparison
            rows = comparison.lake_rows(live.changed_since(stamp, lazily), self._shard, self.table, "NOT _deleted")
            self._db.execute(f"CREATE OR REPLACE TABLE touched AS SELECT {comparison.key_names}, _digest FROM ({rows})")

        lazily_first(read)

    def observe(self, source_rows: str) -> None:
        """Takes the source's digests of the open suspects from a table of its rows."""
        same = self._comparison.same_key(self.table, "seen")
        seen = f"SELECT max(_digest) FROM {source_rows} AS seen WHERE {same}"
        large = f"SELECT any_value({self._comparison.large_values('seen')}) FROM {source_rows} AS seen WHERE {same}"
        self._db.execute(f"UPDATE {self.table} SET _source = ({seen}), _large = ({large}) WHERE NOT _confirmed")
        self._clear()

    def keys(self, among: str, most: int) -> Iterator[list[Key]]:
        with self._db.cursor() as cursor:
            texts = self._comparison.key_texts("wanted")
            cursor.execute(f"SELECT {texts} FROM {among} AS wanted ORDER BY {self._comparison.key_names}")
            while keys := cursor.fetchmany(min(most, _KEYS_IN_A_QUERY)):
                yield keys

    def drop(self) -> None:
        self._db.execute(f"DROP TABLE {self.table}")

    def _clear(self) -> None:
        self._db.execute(f"DELETE FROM {self.table} WHERE _lake IS NOT DISTINCT FROM _source")
