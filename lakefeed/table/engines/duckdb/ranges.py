"""The ranges of keys that a merge on DuckDB works through. Each becomes one file, and its changes fit in memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import duckdb
import pyarrow.parquet as pq

from lakefeed.lake.merged import DataFile
from lakefeed.lake.store import Store
from lakefeed.model.types import Type
from lakefeed.table.current_rows import CurrentRowsQuery
from lakefeed.table.plan import Plan

Key = list[str | None]

_SMALL_FILE_BYTES = 8 << 20


@dataclass
class MergeRange:
    start: Key  # empty: unbounded
    end: Key
    files: list[tuple[DataFile, str]]  # of the base, with their paths
    shares_files: bool = False  # its files also hold the keys of other ranges


def keeps_clustering(plan: Plan) -> bool:
    """True if each file of the base holds one range of the present key."""
    base, fields = plan.base, [plan.fields[at] for at in plan.key]
    if base is None or not base.manifest.clustered or len(fields) != len(base.manifest.key):
        return False
    stored = [(column.name, column.type) if (column := base.columns.get(field.name)) else None for field in fields]
    return stored == [(name, field.type) for name, field in zip(base.manifest.key, fields, strict=True)]


def row_bytes(store: Store, paths: Iterable[str]) -> int:
    """The mean size of a row, in the file where that is greatest."""
    sizes = [1]
    for path in paths:
        with store.open(path) as file:
            footer = pq.read_metadata(file)
        size = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
        sizes.append(size // max(footer.num_rows, 1))
    return max(sizes)


class MergeRanges:
    def __init__(self, query: CurrentRowsQuery, store: Store, file_rows: int) -> None:
        self._query, self._store, self._file_rows = query, store, file_rows
        self._key = query.key_in_shard

    def plan(self, connection: duckdb.DuckDBPyConnection, changes: str, max_rows: int) -> list[MergeRange]:
        """`max_rows` is how many rows a range may have in memory."""
        ranges, key = self._of_files(), ", ".join(self._key)
        connection.execute(f"CREATE TEMP TABLE keys AS SELECT {key}, {self.number(ranges)} AS number FROM ({changes})")
        changed = dict(connection.execute("SELECT number, count(*) FROM keys GROUP BY number").fetchall())
        streams_base = keeps_clustering(self._query.plan)  # a base that needs no sorting takes no memory
        planned = []
        for number, whole in enumerate(ranges):
            stored, new = sum(file.rows for file, _ in whole.files), changed.get(number, 0)
            in_memory = new if streams_base else new + stored
            if stored + new <= 2 * self._file_rows and in_memory <= max_rows:
                planned.append(whole)
                continue
            keys = f"SELECT {key} FROM keys WHERE number = {number} UNION ALL SELECT {key} FROM {self.base(whole)}"
            points = self._split_points(connection, keys, min(self._file_rows, max_rows))
            starts = [whole.start, *(point for point in points if point != whole.start)]
            planned += [
                MergeRange(*ends, whole.files, shares_files=True)
                for ends in zip(starts, [*starts[1:], whole.end], strict=True)
            ]
        connection.execute("DROP TABLE keys")
        return planned

    def number(self, ranges: list[MergeRange], first: int = 0) -> str:
        """The SQL that gives the number of a row's range, as a binary search."""
        if len(ranges) == 1:
            return str(first)
        half = len(ranges) // 2
        lower, upper = self.number(ranges[:half], first), self.number(ranges[half:], first + half)
        return f"if({self._at_or_after(ranges[half].start)}, {upper}, {lower})"

    def base(self, keys: MergeRange) -> str:
        rows = self._query.base(self._store.scan(path for _, path in keys.files) if keys.files else None)
        conditions = [self._at_or_after(keys.start)] if keys.shares_files and keys.start else []
        conditions += [f"NOT {self._at_or_after(keys.end)}"] if keys.shares_files and keys.end else []
        return f"(SELECT * FROM ({rows}) WHERE {' AND '.join(conditions) or 'true'})"

    def _of_files(self) -> list[MergeRange]:
        """One range for each file of the base. Small neighbouring files share one."""
        base = self._query.plan.base
        files = list(zip(base.manifest.files, base.paths, strict=True)) if base else []
        if not files or not keeps_clustering(self._query.plan):
            return [MergeRange([], [], files)]
        ranges: list[MergeRange] = []
        for file, path in files:
            joined = [file, *(held for held, _ in ranges[-1].files)] if ranges else []
            few = sum(held.rows for held in joined) < self._file_rows // 2
            if joined and few and sum(held.size for held in joined) < _SMALL_FILE_BYTES:
                ranges[-1].files.append((file, path))
                continue
            if ranges:
                ranges[-1].end = file.start
            ranges.append(MergeRange(file.start, [], [(file, path)]))
        return ranges

    def _split_points(self, connection: duckdb.DuckDBPyConnection, keys: str, step: int) -> list[Key]:
        key = ", ".join(self._key)
        complete = " AND ".join(f"{name} IS NOT NULL" for name in self._key)
        found = connection.execute(f"""
            SELECT [{", ".join(f"CAST({name} AS VARCHAR)" for name in self._key)}] FROM (
                SELECT DISTINCT {key} FROM (
                    SELECT *, row_number() OVER () - 1 AS place FROM (FROM ({keys}) WHERE {complete} ORDER BY {key})
                ) WHERE place > 0 AND place % {step} = 0
            ) ORDER BY {key}
        """)
        return [row[0] for row in found.fetchall()]

    def _at_or_after(self, key: Key) -> str:
        condition = f"{self._key[-1]} >= {self._value(len(key) - 1, key)}"
        for at in reversed(range(len(key) - 1)):
            name, value = self._key[at], self._value(at, key)
            condition = f"{name} > {value} OR {name} = {value} AND ({condition})"
        return f"coalesce({condition}, false)"

    def _value(self, at: int, key: Key) -> str:
        sql, plan = self._query.sql, self._query.plan
        type = plan.fields[plan.key[at]].type if plan.key else Type("binary")
        return f"CAST({sql.text(key[at] or '')} AS {sql.type(type)})"
