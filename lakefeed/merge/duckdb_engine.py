"""Merges on DuckDB, one range of keys at a time, so that memory does not grow with the table."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from lakefeed.config import Config
from lakefeed.lake.merged import DataFile, MergedTable, merged_schema
from lakefeed.lake.raw import RawTable
from lakefeed.merge.duckdb_dialect import DuckDB
from lakefeed.merge.engine import Written
from lakefeed.merge.live import explaining, open_duckdb, raw_rows
from lakefeed.merge.plan import Plan
from lakefeed.merge.state import StateQuery

_BATCH_ROWS = 8192
_MEMORY_A_RANGE = 768 << 20

Key = list[str | None]


@dataclass
class Range:
    start: Key  # empty: unbounded
    end: Key
    files: list[tuple[DataFile, str]]  # with their paths


def merge_on_duckdb(config: Config, plan: Plan, raw: RawTable, merged: MergedTable, folder: str) -> Written:
    with open_duckdb(config, merged.store) as connection, explaining(plan.table):
        query = StateQuery(plan, DuckDB())
        changes = query.changes(raw_rows(plan, raw, connection), query.unmerged())
        key = ", ".join(f"c{at}" for at in plan.key)
        connection.execute(f"CREATE TABLE changes AS SELECT * FROM ({changes}) ORDER BY {key}")

        def merge_range(number: int, keys: Range) -> Written:
            with connection.cursor() as cursor:
                merge = _RangeMerge(query, merged, f"{folder}/part-{number:05}", config.merge.file_rows, cursor)
                merge.run(keys)
                return merge.result

        ranges = _ranges(plan, config.merge.file_rows)
        # Parquet is written by one thread per file.
        pool = ThreadPoolExecutor(max(1, min(os.cpu_count() or 1, config.merge.memory // _MEMORY_A_RANGE)))
        try:
            parts = list(pool.map(merge_range, range(len(ranges)), ranges))
        finally:
            pool.shutdown(cancel_futures=True)
    files = [file for part in parts for file in part.files]
    if files:
        files[0].start = []
    return Written(files, True, sum(part.inserted for part in parts), sum(part.updated for part in parts))


def _ranges(plan: Plan, file_rows: int) -> list[Range]:
    """One for each file of the base, small neighbours together."""
    if plan.base is None or not plan.base.paths:
        return [Range([], [], [])]
    files = list(zip(plan.base.manifest.files, plan.base.paths, strict=True))
    if not _keeps_clustering(plan):
        return [Range([], [], files)]
    ranges: list[Range] = []
    for file, path in files:
        if ranges and sum(held.rows for held, _ in ranges[-1].files) + file.rows < file_rows // 2:
            ranges[-1].files.append((file, path))
            continue
        if ranges:
            ranges[-1].end = file.start
        ranges.append(Range(file.start, [], [(file, path)]))
    return ranges


def _keeps_clustering(plan: Plan) -> bool:
    base, fields = plan.base, [plan.fields[at] for at in plan.key]
    if base is None or not base.manifest.clustered or len(fields) != len(base.manifest.key):
        return False
    stored = [(column.name, column.type) if (column := base.columns.get(field.name)) else None for field in fields]
    return stored == [(name, field.type) for name, field in zip(base.manifest.key, fields, strict=True)]


class _RangeMerge:
    def __init__(
        self, query: StateQuery, merged: MergedTable, prefix: str, file_rows: int, cursor: duckdb.DuckDBPyConnection
    ) -> None:
        self.result = Written([], clustered=True)
        self._query, self._plan, self._merged, self._db = query, query.plan, merged, cursor
        self._folder, _, self._prefix = prefix.partition("/")
        self._key = [f"c{at}" for at in self._plan.key]
        self._file_rows = file_rows

    def run(self, keys: Range) -> None:
        stored = self._merged.store.scan(path for _, path in keys.files) if keys.files else None
        base, changes = f"({self._query.base(stored)})", self._within("changes", keys.start, keys.end)
        base_rows, changed = sum(file.rows for file, _ in keys.files), self._count(changes)
        reusable = len(keys.files) == 1 and not self._plan.rewrites_base and _keeps_clustering(self._plan)
        if reusable and not changed:
            return self._reuse(*keys.files[0])
        if base_rows + changed <= 2 * self._file_rows:
            if self._find_winners(changes, base) or not reusable:
                self._write(base, keys.start, sort=not _keeps_clustering(self._plan))
            else:
                self._reuse(*keys.files[0])
            return None
        self._store("big", f"SELECT * FROM {base} ORDER BY {', '.join(self._key)}")
        starts = [keys.start, *self._split_points("big", changes)]
        for start, end in zip(starts, [*starts[1:], keys.end], strict=True):
            part = self._within("big", start, end)
            self._find_winners(self._within("changes", start, end), part)
            self._write(part, start, sort=True)
        return None

    def _split_points(self, base: str, changes: str) -> list[Key]:
        key = ", ".join(self._key)
        complete = " AND ".join(f"{name} IS NOT NULL" for name in self._key)
        found = self._db.execute(f"""
            SELECT [{", ".join(f"CAST({name} AS VARCHAR)" for name in self._key)}] FROM (
                SELECT *, row_number() OVER (ORDER BY {key}) - 1 AS place
                FROM (SELECT {key} FROM {base} UNION SELECT {key} FROM {changes}) WHERE {complete}
            ) WHERE place > 0 AND place % {self._file_rows} = 0 ORDER BY place
        """)
        return [row[0] for row in found.fetchall()]

    def _find_winners(self, changes: str, base: str) -> bool:
        winners = self._query.winners(changes, base)
        self._store("winners", f"SELECT * FROM ({winners}) WHERE NOT _deleted OR _replaced IS NOT NULL")
        found = self._db.execute("""
            SELECT count(*), count(*) FILTER (_replaced IS NULL), count(*) FILTER (_order > _replaced AND NOT _deleted)
            FROM winners
        """).fetchall()[0]
        self.result.inserted += found[1]
        self.result.updated += found[2]
        return bool(found[0])

    def _write(self, base: str, start: Key, sort: bool) -> None:
        current = self._query.current(base, "winners") + (f" ORDER BY {', '.join(self._key)}" if sort else "")
        reader = self._db.sql(self._query.published(f"({current})")).to_arrow_reader(_BATCH_ROWS)
        parts: Iterator[pa.Table] = (pa.Table.from_batches([batch]) for batch in reader)
        key = [self._plan.fields[at].name for at in self._plan.key]
        name = self._next_name()
        file = self._merged.write(self._folder, name, parts, merged_schema(self._plan.columns), key)
        if file.rows:
            self.result.files.append(DataFile(name, file.size, file.rows, start))
        else:
            self._merged.store.delete([self._merged.path(self._folder, name)])

    def _reuse(self, file: DataFile, path: str) -> None:
        name = self._next_name()
        self._merged.store.copy(path, self._merged.path(self._folder, name))
        self.result.files.append(DataFile(name, file.size, file.rows, file.start))

    def _next_name(self) -> str:
        return f"{self._prefix}-{len(self.result.files):05}.parquet"

    def _within(self, rows: str, start: Key, end: Key) -> str:
        """The plain bounds on the first column let DuckDB skip the rest of the sorted rows."""
        conditions = [f"{self._key[0]} >= {self._value(0, start)}", self._from(start)] if start else []
        if end:
            first = f"{self._key[0]} <= {self._value(0, end)}"
            conditions += [first if start else f"({first} OR {self._key[0]} IS NULL)", f"NOT {self._from(end)}"]
        return f"(SELECT * FROM {rows} WHERE {' AND '.join(conditions) or 'true'})"

    def _from(self, key: Key) -> str:
        condition = f"{self._key[-1]} >= {self._value(len(key) - 1, key)}"
        for at in reversed(range(len(key) - 1)):
            name, value = self._key[at], self._value(at, key)
            condition = f"{name} > {value} OR {name} = {value} AND ({condition})"
        return f"coalesce({condition}, false)"

    def _value(self, at: int, key: Key) -> str:
        sql = self._query.sql
        return f"CAST({sql.text(key[at] or '')} AS {sql.type(self._plan.fields[self._plan.key[at]].type)})"

    def _store(self, name: str, query: str) -> None:
        self._db.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {query}")

    def _count(self, rows: str) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])
