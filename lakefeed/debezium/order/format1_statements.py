"""Keeps the schema changes that lie among the rows of format 1 in the places that format 1 gave them.

A statement may be of a log in which the table has no row. The order tells that by the connector's clock, which format
1 did not keep for its rows. It went by the source's clock, so its rule stays for them: otherwise an upgrade could move
a TRUNCATE, and with it remove rows or bring them back.
"""

from collections.abc import Sequence

from msgspec import Struct

from lakefeed.debezium.order import order_bytes
from lakefeed.debezium.order.epochs import Epoch, epochs_of
from lakefeed.debezium.order.marks import Mark, Marks
from lakefeed.debezium.order.unplaced import Unplaced
from lakefeed.debezium.schema_changes import SchemaChange
from lakefeed.model.position import BINLOG_FILE_SHIFT

_PAUSE_MS = 60_000


class Burst(Struct, array_like=True):
    """Rows of one epoch with no pause between them."""

    epoch: int  # its name
    first_ms: int  # source time
    last_ms: int
    low: int  # position
    high: int


class Format1Rows(Struct):
    """What format 1 knew of a binlog at the upgrade. It never changes."""

    last_sent_ms: int
    epochs: list[Epoch]
    bursts: list[Burst]
    unplaced: Unplaced

    def includes(self, change: SchemaChange) -> bool:
        return change.stamped_ms <= self.last_sent_ms

    def orders(self, changes: Sequence[SchemaChange]) -> list[bytes]:
        """The order of each of one table's statements."""
        orders = [b""] * len(changes)
        last, last_order, last_moved = None, b"", False
        for at, change in sorted(enumerate(changes), key=lambda item: (item[1].source_ms, item[1].position)):
            marks = Marks.of([Mark(change.position, change.source_ms)])
            own = self.epochs[epochs_of(self.epochs, marks)[0]].name, change.position
            epoch, position = self._place(change, own)
            moved = (epoch, position) != own
            order = order_bytes.first_at((max(epoch, self.unplaced.lift_at(change.stamped_ms)), position, 0))
            if not self.unplaced.had_positions_at(change.stamped_ms):
                order = order_bytes.first_at((change.stamped_ms, 0, 0))
            at_odds = last and _at_odds(_latest(last), last.position, _earliest(change), change.position)
            if (moved or last_moved or at_odds) and order <= last_order:
                order, moved = (int.from_bytes(last_order) + 1).to_bytes(len(last_order)), True
            orders[at] = order
            last, last_order, last_moved = change, order, moved
        return orders

    def _place(self, change: SchemaChange, own: tuple[int, int]) -> tuple[int, int]:
        """Its own epoch and position, unless that is clearly of another log: then just after the rows before it."""
        earliest, latest = _earliest(change), _latest(change)
        later = [burst for burst in self.bursts if burst.first_ms > latest]
        following = min(later, key=lambda burst: (burst.epoch, burst.low), default=None)
        # A snapshot's statements lie one past its rows.
        if following and _at_odds(latest, change.position - 1, following.first_ms, following.low):
            limit = following.epoch, following.low
            ends = [(burst.epoch, burst.high + 1) for burst in self.bursts if burst.first_ms <= latest]
            if limit < own:
                return min(max(ends, default=(following.epoch, 0)), limit)
        earlier = [burst for burst in self.bursts if burst.last_ms < earliest]
        preceding = max(earlier, key=lambda burst: (burst.epoch, burst.high), default=None)
        if preceding and _at_odds(preceding.last_ms, preceding.high, earliest, change.position):
            return max(own, (preceding.epoch, preceding.high + 1))
        return own


def _earliest(change: SchemaChange) -> int:
    return min(change.source_ms, change.stamped_ms)


def _latest(change: SchemaChange) -> int:
    """The source stamps a statement's start, and an ALTER may run for hours while rows are written."""
    return max(change.source_ms, change.stamped_ms)


def _at_odds(time_ms: int, position: int, later_ms: int, later_position: int) -> bool:
    """True if the later one lies lower: by two binlog files, or with a pause between them."""
    files_apart = (position >> BINLOG_FILE_SHIFT) - (later_position >> BINLOG_FILE_SHIFT)
    return later_position < position and later_ms - time_ms > (0 if files_apart >= 2 else _PAUSE_MS)
