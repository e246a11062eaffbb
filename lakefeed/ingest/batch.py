"""The records of one table that wait for their commit."""

import duckdb
import numpy as np
import pyarrow as pa

from lakefeed.config import Config, Table
from lakefeed.debezium.columns import Records
from lakefeed.debezium.events import Decoded, Decoder
from lakefeed.debezium.framing import SchemaLookup
from lakefeed.debezium.records import Record
from lakefeed.debezium.shapes import Shape
from lakefeed.lake.dead_letters import DeadLetter
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.transforms.mask_edits import require_same_mask

_DAY_MS = 86_400_000
_MAX_UNDECIDED = 2  # one whose delete was in the batch before, and one that a restart repeats


def new_decoder(config: Config, table: Table, raw: RawTable, lookup: SchemaLookup) -> Decoder:
    if table.is_wide_column:
        from lakefeed.debezium.cells.decoder import CellDecoder

        return CellDecoder(table.primary_key, table.debezium, lookup, config.ingest.max_record_size)
    require_same_mask(table, raw)
    shards = raw.state.shards.values()
    decoder = Decoder(table.primary_key, table.debezium, lookup, config.ingest.max_record_size)
    if table.mask:
        from lakefeed.transforms.mask_decoder import MaskDecoder

        stored = [raw.schema(id) for shard in shards for id in shard.schemas]
        keys = {name for schema in stored for name in schema.key}
        decoder = MaskDecoder(table, lookup, config.ingest.max_record_size, keys, stored)
    decoder.flattened = {(shard.topic, None): shard.flattened for shard in shards if shard.topic}
    return decoder


class Batch:
    def __init__(self, decoder: Decoder, state: RawState) -> None:
        self.shapes: list[Shape] = []
        self.dead: list[DeadLetter] = []
        # Records that may prove too old to use, by topic, partition and offset, in case their bytes are needed.
        self.suspects: dict[tuple[str, int, int], Record] = {}
        self.size = 0
        self._decoder = decoder
        self._parts: list[pa.Table] = []
        self._numbers: dict[Shape, int] = {}
        horizons = [shard.expired_ms + _DAY_MS for shard in state.shards.values() if shard.forgotten]
        self._suspect_before = 0 if decoder.withholds else max(horizons, default=0)

    def events(self) -> pa.Table | None:
        return pa.concat_tables(self._parts) if self._parts else None

    def add(self, connection: duckdb.DuckDBPyConnection, records: Records, after_gap: set[int]) -> None:
        """`after_gap` holds the indexes of the records whose preceding offset is absent."""
        topic = records.topic
        if held := self._decoder.undecided.pop(topic, []):
            records = Records.joined([Records.of(held), records])
            after_gap = {at + len(held) for at in after_gap}
        decoded = self._decoder.decode(connection, records, after_gap)
        self._keep(decoded, records)
        partitions, deletes = records.partitions, list[int]()
        for partition in np.flatnonzero(np.bincount(partitions)).tolist():
            if not self._decoder.has_envelopes(topic, partition):
                continue
            last = _last_tombstones(decoded, records, partitions == partition)
            if len(last) > _MAX_UNDECIDED:
                self._decoder.flattened[topic, partition] = True
                deletes += last
            elif last:
                self._decoder.undecided.setdefault(topic, []).extend(records[at] for at in last)
        if deletes:
            self.add(connection, records.filter(np.isin(np.arange(len(records)), deletes)), set())

    def _keep(self, decoded: Decoded, records: Records) -> None:
        dead = [DeadLetter.of(records[at], cause) for at, cause in sorted(decoded.unusable.items())]
        if self._decoder.withholds:  # A replay reads them from Kafka again.
            dead = [DeadLetter(letter.row | {"key": None, "value": None, "headers": []}) for letter in dead]
        self.dead += dead
        self.size += sum(letter.size for letter in dead)
        events = decoded.events
        if not len(events):
            return
        at = events["record"].to_numpy()
        for record in (records[index] for index in at[events["source_ts_ms"].to_numpy() < self._suspect_before]):
            self.suspects[record.topic(), record.partition(), record.offset()] = record
            self.size += len(record.value() or b"")
        numbers = np.array([self._number(shape) for shape in decoded.shapes])
        part = events.drop_columns(["record", "shape"])
        part = part.append_column("shape", [numbers[events["shape"].to_numpy()]])
        part = part.append_column("partition", [records.partitions[at].astype(np.int32)])
        part = part.append_column("offset", [records.offsets[at]])
        self._parts.append(part)
        self.size += part.nbytes

    def _number(self, shape: Shape) -> int:
        if shape not in self._numbers:
            self._numbers[shape] = len(self.shapes)
            self.shapes.append(shape)
        return self._numbers[shape]


def _last_tombstones(decoded: Decoded, records: Records, in_partition: np.ndarray) -> list[int]:
    """The tombstones after a partition's last event, but for that event's own."""
    used = decoded.events["record"].to_numpy()
    own, rows = np.flatnonzero(in_partition[used]), np.flatnonzero(in_partition)
    deleted = None
    if len(own):
        rows = rows[rows > used[own[-1]]]
        deleted = records[used[own[-1]]].key() if decoded.events["op"][own[-1]].as_py() == "d" else None
    tombstones = rows[records.table["value"].is_null().to_numpy()[rows]]
    keys = zip(tombstones.tolist(), records.table["key"].take(tombstones).to_pylist(), strict=True)
    return [at for at, key in keys if key not in (None, deleted) and at not in decoded.unusable]
