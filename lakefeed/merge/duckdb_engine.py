"""Merges on DuckDB, one range of keys at a time, so that memory does not grow with the table."""

from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from lakefeed.config import Config
from lakefeed.lake.merged import ROW_GROUP_ROWS, DataFile, MergedTable, merged_schema
from lakefeed.lake.raw import RawTable
from lakefeed.merge.duckdb_dialect import DuckDB
from lakefeed.merge.engine import Written
from lakefeed.merge.live import explaining, open_duckdb, raw_rows
from lakefeed.merge.plan import Plan
from lakefeed.merge.state import StateQuery

Key = list[str | None]


@dataclass
class Range:
    start: Key  # empty: unbounded
    end: Key
    files: list[tuple[DataFile, str]]  # with their paths


def merge_on_duckdb(config: Config, plan: Plan, raw: RawTable, merged: MergedTable, folder: str) -> Written:
    with open_duckdb(config, merged.store) as connection, explaining(plan.table):
        return _Merge(config, plan, merged, folder, connection).run(raw)


class _Merge:
    def __init__(
        self, config: Config, plan: Plan, merged: MergedTable, folder: str, connection: duckdb.DuckDBPyConnection
    ) -> None:
        self._plan, self._merged, self._folder, self._db = plan, merged, folder, connection
        self._query = StateQuery(plan, DuckDB())
        self._key = [f"c{at}" for at in plan.key]
        self._file_rows = config.merge.file_rows
        self._result = Written([], clustered=True)

    def run(self, raw: RawTable) -> Written:
        changes = self._query.changes(raw_rows(self._plan, raw, self._db), self._query.unmerged())
        self._store("changes", f"SELECT * FROM ({changes}) ORDER BY {', '.join(self._key)}")
        for keys in self._ranges():
            self._merge_range(keys)
        if self._result.files:
            self._result.files[0].start = []
        return self._result

    def _ranges(self) -> list[Range]:
        """One for each file of the base, small neighbours together."""
        base = self._plan.base
        if base is None or not base.paths:
            return [Range([], [], [])]
        files = list(zip(base.manifest.files, base.paths, strict=True))
        if not self._keeps_clustering():
            return [Range([], [], files)]
        ranges: list[Range] = []
        for file, path in files:
            if ranges and sum(held.rows for held, _ in ranges[-1].files) + file.rows < self._file_rows // 2:
                ranges[-1].files.append((file, path))
                continue
            if ranges:
                ranges[-1].end = file.start
            ranges.append(Range(file.start, [], [(file, path)]))
        return ranges

    def _keeps_clustering(self) -> bool:
        base, fields = self._plan.base, [self._plan.fields[at] for at in self._plan.key]
        if base is None or not base.manifest.clustered:
            return False
        stored = [base.columns.get(field.name) for field in fields]
        return [column and (column.name, column.type) for column in stored] == [
            (name, field.type) for name, field in zip(base.manifest.key, fields, strict=False)
        ] and len(fields) == len(base.manifest.key)

    def _merge_range(self, keys: Range) -> None:
        stored = self._merged.store.scan(path for _, path in keys.files) if keys.files else None
        base, changes = f"({self._query.base(stored)})", self._within("changes", keys.start, keys.end)
        base_rows, changed = sum(file.rows for file, _ in keys.files), self._count(changes)
        reusable = len(keys.files) == 1 and not self._plan.rewrites_base and self._keeps_clustering()
        if reusable and not changed:
            return self._reuse(*keys.files[0])
        if base_rows + changed <= 2 * self._file_rows:
            if self._find_winners(changes, base) or not reusable:
                self._write(base, keys.start, sort=not self._keeps_clustering())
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
        self._result.inserted += found[1]
        self._result.updated += found[2]
        return bool(found[0])

    def _write(self, base: str, start: Key, sort: bool) -> None:
        current = self._query.current(base, "winners") + (f" ORDER BY {', '.join(self._key)}" if sort else "")
        reader = self._db.sql(self._query.published(f"({current})")).to_arrow_reader(ROW_GROUP_ROWS)
        parts: Iterator[pa.Table] = (pa.Table.from_batches([batch]) for batch in reader)
        key = [self._plan.fields[at].name for at in self._plan.key]
        name = self._next_name()
        file = self._merged.write(self._folder, name, parts, merged_schema(self._plan.columns), key)
        if file.rows:
            self._result.files.append(DataFile(name, file.size, file.rows, start))
        else:
            self._merged.store.delete([self._merged.path(self._folder, name)])

    def _reuse(self, file: DataFile, path: str) -> None:
        name = self._next_name()
        self._merged.store.copy(path, self._merged.path(self._folder, name))
        self._result.files.append(DataFile(name, file.size, file.rows, file.start))

    def _next_name(self) -> str:
        return f"part-{len(self._result.files):05}.parquet"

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
