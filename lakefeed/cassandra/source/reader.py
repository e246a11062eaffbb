"""Reads a table's rows with their write times and expiries, by ranges of tokens or by key."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.types import CqlColumn, CqlTable
from lakefeed.cassandra.events.changes import UNKNOWN
from lakefeed.cassandra.events.images import Image, RawCell
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.cassandra.source.tokens import TokenRange
from lakefeed.rate_limit import RateLimiter
from lakefeed.sql import identifier

_KEYS_AT_ONCE = 500


class CassandraReader:
    def __init__(
        self, cluster: CassandraCluster, table: CqlTable, limiter: RateLimiter, polled: Collection[str] | None = None
    ) -> None:
        """With `polled`, only those columns are read, and only their write times where those show every change."""
        self.table, self.stop = table, cluster.session.stop
        self._session, self._limiter = cluster.session, limiter
        self._from = f"FROM {identifier(cluster.address.keyspace)}.{identifier(cluster.address.table)}"
        self._token = f"token({', '.join(identifier(column.name) for column in table.partition_key)})"
        self.columns = [column for column in table.cells if polled is None or column.name in polled]
        # The names of the columns whose write time is read, and of those whose value is.
        self.with_write_time = {column.name for column in self.columns if self._has_write_time(column)}
        self.with_value = {
            column.name
            for column in self.columns
            if polled is None or column.type.multi_cell or column.name not in self.with_write_time
        }
        selected = [self._token, "toUnixTimestamp(now())", *(identifier(column.name) for column in table.key)]
        for column in self.columns:
            name = identifier(column.name)
            if column.name in self.with_value:
                selected.append(name)
            if column.name in self.with_write_time:
                selected += [f"writetime({name})", f"ttl({name})"]
        self._select = f"SELECT {', '.join(selected)} {self._from}"

    def scan(self, tokens: TokenRange) -> Iterator[list[tuple[int, Image]]]:
        """Pages of rows with their tokens, which ascend."""
        ends = [token.to_bytes(8, signed=True) for token in tokens]
        for page in self._session.pages(self._by_tokens, ends, self._limiter.chunk_rows(1 << 30)):
            yield [(int.from_bytes(row[0] or b"", signed=True), self._image(row)) for row in page]
            self._limiter.pay(len(page), self.stop)

    def look_up(self, keys: Sequence[list[bytes]]) -> Iterator[Image]:
        """One image for each key, in order. That of a key with no row has no cells."""
        size = self._limiter.chunk_rows(_KEYS_AT_ONCE)
        for part in (keys[start : start + size] for start in range(0, len(keys), size)):
            for key, row in zip(part, self._session.look_up(self._by_key, part), strict=True):
                yield Image(list(key), None) if row is None else self._image(row)
            self._limiter.pay(len(part), self.stop)

    @cached_property
    def _by_tokens(self) -> Any:
        return self._session.prepare(f"{self._select} WHERE {self._token} > ? AND {self._token} <= ?")

    @cached_property
    def _by_key(self) -> Any:
        conditions = (f"{identifier(column.name)} = ?" for column in self.table.key)
        return self._session.prepare(f"{self._select} WHERE {' AND '.join(conditions)}")

    def _has_write_time(self, column: CqlColumn) -> bool:
        if column.type.multi_cell:  # Only Cassandra 5 and later give the write times of a collection.
            return self._session.accepts(f"SELECT writetime({identifier(column.name)}) {self._from}")
        return column.type.name != "counter"

    def _image(self, row: list[bytes | None]) -> Image:
        _token, now_ms, *rest = row
        now, key_width = int.from_bytes(now_ms or b"") // 1000, len(self.table.key)
        values, cells = iter(rest[key_width:]), {}
        for column in self.columns:
            data = next(values) if column.name in self.with_value else b""
            written, expires = UNKNOWN, None
            if column.name in self.with_write_time:
                times, ttls = _numbers(column, next(values)), _numbers(column, next(values))
                data = data if times else None
                # A collection is one cell to the lake: as new as its newest element, and there until the last goes.
                written = max(times, default=UNKNOWN)
                expires = now + max(ttls) if ttls and len(ttls) == len(times) else None
            if data is not None:
                cells[column.name] = RawCell(data, written, expires)
        return Image(rest[:key_width], cells)


def _numbers(column: CqlColumn, data: bytes | None) -> list[int]:
    """The result of writetime() or ttl(): one number, or for a collection one for each element."""
    parts = binary.split(data[4:]) if data and column.type.multi_cell else [data]
    return [int.from_bytes(part, signed=True) for part in parts if part]
