"""A change to a Cassandra table, and the order under which raw stores it."""

import struct
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from lakefeed import clock

# The name of the cell that an INSERT writes to say that the row exists, even with every column null.
MARKER = ""
# The write time of a value that came without one. It loses to every write.
UNKNOWN = -(1 << 62)
# The fields that Debezium adds to every row, for a delete of a range.
RANGE_ENDS = ("_range_start", "_range_end")

_ORDER = struct.Struct(">qqqq")
_LONGEST_PLAUSIBLE_LAG_MS = 7 * clock.DAY_MS
_AFTER_EVENTS = (1 << 63) - 1


class Form(IntEnum):
    """How a raw row's JSON is read."""

    DEBEZIUM = 1
    DEBEZIUM_SNAPSHOT = 2
    SCYLLA_LEGACY = 3
    SCYLLA_ADVANCED = 4
    LOADED = 5


class Order(NamedTuple):
    """Raw's `log_order` for a Cassandra table.

    Between two changes, their write times decide. The order only tells whether a change was sent before or after a
    read of the source began.
    """

    sent_ms: int  # the connector's clock
    written: int  # microseconds
    form: int
    tie: int  # the Kafka offset, or when a read began

    @property
    def source_ms(self) -> int:
        """The write time, if it is plausible. A client may choose any, so else it is the connector's clock."""
        written_ms = self.written // 1000
        return (
            written_ms if max(self.sent_ms - _LONGEST_PLAUSIBLE_LAG_MS, 0) < written_ms < self.sent_ms else self.sent_ms
        )

    def pack(self) -> bytes:
        return _ORDER.pack(*self)

    @classmethod
    def unpack(cls, order: bytes) -> "Order":
        return cls(*_ORDER.unpack(order))

    @classmethod
    def of_read(cls, covered_ms: int, started_ms: int) -> "Order":
        return cls(covered_ms, _AFTER_EVENTS, Form.LOADED, started_ms)


class Cell(NamedTuple):
    value: Any  # None: a tombstone, or a value that has expired
    written: int
    expires: int | None = None  # seconds since 1970


class Bound(NamedTuple):
    """One end of a range of rows, in the order in which the partition stores them."""

    prefix: list[Any]
    inclusive: bool = True


class CellChange(NamedTuple):
    """A write, a delete, or an image: all that a read of the source found under the key, which may be no cells.

    If `key` is only the partition's, the change is to the static columns, a `span` of rows, or the whole partition.
    """

    kind: Literal["write", "delete", "image"]
    key: list[Any]
    cells: dict[str, Cell]
    written: int = UNKNOWN  # of a delete
    span: tuple[Bound, Bound] | None = None
    incomplete: bool = False  # it also changed a collection, in a way that the message does not show
