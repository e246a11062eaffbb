"""One shard's rows, counted by id in the source and in the lake.

An id is a value of the integer column that leads the source's key. A table without one has the single id 0.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import duckdb

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.connectors import KeyRange, Source
from lakefeed.table.current_table import CurrentTable, lazily_first

RANGE_ROWS = 10_000
_INTEGERS = ("int8", "int16", "int32", "int64", "uint64")


class IdRange(NamedTuple):
    """The ids above `after` and not above `upto`. None leaves that end open."""

    after: int | None
    upto: int | None

    def condition(self, column: str) -> str:
        above = [] if self.after is None else [f"{column} > {self.after:d}"]
        below = [] if self.upto is None else [f"{column} <= {self.upto:d}"]
        return " AND ".join(above + below) or "true"


def id_columns(table: Table, source: Source, live: CurrentTable) -> tuple[str, str] | None:
    """The column's name in the source and in the lake, if it has an index there and the same values here."""
    leading = source.columns(source.seek_key()[:1])
    if not leading or leading[0].type.kind not in _INTEGERS:
        return None
    name = leading[0].name
    if table.mask and name.lower() in (rule.column.lower() for rule in table.mask.hash):
        return None
    if live.plan is None:
        return name, name
    key = [live.plan.fields[at] for at in live.plan.key]
    return next(((name, own.name) for own in key if own.source_name == name and own.type.kind in _INTEGERS), None)


class SourceIds:
    """No query reads much more than `step` rows, all from the key's index, and `pay` is told of them."""

    def __init__(self, source: Source, column: str, step: int, pay: Callable[[int], None]) -> None:
        self._source, self._column, self._step, self._pay = source, column, step, pay
        self._unique = len(source.definition().key) == 1
        self._bounds = source.key_bounds(column)
        self.greatest = self._bounds[1] if self._bounds else None

    def walk(self, after: int | None, rows: int) -> dict[IdRange, int | None]:
        """The counts of the ranges that follow an id, for about `rows` rows. None for one too large to count."""
        counted: dict[IdRange, int | None] = {}
        for _ in range(max(rows // self._step, 1)):
            last = self._source.boundary(self._keys(IdRange(after, None)), self._step)
            span = IdRange(after, int(last[0]) if last and last[0] else None)
            counts = self._count(span, by_id=False)
            counted[span] = None if counts is None else sum(counts.values())
            self._pay(self._step if last else counted[span] or 0)
            if (after := span.upto) is None:
                break
        return counted

    def each(self, span: IdRange) -> dict[int, int] | None:
        """The count of each id in a range. None if there are too many rows."""
        return self._count(span, by_id=True)

    def _count(self, span: IdRange, by_id: bool) -> dict[int, int] | None:
        if self._bounds is None:
            return {}
        first = self._bounds[0] if span.after is None else max(span.after + 1, self._bounds[0])
        last = self._bounds[1] if span.upto is None else min(span.upto, self._bounds[1])
        if first > last:
            return {}
        if not self._unique and self._source.holds_more(self._keys(span), 2 * self._step):
            self._pay(2 * self._step)
            return None
        counts = self._source.counts(self._column, first, last + 1, 1 if by_id else last + 1 - first)
        self._pay(sum(counts.values()) * (1 if self._unique else 2))
        return counts

    def _keys(self, span: IdRange) -> KeyRange:
        after, upto = (None if end is None else (str(end),) for end in span)
        return KeyRange((self._column,), after, upto)


class WholeTable:
    """Stands in for `SourceIds` where the key has no integer to cut it by."""

    greatest = None

    def __init__(self, source: Source, most_rows: int, pay: Callable[[int], None]) -> None:
        self._source, self._most_rows, self._pay = source, most_rows, pay

    def walk(self, after: int | None, rows: int) -> dict[IdRange, int | None]:
        counts = self.each(IdRange(None, None))
        return {IdRange(None, None): counts[0] if counts else None}

    def each(self, span: IdRange) -> dict[int, int] | None:
        source = self._source
        if source.size()[0] > self._most_rows:
            return None
        table = ".".join(map(source.sql.quote, (source.address.schema, source.address.table)))
        [(text,)] = source.query(
            f"SELECT COUNT(*) FROM (SELECT 1 FROM {table} LIMIT {self._most_rows + 1}) AS some_rows"
        )
        self._pay(count := int(text or 0))
        return {0: count} if count <= self._most_rows else None


class LakeIds:
    """The shard in the live table. `load` reads it once, for all the ranges that will be asked about."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, live: CurrentTable, shard: str, column: str | None
    ) -> None:
        self._connection, self._live = connection, live
        self._id = sql.identifier(column) if column else "0"
        self._own = f"_shard = {sql.literal(shard)}"

    def load(self, spans: Sequence[IdRange]) -> None:
        ranges = " OR ".join(f"({span.condition(self._id)})" for span in spans) or "false"
        wanted = f"{self._own} AND ({ranges})"

        def read(lazily: bool) -> None:
            rows = "SELECT 0 AS id WHERE false"
            if self._live.plan:
                rows = f"SELECT {self._id} AS id FROM ({self._live.rows(lazily)}) WHERE {wanted}"
            self._connection.execute(f"CREATE OR REPLACE TEMP TABLE probed_ids AS {rows}")

        lazily_first(read)

    def count(self, span: IdRange) -> int:
        [(count,)] = self._connection.sql(f"SELECT count(*) FROM probed_ids WHERE {span.condition('id')}").fetchall()
        return int(count)

    def greatest(self, span: IdRange) -> int | None:
        [(id,)] = self._connection.sql(f"SELECT max(id) FROM probed_ids WHERE {span.condition('id')}").fetchall()
        return None if id is None else int(id)

    def each(self, span: IdRange, most: int) -> dict[int, int]:
        """The counts of the least `most` ids."""
        query = f"SELECT id, count(*) FROM probed_ids WHERE {span.condition('id')} GROUP BY 1 ORDER BY 1 LIMIT {most}"
        return {int(id): count for id, count in self._connection.sql(query).fetchall()}

    def changed(self, stamp: int, ids: Sequence[int]) -> set[int]:
        """Those of the ids that raw has an event of from after `stamp`."""
        if not self._live.plan or self._live.raw.state.stamp <= stamp or not ids:
            return set()
        among = f"{self._id} BETWEEN {min(ids):d} AND {max(ids):d} AND {self._id} IN ({', '.join(map(str, ids))})"

        def read(lazily: bool) -> set[int]:
            changed = self._live.changed_since(stamp, lazily)
            query = f"SELECT DISTINCT {self._id} FROM ({changed}) WHERE {self._own} AND {among}"
            return {int(id) for (id,) in self._connection.sql(query).fetchall()}

        return lazily_first(read)
