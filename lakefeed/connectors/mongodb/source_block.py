"""The `source` block of MongoDB's events. A position is a cluster time: its seconds, and its increment `ord`.

Debezium 3 sends the primary's wall time in place of those seconds. The two mostly agree, but not at the edge of a
second, nor after a step-down to a member whose clock is behind. Such a position is an estimate: `Basis.ESTIMATE`.

A full snapshot starts from a resume token, so its rows have no cluster time. They are put at the start of the log. A
second snapshot thus begins a new epoch, which lies above all earlier changes.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.connectors.mongodb.events import DocumentReshaper
from lakefeed.debezium.order.order_bytes import END_OF_POSITION
from lakefeed.debezium.reshaper import Reshaper
from lakefeed.debezium.source_block import Number, Positions, SourceBlock, Text, null_as_zero, whole_numbers
from lakefeed.model.position import Basis

_INCREMENT_BITS = 26  # No server makes 67 million changes in a second.
_GAP_BITS = 4  # An epoch that is found late needs room to begin between two neighbouring changes.
_LAST_INCREMENT = (1 << _INCREMENT_BITS) - 1
_LAST_SECOND = (1 << 32) - 1
_NO_CLUSTER_TIME = -1  # as `ord`
_START_OF_LOG = 1


def position_of(seconds: int, increment: int) -> int:
    """The position of a cluster time, for a `LogPosition`. A read at that time holds all changes at the position."""
    return (seconds << _INCREMENT_BITS | min(increment, _LAST_INCREMENT)) << _GAP_BITS


def second_of(position: int) -> int:
    return position >> _GAP_BITS >> _INCREMENT_BITS


class MongoSourceBlock(SourceBlock):
    connector_names: ClassVar[tuple[str, ...]] = ("mongodb",)
    dialect: ClassVar[str | None] = "mongodb"
    position_members: ClassVar[tuple[str, ...]] = ("ord",)
    omits_unchanged_values: ClassVar[bool] = False
    marks_each_snapshot: ClassVar[bool] = False
    reshaper: ClassVar[type[Reshaper] | None] = DocumentReshaper

    collection: Text = None
    ord: Number = None
    wallTime: Number = None

    def __post_init__(self) -> None:
        self.table = self.collection or self.table

    @classmethod
    def source_times(cls, blocks: Sequence[Self]) -> pa.Array:
        """Debezium 2.7 stamps a snapshot's rows with the second -1."""
        times = super().source_times(blocks)
        return pc.if_else(pc.equal(times, -1000), None, times)

    @classmethod
    def positions(cls, blocks: Sequence[Self]) -> Positions:
        time_ms = null_as_zero(whole_numbers([block.ts_ms for block in blocks]))
        increment = whole_numbers([block.ord for block in blocks]).fill_null(_NO_CLUSTER_TIME - 1).to_numpy()
        wall_ms = null_as_zero(whole_numbers([block.wallTime for block in blocks]))
        flattened = np.array([block.made_from is not None for block in blocks], bool)
        seconds = time_ms // 1000
        unknown = (seconds <= 0) | (seconds > _LAST_SECOND) | (increment < 0)
        # Flattening may have left `wallTime` out.
        estimated = (time_ms % 1000 != 0) | (time_ms == wall_ms) | (flattened & (wall_ms == 0))
        position = (seconds << _INCREMENT_BITS | np.minimum(increment, _LAST_INCREMENT)) << _GAP_BITS
        at_start = (increment == _NO_CLUSTER_TIME) & (time_ms != 0)
        zeros = np.zeros(len(blocks), np.int64)
        return Positions(
            position=pa.array(np.where(at_start, _START_OF_LOG, position), mask=unknown & ~at_start),
            # The changes of a transaction share a cluster time, and nothing orders them. A snapshot holds them all.
            within=(np.array([block.is_snapshot for block in blocks], bool) | at_start) * END_OF_POSITION,
            server=zeros,
            lsn_only=estimated & ~unknown,
            identity=zeros,
            basis=np.where(estimated | at_start, Basis.ESTIMATE, Basis.COMMIT),
        )
