"""What a table's events have shown of one connector's log."""

import copy
from collections.abc import Sequence

import numpy as np
from msgspec import field
from msgspec.structs import replace

from lakefeed import clock
from lakefeed.debezium.order import order_bytes
from lakefeed.debezium.order.assignment import Loaded
from lakefeed.debezium.order.cursors import PartitionCursor
from lakefeed.debezium.order.epochs import Epoch, epochs_of, places_in, split
from lakefeed.debezium.order.format1 import Format1Fields
from lakefeed.debezium.order.marks import NO_PARTITION, NO_POSITION, Events, Mark, Marks, Read
from lakefeed.debezium.order.ordering import Ordered, Ordering
from lakefeed.debezium.order.restarts import Restarts
from lakefeed.debezium.order.trail import Trail
from lakefeed.debezium.order.unplaced import Unplaced
from lakefeed.model.position import LogPosition

_MAX_EPOCHS = 64
_FAR_AHEAD_MS = 86_400_000


class Log(Format1Fields, omit_defaults=True):
    epochs: list[Epoch] = field(name="logs", default_factory=list)
    cursors: dict[str, PartitionCursor] = field(name="partitions", default_factory=dict)  # by topic/partition
    trail: bytes = b""
    restarts: Restarts = field(default_factory=Restarts)
    unplaced: Unplaced = field(default_factory=Unplaced)
    name: str = ""  # of the binlog
    source_ms: int = 0  # the latest source time of any streamed event
    placed_ms: int = 0  # the latest ts_ms of an event with a position
    unplaced_ms: int = 0  # and of one without
    statements_read: str = ""  # how far the schema changes had been copied when they were last taken in

    def __post_init__(self) -> None:
        if self.is_format1:
            self.epochs, self.cursors, self.trail, self.unplaced = self.upgraded(self.placed_ms, bool(self.name))
        self.epochs = self.epochs or [Epoch()]

    @property
    def newest(self) -> Mark | None:
        """The highest streamed change of the last epoch."""
        return self._highest(Read.STREAM)

    def follow(self, partitions: Sequence[str], events: Events, loads: Sequence[Loaded] = ()) -> Ordered:
        """Takes in a batch, and returns its events' orders. `events.partition` indexes `partitions`."""
        events = self._note_times(events)
        for at in np.flatnonzero(np.bincount(events.partition[events.partition != NO_PARTITION])).tolist():
            self.cursors.setdefault(partitions[at], PartitionCursor())
        number = {name: at for at, name in enumerate(self.cursors)}
        numbers = np.array([*(number.get(name, NO_PARTITION) for name in partitions), NO_PARTITION])
        ordering = Ordering(
            self.epochs, list(self.cursors.values()), Trail.decode(self.trail), self.restarts, self.unplaced
        )
        ordered, trail = ordering.run(events._replace(partition=numbers[events.partition]), loads)
        self.trail = self._without_old_epochs(trail).encode()
        return ordered

    def place_of(self, mark: Mark) -> order_bytes.Place:
        """Below every event at a mark's position, by the epochs that are known."""
        marks = Marks.of([mark])
        name, position, within = places_in(self.epochs, epochs_of(self.epochs, marks), marks.position, marks.read * 0)[
            0
        ]
        return int(name), int(position), int(within)

    def known_above(self, position: int, loads: Sequence[Loaded]) -> Mark | None:
        """The highest record or load of the last epoch, if a server whose log ends at `position` cannot have it."""
        last = self.epochs[-1]
        known = [
            Mark(place[1], source_ms, 0, self.placed_ms)  # the connector's clock may be behind the load's
            for place, source_ms in loads
            if place[0] == last.name and last.lowest < place[1] <= last.highest
        ]
        known += filter(None, [self._highest(Read.SNAPSHOT_LAST)])  # a quiet table may have nothing but its snapshot
        highest = max(known, key=lambda mark: mark.position, default=None)
        return highest if highest and position + 1 < highest.position else None

    def begin_epoch(self, after: Mark, position: int, source_ms: int) -> None:
        """For a new log that a load shows before any event does."""
        first = Mark(position, source_ms, 0, max(clock.now_ms(), after.sent_ms + 1), Read.LOAD)
        split(self.epochs, len(self.epochs) - 1, after, first, after.position, None)

    def place_of_load(self, position: int, sent_ms: int, replica_ms: int | None = None) -> order_bytes.Place:
        """Above every event at a position, or at the connector's time `sent_ms` where the events have none.

        A replica may still be in an earlier epoch, so it gives the source's time that it has reached.
        """
        if not self.unplaced.had_positions_at(sent_ms):
            return sent_ms, 0, order_bytes.END_OF_POSITION
        marks = Marks.of([Mark(position, replica_ms or 0, 0, replica_ms or 0)])
        epoch = np.array([len(self.epochs) - 1]) if replica_ms is None else epochs_of(self.epochs, marks)
        name, kept, within = places_in(self.epochs, epoch, marks.position, np.array([order_bytes.END_OF_POSITION]))[
            0
        ].tolist()
        return max(name, self.unplaced.lift_at(sent_ms)), kept, within

    def end_of_epoch_before(self, place: order_bytes.Place) -> Mark | None:
        """The last record or load known before the epoch that a place is in. None in the first epoch."""
        name, position, _ = place
        own = (epoch for epoch in self.epochs[1:] if epoch.name == name and epoch.lowest <= position <= epoch.highest)
        return next((epoch.before for epoch in own), None)

    def streamed_between(self, after_ms: int, before_ms: int) -> bool:
        """Whether a change is known that the connector sent between these two times of its clock."""
        trail = Trail.decode(self.trail)
        ends = (
            marks.sent_ms[has]
            for marks, has in ((trail.low, ~trail.high.in_snapshot), (trail.high, ~trail.low.in_snapshot))
        )
        return any(((after_ms < sent_ms) & (sent_ms < before_ms)).any() for sent_ms in ends)

    def safest(self, candidates: list[LogPosition]) -> int:
        """A replica has a place in two logs. Too low a place only lets the stream win, so doubt takes the lower."""
        named = [candidate for candidate in candidates if candidate.log == self.name]
        if self.name and not named:
            return 0
        return min(candidate.position for candidate in named or candidates)

    def inherit(self, other: "Log") -> None:
        """Takes over from the log that a shard had while its records did not name their connector."""
        other = copy.deepcopy(other)
        kept, given_up = self.cursors, other.cursors
        if (other.epochs[-1].name, not self.placed_ms) > (self.epochs[-1].name, False):
            self.epochs, self.trail, kept, given_up = other.epochs, other.trail, other.cursors, self.cursors
        # The trail knows partitions by their place in `cursors`, so its own stay first.
        self.cursors = kept | {
            name: replace(own, top=Mark(), epoch=0) for name, own in given_up.items() if name not in kept
        }
        self.name, self.format1_rows = self.name or other.name, self.format1_rows or other.format1_rows
        for time in ("source_ms", "placed_ms", "unplaced_ms"):
            setattr(self, time, max(getattr(self, time), getattr(other, time)))
        self.unplaced.inherit(other.unplaced)

    def _highest(self, up_to: Read) -> Mark | None:
        """Of the last epoch's records whose kind is at most `up_to`."""
        trail = Trail.decode(self.trail)
        own = trail.high.take((trail.epoch == len(self.epochs) - 1) & (trail.low.read <= up_to))
        return own.mark(int(own.position.argmax())) if own.size else None

    def _note_times(self, events: Events) -> Events:
        marks, now_ms = events.marks, clock.now_ms()
        streamed_ms = np.minimum(marks.source_ms, marks.sent_ms)[marks.read == Read.STREAM]
        self.source_ms = max(self.source_ms, min(int(streamed_ms.max(initial=0)), now_ms))
        placed, is_row = marks.position != NO_POSITION, marks.read != Read.STATEMENT
        self.placed_ms = max(self.placed_ms, int(marks.sent_ms[placed & is_row].max(initial=0)))
        self.unplaced_ms = max(self.unplaced_ms, int(marks.sent_ms[~placed].max(initial=0)))
        # A session can set any time, and that must not hide all later ones.
        ahead = marks.source_ms > np.maximum(marks.sent_ms, now_ms) + _FAR_AHEAD_MS
        return events._replace(marks=marks._replace(source_ms=np.where(ahead, marks.sent_ms, marks.source_ms)))

    def _without_old_epochs(self, trail: Trail) -> Trail:
        """The first epoch stays, and takes whatever still comes of those that are forgotten."""
        surplus = len(self.epochs) - _MAX_EPOCHS
        if surplus <= 0:
            return trail
        del self.epochs[1 : 1 + surplus]
        for cursor in self.cursors.values():
            cursor.epoch = max(cursor.epoch - surplus, 0)
        trail = trail.take((trail.epoch == 0) | (trail.epoch > surplus))
        return trail._replace(epoch=np.maximum(trail.epoch - surplus, 0))
