"""Reads what a lake of format 1 remembered of a log. Its rows keep their orders, and new ones go on above them."""

import numpy as np
from msgspec import Struct, field

from lakefeed.debezium.order.cursors import Cursor
from lakefeed.debezium.order.epochs import Epoch
from lakefeed.debezium.order.marks import Mark, Marks
from lakefeed.debezium.order.trail import Trail
from lakefeed.debezium.order.unplaced import Period, Unplaced

_Mark = tuple[int, int, int]  # source time, position, server
_EVERY_PARTITION = -1


class Format1Fields(Struct, omit_defaults=True):
    """They are emptied on reading, so the next commit leaves them out."""

    old_epochs: list[tuple[int, _Mark, _Mark]] = field(name="epochs", default_factory=list)  # name, first, before
    # Epoch, source time, position, server, a position that is no longer needed, and whether it has streamed.
    old_cursors: dict[str, tuple[int, int, int, int, int, bool]] = field(name="cursors", default_factory=dict)
    # Epoch, first and last source time, lowest and highest position.
    old_bursts: list[tuple[int, int, int, int, int]] = field(name="bursts", default_factory=list)
    old_periods: list[Period] = field(name="periods", default_factory=list)
    old_deletes: dict[str, tuple[int, int]] = field(name="deletes", default_factory=dict)
    old_deleted_ms: int = field(name="deleted_ms", default=0)

    @property
    def is_format1(self) -> bool:
        return bool(self.old_epochs or self.old_periods or self.old_deletes)

    def upgraded(self) -> tuple[list[Epoch], dict[str, Cursor], bytes, Unplaced]:
        epochs = [Epoch(name, _mark(before), _mark(first)) for name, first, before in self.old_epochs]
        index = {epoch.name: at for at, epoch in enumerate(epochs)}
        cursors = {
            name: Cursor(
                _mark((time, position, server)), 0, index.get(epoch, 0), 0, (epoch, position, 0, 0), time, streamed
            )
            for name, (epoch, time, position, server, _, streamed) in self.old_cursors.items()
        }
        for name, (next_ms, least_word) in self.old_deletes.items():
            cursor = cursors.setdefault(name, Cursor())
            cursor.clock_ms, cursor.last_order = next_ms, max(cursor.last_order, (least_word, 0, 0, 0))
        unplaced = Unplaced(self.old_periods, [self.old_deleted_ms] if self.old_deleted_ms else [])
        trail = self._trail(index, unplaced)
        self.old_epochs, self.old_bursts, self.old_periods = [], [], []
        self.old_cursors, self.old_deletes, self.old_deleted_ms = {}, {}, 0
        return epochs, cursors, trail.encode(), unplaced

    def _trail(self, index: dict[int, int], unplaced: Unplaced) -> Trail:
        lows, highs, epochs, first_words = [], [], [], []
        for name, first_ms, last_ms, low, high in self.old_bursts:
            if name in index:
                servers = [cursor[3] for cursor in self.old_cursors.values() if cursor[0] == name and cursor[3]]
                lows.append(_mark((first_ms, low, min(servers, default=0))))
                highs.append(_mark((last_ms, high, max(servers, default=0))))
                epochs.append(index[name])
                first_words.append(max(name, unplaced.lift_at(first_ms)))
        ones = np.ones(len(epochs), np.int64)
        own = np.array(epochs, np.int64), np.array(first_words, np.int64), ones, ones * _EVERY_PARTITION
        return Trail(*own, Marks.of(lows), Marks.of(highs))


def _mark(old: _Mark) -> Mark:
    """The connector's time was not kept, so the source's stands in."""
    source_ms, position, server = old
    return Mark(position, source_ms, server, source_ms)
