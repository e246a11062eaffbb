"""The steps that order one batch: find the repeats, find the epochs, and let the offset have the last word."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lakefeed.debezium.order import order_bytes
from lakefeed.debezium.order.assignment import UNKNOWN, Assignment, Loaded
from lakefeed.debezium.order.cursors import PartitionCursor
from lakefeed.debezium.order.epochs import Epoch, places_in
from lakefeed.debezium.order.marks import NO_LSN, NO_PARTITION, NO_POSITION, Events, Mark, Marks, Read
from lakefeed.debezium.order.order_bytes import Rank
from lakefeed.debezium.order.originals import Originals
from lakefeed.debezium.order.recent import RecentChanges
from lakefeed.debezium.order.repeats import Repeats
from lakefeed.debezium.order.restarts import Restarts
from lakefeed.debezium.order.trail import Trail
from lakefeed.debezium.order.unplaced import Unplaced
from lakefeed.model.arrays import Flags, Ints
from lakefeed.model.position import Basis

_PARTITION_BITS = 63  # more partitions than that share bits


class Ordered(NamedTuple):
    places: Ints  # three columns
    rank: Ints


class Ordering:
    """Changes the epochs, the cursors and `unplaced` in place."""

    def __init__(
        self, epochs: list[Epoch], cursors: list[PartitionCursor], trail: Trail, restarts: Restarts, unplaced: Unplaced
    ) -> None:
        self._restarts = restarts
        self._epochs, self._cursors, self._trail, self._unplaced = epochs, cursors, trail, unplaced

    def run(self, batch: Events, loads: Sequence[Loaded]) -> tuple[Ordered, Trail]:
        """`batch.partition` indexes the cursors. Returns the orders, and the trail with the batch in it."""
        events, given, partitions = self._by_partition(batch)
        marks, heads = events.marks, [rows.start for rows in partitions]
        placed, in_batch = marks.position != NO_POSITION, given >= 0

        # MySQL's `row` starts again with each statement, and a compressed transaction has one position. So the
        # connector's time and then the offset order the changes at a position.
        within = np.where(events.lsn == NO_LSN, marks.clock_ms, events.lsn) * (placed & (marks.read == Read.STREAM))
        by_commit = events.basis != Basis.LOG
        within[by_commit] = 0  # The place within a commit may fall, and is then no sign of a repeat or of a new log.
        within[heads] = [cursor.within for cursor in self._cursors]
        bits = np.where(events.partition == NO_PARTITION, 0, 1 << events.partition % _PARTITION_BITS)
        originals = Originals(marks, bits, self._trail)
        repeats = Repeats(events, originals, self._epochs, self._restarts, self._remembered(events, partitions))
        tops, behind = repeats.judge(partitions, within), repeats.behind
        new = in_batch & placed & ~behind

        known = np.full(marks.size, UNKNOWN)
        known[heads] = [cursor.epoch for cursor in self._cursors]
        in_turn = [rows.start + np.flatnonzero(new[rows] | ~in_batch[rows]) for rows in partitions]
        assignment = Assignment(self._epochs, self._trail, self._restarts, marks, known, events.lsn_only, new)
        epoch, of_stretches = assignment.settle(in_turn, repeats.falls, loads)
        trail = self._trail._replace(epoch=of_stretches)
        originals.copy_to_repeats(behind, epoch, trail.epoch)

        # MySQL's repeat lies above a snapshot at its position, and below the changes there.
        third_word = np.where(behind & (events.lsn == NO_LSN), np.minimum(within, 1), within)
        # Where nothing orders the changes of a commit, the connector's time does, as for MySQL.
        third_word[by_commit] = np.where(events.lsn == 0, marks.clock_ms * ~behind, events.lsn)[by_commit]
        places = places_in(self._epochs, epoch, np.maximum(marks.position, 0), third_word)
        places[~placed] = 0
        # Within one millisecond of the connector's clock, this orders the records without a position across partitions.
        places[by_commit & ~placed, 2] = events.lsn[by_commit & ~placed]
        places[in_batch, 0] = self._unplaced.first_words(events.take(in_batch), places[in_batch, 0])
        rank = np.where(behind | (placed & (marks.read != Read.STREAM)), Rank.READ, Rank.CHANGE)
        orders = np.column_stack((places, rank))
        for cursor, rows, top, placed_rows in zip(self._cursors, partitions, tops, in_turn, strict=True):
            cursor.epoch = int(epoch[placed_rows[-1]])
            if rows.stop - rows.start > 1:
                _keep_offset_order(cursor, orders, rows.start + np.flatnonzero(~behind[rows]))
                _advance(cursor, marks.take(rows), marks.mark(top), int(within[top]))
        originals.copy_to_repeats(behind, orders[:, 0], trail.first_word)
        for rows in partitions if behind.any() else ():
            _keep_repeats_behind(orders[rows, 0], behind[rows])

        trail = trail.extended(Trail.of(marks.take(new), epoch[new], orders[new, 0], bits[new]))
        row_of = np.empty(batch.marks.size, np.int64)
        row_of[given[in_batch]] = np.flatnonzero(in_batch)
        found = orders.take(row_of, axis=0)
        return Ordered(found[:, :3], found[:, 3]), trail

    def _remembered(self, events: Events, partitions: list[slice]) -> Flags:
        """Marks the repeats of each partition's latest changes, and adds the new ones to its memory."""
        found = np.zeros(events.marks.size, bool)
        for cursor, rows in zip(self._cursors, partitions, strict=True):
            own = slice(rows.start + 1, rows.stop)
            if (events.basis[own] != Basis.LOG).any():
                cursor.recent = cursor.recent or RecentChanges()
                found[own] = cursor.recent.follow(events.take(own))
        return found

    def _by_partition(self, batch: Events) -> tuple[Events, Ints, list[slice]]:
        """Each partition's events together, after one that stands for its cursor. Also each one's index in `batch`."""
        count = len(self._cursors)
        heads = Events.of(Marks.of(cursor.top for cursor in self._cursors), np.arange(count))
        events = Events.joined(heads, batch)
        rows = np.argsort(
            events.partition.astype(np.min_scalar_type(-count - 1)), kind="stable"
        )  # narrow ones sort faster
        events = events.take(rows)
        edges = np.searchsorted(events.partition, np.arange(count + 1)).tolist()
        partitions = [slice(*ends) for ends in pairwise(edges)]
        clock_ms = events.marks.clock_ms
        clock_ms[:] = np.where(events.tombstone, 0, events.marks.sent_ms)
        for cursor, own in zip(self._cursors, partitions, strict=True):
            clock_ms[own.start] = cursor.clock_ms
            np.maximum.accumulate(clock_ms[own], out=clock_ms[own])
        return events, rows - count, partitions


def _keep_offset_order(cursor: PartitionCursor, orders: Ints, rows: Ints) -> None:
    """Whatever clocks and positions said, no new record of a partition ends up below the one before it."""
    orders[rows[0]] = cursor.last_order
    own = orders.take(rows, axis=0)
    if order_bytes.goes_back(own):
        own = orders[rows] = own[order_bytes.highest_so_far(order_bytes.heights(own))]
    cursor.last_order = tuple(own[-1].tolist())


def _keep_repeats_behind(first_words: Ints, behind: Flags) -> None:
    """Another partition may have taken a row of the same statement for new. That must not lift this one's repeat."""
    np.minimum(first_words, np.maximum.accumulate(first_words * ~behind), out=first_words)


def _advance(cursor: PartitionCursor, marks: Marks, top: Mark, within: int) -> None:
    cursor.top, cursor.within, cursor.clock_ms = top, within, int(marks.clock_ms[-1])
    events = marks.take(slice(1, None))
    placed = events.position != NO_POSITION
    cursor.streamed |= bool((placed & (events.read == Read.STREAM)).any())
    cursor.time = max(cursor.time, int(events.source_ms[placed & (events.read != Read.INCREMENTAL)].max(initial=0)))
