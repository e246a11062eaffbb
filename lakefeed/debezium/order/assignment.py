"""Gives each mark of a batch its epoch, and begins new epochs until no evidence contradicts that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lakefeed.debezium.order.epochs import Epoch, epochs_of, split
from lakefeed.debezium.order.falls import falls_between_partitions
from lakefeed.debezium.order.marks import Mark, Marks, Read
from lakefeed.debezium.order.order_bytes import Place
from lakefeed.debezium.order.restarts import Restarts
from lakefeed.debezium.order.trail import Trail
from lakefeed.model.arrays import Flags, Ints

UNKNOWN = -1
_ANY = 1 << 32


class Loaded(NamedTuple):
    """A scan or a repair: where its server's log ended, and when."""

    place: Place
    source_ms: int


class _Fall(NamedTuple):
    low: int  # the index of the first mark known of a new log
    high: int | Loaded  # of a mark of the old log, or a load from it


class Assignment:
    def __init__(
        self,
        epochs: list[Epoch],
        trail: Trail,
        restarts: Restarts,
        marks: Marks,
        known: Ints,
        lsn_only: Flags,
        counts: Flags,
    ) -> None:
        """`known` has the epoch of each mark that is stored already, and UNKNOWN for the others.

        Only the marks that `counts` are evidence. `epochs` is changed in place.
        """
        self._epochs, self._size, self._stretches = epochs, marks.size, len(trail.epoch)
        # A stretch takes part by its two ends. If it holds a snapshot, that lies no lower than its low end.
        ends = trail.low._replace(read=trail.high.read), trail.high._replace(read=trail.low.read)
        self._marks = Marks.joined(marks, *ends)
        known = np.concatenate((known, trail.epoch, trail.epoch))
        self._stored = known != UNKNOWN
        self._least, self._most = np.maximum(known, 0), np.where(self._stored, known, _ANY)
        self._lsn_only = np.append(lsn_only, np.zeros(2 * self._stretches, bool))
        self._counts = np.append(counts, np.ones(2 * self._stretches, bool))
        self._may_fall = np.arange(len(known)) < self._size + self._stretches
        self._epoch, self._restarts = known, restarts

    def settle(
        self, partitions: Sequence[Ints], falls: Sequence[tuple[int, int]], loads: Sequence[Loaded]
    ) -> tuple[Ints, Ints]:
        """The epochs of the marks, and of the trail's stretches.

        Each of `partitions` lists marks in offset order, and each of `falls` is a pair of them that are in two logs.
        """
        while True:
            self._assign(partitions)
            found = [_Fall(low, high) for high, low in falls if self._epoch[high] == self._epoch[low]]
            found += [*self._falls_between_partitions(), *self._falls_below(loads)]
            found = [fall for fall in found if self._may_fall[fall.low]]
            if not found:
                return self._epoch[: self._size], self._epoch[self._size : self._size + self._stretches]
            self._split(min(found, key=lambda fall: (self._marks.clock_ms[fall.low], fall.low)))

    def _assign(self, partitions: Sequence[Ints]) -> None:
        epoch = np.clip(epochs_of(self._epochs, self._marks), self._least, self._most)
        for rows in partitions if len(self._epochs) > 1 else ():
            most = np.minimum.accumulate(self._most[rows][::-1])[::-1]
            epoch[rows] = np.maximum.accumulate(np.minimum(epoch[rows], most))
        self._epoch = epoch

    def _falls_between_partitions(self) -> list[_Fall]:
        """The first of each epoch that the batch has a part in."""
        found = []
        for epoch in np.flatnonzero(np.bincount(self._epoch[self._counts & ~self._stored])):
            rows = np.flatnonzero(self._counts & (self._epoch == epoch))
            high, low = (
                rows[at]
                for at in falls_between_partitions(self._marks.take(rows), self._lsn_only[rows], self._restarts)
            )
            open_ = np.flatnonzero(self._may_fall[low] & ~(self._stored[high] & self._stored[low]))
            found += [_Fall(int(low[at]), int(high[at])) for at in open_[:1]]
        return found

    def _falls_below(self, loads: Sequence[Loaded]) -> list[_Fall]:
        """What happened after a load cannot lie below it in the same log."""
        marks, found = self._marks, []
        for loaded in loads:
            name, position, _ = loaded.place
            own = [at for at, e in enumerate(self._epochs) if e.name == name and e.lowest < position <= e.highest]
            later = (
                self._counts & ~self._stored & (marks.source_ms > loaded.source_ms) & (marks.read != Read.INCREMENTAL)
            )
            rows = np.flatnonzero(later & (marks.position < position) & np.isin(self._epoch, own) & self._may_fall)
            found += [_Fall(int(rows[marks.clock_ms[rows].argmin()]), loaded)] if len(rows) else []
        return found

    def _split(self, fall: _Fall) -> None:
        marks, index = self._marks, int(self._epoch[fall.low])
        inside = self._epoch == index
        first = marks.mark(fall.low)
        before = self._end_of_old_log(fall, inside)

        # Rows that are stored cannot move. Those of the new log can stay in it only if they lie above all of the old.
        after = Epoch(0, before, first).has_begun(marks)
        low_ends, high_ends = slice(self._size, self._size + self._stretches), slice(self._size + self._stretches, None)
        after[high_ends] = after[low_ends]
        if isinstance(fall.high, int):
            after[fall.high] = False
        old_top = marks.position[inside & self._stored & ~after].max(
            initial=0 if isinstance(fall.high, int) else before.position
        )
        moved = inside & self._stored & after & (marks.position > old_top + 2)
        moved[high_ends] = moved[low_ends]
        stored_from = int(marks.position[moved].min()) if moved.any() else None
        split(self._epochs, index, before, first, int(old_top), stored_from)

        self._least += (self._least > index) | moved
        self._most += (self._most > index) | moved | (~self._stored & (self._most == index))
        if not self._stored[fall.low]:
            self._least[fall.low] = index + 1
        if isinstance(fall.high, int):
            self._most[fall.high] = index
        self._may_fall[fall.low] = False

    def _end_of_old_log(self, fall: _Fall, inside: Flags) -> Mark:
        marks, first = self._marks, self._marks.mark(fall.low)
        if isinstance(fall.high, Loaded):
            return Mark(fall.high.place[1], fall.high.source_ms, 0, first.sent_ms)
        if first.sent_ms < marks.clock_ms[fall.low]:  # the clock went back, so it cannot tell what came before
            old = (marks.server != first.server) | (marks.server == marks.server[fall.high])
        else:
            old = marks.clock_ms < first.sent_ms
        rows = np.append(fall.high, np.flatnonzero(inside & self._counts & old & (marks.position > first.position)))
        highest = rows[marks.position[rows].argmax()]
        sent_ms = int(marks.clock_ms[highest])
        # The connector may have gone on repeating the old log after its highest record.
        repeated = (
            own.last_ms for own in self._restarts.known if own.first_ms <= sent_ms and own.last_ms < first.sent_ms
        )
        return replace(marks.mark(highest), sent_ms=max([sent_ms, *repeated]))
