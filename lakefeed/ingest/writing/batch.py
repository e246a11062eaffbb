"""The records of one table that wait for their commit."""

import copy

import duckdb
import numpy as np
import pyarrow as pa

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.debezium.decoding.base import Decoded, RecordDecoder
from lakefeed.debezium.decoding.keys import NEW_KEY_HEADER, OLD_KEY_HEADER
from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.decoding.tombstones import TopicMemory
from lakefeed.debezium.formats.framing import SchemaLookup
from lakefeed.ingest.writing.appended_rows import without_place
from lakefeed.ingest.writing.unclear import Unclear, without_key, without_value
from lakefeed.kafka.records import KafkaRecords, Record
from lakefeed.lake.dead_letters import DeadLetter
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.table_models import model_of


def new_decoder(config: Config, table: Table, raw: RawTable, lookup: SchemaLookup) -> RecordDecoder:
    return model_of(table).decoder(config, table, raw, lookup)


class Batch:
    """Collects decoded events, dead letters and unclear records. `size` is about their bytes in memory."""

    def __init__(self, decoder: RecordDecoder, state: RawState) -> None:
        self.shapes: list[Shape] = []
        self.dead: list[DeadLetter] = []
        self.unclear: list[Unclear] = []
        # Records that may prove older than the deletes that are remembered, and then become dead letters with their
        # bytes. By topic, partition and offset.
        self.suspects: dict[tuple[str, int, int], Record] = {}
        self.size = 0
        self._decoder = decoder
        self._parts: list[pa.Table] = []
        self._memory: dict[str, TopicMemory] = {}
        self._partitions: set[tuple[str, int]] = set()
        self._shape_numbers: dict[Shape, int] = {}
        horizons = [shard.expired_ms + clock.DAY_MS for shard in state.shards.values() if shard.delete_horizon]
        self._suspect_before = 0 if decoder.hides_values else max(horizons, default=0)

    def events(self) -> pa.Table | None:
        """As `Decoded.events`, with `partition`, `offset`, `kafka_ms` and `moved` (half a key update) for `record`."""
        return pa.concat_tables(self._parts) if self._parts else None

    def add(self, connection: duckdb.DuckDBPyConnection, records: KafkaRecords, after_gap: set[int]) -> None:
        """`after_gap` holds the indexes of the records whose preceding offset is absent."""
        decoded = self._decoder.decode(connection, records, after_gap)
        self._keep(decoded, records)
        if memory := self._decoder.memory.get(records.topic):  # The decoder goes on while this batch is committed.
            self._memory[records.topic] = copy.deepcopy(memory)
            partitions = np.flatnonzero(np.bincount(records.partitions)).tolist()
            self._partitions.update((records.topic, number) for number in partitions)

    def fields_without_placeholder(self, shape: Shape) -> list[str]:
        return self._decoder.fields_without_placeholder(shape)

    def store_memory(self, state: RawState) -> None:
        """Puts the decoder's memory into the state, but only of this batch's partitions: others read the rest."""
        for topic, number in self._partitions:
            memory, stored = self._memory[topic], state.topic_memory.setdefault(topic, TopicMemory())
            stored.form = memory.form or stored.form
            stored.nulls_sent_with = sorted({*stored.nulls_sent_with, *memory.nulls_sent_with})
            stored.last_deletes.pop(number, None)
            if number in memory.last_deletes:
                stored.last_deletes[number] = memory.last_deletes[number]

    def _keep(self, decoded: Decoded, records: KafkaRecords) -> None:
        dead = []
        for at, cause in sorted(decoded.unusable.items()):
            record = records[at]
            if unclear := without_key(record, cause) or without_place(record, cause) or without_value(record, cause):
                self.unclear.append(unclear)
            else:
                dead.append(DeadLetter.of(record, cause))
        if self._decoder.hides_values:
            dead = [letter.without_bytes() for letter in dead]
        self.dead += dead
        self.size += sum(letter.size for letter in dead)
        events = decoded.events
        if not len(events):
            return
        at = events["record"].to_numpy()
        for record in (records[index] for index in at[events["source_ts_ms"].to_numpy() < self._suspect_before]):
            self.suspects[record.topic(), record.partition(), record.offset()] = record
            self.size += len(record.value() or b"")
        numbers = np.array([self._shape_number(shape) for shape in decoded.shapes])
        part = events.drop_columns(["record", "shape"])
        part = part.append_column("shape", [numbers[events["shape"].to_numpy()]])
        part = part.append_column("partition", [records.partitions[at].astype(np.int32)])
        part = part.append_column("offset", [records.offsets[at]])
        part = part.append_column("kafka_ms", records.table["time"].take(at))
        part = part.append_column("moved", [records.have_one_of((OLD_KEY_HEADER, NEW_KEY_HEADER), at)])
        self._parts.append(part)
        self.size += part.nbytes

    def _shape_number(self, shape: Shape) -> int:
        if shape not in self._shape_numbers:
            self._shape_numbers[shape] = len(self.shapes)
            self.shapes.append(shape)
        return self._shape_numbers[shape]
