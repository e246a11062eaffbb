"""Records without a position: flattened ones that lack the added fields, and tombstones.

Such a record has its time as its first word, which is above the name of every epoch before it. So the records with a
position that follow it, in any partition, have their first word lifted to that time.
"""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from lakefeed.debezium.order.marks import NO_POSITION, Events, Read
from lakefeed.model.arrays import Flags, Ints

_MAX_PERIODS = 64
_RECENT_DELETES = 32


class Period(Struct, array_like=True):
    """While the records had a position, or while they had none."""

    first_ms: int  # the connector's time
    last_ms: int
    placed: bool
    epoch: int = 0  # the least first word of its rows with a position: above the period before it


class Unplaced(Struct, omit_defaults=True):
    periods: list[Period] = []
    deletes_ms: list[int] = []  # of the recent tombstones, and of the last one before each statement
    statements_ms: list[int] = []  # only once there are tombstones

    def first_words(self, events: Events, epoch_names: Ints) -> Ints:
        """Takes in a batch, and returns the first word of each event's order."""
        marks, placed = events.marks, events.marks.position != NO_POSITION
        is_statement = marks.read == Read.STATEMENT
        rows = ~events.tombstone & ~is_statement
        self.add_periods(marks.sent_ms[rows], placed[rows])
        time = np.maximum(marks.sent_ms, marks.clock_ms)
        deletes = np.union1d(np.array(self.deletes_ms, np.int64), time[events.tombstone])
        if len(deletes):
            self.statements_ms = sorted({*self.statements_ms, *time[is_statement].tolist()})
            needed = np.searchsorted(deletes, self.statements_ms, "right") - 1
            self.deletes_ms = np.union1d(deletes[needed[needed >= 0]], deletes[-_RECENT_DELETES:]).tolist()
        lifted: Ints = np.where(placed, np.maximum(epoch_names, self._lifts(time, deletes)), time)
        return lifted

    def lift_at(self, sent_ms: int) -> int:
        return int(self._lifts(np.array([sent_ms]), np.array(self.deletes_ms, np.int64))[0])

    def had_positions_at(self, sent_ms: int) -> bool:
        return not self.periods or self.periods[self._period_at(np.array([sent_ms]))[0]].placed

    def inherit(self, other: "Unplaced") -> None:
        edges = [(time, period.placed) for period in other.periods for time in (period.first_ms, period.last_ms)]
        times, placed = np.array(edges, np.int64).reshape(-1, 2).T
        if self.periods:
            self.add_periods(times, placed > 0)
        else:
            self.periods = other.periods
        self.deletes_ms = sorted({*self.deletes_ms, *other.deletes_ms})
        self.statements_ms = sorted({*self.statements_ms, *other.statements_ms})

    def add_periods(self, sent_ms: Ints, placed: Flags) -> None:
        if not len(sent_ms):
            return
        rows = np.argsort(sent_ms, kind="stable")
        sent_ms, placed = sent_ms[rows], placed[rows]
        known = np.searchsorted([period.first_ms for period in self.periods], sent_ms, "right")
        starts = np.flatnonzero(np.append(True, np.diff(placed) | (np.diff(known) != 0)))
        columns = sent_ms[starts].tolist(), np.maximum.reduceat(sent_ms, starts).tolist(), placed[starts].tolist()
        joined: list[Period] = []
        for period in sorted(self.periods + list(map(Period, *columns)), key=lambda period: period.first_ms):
            if joined and joined[-1].placed == period.placed:
                joined[-1].last_ms = max(joined[-1].last_ms, period.last_ms)
                joined[-1].epoch = max(joined[-1].epoch, period.epoch)
            else:
                joined.append(period)
        for earlier, period in pairwise(joined):
            if period.placed and period.epoch <= earlier.last_ms:
                period.epoch = max(period.first_ms, earlier.last_ms + 1)
        self.periods = joined[-_MAX_PERIODS:]

    def _lifts(self, sent_ms: Ints, deletes: Ints) -> Ints:
        by_period = np.array([period.epoch for period in self.periods] or [0])[self._period_at(sent_ms)]
        lifts: Ints = np.maximum(by_period, np.append(0, deletes)[np.searchsorted(deletes, sent_ms, "right")])
        return lifts

    def _period_at(self, sent_ms: Ints) -> Ints:
        found: Ints = np.maximum(np.searchsorted([period.first_ms for period in self.periods], sent_ms, "right") - 1, 0)
        return found
