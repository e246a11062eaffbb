"""A plan's changes, set aside by range of keys, so that DuckDB can rank them within its memory."""

import shutil
import sys
import tempfile
import weakref
from contextlib import ExitStack, closing
from pathlib import Path

import duckdb

from lakefeed.lake.store import Store, scan_files
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.engines.duckdb.ranges import MergeRanges, keeps_clustering, row_bytes
from lakefeed.table.engines.duckdb.spill import Shares, memory_of, spill_folder

_COPIES = 4  # of a range's rows, while they are ranked, stored and sorted


def fit_at_once(connection: duckdb.DuckDBPyConnection, query: CurrentRowsQuery, store: Store) -> bool:
    files = query.plan.pending
    width = row_bytes(store, [max(files, key=lambda file: file.size).path]) if files else 0
    return sum(file.rows for file in files) * width * _COPIES <= memory_of(connection)


class RangedChanges:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        query: CurrentRowsQuery,
        store: Store,
        events: str,
        file_rows: int,
        at_once: int,
    ) -> None:
        """`events` is the SQL of the raw rows. There is memory for `at_once` ranges."""
        plan = query.plan
        self._query, self._ranges = query, MergeRanges(query, store, file_rows)
        scattered = plan.base.paths if plan.base and not keeps_clustering(plan) else []
        # Dictionaries make a merged row look smaller than it is.
        width = max(row_bytes(store, (file.path for file in plan.pending)), 2 * row_bytes(store, scattered))
        keys = CurrentRowsQuery(plan, query.sql, for_lookups=True).changes(events, query.unmerged())
        held_rows = max(1, memory_of(connection) // (at_once * _COPIES * width))
        self.ranges = self._ranges.plan(connection, keys, held_rows)
        with ExitStack() as stack:

            def by_range(rows: str) -> Shares:
                return stack.enter_context(closing(Shares(connection, rows, self._ranges.number(self.ranges))))

            self._changes = by_range(query.changes(events, query.unmerged()))
            self._scattered_base = by_range(query.base(store.scan(scattered))) if scattered else None
            self.close = stack.pop_all().close

    def touch(self, number: int) -> bool:
        return number in self._changes.places

    def rank(self, cursor: duckdb.DuckDBPyConnection, number: int) -> str:
        """Leaves a range's winners in the cursor's table `winners`, and returns the range's base."""
        base = self._ranges.base(self.ranges[number])
        if self._scattered_base:
            cursor.register(base := "stored", self._scattered_base.get(number))
        cursor.register("changes", self._changes.get(number))
        winners = f"({self._query.winners('changes', base)}) WHERE NOT _deleted OR _replaced IS NOT NULL"
        cursor.execute(f"CREATE OR REPLACE TEMP TABLE winners AS FROM {winners}")
        cursor.unregister("changes")
        return base


class StoredWinners:
    """All the winners, in temporary files that go with this object. `rows` is None if there are none."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, query: CurrentRowsQuery, store: Store, events: str
    ) -> None:
        folder = Path(tempfile.mkdtemp(dir=spill_folder(connection)))
        self.removal = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        paths = []
        with connection.cursor() as cursor, closing(RangedChanges(cursor, query, store, events, sys.maxsize, 1)) as own:
            for number in filter(own.touch, range(len(own.ranges))):
                own.rank(cursor, number)
                paths.append(str(folder / f"{number}.parquet"))
                cursor.table("winners").write_parquet(paths[-1])
        self.rows = scan_files(paths) if paths else None
