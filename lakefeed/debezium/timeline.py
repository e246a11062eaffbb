"""When a log's rows came, and in which form. That places what has no position, or one that rows cannot vouch for."""

from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

PAUSE_MS = 60_000
_MAX_PERIODS = 64


class Burst(Struct, array_like=True):
    """Rows of one epoch with no pause between them. A change of log that no row shows lies between two bursts."""

    epoch: int
    first_ms: int  # source time
    last_ms: int
    low: int  # position
    high: int

    def absorb(self, other: "Burst") -> None:
        self.last_ms = max(self.last_ms, other.last_ms)
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)


class Period(Struct, array_like=True):
    """While the records had a position, or while they had none."""

    first_ms: int  # the connector's time
    last_ms: int
    placed: bool
    epoch: int = 0  # the least of its rows with a position: above the period before it


class Deletes(Struct, array_like=True):
    """Keeps one partition's tombstones in offset order with its rows, whose times come from another clock."""

    next_ms: int = 0  # the earliest that a tombstone can be
    last_ms: int = 0  # the least epoch of a row

    def times(self, stamped: Ints, tombstone: Flags, placed: Flags) -> Ints:
        """The times, with every tombstone after all before it. At an equal time, a row with a position wins."""
        steps = np.cumsum(tombstone & np.append(False, placed[:-1]))
        least = np.maximum.accumulate(np.maximum(stamped, self.next_ms) - steps) + steps
        self.next_ms = int(least[-1] + placed[-1])
        return np.where(tombstone, least, stamped)

    def floors(self, epochs: Ints) -> Ints:
        floors: Ints = np.maximum.accumulate(np.maximum(epochs, self.last_ms))
        self.last_ms = int(floors[-1])
        return floors


def with_rows(bursts: list[Burst], epoch: Ints, time: Ints, position: Ints) -> list[Burst]:
    if not len(time):
        return bursts
    rows = np.lexsort((time, epoch))
    epoch, time, position = epoch[rows], time[rows], position[rows]
    starts = np.flatnonzero(np.append(True, (np.diff(epoch) != 0) | (np.diff(time) > PAUSE_MS)))
    ends = np.maximum.reduceat(time, starts), *(edge.reduceat(position, starts) for edge in (np.minimum, np.maximum))
    new = [Burst(*values) for values in np.column_stack((epoch[starts], time[starts], *ends)).tolist()]
    joined: list[Burst] = []
    for burst in sorted(bursts + new, key=lambda burst: (burst.epoch, burst.first_ms)):
        if joined and joined[-1].epoch == burst.epoch and burst.first_ms - joined[-1].last_ms <= PAUSE_MS:
            joined[-1].absorb(burst)
        else:
            joined.append(burst)
    return joined


def with_records(periods: list[Period], stamped: Ints, placed: Flags) -> list[Period]:
    if not len(stamped):
        return periods
    rows = np.argsort(stamped, kind="stable")
    stamped, placed = stamped[rows], placed[rows]
    known = np.searchsorted([period.first_ms for period in periods], stamped, "right")
    starts = np.flatnonzero(np.append(True, np.diff(placed) | (np.diff(known) != 0)))
    columns = stamped[starts].tolist(), np.maximum.reduceat(stamped, starts).tolist(), placed[starts].tolist()
    joined: list[Period] = []
    for period in sorted(periods + list(map(Period, *columns)), key=lambda period: period.first_ms):
        if joined and joined[-1].placed == period.placed:
            joined[-1].last_ms = max(joined[-1].last_ms, period.last_ms)
            joined[-1].epoch = max(joined[-1].epoch, period.epoch)
        else:
            joined.append(period)
    for earlier, period in pairwise(joined):
        if period.placed and period.epoch <= earlier.last_ms:
            period.epoch = max(period.first_ms, earlier.last_ms + 1)
    return joined[-_MAX_PERIODS:]


def period_at(periods: list[Period], stamped: Ints | int) -> Ints:
    found: Ints = np.maximum(np.searchsorted([period.first_ms for period in periods], stamped, "right") - 1, 0)
    return found
