"""How far each partition has come."""

from msgspec import Struct

from lakefeed.debezium.order.marks import Mark
from lakefeed.debezium.order.recent import RecentChanges


class PartitionCursor(Struct, array_like=True):
    top: Mark = Mark()  # of the highest record in its epoch. A record below it is a repeat, or of a new log.
    within: int = 0  # that record's place within its position
    epoch: int = 0  # an index into the log's epochs
    clock_ms: int = 0  # the connector's latest time
    last_order: tuple[int, int, int, int] = (0, 0, 0, 0)  # of its last new record, without the offset
    time: int = 0  # the latest source time
    streamed: bool = False
    recent: RecentChanges | None = None  # only where positions are those of commits
