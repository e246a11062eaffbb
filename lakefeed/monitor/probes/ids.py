"""One shard's rows, counted by id in the source and in the lake.

An id is a value of the integer column that leads the source's key. A table without one has the single id 0.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import duckdb

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.connectors import KeyRange, Source
from lakefeed.connectors.sql_source import as_sql
from lakefeed.table.duckdb_session import lazily_first
from lakefeed.table.model import CurrentRows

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


def id_columns(table: Table, source: Source, live: CurrentRows | None) -> tuple[str, str] | None:
    """The id column's name in the source and in the lake. None unless it leads an index and is stored unmasked."""
    leading = source.columns(source.seek_key()[:1])
    if not leading or leading[0].type.kind not in _INTEGERS:
        return None
    name = leading[0].name
    if table.mask and name.lower() in (rule.column.lower() for rule in table.mask.hash):
        return None
    if live is None:
        return name, name
    key = [live.plan.fields[at] for at in live.plan.key]
    return next(((name, own.name) for own in key if own.source_name == name and own.type.kind in _INTEGERS), None)


class SourceIds:
    """Counts ids in the source. A query reads about `step` rows of the key's index, and reports them to `throttle`."""

    def __init__(self, source: Source, column: str, step: int, throttle: Callable[[int], None]) -> None:
        self._source, self._column, self._step, self._throttle = as_sql(source), column, step, throttle
        self._unique = len(source.definition().key) == 1
        self._bounds = self._source.key_bounds(column)
        self.greatest = self._bounds[1] if self._bounds else None

    def walk(self, after: int | None, rows: int) -> dict[IdRange, int | None]:
        """Counts consecutive ranges above an id, for about `rows` rows. A range that is too large counts as None."""
        counted: dict[IdRange, int | None] = {}
        for _ in range(max(rows // self._step, 1)):
            last = self._source.boundary(self._keys(IdRange(after, None)), self._step)
            span = IdRange(after, int(last[0]) if last and last[0] else None)
            counts = self._count(span, by_id=False)
            counted[span] = None if counts is None else sum(counts.values())
            self._throttle(self._step if last else counted[span] or 0)
            if (after := span.upto) is None:
                break
        return counted

    def counts_by_id(self, span: IdRange) -> dict[int, int] | None:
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
            self._throttle(2 * self._step)
            return None
        counts = self._source.counts(self._column, first, last + 1, 1 if by_id else last + 1 - first)
        self._throttle(sum(counts.values()) * (1 if self._unique else 2))
        return counts

    def _keys(self, span: IdRange) -> KeyRange:
        after, upto = (None if end is None else (str(end),) for end in span)
        return KeyRange((self._column,), after, upto)


class WholeTable:
    """Stands in for `SourceIds` if the key has no integer column to split it into ranges."""

    greatest = None

    def __init__(self, source: Source, most_rows: int, throttle: Callable[[int], None]) -> None:
        self._source, self._most_rows, self._throttle = source, most_rows, throttle

    def walk(self, after: int | None, rows: int) -> dict[IdRange, int | None]:
        counts = self.counts_by_id(IdRange(None, None))
        return {IdRange(None, None): counts[0] if counts else None}

    def counts_by_id(self, span: IdRange) -> dict[int, int] | None:
        source = self._source
        if source.size()[0] > self._most_rows:
            return None
        self._throttle(count := source.count(self._most_rows + 1))
        return {0: count} if count <= self._most_rows else None


class LakeIds:
    """Counts a shard's ids in the lake. Call `load` first, with all the ranges that will be asked about."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, live: CurrentRows | None, shard: str, column: str | None
    ) -> None:
        """`live` is None while the table has neither events nor a snapshot."""
        self._connection, self._live = connection, live
        self._id = sql.identifier(column) if column else "0"
        self._in_shard = f"_shard = {sql.literal(shard)}"

    def load(self, spans: Sequence[IdRange]) -> None:
        ranges = " OR ".join(f"({span.condition(self._id)})" for span in spans) or "false"
        wanted = f"{self._in_shard} AND ({ranges})"

        def read(lazily: bool) -> None:
            rows = "SELECT 0 AS id WHERE false"
            if self._live:
                rows = f"SELECT {self._id} AS id FROM ({self._live.rows(lazily)}) WHERE {wanted}"
            self._connection.execute(f"CREATE OR REPLACE TEMP TABLE probed_ids AS {rows}")

        lazily_first(read)

    def count(self, span: IdRange) -> int:
        [(count,)] = self._connection.sql(f"SELECT count(*) FROM probed_ids WHERE {span.condition('id')}").fetchall()
        return int(count)

    def greatest(self, span: IdRange) -> int | None:
        [(id,)] = self._connection.sql(f"SELECT max(id) FROM probed_ids WHERE {span.condition('id')}").fetchall()
        return None if id is None else int(id)

    def counts_by_id(self, span: IdRange, most: int) -> dict[int, int]:
        """The count of each id in a range, for at most `most` ids from its start."""
        query = f"SELECT id, count(*) FROM probed_ids WHERE {span.condition('id')} GROUP BY 1 ORDER BY 1 LIMIT {most}"
        return {int(id): count for id, count in self._connection.sql(query).fetchall()}

    def changed(self, stamp: int, ids: Sequence[int]) -> set[int]:
        """Those of the ids that have an event in a commit to raw after `stamp`."""
        live = self._live
        if not live or live.raw.state.stamp <= stamp or not ids:
            return set()
        among = f"{self._id} BETWEEN {min(ids):d} AND {max(ids):d} AND {self._id} IN ({', '.join(map(str, ids))})"

        def read(lazily: bool) -> set[int]:
            changed = live.changed_since(stamp, lazily)
            query = f"SELECT DISTINCT {self._id} FROM ({changed}) WHERE {self._in_shard} AND {among}"
            return {int(id) for (id,) in self._connection.sql(query).fetchall()}

        return lazily_first(read)
