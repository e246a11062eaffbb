"""Positions compare only within one log. A failover, another replica or a reset binlog begins a new epoch.

An epoch begins at a moment of the connector's clock, between the last record known of one log and the first of the
next. That moment holds for every partition, also for those that are read later or were quiet then.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from lakefeed.debezium.order.marks import Mark, Marks
from lakefeed.debezium.timeline import Flags, Ints

# Later epochs are named by their time. The first has a fixed name, so that a scan can be placed before any event.
FIRST_EPOCH = 1 << 20
_NO_LIMIT = 1 << 62


class Epoch(Struct, array_like=True):
    name: int = FIRST_EPOCH  # the first word of its orders
    before: Mark = Mark()  # the last record known of the epoch before it
    first: Mark = Mark()
    # A partition that is read late may show a change of log when others have stored rows from both sides of it under
    # one name. The two epochs then share the name, and each keeps its orders on its own side of a position.
    lowest: int = 0
    highest: int = _NO_LIMIT
    # Format 1 began its epochs by the source's clock. That holds for all that the connector had sent by this time.
    format1_ms: int = 0

    def has_begun(self, marks: Marks) -> Flags:
        """For each mark, whether it is of this epoch or a later one."""
        before, first = self.before, self.first
        likely = np.abs(marks.position - first.position) < np.abs(marks.position - before.position)
        if self.format1_ms:
            by_source: Flags = (marks.source_ms > first.source_ms) | ((marks.source_ms >= before.source_ms) & likely)
            return (marks.sent_ms > self.format1_ms) | by_source
        if first.sent_ms < before.sent_ms and first.server != before.server:
            likely = (marks.server == first.server) | (likely & (marks.server != before.server))
        if first.sent_ms == before.sent_ms and not first.server:  # overlapping transactions, or no clock at all
            by_commit = (marks.sent_ms == before.sent_ms) & (
                marks.source_ms > max(before.source_ms, first.source_ms - 1)
            )
            return (marks.sent_ms > before.sent_ms) | by_commit
        if first.sent_ms <= before.sent_ms:  # the clock went back or stood still, and so tells little
            return (marks.sent_ms > before.sent_ms) | ((marks.clock_ms >= first.sent_ms) & likely)
        found: Flags = (marks.sent_ms >= first.sent_ms) | ((marks.clock_ms > before.sent_ms) & likely)
        return found


def is_surely_another_log(before: Mark, first: Mark) -> bool:
    """A repeat that is taken for new may also begin an epoch, but it is neither later nor of another server."""
    other_server = before.server != first.server and before.server != 0 and first.server != 0
    return other_server or first.source_ms > before.source_ms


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


def split(epochs: list[Epoch], index: int, before: Mark, first: Mark, stored_from: int | None) -> None:
    """Ends an epoch between two marks. `stored_from` is the lowest position already stored of what follows them."""
    old, following = epochs[index], epochs[index + 1] if index + 1 < len(epochs) else None
    name = min(max(first.sent_ms, old.name + 1), following.name - 1 if following else _NO_LIMIT)
    if stored_from is None and name > old.name:
        new = Epoch(name, before, first)
    else:
        border = old.highest if stored_from is None else min(max(stored_from - 1, old.lowest), old.highest)
        new = Epoch(old.name, before, first, border, old.highest)
        old.highest = max(border - 1, old.lowest)
    # The marks may lie between an epoch's known end and the next one's known start, which they then narrow.
    if following and first.sent_ms >= following.before.sent_ms:
        following.before = first
    if index and before.sent_ms <= old.first.sent_ms:
        old.first = before
    epochs.insert(index + 1, new)
