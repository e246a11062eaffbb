"""Times in which the connector is known to have read one log: from sending a record to sending it again.

A restart also sends records that look like no repeat. They have moved to another partition, or never arrived the first
time. Within such a time they are no sign of a new log.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from lakefeed.debezium.order.marks import Marks, same_file
from lakefeed.model.arrays import Flags, Ints

_KEPT = 16


class Restart(NamedTuple):
    first_ms: int  # when the first record that it repeated was first sent
    last_ms: int  # when the last was sent again
    low: int  # their positions
    high: int


class Restarts(Struct, omit_defaults=True):
    known: list[Restart] = []

    def add(self, original_ms: Ints, again_ms: Ints, position: Ints) -> None:
        if not len(position):
            return
        new = np.column_stack((original_ms, again_ms, position, position))
        every = np.concatenate((np.array(self.known, np.int64).reshape(-1, 4), new))
        first_ms, last_ms, low, high = every[np.argsort(every[:, 0])].T
        starts = np.flatnonzero(np.append(True, first_ms[1:] > np.maximum.accumulate(last_ms)[:-1]))
        joined = (
            first_ms[starts],
            np.maximum.reduceat(last_ms, starts),
            np.minimum.reduceat(low, starts),
            np.maximum.reduceat(high, starts),
        )
        self.known = [Restart(*row) for row in np.column_stack(joined)[-_KEPT:].tolist()]

    def explain(self, high: Marks, low: Marks) -> Flags:
        """For each record and a later one below it, whether a restart shows that the later one is of no new log.

        A snapshot row does not count as the former, since a transaction that was open then does lie below it.
        """
        found = np.zeros(low.size, bool)
        # Records of an old log may be sent again even after a failover, whose first record is then no repeat.
        failed_over = ~same_file(low.position, high.position) & (low.server != high.server)
        failed_over |= low.source_ms > np.maximum(high.source_ms, high.sent_ms)
        for restart in self.known:
            during = (low.sent_ms <= restart.last_ms) & (low.position <= restart.high)
            among = (restart.first_ms <= high.sent_ms) & (low.position >= restart.low)
            before = (restart.first_ms < low.sent_ms) & (low.position < restart.low) & ~failed_over
            found |= during & (among | before)
        found &= ~high.in_snapshot
        return found
