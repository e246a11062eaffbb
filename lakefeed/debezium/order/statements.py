"""Places schema-change statements among a table's rows.

They come by another topic, and may lie in a log of which the table has no row. So they are evidence like rows.
"""

import copy
from collections.abc import Sequence

from lakefeed.debezium.order import order_bytes
from lakefeed.debezium.order.log import Log
from lakefeed.debezium.order.marks import Events, Mark, Marks, Read
from lakefeed.debezium.schema_changes import SchemaChange


def as_events(log: Log, changes: Sequence[SchemaChange]) -> Events:
    """Those among the rows of format 1 are left out: they have their places already."""
    marks = (
        Mark(change.position, change.source_ms, change.server, change.stamped_ms, Read.STATEMENT)
        for change in changes
        if not _is_format1(log, change)
    )
    return Events.of(Marks.of(marks))


def statement_orders(log: Log, changes: Sequence[SchemaChange]) -> list[bytes]:
    """The order of each of one table's statements, below the rows at its position."""
    earlier = [change for change in changes if _is_format1(log, change)]
    kept = iter(log.format1_rows.orders(earlier) if log.format1_rows else ())
    found = iter(_orders(log, [change for change in changes if not _is_format1(log, change)]))
    return [next(kept if _is_format1(log, change) else found) for change in changes]


def _is_format1(log: Log, change: SchemaChange) -> bool:
    return log.format1_rows is not None and log.format1_rows.includes(change)


def _orders(log: Log, changes: Sequence[SchemaChange]) -> list[bytes]:
    if not changes:
        return []
    log = copy.deepcopy(log)
    places = log.follow([], as_events(log, changes)).places.tolist()
    return [
        order_bytes.first_at(_place(log, change, tuple(place))) for change, place in zip(changes, places, strict=True)
    ]


def _place(log: Log, change: SchemaChange, first_place: order_bytes.Place) -> order_bytes.Place:
    """If the repeats around a statement were taken for new records, it moves with them."""
    last_ms = max(change.stamped_ms, change.repeated_ms)
    if not log.unplaced.had_positions_at(change.stamped_ms):
        return last_ms, 0, 0
    if last_ms == change.stamped_ms:
        return first_place
    return max(first_place, log.place_of(Mark(change.position, change.source_ms, change.server, last_ms)))
