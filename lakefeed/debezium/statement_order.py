"""Places schema-change statements among a table's rows.

They come by another topic, and may lie in a log of which the table has no row. Positions then mislead, so time
decides where the two are clearly at odds.
"""

from collections.abc import Sequence

from lakefeed.debezium import order
from lakefeed.debezium.order import Log
from lakefeed.debezium.schema_changes import SchemaChange
from lakefeed.debezium.timeline import PAUSE_MS, Burst

RECENT_BURSTS = 16


def statement_orders(log: Log, changes: Sequence[SchemaChange]) -> list[bytes]:
    """The order of each of one table's statements."""
    orders = [b""] * len(changes)
    last, last_order, last_moved = None, b"", False
    for at, change in sorted(enumerate(changes), key=lambda item: (item[1].source_ms, item[1].position)):
        place = _by_time(log, change)
        moved = place is not None
        found = order.before(*log.place(change.source_ms, change.position, change.stamped_ms, place))
        at_odds = last and _at_odds(_latest(last), last.position, _earliest(change), change.position)
        if (moved or last_moved or at_odds) and found <= last_order:
            found, moved = (int.from_bytes(last_order) + 1).to_bytes(len(last_order)), True
        orders[at] = found
        last, last_order, last_moved = change, found, moved
    return orders


def forget_pauses(log: Log, changes: Sequence[SchemaChange]) -> None:
    """Joins the older bursts, except around the statements that need them."""
    needed = [change for change in changes if _by_time(log, change)]
    kept: list[Burst] = []
    for burst in log.bursts[:-RECENT_BURSTS]:
        if (
            kept
            and kept[-1].epoch == burst.epoch
            and not any(kept[-1].first_ms <= _latest(item) and _earliest(item) <= burst.last_ms for item in needed)
        ):
            kept[-1].absorb(burst)
        else:
            kept.append(burst)
    log.bursts = [burst for burst in kept if burst.epoch >= log.epochs[0].name] + log.bursts[-RECENT_BURSTS:]


def _by_time(log: Log, change: SchemaChange) -> tuple[int, int] | None:
    """The place just after the rows that came before a statement, if its position is clearly of another log."""
    own = log.epoch_at(change.source_ms, change.position), change.position
    earliest, latest = _earliest(change), _latest(change)
    later = [burst for burst in log.bursts if burst.first_ms > latest]
    following = min(later, key=lambda burst: (burst.epoch, burst.low), default=None)
    if (
        following
        and (limit := (following.epoch, following.low)) < own
        and _at_odds(latest, change.position - 1, following.first_ms, following.low)  # a snapshot's is 1 past its rows
    ):
        ends = [(burst.epoch, burst.high + 1) for burst in log.bursts if burst.first_ms <= latest]
        return min(max(ends, default=(following.epoch, 0)), limit)
    earlier = [burst for burst in log.bursts if burst.last_ms < earliest]
    preceding = max(earlier, key=lambda burst: (burst.epoch, burst.high), default=None)
    if (
        preceding
        and own <= (preceding.epoch, preceding.high)
        and _at_odds(preceding.last_ms, preceding.high, earliest, change.position)
    ):
        return preceding.epoch, preceding.high + 1
    return None


def _earliest(change: SchemaChange) -> int:
    return min(change.source_ms, change.stamped_ms)


def _latest(change: SchemaChange) -> int:
    """The source stamps a statement's start, and an ALTER may run for hours while rows are written."""
    return max(change.source_ms, change.stamped_ms)


def _at_odds(time: int, position: int, later_time: int, later_position: int) -> bool:
    margin = 0 if order.far(position, later_position) else PAUSE_MS
    return later_position < position and later_time - time > margin
