"""Finds where a record's mark was seen before: earlier in its batch, or in the trail."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lakefeed.debezium.order.epochs import Epoch, epochs_of
from lakefeed.debezium.order.marks import NO_POSITION, Marks
from lakefeed.debezium.order.restarts import Restarts
from lakefeed.debezium.order.trail import Trail
from lakefeed.debezium.timeline import Flags, Ints

NOWHERE = -1
_MATCHED_AT_ONCE = 8192
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Originals:
    def __init__(self, marks: Marks, partition_bits: Ints, trail: Trail) -> None:
        """Each partition's marks lie together, in offset order."""
        self._marks, self._bits, self._trail = marks, partition_bits, trail
        self._event = np.full(marks.size, NOWHERE)  # the original's index among the marks
        self._stretch = np.full(marks.size, NOWHERE)  # the stretch of the trail that holds it

    def search(self, partition: slice, restarts: Restarts) -> None:
        """Looks for the originals of one partition's marks, and adds to `restarts` those that are certain.

        After partitions are added, the original may be in another one. There it must have been sent before this
        partition's previous record, or it could be a row of the same new statement.
        """
        own = self._marks.take(partition)
        sent_by = np.minimum(np.append(0, own.clock_ms[:-1]), own.sent_ms - 1)
        event = self._event[partition] = self._in_batch(partition, sent_by)
        stretch = self._stretch[partition] = self._in_trail(own, int(self._bits[partition.start]), sent_by)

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
        return np.where(here < rows, here, np.where(self._marks.sent_ms[anywhere] <= sent_by, anywhere, NOWHERE))

    def _in_trail(self, marks: Marks, partition_bit: int, sent_by: Ints) -> Ints:
        trail, found = self._trail, np.full(marks.size, NOWHERE)
        is_own = (trail.partitions & partition_bit) != 0
        low_enough = np.flatnonzero(marks.position <= trail.high.position.max(initial=NO_POSITION - 1))
        for start in range(0, len(low_enough), _MATCHED_AT_ONCE):
            rows = low_enough[start : start + _MATCHED_AT_ONCE]
            held = trail.holding(marks.take(rows)) & (is_own | (trail.low.sent_ms <= sent_by[rows, None]))
            found[rows] = np.where(held, np.arange(held.shape[1]), NOWHERE).max(axis=1)
        return found

    @cached_property
    def _fingerprints(self) -> NDArray[np.uint64]:
        """Equal for a record and its repeat."""
        mixed = np.zeros(self._marks.size, np.uint64)
        for column in (self._marks.position, self._marks.source_ms, self._marks.server):
            mixed = (mixed ^ column.astype(np.uint64)) * _MIXER
            mixed ^= mixed >> np.uint64(32)
        return mixed

    @cached_property
    def _first_sent(self) -> Ints:
        """For each mark, the first equal one that was sent, in any partition."""
        by_time = np.argsort(self._marks.sent_ms, kind="stable")
        found = np.empty_like(by_time)
        found[by_time] = by_time[_first_equal(self._fingerprints[by_time])]
        return found


def _first_equal(values: NDArray[np.uint64]) -> Ints:
    _, first, group = np.unique(values, return_index=True, return_inverse=True)
    return first[group]
