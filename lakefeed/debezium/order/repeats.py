"""Judges the records of a partition that lie below one that came before them.

Such a record is a repeat if its mark was seen before. Otherwise it is new, and the database's log must have changed.
The two mistakes are not alike. A repeat taken for new is mended when the connector has finished repeating itself, but
a new record taken for a repeat is lost for ever. So doubt says new.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from lakefeed.debezium.order import order_bytes
from lakefeed.debezium.order.epochs import Epoch, epochs_of, is_surely_another_log
from lakefeed.debezium.order.marks import NO_POSITION, Events, Mark, Marks, Read, just_below, same_file
from lakefeed.debezium.order.originals import NOWHERE, Originals
from lakefeed.debezium.order.restarts import Restarts
from lakefeed.model.arrays import Flags, Ints
from lakefeed.model.position import Basis


class Repeats:
    """Indexes are those of `events`. Each partition's lie together, the first being its highest of earlier batches."""

    def __init__(
        self, events: Events, originals: Originals, epochs: list[Epoch], restarts: Restarts, remembered: Flags
    ) -> None:
        """The events that are `remembered` are known to be repeats."""
        self._events, self._originals, self._epochs, self._restarts = events, originals, epochs, restarts
        self.behind = remembered.copy()  # a repeat or an older snapshot row: it keeps its old place
        # An estimated position that was seen before proves nothing.
        self._remembered, self._unproven = remembered, (events.basis == Basis.ESTIMATE) & ~remembered
        self.falls: list[tuple[int, int]] = []  # an event, and a new one that came later and is lower

    def judge(self, partitions: Sequence[slice], within: Ints) -> list[int]:
        """Returns, for each partition, the event that its later records are to be compared with."""
        position = self._events.marks.position
        places = np.column_stack((position, within))
        back = [
            rows
            for rows in partitions
            if order_bytes.goes_back(places[rows])
            or self._remembered[rows].any()
            or self._originals.may_be_of_earlier_epochs(rows, len(self._epochs))
            if position[rows].max() != NO_POSITION
        ]
        for rows in back:
            self._originals.search(rows, self._restarts, self._unproven[rows])
        tops = {rows.start: self._judge(rows, places[rows]) for rows in back}
        return [tops.get(rows.start, rows.stop - 1) for rows in partitions]

    def _judge(self, partition: slice, places: Ints) -> int:
        events, start = self._events.take(partition), partition.start
        marks, above_all = events.marks, len(places)
        epoch = epochs_of(self._epochs, marks)
        seen_in = self._originals.last_epochs(partition, self._epochs)
        seen = seen_in >= self._least_epoch_of_originals(marks, epoch)
        new_again = (seen_in != NOWHERE) & ~seen
        # A change without a position counts as new even if it is a repeat. What follows it must then be new too.
        placed = marks.position != NO_POSITION
        height = order_bytes.heights(places) + above_all * np.cumsum(~placed & (marks.read == Read.STREAM))
        # A repeat from an earlier log may lie above the present one.
        of_old_log = self._remembered[partition].copy()  # Like those, a remembered one is behind wherever it lies.
        for index, item in enumerate(self._epochs[1:], 1):
            of_old_log |= self._of_old_log(partition, item.before, item.first, index - 1, item.has_begun(marks))
        while True:
            top = order_bytes.highest_so_far(np.where(of_old_log, -1, height))
            below = placed & (height < height[top]) & ~of_old_log
            in_restart = self._in_restart(marks, top) & (epoch[top] == epoch) & ~self._unproven[partition]
            overlapping = _overlapping(events, top, in_restart) & (~new_again | new_again[top])
            behind = below & (seen | _older_snapshot_rows(events, top) | (in_restart & ~overlapping))
            falls = np.flatnonzero(below & ~behind & ~overlapping)
            if not len(falls):
                self.behind[partition] = behind | of_old_log
                return int(start + top[-1])
            high, low = int(top[falls[0]]), int(falls[0])
            self.falls.append((start + high, start + low))
            height[low:] += above_all
            before = replace(marks.mark(high), sent_ms=int(marks.clock_ms[high]))
            of_old_log |= self._of_old_log(partition, before, marks.mark(low), epoch[high], np.arange(len(top)) >= low)

    def _of_old_log(self, partition: slice, before: Mark, first: Mark, epoch: int, in_new_log: Flags) -> Flags:
        """The repeats from before a change of log that were sent after it."""
        if before.sent_ms > first.sent_ms or not is_surely_another_log(before, first):
            return np.zeros(len(in_new_log), bool)
        follows = np.logical_or.accumulate(in_new_log)
        found: Flags = follows & self._originals.of_the_log_before(partition, before, first, epoch)
        return found

    def _least_epoch_of_originals(self, marks: Marks, epoch: Ints) -> Ints:
        """Once a repeat was taken for the start of a new log, what the connector sends after it must be new too."""
        starts = np.array([item.first.position for item in self._epochs])
        # Such a restart began just below. Far below, a new log may be passing through an old one's positions.
        began_before = (marks.position < starts[epoch]) & just_below(marks.position, starts[epoch])
        return np.where(began_before, 0, epoch)

    def _in_restart(self, marks: Marks, top: Ints) -> Flags:
        clock_is_sound = marks.sent_ms == marks.clock_ms
        # A transaction that was open during an incremental snapshot may lie below it and yet be new.
        was_open = _is_latest_commit(marks) & (marks.read[top] == Read.INCREMENTAL)
        found: Flags = self._restarts.explain(marks.take(top), marks) & clock_is_sound & ~was_open
        return found


def _is_latest_commit(marks: Marks) -> Flags:
    found: Flags = marks.source_ms >= np.maximum.accumulate(marks.source_ms * (marks.read == Read.STREAM))
    return found


def _overlapping(events: Events, top: Ints, in_restart: Flags) -> Flags:
    """With bare LSNs, a transaction that overlapped others lies below them in the same log.

    It commits after them, and the LSNs soon pass their highest again. A restart shows that the log is the same.
    """
    position = events.marks.position
    same_log = in_restart | ((top != top[-1]) & just_below(position, position[top]))
    found: Flags = events.lsn_only & _is_latest_commit(events.marks) & same_log
    return found


def _older_snapshot_rows(events: Events, top: Ints) -> Flags:
    """A row of a full snapshot shows that it is older by both its clocks.

    An incremental snapshot reads its last chunk again after a restart, at the position that it restarted from.
    Where positions are those of commits, a chunk has that of the signal which ends it, and so is never behind.
    """
    marks = events.marks
    earlier = (marks.sent_ms < marks.clock_ms) & (marks.source_ms < marks.source_ms[top])
    full = marks.in_snapshot & (marks.read != Read.SNAPSHOT_FIRST) & earlier
    read_again = (marks.read == Read.INCREMENTAL) & (events.basis == Basis.LOG)
    found: Flags = full | (read_again & same_file(marks.position, marks.position[top]))
    return found
