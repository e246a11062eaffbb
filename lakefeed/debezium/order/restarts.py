"""Times in which the connector is known to have read one log: from sending a record to sending it again.

A restart also sends records that look like no repeat. They have moved to another partition, or never arrived the first
time. Within such a time they are no sign of a new log.
"""

import numpy as np
from msgspec import Struct

from lakefeed.debezium.order.marks import Marks
from lakefeed.debezium.timeline import Flags, Ints

_KEPT = 16


class Restarts(Struct, omit_defaults=True):
    known: list[tuple[int, int, int]] = []  # the first and the last time, and the highest position repeated

    def add(self, original_ms: Ints, again_ms: Ints, position: Ints) -> None:
        if not len(position):
            return
        every = np.concatenate(
            (np.array(self.known, np.int64).reshape(-1, 3), np.column_stack((original_ms, again_ms, position)))
        )
        first_ms, last_ms, position = every[np.argsort(every[:, 0])].T
        starts = np.flatnonzero(np.append(True, first_ms[1:] > np.maximum.accumulate(last_ms)[:-1]))
        joined = np.column_stack((first_ms[starts], *(np.maximum.reduceat(own, starts) for own in (last_ms, position))))
        self.known = [tuple(row) for row in joined[-_KEPT:].tolist()]

    def span(self, earlier: Marks, later: Marks) -> Flags:
        """For each pair of marks, whether both were sent within one such time.

        A snapshot row does not count as the earlier one, since a transaction that was open then does lie below it.
        """
        found = np.zeros(later.size, bool)
        for first_ms, last_ms, position in self.known:
            found |= (first_ms <= earlier.sent_ms) & (later.sent_ms <= last_ms) & (later.position <= position)
        found &= ~earlier.in_snapshot
        return found
