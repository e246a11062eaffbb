"""Kafka records as Arrow columns, which are much quicker to go through than thousands of Python objects."""

import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from typing import Any, Protocol, overload

import numpy as np
import pyarrow as pa

Headers = list[tuple[str, bytes | None]] | None

UNREADABLE_HEADERS = "lakefeed: unreadable headers"  # stands in for all headers, if a name among them is not UTF-8

_COLUMNS = ["key", "value", "partition", "offset", "time"]
_CREATE_TIME = 1


class Record(Protocol):
    """The part of confluent_kafka.Message that is read."""

    def key(self) -> Any: ...
    def value(self) -> Any: ...
    def topic(self) -> Any: ...
    def partition(self) -> Any: ...
    def offset(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def headers(self) -> Any: ...


@dataclass(slots=True)
class _Row:
    """One row of `KafkaRecords`, as a `Record`."""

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
class KafkaRecords(Sequence[Record]):
    """Records of one topic. `table` has their key, value, partition, offset and time."""

    topic: str
    table: pa.Table
    headers: list[Headers]

    @classmethod
    def of(cls, records: Sequence[Record]) -> "KafkaRecords":
        """The records must be of one class."""
        collector = RecordCollector(records[0].topic())
        collector.add(records)
        return collector.records()

    @classmethod
    def joined(cls, parts: Sequence["KafkaRecords"]) -> "KafkaRecords":
        headers = list(chain.from_iterable(part.headers for part in parts))
        return cls(parts[0].topic, pa.concat_tables(part.table for part in parts), headers)

    @property
    def partitions(self) -> np.ndarray:
        return np.asarray(self.table["partition"])

    @property
    def offsets(self) -> np.ndarray:
        return np.asarray(self.table["offset"])

    def have_one_of(self, names: Collection[str], index: np.ndarray) -> np.ndarray:
        """For each record of `index`, whether it has one of these headers. They must be extra ones, that few have."""
        counts = _numbers(map(length_hint, self.headers), len(self))[index]
        found = np.zeros(len(index), bool)

        def has_header(at: int) -> bool:
            return any(name in names for name, _ in self.headers[index[at]] or ())

        # If the record with the fewest headers lacks them, only the records with more headers need a look.
        fewest = int(counts.argmin())
        for at in np.flatnonzero((counts > counts[fewest]) | has_header(fewest)).tolist():
            found[at] = has_header(at)
        return found

    def filter(self, wanted: np.ndarray) -> "KafkaRecords":
        if wanted.all():
            return self
        return KafkaRecords(self.topic, self.table.filter(wanted), [self.headers[at] for at in np.flatnonzero(wanted)])

    def __len__(self) -> int:
        return len(self.headers)

    @overload
    def __getitem__(self, at: int) -> Record: ...
    @overload
    def __getitem__(self, at: slice) -> "KafkaRecords": ...
    def __getitem__(self, at: Any) -> "Record | KafkaRecords":
        if isinstance(at, slice):
            return KafkaRecords(self.topic, self.table[at], self.headers[at])
        return _Row(self.topic, self.headers[at], *(column[at].as_py() for column in self.table.columns))

    def __iter__(self) -> Iterator[Record]:
        columns = (column.to_pylist() for column in self.table.columns)
        return (_Row(self.topic, *row) for row in zip(self.headers, *columns, strict=True))


class RecordCollector:
    """Takes the parts of one topic's records a few at a time, so that the records' objects can be freed."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._keys: list[bytes | None] = []
        self._values: list[bytes | None] = []
        self._partitions: list[int] = []
        self._offsets: list[int] = []
        self._times: list[int] = []
        self._headers: list[Headers] = []

    def add(self, records: Sequence[Record]) -> None:
        """The records must be of one class."""
        kind = type(records[0])
        self._keys += map(kind.key, records)
        self._values += map(kind.value, records)
        self._partitions += map(kind.partition, records)
        self._offsets += map(kind.offset, records)
        self._times += [record.timestamp()[1] for record in records]
        try:
            self._headers += list(map(kind.headers, records))
        except SystemError:
            self._headers += map(_headers, records)

    def records(self) -> KafkaRecords:
        numbers = [pa.array(_numbers(own, len(own))) for own in (self._partitions, self._offsets, self._times)]
        table = pa.Table.from_arrays(
            [pa.array(self._keys, pa.binary()), pa.array(self._values, pa.binary()), *numbers], _COLUMNS
        )
        return KafkaRecords(self._topic, table, self._headers)


def _numbers(values: Iterable[int], count: int) -> np.ndarray:
    return np.frombuffer(struct.pack(f"{count}q", *values), np.int64)  # quicker than np.fromiter


def _headers(record: Record) -> Any:
    try:
        return record.headers()
    except SystemError:  # That is how the client reports a name that is not UTF-8.
        return [(UNREADABLE_HEADERS, None)]
