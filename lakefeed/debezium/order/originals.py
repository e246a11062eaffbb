"""Finds where a record's mark was seen before: earlier in its batch, or in the trail."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lakefeed.debezium.order.epochs import Epoch, epochs_of
from lakefeed.debezium.order.marks import NO_POSITION, Mark, Marks, mixed, same_file
from lakefeed.debezium.order.restarts import Restarts
from lakefeed.debezium.order.trail import Trail
from lakefeed.model.arrays import Flags, Ints

NOWHERE = -1
_MATCHED_AT_ONCE = 8192


class Originals:
    def __init__(self, marks: Marks, partition_bits: Ints, trail: Trail) -> None:
        """Each partition's marks lie together, in offset order."""
        self._marks, self._bits, self._trail = marks, partition_bits, trail
        self._event = np.full(marks.size, NOWHERE)  # the original's index among the marks
        self._stretch = np.full(marks.size, NOWHERE)  # the stretch of the trail that holds it

    def search(self, partition: slice, restarts: Restarts, surely_none: Flags) -> None:
        """Looks for the originals of one partition's marks, and adds to `restarts` those that are certain.

        After partitions are added, the original may be in another one. There it must have been sent before this
        partition's previous record, or it could be a row of the same new statement. Those that have `surely_none`
        are passed over.
        """
        own = self._marks.take(partition)
        # A connector stamps a repeat anew. A copy of the record keeps its time, which then lies in the past.
        is_copy = (own.sent_ms < own.clock_ms) & (own.server == np.roll(own.server, 1)) & ~own.in_snapshot
        # Rows of one MySQL statement share a mark, so below another binlog file it may be a new log's sibling.
        is_copy &= (own.server == 0) | same_file(own.position, np.roll(own.position, 1))
        sent_by = np.minimum(np.append(0, own.clock_ms[:-1]), np.where(is_copy, own.sent_ms, own.sent_ms - 1))
        event, stretch = self._event[partition], self._stretch[partition]
        event[:] = self._in_batch(partition, sent_by)
        stretch[:] = self._in_trail(own, int(self._bits[partition.start]), sent_by)
        event[surely_none] = stretch[surely_none] = NOWHERE

        original_ms = np.where(event != NOWHERE, self._marks.sent_ms[event], own.sent_ms)
        is_exact = np.append(self._trail.low.position == self._trail.high.position, False)[stretch]
        original_ms[is_exact] = self._trail.low.sent_ms[stretch[is_exact]]
        again = (original_ms < own.sent_ms) & (own.position != NO_POSITION)
        restarts.add(original_ms[again], own.sent_ms[again], own.position[again])

    def last_epochs(self, partition: slice, epochs: list[Epoch]) -> Ints:
        """The last epoch in which each mark was seen, or NOWHERE."""
        event = self._event[partition]
        in_batch = np.where(event != NOWHERE, epochs_of(epochs, self._marks.take(event)), NOWHERE)
        found: Ints = np.maximum(in_batch, np.append(self._trail.epoch, NOWHERE)[self._stretch[partition]])
        return found

    def may_be_of_earlier_epochs(self, partition: slice, epoch_count: int) -> bool:
        earlier = self._trail.high.source_ms[self._trail.epoch < epoch_count - 1]
        return bool(len(earlier)) and bool((self._marks.source_ms[partition][1:] <= earlier.max()).any())

    def of_the_log_before(self, partition: slice, before: Mark, first: Mark, epoch: int) -> Flags:
        """Whether each mark was seen in the log that ended between two marks, or earlier. `epoch` is that log's.

        The new log may pass through the same positions, so a stretch of several counts only with a second sign.
        """
        own, event, trail = self._marks.take(partition), self._event[partition], self._trail
        in_batch = (event != NOWHERE) & (self._marks.clock_ms[event] <= min(before.sent_ms, first.sent_ms - 1))
        stretch = self._stretch[partition]
        is_old = np.append(
            (trail.epoch <= epoch) & (trail.low.sent_ms <= min(before.sent_ms, max(first.sent_ms - 1, 0))), False
        )[stretch]
        is_exact = np.append(trail.low.position == trail.high.position, False)[stretch]
        # A server that has written since may have been rebuilt, and so be at its old positions again.
        is_gone = ~np.isin(own.server, self._servers_after(epoch, first))
        found: Flags = in_batch | (is_old & (is_exact | is_gone))
        return found

    def _servers_after(self, epoch: int, first: Mark) -> Ints:
        later = self._trail.epoch > epoch
        is_new = (self._event == NOWHERE) & (self._stretch == NOWHERE) & (self._marks.clock_ms >= first.sent_ms)
        known = self._trail.low.server[later], self._trail.high.server[later], self._marks.server[is_new]
        return np.concatenate((*known, [first.server]))

    def copy_to_repeats(self, repeats: Flags, values: Ints, of_stretches: Ints) -> None:
        """Gives each repeat the value that its original has."""
        in_trail = repeats & (self._stretch != NOWHERE)
        values[in_trail] = of_stretches[self._stretch[in_trail]]
        in_batch = repeats & ~in_trail & (self._event != NOWHERE)
        for _ in range(2):  # its partition's first may itself repeat another partition's
            values[in_batch] = values[self._event[in_batch]]

    def _in_batch(self, partition: slice, sent_by: Ints) -> Ints:
        rows = np.arange(partition.start, partition.stop)
        here, anywhere = rows[_first_equal(self._fingerprints[partition])], self._first_sent[partition]
        elsewhere = (self._marks.sent_ms[anywhere] <= sent_by) & (anywhere != rows)
        return np.where(here < rows, here, np.where(elsewhere, anywhere, NOWHERE))

    def _in_trail(self, marks: Marks, partition_bit: int, sent_by: Ints) -> Ints:
        trail, found = self._trail, np.full(marks.size, NOWHERE)
        is_own = (trail.partitions & partition_bit) != 0
        # A partition that was read ahead may have stretched a range over records that have yet to come.
        is_exact, in_turn = trail.low.position == trail.high.position, marks.sent_ms >= marks.clock_ms
        low_enough = np.flatnonzero(marks.position <= trail.high.position.max(initial=NO_POSITION - 1))
        for start in range(0, len(low_enough), _MATCHED_AT_ONCE):
            rows = low_enough[start : start + _MATCHED_AT_ONCE]
            held = trail.holding(marks.take(rows)) & (is_own | (trail.low.sent_ms <= sent_by[rows, None]))
            held &= is_exact | ~in_turn[rows, None] | (trail.high.sent_ms <= marks.sent_ms[rows, None])
            found[rows] = np.where(held, np.arange(held.shape[1]), NOWHERE).max(axis=1)
        return found

    @cached_property
    def _fingerprints(self) -> NDArray[np.uint64]:
        """Equal for a record and its repeat."""
        return mixed(self._marks.position, self._marks.source_ms, self._marks.server)

    @cached_property
    def _first_sent(self) -> Ints:
        """For each mark, the first equal one that was sent, in any partition."""
        by_time = np.lexsort((self._marks.clock_ms, self._marks.sent_ms))
        found = np.empty_like(by_time)
        found[by_time] = by_time[_first_equal(self._fingerprints[by_time])]
        return found


def _first_equal(values: NDArray[np.uint64]) -> Ints:
    _, first, group = np.unique(values, return_index=True, return_inverse=True)
    return first[group]
