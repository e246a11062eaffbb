"""From Kafka records to change events, a batch at a time."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from operator import is_not
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from lakefeed.debezium import records
from lakefeed.debezium.envelopes import SKIP, EnvelopeReader, too_deep
from lakefeed.debezium.framing import NO_SCHEMA, SchemaLookup, Unframed, Unframer, Unusable, all_bare, members
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.records import Record
from lakefeed.debezium.schemas import SHARD_FIELD, ConnectSchema, Schema, described
from lakefeed.errors import TableStopped

_BLOCK = 2048
_ENVELOPE = b'{"before":'


class Origin(Struct, frozen=True):
    """The table that an event came from, as far as the event says."""

    topic: str
    name: str | None  # connector.database.table
    connector: str | None
    dialect: str | None
    flattened: bool
    binlog: str = ""
    tombstone: bool = False


class Shape(Struct, frozen=True):
    origin: Origin
    schema: Schema | None  # a truncate has none


@dataclass
class Decoded:
    """`events` has the envelope reader's columns, `record` (an index into the batch) and `shape` (into `shapes`)."""

    events: pa.Table
    shapes: list[Shape]
    unusable: dict[int, str]


class _Prepared(list[Record]):
    parts: tuple[Unframed, Unframed, dict[int, str], pa.Table, np.ndarray]


class Decoder:
    """Decodes the records of one table. Those of one call are of one topic, in offset order per partition."""

    withholds = False  # the records' bytes must not be stored

    def __init__(self, primary_key: list[str], settings: dict[str, str], lookup: SchemaLookup, max_size: int) -> None:
        self.flattened: dict[tuple[str, int | None], bool] = {}  # by topic and partition; None stands for the rest
        self.undecided: dict[str, list[Record]] = {}  # by topic: tombstones that may be its first flattened records
        self._primary_key, self._max_size = tuple(primary_key), max_size
        self._values, self._keys = Unframer(lookup, bool(primary_key)), Unframer(lookup)
        self._reader = EnvelopeReader(primary_key, Placeholder(settings))

    def prepare(self, batch: Sequence[Record]) -> Sequence[Record]:
        """Does ahead, on any thread, what depends on no earlier record: the first steps for JSON without schemas."""
        messages, key_messages = [record.value() for record in batch], [record.key() for record in batch]
        if not (_bare_envelopes(messages) and all_bare(key_messages)) or self._oversize(messages, key_messages):
            return batch
        values, keys = (Unframed(bodies, [NO_SCHEMA] * len(batch)) for bodies in (messages, key_messages))
        prepared, unusable = _Prepared(batch), dict[int, str]()
        prepared.parts = (values, keys, unusable, *self._envelopes(values, keys, unusable))
        return prepared

    def decode(self, connection: duckdb.DuckDBPyConnection, batch: Sequence[Record], after_gap: set[int]) -> Decoded:
        """`after_gap` holds the indexes of the records whose preceding offset is absent."""
        if isinstance(batch, _Prepared) and not after_gap and self._only_envelopes_seen(batch[0].topic()):
            values, keys, unusable, envelopes, index = batch.parts
        else:
            values, keys = self._unframe(batch, after_gap)
            unusable = (keys.unusable if not self._primary_key else {}) | values.unusable
            envelopes, index = self._envelopes(values, keys, unusable)
        events = self._reader.read(connection, envelopes)
        events = events.append_column("record", pa.array(index))
        for row in events.select(["record", "problem"]).drop_null().to_pylist():
            if row["problem"] != SKIP:
                unusable[row["record"]] = row["problem"]
        if events["problem"].null_count < len(events):
            events = events.filter(events["problem"].is_null())
        events = _with_old_keys(_with_original_text(_with_record_times(events, batch), values), values)

        _, first, shape = np.unique(events["shape"].to_numpy(), return_index=True, return_inverse=True)
        shapes, broken = [], []
        for number, row in enumerate(first):
            at = events["record"][row].as_py()
            try:
                shapes.append(self._shape(batch[at].topic(), values, keys, at, events["json_record"][row].as_py()))
            except (AttributeError, KeyError, TypeError, ValueError):
                shapes.append(Shape(Origin("", None, None, None, False), None))
                broken.append(number)
        events = events.drop_columns(["problem", "old_key", "rewritten", "shape"]).append_column("shape", [shape])
        if broken:
            bad = np.isin(shape, broken)
            unusable |= dict.fromkeys(events["record"].to_numpy()[bad].tolist(), "malformed schema or source block")
            events = events.filter(~bad)
        return Decoded(events, shapes, unusable)

    def _envelopes(self, values: Unframed, keys: Unframed, unusable: dict[int, str]) -> tuple[pa.Table, np.ndarray]:
        """The reader's input, and each row's index in the batch. Adds to `unusable`."""
        present = [at for at, body in enumerate(values.bodies) if body is not None and at not in unusable]
        index, parts = np.array(present, np.int64), []
        # In blocks, which stay in the processor's cache and which DuckDB's threads share out.
        for start in range(0, len(present) or 1, _BLOCK):
            own, failed = present[start : start + _BLOCK], dict[int, str]()
            bodies = pa.array([values.bodies[at] for at in own], pa.binary())
            key_bodies = pa.array([keys.bodies[at] for at in own], pa.binary())
            failed |= dict.fromkeys(too_deep(bodies) + too_deep(key_bodies), "nested too deeply")
            texts = [_text(bodies, failed), _text(key_bodies, {} if self._primary_key else failed)]
            parts.append(pa.record_batch(texts, ["body", "key"]))
            unusable |= {own[at]: cause for at, cause in failed.items()}
        envelopes = pa.Table.from_batches(parts)
        for name, unframed in (("value_schema", values), ("key_schema", keys)):
            envelopes = envelopes.append_column(name, [np.array(unframed.schemas)[index]])
        sound = ~np.isin(index, list(unusable))
        return (envelopes, index) if sound.all() else (envelopes.filter(sound), index[sound])

    def has_envelopes(self, topic: str, partition: int) -> bool:
        return self.flattened.get((topic, partition), self.flattened.get((topic, None))) is False

    def _unframe(self, batch: Sequence[Record], after_gap: set[int]) -> tuple[Unframed, Unframed]:
        messages = [record.value() for record in batch]
        key_messages = [record.key() for record in batch]
        oversize = self._oversize(messages, key_messages)
        for at in oversize:
            messages[at] = key_messages[at] = None
        keys = self._keys.unframe(key_messages)
        bare = _bare_envelopes(messages)
        values = Unframed(messages, [NO_SCHEMA] * len(batch)) if bare else self._values.unframe(messages)
        values.unusable |= dict.fromkeys(oversize, "larger than ingest.max_record_size")

        if after_gap or not (bare or _bare_envelopes(values.bodies)) or not self._only_envelopes_seen(batch[0].topic()):
            self._rewrite(batch, values, keys, after_gap)
        return values, keys

    def _only_envelopes_seen(self, topic: str) -> bool:
        return {flat for (name, _), flat in self.flattened.items() if name == topic} == {False}

    def _oversize(self, messages: list[Any], keys: list[Any]) -> list[int]:
        if max(map(len, filter(None, messages + keys)), default=0) <= self._max_size:
            return []
        sizes = enumerate(zip(messages, keys, strict=True))
        return [at for at, parts in sizes if max(len(part or b"") for part in parts) > self._max_size]

    def _rewrite(self, batch: Sequence[Record], values: Unframed, keys: Unframed, after_gap: set[int]) -> None:
        topic, bodies = batch[0].topic(), values.bodies
        previous: dict[int, bytes] = {}
        previous_key: dict[int, bytes | None] = {}
        waiting: dict[int, list[int]] = {}  # tombstones that the partition's next record will explain

        def delete(at: int, neighbour: bytes | None) -> None:
            bodies[at], values.schemas[at] = records.as_delete(batch[at], neighbour), NO_SCHEMA

        for at, (record, body) in enumerate(zip(batch, bodies, strict=True)):
            partition = record.partition()
            if body is None:
                if at in values.unusable or keys.bodies[at] is None:
                    continue
                flat = self.flattened.get((topic, partition), self.flattened.get((topic, None)))
                if flat:
                    delete(at, None)
                elif (
                    at in after_gap
                    or previous_key.get(partition) != keys.bodies[at]
                    or not records.is_delete(previous[partition])
                ):
                    waiting.setdefault(partition, []).append(at)
                continue
            flat = False
            if not body.startswith(_ENVELOPE):
                try:
                    body, flat = records.as_envelope(body, keys.bodies[at], values.schemas[at] != NO_SCHEMA, record)
                except Unusable as cause:
                    body, values.unusable[at] = None, str(cause)
                bodies[at] = body
            if body:
                self.flattened[topic, partition] = self.flattened[topic, None] = flat
                previous[partition], previous_key[partition] = body, keys.bodies[at]
                for tombstone in waiting.pop(partition, ()):
                    if flat or tombstone in after_gap:
                        delete(tombstone, None if flat else body)
        for partition, tombstones in waiting.items():
            flat = self.flattened.get((topic, None), True)
            for at in tombstones:
                if flat or at in after_gap:
                    delete(at, None if flat else previous.get(partition))

    def _shape(self, topic: str, values: Unframed, keys: Unframed, at: int, row: str | None) -> Shape:
        envelope = json.loads(values.bodies[at] or b"")
        source = envelope.get("source") or {}
        try:
            key = {name: json.loads(bytes(value)) for name, value in members(keys.bodies[at] or b"").items()}
        except Unusable:
            key = {}
        origin = _origin(topic, source, key.get(SHARD_FIELD))
        if row is None:
            return Shape(origin, None)
        key_only = envelope["op"] == "d" and not envelope.get("before")
        fields = self._keys.fields[keys.schemas[at]] if key_only else self._values.fields[values.schemas[at]]
        names = tuple(name for name in json.loads(row) if name != SHARD_FIELD)
        if fields and not origin.flattened:
            names = tuple(field["field"] for field in fields if field["field"] != SHARD_FIELD)
        elif not fields and envelope["op"] == "d":
            key_only = True  # `before` may hold no more than the key, which must not read as dropped columns
        return Shape(origin, described(names, self._primary_key or _key_columns(key, names), fields, key_only))


def _bare_envelopes(bodies: list[Any]) -> bool:
    return all(map(bytes.startswith, filter(partial(is_not, None), bodies), repeat(_ENVELOPE)))


def _origin(topic: str, source: ConnectSchema, routed_from: str | None) -> Origin:
    form = source.get(records.FORM)
    parts = (source.get("name"), source.get("schema") or source.get("db"), source.get("table"))
    name = ".".join(parts) if all(parts) and not (form == records.ORPHAN and routed_from) else routed_from  # type: ignore[arg-type]
    kind = source.get("connector") or ("mysql" if source.get("file") else "postgresql" if source.get("lsn") else None)
    if kind in ("cassandra", "scylla"):
        raise TableStopped(
            f"{topic} holds Cassandra's cells, which cannot be read as rows.",
            "Give the table a `source` that starts with cassandra://, or a `ddl` file whose name ends in .cql.",
        )
    dialect = {"mysql": "mysql", "mariadb": "mysql", "postgresql": "postgres"}.get(kind or "")
    flattened = form in (records.FLATTENED, records.TOMBSTONE)
    connector = source.get("name")
    binlog = (source.get("file") or "").rpartition(".")[0]
    tombstone = form == records.TOMBSTONE
    return Origin(topic, name and str(name), connector and str(connector), dialect, flattened, binlog, tombstone)


def _key_columns(key: dict[str, Any], names: tuple[str, ...]) -> tuple[str, ...]:
    columns = [name for name in key if name != SHARD_FIELD]
    # The router's field can be given any name. It comes last, and the row lacks it.
    if len(columns) > 1 and columns[-1] not in names and isinstance(key[columns[-1]], str):
        columns.pop()
    return tuple(columns)


def _text(values: pa.Array, unusable: dict[int, str]) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        texts: list[str | None] = []
        for at, value in enumerate(values.to_pylist()):
            try:
                texts.append(None if value is None else value.decode())
            except UnicodeDecodeError:
                texts.append(None)
                unusable[at] = "not UTF-8"
        return pa.array(texts, pa.string())


def _replaced(events: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return events.set_column(events.schema.get_field_index(name), name, values)


def _row_text(values: Unframed, at: int, image: str) -> str:
    return bytes(members(values.bodies[at] or b"")[image]).decode()


def _with_record_times(events: pa.Table, batch: Sequence[Record]) -> pa.Table:
    if not events["ts_ms"].null_count:
        return events
    times = pa.array([max(batch[at].timestamp()[1], 0) for at in events["record"].to_pylist()], pa.int64())
    for name in ("ts_ms", "source_ts_ms"):
        events = _replaced(events, name, pc.coalesce(events[name], times))
    return events


def _with_original_text(events: pa.Table, values: Unframed) -> pa.Table:
    rewritten = events["rewritten"].combine_chunks()
    if not pc.any(rewritten).as_py():
        return events
    texts = []
    for row in events.select(["record", "op", "json_record"]).filter(rewritten).to_pylist():
        try:
            texts.append(_row_text(values, row["record"], "before" if row["op"] == "d" else "after"))
        except Unusable:  # a bare NaN, which DuckDB alone accepts
            texts.append(row["json_record"])
    column = pc.replace_with_mask(events["json_record"].combine_chunks(), rewritten, pa.array(texts, pa.string()))
    return _replaced(events, "json_record", column)


def _with_old_keys(events: pa.Table, values: Unframed) -> pa.Table:
    """Adds the delete of the old key for each update that changed a configured primary key."""
    if events["old_key"].null_count == len(events):
        return events
    moved = events.filter(events["old_key"].is_valid())
    rows = [_row_text(values, at, "before") for at in moved["record"].to_pylist()]
    for name, column in (
        ("row_key", moved["old_key"]),
        ("op", pa.repeat("d", len(moved))),
        ("partial", pa.repeat(False, len(moved))),
        ("json_record", pa.array(rows, pa.string())),
    ):
        moved = _replaced(moved, name, column)
    return pa.concat_tables([moved, events]).sort_by("record").combine_chunks()
