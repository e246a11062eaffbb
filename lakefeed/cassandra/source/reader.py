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

_LOOKUPS = 500


class CassandraReader:
    def __init__(
        self, cluster: CassandraCluster, table: CqlTable, throttle: RateLimiter, polled: Collection[str] | None = None
    ):
        """Of the `polled` columns only the write times are read, where those show every change, and no others."""
        self._session, self._throttle, self.table = cluster.session, throttle, table
        self.stop = cluster.session.stop
        self._from = f"FROM {identifier(cluster.address.keyspace)}.{identifier(cluster.address.table)}"
        self._token = f"token({', '.join(identifier(column.name) for column in table.partition_key)})"
        self.columns = [column for column in table.cells if polled is None or column.name in polled]
        self.timed = {column.name for column in self.columns if self._has_write_time(column)}
        self.valued = {c.name for c in self.columns if polled is None or c.type.multi_cell or c.name not in self.timed}
        parts = [self._token, "toUnixTimestamp(now())", *(identifier(column.name) for column in table.key)]
        for column in self.columns:
            name = identifier(column.name)
            parts += [name] * (column.name in self.valued) + [f"writetime({name})", f"ttl({name})"] * (
                column.name in self.timed
            )
        self._select = f"SELECT {', '.join(parts)} {self._from}"

    def scan(self, tokens: TokenRange) -> Iterator[list[tuple[int, Image]]]:
        """Pages of rows with their tokens, which ascend."""
        ends = [token.to_bytes(8, signed=True) for token in tokens]
        for page in self._session.pages(self._by_tokens, ends, self._throttle.chunk_rows(1 << 30)):
            yield [(int.from_bytes(row[0] or b"", signed=True), self._image(row)) for row in page]
            self._throttle.pay(len(page), self.stop)

    def look_up(self, keys: Sequence[list[bytes]]) -> Iterator[Image]:
        size = self._throttle.chunk_rows(_LOOKUPS)
        for part in (keys[start : start + size] for start in range(0, len(keys), size)):
            for key, row in zip(part, self._session.look_up(self._by_key, part), strict=True):
                yield Image(list(key), None) if row is None else self._image(row)
            self._throttle.pay(len(part), self.stop)

    @cached_property
    def _by_tokens(self) -> Any:
        return self._session.prepare(f"{self._select} WHERE {self._token} > ? AND {self._token} <= ?")

    @cached_property
    def _by_key(self) -> Any:
        conditions = (f"{identifier(column.name)} = ?" for column in self.table.key)
        return self._session.prepare(f"{self._select} WHERE {' AND '.join(conditions)}")

    def _has_write_time(self, column: CqlColumn) -> bool:
        from lakefeed.cassandra.source.session import Refused

        if column.type.multi_cell:
            try:  # Only Cassandra 5 and later tell.
                self._session.prepare(f"SELECT writetime({identifier(column.name)}) {self._from}")
            except Refused:
                return False
        return column.type.name != "counter"

    def _image(self, row: list[bytes | None]) -> Image:
        now, size = int.from_bytes(row[1] or b"") // 1000, len(self.table.key)
        values, cells = iter(row[2 + size :]), {}
        for column in self.columns:
            data = next(values) if column.name in self.valued else b""
            written, expires = UNKNOWN, None
            if column.name in self.timed:
                times, ttls = _numbers(column, next(values)), _numbers(column, next(values))
                data = data if times else None
                # A collection is one cell to the lake: as new as its newest element, and there until the last goes.
                written = max(times, default=UNKNOWN)
                expires = now + max(ttls) if ttls and len(ttls) == len(times) else None
            if data is not None:
                cells[column.name] = RawCell(data, written, expires)
        return Image(row[2 : 2 + size], cells)


def _numbers(column: CqlColumn, data: bytes | None) -> list[int]:
    parts = binary.split(data[4:]) if data and column.type.multi_cell else [data]
    return [int.from_bytes(part, signed=True) for part in parts if part]
