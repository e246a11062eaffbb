"""What ingest asks of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import duckdb
import pyarrow as pa

from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.decoding.tombstones import TopicMemory
from lakefeed.kafka.records import KafkaRecords

T = TypeVar("T")


class StartTask(Protocol):
    """May start a task in another process, so task and result must pickle. Returns a call that gives the result."""

    def __call__(self, task: Callable[[], T], /) -> Callable[[], T]: ...


@dataclass
class Decoded:
    """The change events of a batch of records, in the records' order. `events` has these columns:

    record         an index into the batch
    shape          an index into `shapes`
    op             c, u, d, r or t
    row_key        the key as JSON; null for a truncate
    json_record    the row as it was sent, byte for byte: the new one, or for a delete the old one
    partial        the row may lack values that an earlier row of its key has
    ts_ms          when the connector handled the change
    source_ts_ms   when the database made it
    read           a member of `order.Read`: whether it came from the log or from a snapshot
    position, within, server, lsn_only, identity, basis   as in `source_block.Positions`
    orphan         false; ingest sets it for a tombstone that is given its neighbour's position
    """

    events: pa.Table
    shapes: list[Shape]
    unusable: dict[int, str]  # the cause for each record that cannot be used, by its index in the batch


class RecordDecoder(ABC):
    """Decodes the records of one table, for one consumer.

    Each record ends as events, or in `unusable`, or as nothing if it is no change (a heartbeat, or the tombstone after
    a delete). No content of a record makes a decoder raise, except to stop the table with a `LakefeedError`.
    tests/debezium/test_contract.py checks that.
    """

    hides_values = False  # true if the records' bytes must not be stored, not even as dead letters

    def __init__(self) -> None:
        self.memory: dict[str, TopicMemory] = {}  # by topic

    def prepare(self, batch: KafkaRecords, start: StartTask) -> KafkaRecords:
        """Begins the work that depends on no earlier record, and returns what to pass to `decode`.

        Calling it is optional and changes no result. It may run while another thread decodes an earlier batch.
        """
        return batch

    @abstractmethod
    def decode(self, connection: duckdb.DuckDBPyConnection, batch: KafkaRecords, after_gap: set[int]) -> Decoded:
        """The records are of one topic, in offset order within each partition, and follow those of the last call.

        `after_gap` holds the indexes of the records whose preceding offset is absent from the topic.
        """

    def fields_without_placeholder(self, shape: Shape) -> list[str]:
        """The fields in which a null may stand for a value that did not change."""
        return []
