"""Positions compare only within one log. A failover, another replica or a reset binlog begins a new epoch.

An epoch begins at a moment of the connector's clock, between the last record known of one log and the first of the
next. That moment holds for every partition, also for those that are read later or were quiet then.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from lakefeed.debezium.order.marks import Mark, Marks, Read, just_below
from lakefeed.model.arrays import Flags, Ints
from lakefeed.model.position import POSITION_LIMIT

# Later epochs are named by their time. The first has a fixed name, so that a scan can be placed before any event.
FIRST_EPOCH = 1 << 20
_TICK_MS = 1000  # MySQL stamps whole seconds
_BETWEEN_EVENTS = 16  # bytes of log, fewer than any event has


class Epoch(Struct, array_like=True):
    name: int = FIRST_EPOCH  # the first word of its orders
    before: Mark = Mark()  # the last record known of the epoch before it
    first: Mark = Mark()
    # A partition that is read late may show a change of log when others have stored rows from both sides of it under
    # one name. The two epochs then share the name, and each keeps its orders on its own side of a position.
    lowest: int = 0
    highest: int = POSITION_LIMIT
    # Format 1 began its epochs by the source's clock. That holds for all that the connector had sent by this time.
    format1_ms: int = 0

    def has_begun(self, marks: Marks) -> Flags:
        """For each mark, whether it is of this epoch or a later one.

        The connector's clock tells. Between the two marks that are known, the nearer position does.
        """
        before, first = self.before, self.first
        nearer: Flags = np.abs(marks.position - first.position) < np.abs(marks.position - before.position)
        of_old_server = (marks.server == before.server) & (first.server != before.server)
        if self.format1_ms:
            by_source = (marks.source_ms > first.source_ms) | ((marks.source_ms >= before.source_ms) & nearer)
            return (marks.sent_ms > self.format1_ms) | by_source
        if first.sent_ms > before.sent_ms:
            repeats_old_log = of_old_server & (marks.sent_ms - before.sent_ms < first.sent_ms - marks.sent_ms)
            between: Flags = (marks.clock_ms > before.sent_ms) & nearer & ~repeats_old_log
            # A load is timed by lakefeed's clock, which the connector's may be behind. The source's time then tells.
            after_load = (first.read == Read.LOAD) & (marks.source_ms + _TICK_MS > first.source_ms)
            found: Flags = (marks.sent_ms >= first.sent_ms) | between | after_load
            return found
        if first.sent_ms == before.sent_ms and not first.server:  # overlapping transactions, or no clock at all
            nearer = (marks.sent_ms == before.sent_ms) & (marks.source_ms > max(before.source_ms, first.source_ms - 1))
        elif first.sent_ms < before.sent_ms and first.server != before.server:  # the clock went back, and tells little
            nearer = (marks.server == first.server) | (nearer & ~of_old_server)
        return (marks.sent_ms > before.sent_ms) | ((marks.clock_ms >= first.sent_ms) & nearer)


def is_surely_another_log(before: Mark, first: Mark) -> bool:
    """A repeat that is taken for new may also begin an epoch. But it is old, and lies close below."""
    is_far = not just_below(np.array(first.position), np.array(before.position))
    is_later = first.source_ms > max(before.source_ms, before.sent_ms)
    return is_far and is_later and (first.server != before.server or not first.server)


def epochs_of(epochs: Sequence[Epoch], marks: Marks) -> Ints:
    """Each mark's epoch, as an index."""
    found = np.zeros(marks.size, np.int64)
    for index in range(len(epochs) - 1, 0, -1):
        found[(found == 0) & epochs[index].has_begun(marks)] = index
        if found.all():
            break
    return found


def places_in(epochs: Sequence[Epoch], epoch: Ints, position: Ints, within: Ints) -> Ints:
    """The first three words of each order. Positions beyond an epoch's limits keep their order in the third."""
    name, lowest, highest = np.array([(item.name, item.lowest, item.highest) for item in epochs]).T
    kept = np.minimum(np.maximum(position, lowest[epoch]), highest[epoch])
    at_limit = (kept == highest[epoch]) | ((kept == lowest[epoch]) & (kept > 0))
    return np.column_stack((name[epoch], kept, np.where(at_limit, position, within)))


def split(epochs: list[Epoch], index: int, before: Mark, first: Mark, stored_to: int, stored_from: int | None) -> None:
    """Ends an epoch between two marks.

    Of the rows that are stored already, those before the marks reach up to `stored_to`, and those after them begin at
    `stored_from`.
    """
    old, following = epochs[index], epochs[index + 1] if index + 1 < len(epochs) else None
    name = min(max(first.sent_ms, old.name + 1), following.name - 1 if following else POSITION_LIMIT)
    if stored_from is None and name > old.name:
        new = Epoch(name, before, first)
    else:
        upper = old.highest if stored_from is None else min(max(stored_from - 1, old.lowest), old.highest)
        # Halfway, so that either side can be split again.
        border = min((max(stored_to + 2, old.lowest, upper - _BETWEEN_EVENTS) + upper + 1) // 2, upper)
        new = Epoch(old.name, before, first, border, old.highest)
        old.highest = max(border - 1, old.lowest)
    # The marks may lie between an epoch's known end and the next one's known start, which they then narrow.
    if following and first.sent_ms >= following.before.sent_ms:
        following.before = first
    if index and before.sent_ms <= old.first.sent_ms:
        old.first = before
    epochs.insert(index + 1, new)
