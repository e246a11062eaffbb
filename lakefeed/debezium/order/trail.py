"""A memory of the records seen, whose size does not grow with their number.

It is a list of stretches of the log. Each holds the least and the greatest of its records' marks. The newest
stretches hold one position each, and so are exact. Older ones are joined, more of them the older they are.
"""

import zlib
from typing import NamedTuple

import numpy as np

from lakefeed.debezium.order.marks import Marks
from lakefeed.model.arrays import Flags, Ints

_STRETCHES = 128
_COLUMNS = 4 + 2 * len(Marks._fields)


class Trail(NamedTuple):
    epoch: Ints  # an index into the log's epochs
    first_word: Ints  # the least of its records' orders
    positions: Ints  # how many different ones it holds
    partitions: Ints  # the bits of those that brought its records
    low: Marks
    high: Marks

    @classmethod
    def of(cls, marks: Marks, epoch: Ints, first_word: Ints, partitions: Ints) -> "Trail":
        return cls(epoch, first_word, np.ones_like(epoch), partitions, marks, marks)

    @classmethod
    def decode(cls, stored: bytes) -> "Trail":
        steps = np.frombuffer(zlib.decompress(stored) if stored else b"", "<i8").reshape(_COLUMNS, -1)
        epoch, first_word, positions, partitions, *marks = steps.cumsum(axis=1)
        low, high = Marks(*marks[: len(marks) // 2]), Marks(*marks[len(marks) // 2 :])
        return cls(epoch, first_word, positions, partitions, low, high)

    def encode(self) -> bytes:
        """It goes into every commit, so each column is stored as its differences, compressed."""
        columns = np.stack((self.epoch, self.first_word, self.positions, self.partitions, *self.low, *self.high))
        return zlib.compress(np.diff(columns, axis=1, prepend=0).astype("<i8").tobytes())

    def take(self, rows: Ints | Flags) -> "Trail":
        own = self.epoch[rows], self.first_word[rows], self.positions[rows], self.partitions[rows]
        return Trail(*own, self.low.take(rows), self.high.take(rows))

    def holding(self, marks: Marks) -> Flags:
        """A row for each mark and a column for each stretch: whether the stretch may hold a record with that mark."""
        found = np.ones((marks.size, len(self.epoch)), bool)
        for name in ("position", "source_ms", "server"):
            value = getattr(marks, name)[:, None]
            found &= (getattr(self.low, name) <= value) & (value <= getattr(self.high, name))
        return found

    def extended(self, other: "Trail") -> "Trail":
        epoch, first_word, positions, partitions = map(np.concatenate, zip(self[:4], other[:4], strict=True))
        low, high = Marks.joined(self.low, other.low), Marks.joined(self.high, other.high)
        both = Trail(epoch, first_word, positions, partitions, low, high)
        if not len(epoch):
            return both
        both = both.take(np.lexsort((both.low.position, both.epoch)))
        new_epoch = np.append(True, np.diff(both.epoch) != 0)
        starts = new_epoch | np.append(True, np.diff(both.low.position) != 0)
        positions = both.positions - ~starts
        if starts.sum() > _STRETCHES:
            age = np.log(np.maximum(np.cumsum(positions[::-1])[::-1], 1))
            size_class = (age * _STRETCHES / age[0]).astype(np.int64)
            starts &= new_epoch | np.append(True, np.diff(size_class) != 0)
        first = np.flatnonzero(starts)
        return Trail(
            both.epoch[first],
            np.minimum.reduceat(both.first_word, first),
            np.add.reduceat(positions, first),
            np.bitwise_or.reduceat(both.partitions, first),
            Marks(*(np.minimum.reduceat(column, first) for column in both.low)),
            Marks(*(np.maximum.reduceat(column, first) for column in both.high)),
        )
