"""What a record says of its place in the database's log."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from lakefeed.model.arrays import Flags, Ints
from lakefeed.model.position import BINLOG_FILE_SHIFT

NO_POSITION = -1
NO_LSN = -1
NO_PARTITION = -1  # of a statement or a replayed dead letter, whose offset says nothing

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Read(IntEnum):
    """How the connector came by a record."""

    LOAD = -2  # no record, but a scan or a repair
    STATEMENT = -1  # from the schema-change topic
    STREAM = 0
    INCREMENTAL = 1
    SNAPSHOT = 2
    SNAPSHOT_FIRST = 3
    SNAPSHOT_LAST = 4


class Mark(Struct, array_like=True, frozen=True):
    """One record's. The members are those of `Marks`."""

    position: int = NO_POSITION
    source_ms: int = 0
    server: int = 0
    sent_ms: int = 0
    read: int = Read.STREAM


class Marks(NamedTuple):
    position: Ints
    source_ms: Ints  # MySQL stamps a row with the start of its statement, so this can go back within one log
    server: Ints  # 0 where the record names none
    sent_ms: Ints  # by the connector's clock
    clock_ms: Ints  # the latest `sent_ms` in its partition so far, which never goes back
    read: Ints

    @classmethod
    def of(cls, marks: Iterable[Mark]) -> "Marks":
        rows = [(mark.position, mark.source_ms, mark.server, mark.sent_ms, mark.sent_ms, mark.read) for mark in marks]
        return cls(*np.array(rows, np.int64).reshape(-1, len(cls._fields)).T)

    @classmethod
    def joined(cls, *parts: "Marks") -> "Marks":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.position)

    @property
    def in_snapshot(self) -> Flags:
        return self.read >= Read.SNAPSHOT

    def take(self, rows: Ints | Flags | slice) -> "Marks":
        return Marks(*(column[rows] for column in self))

    def mark(self, row: int) -> Mark:
        return Mark(
            *(int(column[row]) for column in (self.position, self.source_ms, self.server, self.sent_ms, self.read))
        )


class Events(NamedTuple):
    """A batch's events, in offset order within each partition."""

    marks: Marks
    partition: Ints  # an index into the batch's names of partitions
    lsn: Ints  # the place within a position; NO_LSN for MySQL's changes, which have none that orders them
    lsn_only: Flags  # the position is a bare LSN, so overlapping transactions make it go back
    tombstone: Flags  # its only time is Kafka's
    identity: Ints  # as in `source_block.Positions`, but distinct for the delete and the insert of a key update
    basis: Ints  # members of `Basis`

    @classmethod
    def of(cls, marks: Marks, partition: Ints | int = NO_PARTITION, lsn: Ints | int = NO_LSN) -> "Events":
        zeros = np.zeros(marks.size, np.int64)
        return cls(marks, zeros + partition, zeros + lsn, zeros > 0, zeros > 0, zeros, zeros)

    @classmethod
    def joined(cls, *parts: "Events") -> "Events":
        others = zip(*(part[1:] for part in parts), strict=True)
        return cls(Marks.joined(*(part.marks for part in parts)), *map(np.concatenate, others))

    def take(self, rows: Ints | Flags | slice) -> "Events":
        own = self.partition[rows], self.lsn[rows], self.lsn_only[rows], self.tombstone[rows]
        return Events(self.marks.take(rows), *own, self.identity[rows], self.basis[rows])


def mixed(*columns: Ints) -> NDArray[np.uint64]:
    """A fingerprint of each row."""
    found = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        found = (found ^ column.astype(np.uint64)) * _MIXER
        found ^= found >> np.uint64(32)
    return found


def just_below(low: Ints, high: Ints) -> Flags:
    """In the same binlog file or the one before it; for LSNs, within a few gigabytes."""
    found: Flags = (high >> BINLOG_FILE_SHIFT) - (low >> BINLOG_FILE_SHIFT) <= 1
    return found


def same_file(one: Ints, other: Ints) -> Flags:
    found: Flags = one >> BINLOG_FILE_SHIFT == other >> BINLOG_FILE_SHIFT
    return found
