"""An exact memory of a partition's latest changes, for the repeats that positions alone cannot show.

The changes of one commit share a position, and may come in any order of their own LSNs. An estimated position may be
one that the log has passed before. In both cases a record is a repeat only if that very change is remembered.

Once a repeat counts as new, all that the connector repeats after it must count as new too, or the older change would
win for ever. So a record that is not remembered, and may yet be a repeat, empties the memory.
"""

import numpy as np
from msgspec import Struct

from lakefeed.debezium.order.marks import NO_POSITION, Events, mixed
from lakefeed.model.arrays import Flags
from lakefeed.model.position import EXACT_IDENTITY, NO_IDENTITY, Basis

KEPT = 256  # from one batch to the next; within a batch, all are


class RecentChanges(Struct, array_like=True):
    fingerprints: bytes = b""  # of changes whose places never fall, oldest first
    last: tuple[int, int, int] = (NO_POSITION, 0, 0)  # the last one's position, place within it, and source time
    highest: tuple[int, int] = (NO_POSITION, 0)  # of all the partition's places
    latest_ms: int = 0  # and of its source times
    at_highest: int = 0  # how many changes have the highest place; 0 once one of them is forgotten

    def follow(self, events: Events) -> Flags:
        """Takes in one partition's events, and marks those that repeat a remembered change."""
        marks = events.marks
        fingerprints = mixed(marks.position, marks.source_ms, events.lsn, events.identity).tolist()
        known = dict.fromkeys(np.frombuffer(self.fingerprints, "<u8").tolist())  # a set that keeps its order
        repeats = np.zeros(marks.size, bool)
        columns = (marks.position, events.lsn, marks.source_ms, events.identity, events.basis)
        for at, row in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            position, within, source_ms, identity, basis = row
            fingerprint, place = fingerprints[at], (position, within)
            if fingerprint in known:
                # The changes that share an identity lie together, so none is new once another has followed them.
                is_told_apart = identity & EXACT_IDENTITY or (
                    identity != NO_IDENTITY and fingerprint != next(reversed(known))
                )
                if not is_told_apart and position == self.last[0]:
                    continue  # It may be another change of the same commit, so the offset decides.
                # Two estimates within a millisecond may be equal although their changes are not.
                if is_told_apart or basis != Basis.ESTIMATE or source_ms != self.last[2]:
                    repeats[at] = True
                    continue
            is_surely_new = position != NO_POSITION and (
                place > self.highest or source_ms > self.latest_ms or (place == self.highest and self.at_highest)
            )
            if not is_surely_new or place < self.last[:2]:
                known.clear()
                self.at_highest = 0
            if is_surely_new:
                known[fingerprint] = None
            if place > self.highest:
                self.highest, self.at_highest = place, 1
            elif self.at_highest:
                self.at_highest += 1
            self.last, self.latest_ms = (position, within, source_ms), max(self.latest_ms, source_ms)
        self.fingerprints = np.array(list(known)[-KEPT:], "<u8").tobytes()
        self.at_highest = self.at_highest if self.at_highest <= KEPT else 0
        return repeats
