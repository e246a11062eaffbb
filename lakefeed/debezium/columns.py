"""Kafka records as Arrow columns. Going over thousands of Python objects misses the processor's cache at each one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, overload

import numpy as np
import pyarrow as pa

from lakefeed.debezium.records import UNREADABLE_HEADERS, Record

Headers = list[tuple[str, bytes | None]] | None

_NAMES = ["key", "value", "partition", "offset", "time"]
_CREATE_TIME = 1


@dataclass(slots=True)
class _Row:
    _topic: str
    _headers: Headers
    _key: bytes | None
    _value: bytes | None
    _partition: int
    _offset: int
    _time: int

    def topic(self) -> str:
        return self._topic

    def headers(self) -> Headers:
        return self._headers

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def partition(self) -> int:
        return self._partition

    def offset(self) -> int:
        return self._offset

    def timestamp(self) -> tuple[int, int]:
        return _CREATE_TIME, self._time


@dataclass
class Records(Sequence[Record]):
    """Of one topic."""

    topic: str
    table: pa.Table
    headers: list[Headers]

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Records":
        """The records must be of one class."""
        if isinstance(records, Records):
            return records
        kind, count = type(records[0]), len(records)
        times = map(itemgetter(1), map(kind.timestamp, records))
        texts = [pa.array(list(map(part, records)), pa.binary()) for part in (kind.key, kind.value)]
        numbers = [map(kind.partition, records), map(kind.offset, records), times]
        table = pa.Table.from_arrays([*texts, *(pa.array(np.fromiter(n, np.int64, count)) for n in numbers)], _NAMES)
        try:
            headers = list(map(kind.headers, records))
        except SystemError:
            headers = list(map(_headers, records))
        return cls(records[0].topic(), table, headers)

    @classmethod
    def joined(cls, parts: Sequence["Records"]) -> "Records":
        headers = list(chain.from_iterable(part.headers for part in parts))
        return cls(parts[0].topic, pa.concat_tables(part.table for part in parts), headers)

    @property
    def partitions(self) -> np.ndarray:
        return np.asarray(self.table["partition"])

    @property
    def offsets(self) -> np.ndarray:
        return np.asarray(self.table["offset"])

    def filter(self, wanted: np.ndarray) -> "Records":
        if wanted.all():
            return self
        return Records(self.topic, self.table.filter(wanted), [self.headers[at] for at in np.flatnonzero(wanted)])

    def __len__(self) -> int:
        return len(self.headers)

    @overload
    def __getitem__(self, at: int) -> Record: ...
    @overload
    def __getitem__(self, at: slice) -> "Records": ...
    def __getitem__(self, at: Any) -> "Record | Records":
        if isinstance(at, slice):
            return Records(self.topic, self.table[at], self.headers[at])
        return _Row(self.topic, self.headers[at], *(column[at].as_py() for column in self.table.columns))

    def __iter__(self) -> Iterator[Record]:
        columns = (column.to_pylist() for column in self.table.columns)
        return (_Row(self.topic, *row) for row in zip(self.headers, *columns, strict=True))


def _headers(record: Record) -> Any:
    try:
        return record.headers()
    except SystemError:  # as which the client reports a name that is not UTF-8
        return [(UNREADABLE_HEADERS, None)]
