"""Judges the records of a partition that lie below one that came before them.

Such a record is a repeat if its mark was seen before. Otherwise it is new, and the database's log must have changed.
The two mistakes are not alike. A repeat taken for new is mended when the connector has finished repeating itself, but
a new record taken for a repeat is lost for ever. So doubt says new.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lakefeed.debezium.order import words
from lakefeed.debezium.order.epochs import Epoch, epochs_of
from lakefeed.debezium.order.marks import NO_POSITION, Events, Marks, Read, same_file
from lakefeed.debezium.order.restarts import Restarts
from lakefeed.debezium.order.trail import Trail
from lakefeed.debezium.timeline import Flags, Ints

_MATCHED_AT_ONCE = 8192
NOWHERE = -1


@dataclass
class Verdicts:
    """Indexes are those of the batch's events."""

    behind: Flags  # a repeat or an older snapshot row, which keeps its old place
    original: Ints  # of a repeat: the event that it repeats, or NOWHERE
    stretch: Ints  # or else the stretch of the trail that holds it
    falls: list[tuple[int, int]] = field(default_factory=list)  # an event, and a new one that came later and is lower


class Repeats:
    def __init__(self, events: Events, within: Ints, bits: Ints, trail: Trail, epochs: list[Epoch]) -> None:
        """Each partition's events lie together, the first being its highest of earlier batches.

        `bits` has each event's partition as the trail knows it.
        """
        self._events, self._within, self._bits, self._trail, self._epochs = events, within, bits, trail, epochs
        nowhere = np.full(len(within), NOWHERE)
        self.verdicts = Verdicts(np.zeros(len(within), bool), nowhere, nowhere.copy())

    def judge(self, partitions: Sequence[slice], restarts: Restarts) -> list[int]:
        """Returns, for each partition, the event that its later records are to be compared with."""
        position = self._events.marks.position
        places = np.column_stack((position, self._within))
        back = [rows for rows in partitions if words.goes_back(places[rows]) and position[rows].max() != NO_POSITION]
        for rows in back:
            self._find_originals(rows, restarts)
        tops = {rows.start: self._judge(rows, places[rows], restarts) for rows in back}
        return [tops.get(rows.start, rows.stop - 1) for rows in partitions]

    def _judge(self, partition: slice, places: Ints, restarts: Restarts) -> int:
        events, start, verdicts = self._events.take(partition), partition.start, self.verdicts
        marks, step = events.marks, len(places)
        epoch = epochs_of(self._epochs, marks)
        seen = self._seen(partition, epoch)
        latest = marks.source_ms >= np.maximum.accumulate(marks.source_ms * (marks.read == Read.STREAM))
        # A change without a position counts as new even if it is a repeat. What follows it must then be new too.
        placed = marks.position != NO_POSITION
        height = words.heights(places) + step * np.cumsum(~placed & (marks.read == Read.STREAM))
        while True:
            top = words.highest_so_far(height)
            below = placed & (height < height[top])
            of_one_log = (
                restarts.explain(marks.take(top), marks) & (marks.sent_ms == marks.clock_ms) & (epoch[top] == epoch)
            )
            of_one_log &= ~latest | (marks.read[top] != Read.INCREMENTAL)
            # A transaction that overlapped others commits after them, and the LSNs soon pass their highest again.
            overlapping = (
                events.lsn_only & latest & np.where(of_one_log, marks.source_ms > marks.source_ms[top], top != top[-1])
            )
            behind = below & (seen | _older_snapshot_rows(marks, top) | (of_one_log & ~overlapping))
            falls = np.flatnonzero(below & ~behind & ~overlapping)
            if not len(falls):
                verdicts.behind[partition] = behind
                return int(start + top[-1])
            verdicts.falls.append((start + int(top[falls[0]]), start + int(falls[0])))
            height[falls[0] :] += step

    def _seen(self, partition: slice, epoch: Ints) -> Flags:
        """Once a repeat was taken for the start of a new log, what the connector sends after it must be new too."""
        marks, own = self._events.marks, self._events.marks.take(partition)
        original, stretch = self.verdicts.original[partition], self.verdicts.stretch[partition]
        in_batch = np.where(original != NOWHERE, epochs_of(self._epochs, marks.take(original)), NOWHERE)
        seen_in = np.maximum(in_batch, np.append(self._trail.epoch, NOWHERE)[stretch])
        follows_start = own.position >= np.array([item.first.position for item in self._epochs])[epoch]
        seen: Flags = seen_in >= epoch * follows_start
        return seen

    def _find_originals(self, partition: slice, restarts: Restarts) -> None:
        """Notes where each event's mark was seen before.

        After partitions are added, the original may be in another one. There it must have been sent before this
        partition's previous record, or it could be a row of the same new statement.
        """
        marks, trail, verdicts = self._events.marks, self._trail, self.verdicts
        rows = np.arange(partition.start, partition.stop)
        own = marks.take(partition)
        sent_by = np.minimum(np.append(0, own.clock_ms[:-1]), own.sent_ms - 1)

        _, first, group = np.unique(self._hashes[partition], return_index=True, return_inverse=True)
        here, anywhere = rows[first[group]], self._first_sent[rows]
        original = np.where(here < rows, here, np.where(marks.sent_ms[anywhere] <= sent_by, anywhere, NOWHERE))
        verdicts.original[partition] = original
        original_ms = np.where(original != NOWHERE, marks.sent_ms[original], own.sent_ms)

        is_own = (trail.partitions & self._bits[partition.start]) != 0
        known = np.flatnonzero(own.position <= trail.high.position.max(initial=NO_POSITION - 1))
        for some in (known[start : start + _MATCHED_AT_ONCE] for start in range(0, len(known), _MATCHED_AT_ONCE)):
            held = trail.holding(own.take(some)) & (is_own | (trail.low.sent_ms <= sent_by[some, None]))
            stretch = np.where(held, np.arange(held.shape[1]), NOWHERE).max(axis=1)
            verdicts.stretch[rows[some]] = stretch
            exact = (stretch != NOWHERE) & (trail.low.position == trail.high.position)[stretch]
            original_ms[some[exact]] = trail.low.sent_ms[stretch[exact]]
        again = (original_ms < own.sent_ms) & (own.position != NO_POSITION)
        restarts.add(original_ms[again], own.sent_ms[again], own.position[again])

    @cached_property
    def _hashes(self) -> np.ndarray:
        return self._events.marks.fingerprints()

    @cached_property
    def _first_sent(self) -> Ints:
        """For each event, the first that was sent with its mark, in any partition."""
        by_time = np.argsort(self._events.marks.sent_ms, kind="stable")
        _, first, group = np.unique(self._hashes[by_time], return_index=True, return_inverse=True)
        found = np.empty_like(by_time)
        found[by_time] = by_time[first[group]]
        return found


def _older_snapshot_rows(marks: Marks, top: Ints) -> Flags:
    """A row of a full snapshot shows that it is older by both its clocks.

    An incremental snapshot reads its last chunk again after a restart, at the position that it restarted from.
    """
    earlier = (marks.sent_ms < marks.clock_ms) & (marks.source_ms < marks.source_ms[top])
    full = marks.in_snapshot & (marks.read != Read.SNAPSHOT_FIRST) & earlier
    found: Flags = full | ((marks.read == Read.INCREMENTAL) & same_file(marks.position, marks.position[top]))
    return found
