"""The database's order of changes, as one value that sorts as bytes.

An order is four big-endian words: epoch, log position, place within that position, and a tie-break. Positions
compare only within one log, so a failover or a reset starts a new epoch. docs/order.md gives the rules.
"""

import copy
import struct
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from lakefeed.debezium.position import BINLOG_FILE_SHIFT, LogPosition
from lakefeed.debezium.timeline import Burst, Deletes, Ints, Period, period_at, with_records

# Later epochs are named by their time. The first has a fixed name, so that a scan can be placed before any event.
FIRST_EPOCH = 1 << 20
_RANK_SHIFT = 56
_LAST = (1 << 63) - 1
_MAX_EPOCHS = 64
_LOCK_WAIT_MS = 60_000
_CLEARLY_LATER_MS = 300_000


class Read(IntEnum):
    """How the connector came by a row."""

    STREAM = 0
    INCREMENTAL = 1
    SNAPSHOT = 2
    SNAPSHOT_FIRST = 3
    SNAPSHOT_LAST = 4


class Rank(IntEnum):
    """What wins at one position."""

    READ = 0
    CHANGE = 1
    LOAD = 2


def pack(epoch: Ints, position: Ints, within: Ints, rank: Ints, offset: Ints) -> pa.Array:
    words = np.column_stack((epoch, position, within, rank << _RANK_SHIFT | offset)).astype(">u8")
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(32), len(words), [None, pa.py_buffer(words)]).cast(
        pa.binary()
    )


def before(epoch: int, position: int) -> bytes:
    """The order below every event at a position."""
    return struct.pack(">4Q", epoch, position, 0, 0)


def after(epoch: int, position: int, loaded_ms: int) -> bytes:
    """The order of rows that were loaded once every event at a position had happened."""
    return load_after(struct.pack(">3Q", epoch, position, _LAST), loaded_ms)


def load_after(order: bytes, loaded_ms: int) -> bytes:
    return order[:24].ljust(24, b"\0") + struct.pack(">Q", Rank.LOAD << _RANK_SHIFT | loaded_ms)


def start_of(order: bytes) -> bytes:
    return order[:16] + bytes(16)


class Event(NamedTuple):
    stream: str  # topic and partition
    time: int  # the source's clock
    position: int
    server: int  # 0: unknown
    read: int
    sent: int  # the connector's clock


class Mark(Struct, array_like=True):
    time: int
    position: int
    server: int


class Epoch(Struct, array_like=True):
    name: int
    start: Mark  # the earliest event seen in it
    previous: Mark  # the latest event known to precede it


class Snapshot(Struct, array_like=True):
    """The first row seen of a full snapshot."""

    epoch: int
    mark: Mark
    sent: int


class Cursor(Struct, array_like=True):
    """How far one partition has come."""

    epoch: int
    time: int
    position: int
    server: int
    first_at_time: int  # the position at which `time` was first seen
    streamed: bool


class Log(Struct, omit_defaults=True):
    """What a table's events have shown of one connector's log."""

    epochs: list[Epoch] = []
    cursors: dict[str, Cursor] = {}
    newest: Mark | None = None  # streamed, in the last epoch
    newest_sent: int = 0
    snapshot: Snapshot | None = None  # the last
    name: str = ""  # of the binlog
    source_ms: int = 0  # the latest source time of any streamed event
    placed_ms: int = 0  # the latest ts_ms of an event with a position
    unplaced_ms: int = 0  # and of one without
    bursts: list[Burst] = []
    periods: list[Period] = []
    deletes: dict[str, Deletes] = {}  # by stream, once it is flattened
    deleted_ms: int = 0  # the time of the latest tombstone that was a delete

    def inherit(self, other: "Log") -> None:
        """Takes over from the log that a shard had while its records did not name their connector."""
        other = copy.deepcopy(other)
        if other.epochs and (not self.epochs or other.epochs[-1].name > self.epochs[-1].name):
            self.epochs, self.bursts, self.snapshot = other.epochs, other.bursts, other.snapshot
            self.newest, self.newest_sent = other.newest, other.newest_sent
        self.cursors, self.deletes = other.cursors | self.cursors, other.deletes | self.deletes
        self.name = self.name or other.name
        for time in ("source_ms", "placed_ms", "unplaced_ms", "deleted_ms"):
            setattr(self, time, max(getattr(self, time), getattr(other, time)))
        edges = [(time, period.placed) for period in other.periods for time in (period.first_ms, period.last_ms)]
        times, placed = np.array(edges, np.int64).reshape(-1, 2).T
        self.periods = with_records(self.periods, times, placed > 0) if self.periods else other.periods

    def follow(
        self, streams: list[str], stream: Ints, time: Ints, position: Ints, server: Ints, read: Ints, sent: Ints
    ) -> Ints:
        """Takes in a batch, in offset order within each stream, and returns each event's epoch."""

        def events(rows: Ints) -> list[Event]:
            columns: list[Any] = [column[rows].tolist() for column in (stream, time, position, server, read, sent)]
            return [Event(streams[index], *rest) for index, *rest in zip(*columns, strict=True)]

        members = [np.flatnonzero(stream == index) for index in np.unique(stream)]
        clock, phase = np.empty_like(time), self._phases(position, read, sent)
        for rows in members:
            clock[rows] = np.maximum.accumulate(time[rows])
            phase[rows] = np.maximum.accumulate(phase[rows])

        # Nearly always every stream only moves forward, and its turning points speak for all its events.
        if all((np.diff(position[rows]) >= 0).all() for rows in members):
            points = np.unique(np.concatenate([rows[_turns(time[rows], read[rows], phase[rows])] for rows in members]))
            sample = events(points[np.lexsort((clock[points], phase[points]))])
            if len(set(copy.deepcopy(self)._admit_all(sample))) == 1:
                return np.full(len(time), self._admit_all(sample)[0])
        in_time = np.lexsort((clock, phase))
        epochs = np.empty_like(time)
        epochs[in_time] = self._admit_all(events(in_time))
        return epochs

    def epoch_at(self, time: int, position: int) -> int:
        """The epoch of an event that comes from no stream, by its time, and near a boundary by its position."""
        for epoch in reversed(self.epochs[1:]):
            nearer = abs(position - epoch.start.position) < abs(position - epoch.previous.position)
            if time > epoch.start.time or (time >= epoch.previous.time and nearer):
                return epoch.name
        return self.epochs[0].name if self.epochs else FIRST_EPOCH

    def place(self, time: int, position: int, stamped_ms: int, at: tuple[int, int] | None = None) -> tuple[int, int]:
        """The epoch and position of something that happened beside the row events. `at` overrules its own."""
        period = self.periods[int(period_at(self.periods, stamped_ms))] if self.periods else Period(0, 0, True)
        if not period.placed:
            return stamped_ms, 0
        epoch, position = at or (self.epoch_at(time, position), position)
        return max(epoch, period.epoch, self.deleted_ms if stamped_ms >= self.deleted_ms else 0), position

    def safest(self, candidates: list[LogPosition]) -> int:
        """A replica has a place in two logs. Too low a place only lets the stream win, so doubt takes the lower."""
        named = [candidate for candidate in candidates if candidate.log == self.name]
        if self.name and not named:
            return 0
        return min(candidate.position for candidate in named or candidates)

    def _phases(self, position: Ints, read: Ints, sent: Ints) -> Ints:
        """Changes made during a snapshot are older than its rows, and are sent after them."""
        full = read >= Read.SNAPSHOT
        starts = [sent[full & (position == at)].min() for at in np.unique(position[full])]
        starts = sorted([*starts, self.snapshot.sent] if self.snapshot else starts)
        return np.where(full, 2 * np.searchsorted(starts, sent, "right") - 1, 2 * np.searchsorted(starts, sent))

    def _admit_all(self, events: list[Event]) -> list[int]:
        epochs: list[int] = []
        behind: dict[str, list[int]] = {}
        for index, event in enumerate(events):
            was = self.cursors.get(event.stream)
            epoch, high = (was.epoch, was.position) if was else (0, 0)
            epochs.append(self._admit(event))
            if epochs[-1] <= epoch and event.position < high:
                behind.setdefault(event.stream, []).append(index)
                continue
            # Another replica first repeats some events, which look like a replay until time moves on.
            for repeated in behind.pop(event.stream, ()):
                position = events[repeated].position
                if position <= event.position < high and far(position, high) and not far(position, event.position):
                    epochs[repeated] = epochs[-1]
        return epochs

    def _admit(self, event: Event) -> int:
        mark = Mark(event.time, event.position, event.server)
        if not self.epochs:
            self.epochs.append(Epoch(FIRST_EPOCH, mark, Mark(0, 0, 0)))
        cursor = self.cursors.get(event.stream)
        epoch = self.epoch_at(event.time, event.position)
        if event.read == Read.INCREMENTAL:  # stamped by the connector's clock, so it proves nothing
            return cursor.epoch if cursor and self._continues(cursor, event, epoch) else epoch
        streamed = event.read == Read.STREAM
        known = self.snapshot if not streamed and self._is_snapshot(event.position) else None
        if known and (cursor is None or cursor.epoch <= known.epoch):
            epoch = min(epoch, known.epoch)  # its rows stay together, whatever began while it was read
        if cursor is None:
            epoch = self._precede(mark) or epoch
        elif epoch <= cursor.epoch:
            if _went_back(cursor, event) or self._new_below_snapshot(cursor, event):
                epoch = self._begin(mark, Mark(cursor.time, cursor.position, cursor.server), cursor.epoch)
            elif self._continues(cursor, event, epoch):
                epoch = cursor.epoch
            else:
                return epoch  # a replay

        if self.snapshot and epoch == self.snapshot.epoch and _was_open(self.snapshot, cursor, event):
            epoch = self._begin(mark, self.snapshot.mark, epoch)
        if epoch == self.epochs[-1].name and not known:
            if previous := self._left_behind(event, mark):
                epoch = self._begin(mark, previous, epoch)
            if streamed and (not self.newest or event.time >= self.newest.time):
                self.newest, self.newest_sent = mark, event.sent
        if not streamed and (not known or epoch > known.epoch):
            self.snapshot = Snapshot(epoch, mark, event.sent)
        if cursor is None or epoch > cursor.epoch:
            cursor = Cursor(epoch, event.time, 0, 0, event.position, cursor is not None)
            self.cursors[event.stream] = cursor
        if event.time > cursor.time:
            cursor.time, cursor.first_at_time = event.time, event.position
        cursor.position, cursor.server, cursor.streamed = event.position, event.server, cursor.streamed or streamed
        return epoch

    def _is_snapshot(self, position: int) -> bool:
        return self.snapshot is not None and self.snapshot.mark.position == position

    def _new_below_snapshot(self, cursor: Cursor, event: Event) -> bool:
        """An open transaction that commits during a snapshot is older than its rows, and yet no replay."""
        if event.server or event.read != Read.STREAM or not self._is_snapshot(cursor.position):
            return False
        return self.newest is not None and self.newest.position < event.position < cursor.position

    def _left_behind(self, event: Event, mark: Mark) -> Mark | None:
        """The end of the last epoch, if another partition's events show that this one is of a new log."""
        if event.read == Read.STREAM:
            return self.newest if self.newest and _contradicts(self.newest, mark) else None
        ends = [(self.newest, self.newest_sent)] if self.newest else []
        if self.snapshot and self.snapshot.epoch == self.epochs[-1].name:
            ends.append((self.snapshot.mark, self.snapshot.sent))
        # A snapshot starts at its log's end, so nothing of that log that was sent before it lies higher.
        lower = (end for end, sent in ends if sent < event.sent and end.time < event.time)
        return next((end for end in lower if event.position < end.position), None)

    def _continues(self, cursor: Cursor, event: Event, epoch_by_time: int) -> bool:
        if event.position < cursor.position or epoch_by_time > cursor.epoch:
            return False
        if epoch_by_time == cursor.epoch:
            return True
        # Stamped before the epoch began: a statement that waited for a lock, or a replay from the old log.
        previous = next((epoch.previous for epoch in self.epochs if epoch.name == cursor.epoch), Mark(0, 0, 0))
        return (
            not _differ(event.server, cursor.server)
            and not far(event.position, cursor.position)
            and event.time > previous.time - _LOCK_WAIT_MS
            and (event.position > previous.position or 2 * event.position < previous.position + cursor.position)
        )

    def _begin(self, start: Mark, previous: Mark, current: int) -> int:
        """The epoch that follows `current`: one that another partition has shown already, or a new one."""
        name = max(start.time, current + 1)
        later = [epoch for epoch in self.epochs if epoch.name > current]
        if later:
            known = later[0]
            if name >= known.name or start.time >= known.previous.time or not far(start.position, known.start.position):
                if known.previous.time <= start.time < known.start.time:
                    known.start = start
                return known.name
        else:
            if self.newest and previous.time <= self.newest.time <= start.time:
                previous = self.newest
            self.newest = None
        self.epochs.insert(len(self.epochs) - len(later), Epoch(name, start, previous))
        del self.epochs[:-_MAX_EPOCHS]
        return name

    def _precede(self, mark: Mark) -> int | None:
        """A partition that is read late may start in a log older than every one seen."""
        first = self.epochs[0]
        older = mark.time < first.start.time and mark.position > first.start.position
        other_log = _differ(mark.server, first.start.server) or far(mark.position, first.start.position)
        if not (older and other_log and not self._is_snapshot(first.start.position)):
            return None
        first.previous = mark
        self.epochs.insert(0, Epoch(first.name - 1, mark, Mark(0, 0, 0)))
        return first.name - 1


def _turns(time: Ints, read: Ints, phase: Ints) -> Ints:
    switches = np.flatnonzero(np.diff(read) | np.diff(phase))
    return np.concatenate((np.array([0, time.argmin(), time.argmax(), len(time) - 1]), switches, switches + 1))


def _went_back(cursor: Cursor, event: Event) -> bool:
    """A replay goes back in position and in time; a new log goes back in position alone."""
    if event.position >= cursor.position:
        return False
    if event.time > cursor.time or (event.read == Read.STREAM and not cursor.streamed):
        return True
    unseen = event.time == cursor.time and event.position < cursor.first_at_time
    return unseen and (_differ(event.server, cursor.server) or far(event.position, cursor.first_at_time))


def _was_open(snapshot: Snapshot, cursor: Cursor | None, event: Event) -> bool:
    """A PostgreSQL transaction that was open across a snapshot lies below it, and is sent after it."""
    unseen = event.read == Read.STREAM and (cursor is None or event.position > cursor.position)
    return unseen and not event.server and event.sent > snapshot.sent and event.position < snapshot.mark.position


def _contradicts(earlier: Mark, later: Mark) -> bool:
    """Between partitions a lock wait can also put time and position at odds, so it takes more to be sure."""
    return (
        later.time > earlier.time
        and later.position < earlier.position
        and (
            _differ(earlier.server, later.server)
            or far(earlier.position, later.position)
            or later.time - earlier.time > _CLEARLY_LATER_MS
        )
    )


def far(one: int, other: int) -> bool:
    return abs((one >> BINLOG_FILE_SHIFT) - (other >> BINLOG_FILE_SHIFT)) >= 2


def _differ(one: int, other: int) -> bool:
    return bool(one and other and one != other)
