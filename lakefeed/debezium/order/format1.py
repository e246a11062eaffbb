"""Reads what a lake of format 1 remembered of a log. Its rows keep their orders, and new ones go on above them.

Format 1 kept the connector's time of its last record only. The source's time cannot stand in for the others: a
connector that lags, or a database whose clock is ahead, would then look like a change of log. So all that is said of
a stored record is that it was sent no later than the last.
"""

import copy

import numpy as np
from msgspec import Struct, field

from lakefeed.debezium.order.cursors import PartitionCursor
from lakefeed.debezium.order.epochs import Epoch
from lakefeed.debezium.order.format1_statements import Burst, Format1Rows
from lakefeed.debezium.order.marks import Mark, Marks
from lakefeed.debezium.order.trail import Trail
from lakefeed.debezium.order.unplaced import Period, Unplaced

_Mark = tuple[int, int, int]  # source time, position, server
_EVERY_PARTITION = -1


class Format1Fields(Struct, omit_defaults=True):
    """Those named `old_` are emptied on reading, so the next commit leaves them out."""

    old_epochs: list[tuple[int, _Mark, _Mark]] = field(name="epochs", default_factory=list)  # name, first, before
    # Epoch, source time, position, server, a position that is no longer needed, and whether it has streamed.
    old_cursors: dict[str, tuple[int, int, int, int, int, bool]] = field(name="cursors", default_factory=dict)
    old_bursts: list[Burst] = field(name="bursts", default_factory=list)
    old_periods: list[Period] = field(name="periods", default_factory=list)
    old_deletes: dict[str, tuple[int, int]] = field(name="deletes", default_factory=dict)
    old_deleted_ms: int = field(name="deleted_ms", default=0)
    format1_rows: Format1Rows | None = None

    @property
    def is_format1(self) -> bool:
        return bool(self.old_epochs or self.old_periods or self.old_deletes)

    def upgraded(
        self, last_sent_ms: int, is_binlog: bool
    ) -> tuple[list[Epoch], dict[str, PartitionCursor], bytes, Unplaced]:
        epochs = [
            Epoch(name, _mark(before), _mark(first), format1_ms=last_sent_ms) for name, first, before in self.old_epochs
        ]
        index = {epoch.name: at for at, epoch in enumerate(epochs)}
        cursors = {
            name: PartitionCursor(
                _mark((time, position, server)), 0, index.get(epoch, 0), 0, (epoch, position, 0, 0), time, streamed
            )
            for name, (epoch, time, position, server, _, streamed) in self.old_cursors.items()
        }
        for name, (next_ms, least_word) in self.old_deletes.items():
            cursor = cursors.setdefault(name, PartitionCursor())
            cursor.clock_ms, cursor.last_order = next_ms, max(cursor.last_order, (least_word, 0, 0, 0))
        unplaced = Unplaced(self.old_periods, [self.old_deleted_ms] if self.old_deleted_ms else [])
        trail = self._trail(index, unplaced, last_sent_ms)
        if is_binlog and epochs:
            self.format1_rows = copy.deepcopy(Format1Rows(last_sent_ms, epochs, self.old_bursts, unplaced))
        self.old_epochs, self.old_bursts, self.old_periods = [], [], []
        self.old_cursors, self.old_deletes, self.old_deleted_ms = {}, {}, 0
        return epochs, cursors, trail.encode(), unplaced

    def _trail(self, index: dict[int, int], unplaced: Unplaced, last_sent_ms: int) -> Trail:
        lows, highs, epochs, first_words = [], [], [], []
        for burst in (burst for burst in self.old_bursts if burst.epoch in index):
            servers = self._servers(index[burst.epoch])
            lows.append(Mark(burst.low, burst.first_ms, min(servers, default=0)))
            highs.append(Mark(burst.high, burst.last_ms, max(servers, default=0)))
            epochs.append(index[burst.epoch])
            first_words.append(max(burst.epoch, unplaced.lift_at(burst.first_ms)))
        ones = np.ones(len(epochs), np.int64)
        own = np.array(epochs, np.int64), np.array(first_words, np.int64), ones, ones * _EVERY_PARTITION
        return Trail(*own, *(Marks.of(ends)._replace(clock_ms=ones * last_sent_ms) for ends in (lows, highs)))

    def _servers(self, epoch: int) -> list[int]:
        """Those that are known to have written in an epoch."""
        name, first, _ = self.old_epochs[epoch]
        ends = [first, *(before for _, _, before in self.old_epochs[epoch + 1 : epoch + 2])]
        servers = [*(end[2] for end in ends), *(cursor[3] for cursor in self.old_cursors.values() if cursor[0] == name)]
        return [server for server in servers if server]


def _mark(old: _Mark) -> Mark:
    source_ms, position, server = old
    return Mark(position, source_ms, server)
