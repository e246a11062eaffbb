"""From Kafka records to change events, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.decoding.cutting import cut
from lakefeed.debezium.decoding.envelopes import SKIP, EnvelopeReader
from lakefeed.debezium.decoding.keys import deleted_key, key_form
from lakefeed.debezium.decoding.parts import parse
from lakefeed.debezium.decoding.records import UNMARKED, as_delete
from lakefeed.debezium.decoding.rewriting import rewrite
from lakefeed.debezium.decoding.shapes import Origin, SampleEvent, Shape, shape_of
from lakefeed.debezium.decoding.tombstones import TopicForm, TopicMemory, lone_tombstones
from lakefeed.debezium.decoding.unchanged_nulls import UnchangedNulls
from lakefeed.debezium.formats.framing import (
    ENVELOPE,
    NO_SCHEMA,
    SchemaLookup,
    Unframed,
    Unframer,
    Unusable,
    all_start,
    members,
)
from lakefeed.debezium.formats.screening import MALFORMED, screened
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.kafka.records import KafkaRecords
from lakefeed.model.arrays import Flags

_BLOCK = 2048  # envelopes, which then stay in the processor's cache


@dataclass
class Decoded:
    """`events` has the envelope reader's columns, `record` (an index into the batch) and `shape` (into `shapes`)."""

    events: pa.Table
    shapes: list[Shape]
    unusable: dict[int, str]


@dataclass
class _Prepared(KafkaRecords):
    parts: tuple[Unframed, Unframed, pa.Table | None, list[int]]


class EnvelopeDecoder:
    """Decodes the records of one table. Those of one call are of one topic, in offset order per partition."""

    withholds = False  # the records' bytes must not be stored

    def __init__(self, primary_key: list[str], settings: dict[str, str], lookup: SchemaLookup, max_size: int) -> None:
        self.memory: dict[str, TopicMemory] = {}  # by topic
        self.primary_key, self._max_size = tuple(primary_key), max_size
        self._values, self._keys = Unframer(lookup, bool(primary_key)), Unframer(lookup)
        self._reader = EnvelopeReader(primary_key, Placeholder(settings))
        self.unchanged_nulls = UnchangedNulls(settings)

    def prepare(self, batch: KafkaRecords) -> KafkaRecords:
        """Does ahead, on any thread, what depends on no earlier record: unframing and cutting envelopes."""
        values = None if self._oversize(batch).any() else self._values.alike(batch.table["value"])
        keys = values and self._keys.alike(_one_chunk(batch.table["key"]))
        if not (values and keys and all_start(values.bodies, ENVELOPE)):
            return batch
        return _Prepared(batch.topic, batch.table, batch.headers, (values, keys, *self._cut(values, keys, {})))

    def decode(self, connection: duckdb.DuckDBPyConnection, batch: KafkaRecords, after_gap: set[int]) -> Decoded:
        """`after_gap` holds the indexes of the records whose preceding offset is absent."""
        if isinstance(batch, _Prepared):
            (values, keys, parts, others), unusable = batch.parts, dict[int, str]()
            tombstones = values.bodies.is_null().to_numpy()
        else:
            values, keys, tombstones = self._unframe(batch)
            unusable = (keys.unusable if not self.primary_key else {}) | values.unusable
            parts, others = self._cut(values, keys, unusable)
        events = self._read(connection, batch.topic, values, keys, parts, others, unusable)

        memory = self.memory.setdefault(batch.topic, TopicMemory())
        memory.form = self._form(events, values, keys) or memory.form
        lone = lone_tombstones(batch, events, tombstones, after_gap, memory, self.withholds)
        if lone := self._as_deletes(batch, values, keys, lone, memory.form or TopicForm(), unusable):
            deletes = self._read(connection, batch.topic, values, keys, None, lone, unusable)
            events = pa.concat_tables([events, deletes]).sort_by("record")

        for row in events.select(["record", "problem"]).drop_null().to_pylist():
            if row["problem"] != SKIP:
                unusable[row["record"]] = row["problem"]
        if events["problem"].null_count < len(events):
            events = events.filter(events["problem"].is_null())
        events = _with_old_keys(_with_original_text(_with_record_times(events, batch), values), values)
        events, shapes = self._with_shapes(batch.topic, events, values, keys, unusable)
        events = self.unchanged_nulls.mark(connection, events, shapes, values.bodies, batch.headers)
        return Decoded(events, shapes, unusable)

    def _read(
        self,
        connection: duckdb.DuckDBPyConnection,
        topic: str,
        values: Unframed,
        keys: Unframed,
        parts: pa.Table | None,
        others: list[int],
        unusable: dict[int, str],
    ) -> pa.Table:
        """Reads the `parts` that were cut out, and parses the `others`. Adds to `unusable`."""
        read = []
        if parts:
            read.append(self._reader.read(connection, topic, parts))
            miscut = pc.equal(read[0]["problem"], MALFORMED).fill_null(False)
            if pc.any(miscut).as_py():
                others = sorted(others + read[0]["record"].filter(miscut).to_pylist())
                read[0] = read[0].filter(pc.invert(miscut))
        if others or not read:
            parts = parse(connection, self._whole(values, keys, others, unusable), bool(self.primary_key))
            read.append(self._reader.read(connection, topic, parts))
        return read[0] if len(read) == 1 else pa.concat_tables(read).sort_by("record")

    def _form(self, events: pa.Table, values: Unframed, keys: Unframed) -> TopicForm | None:
        """Of the last event that has a whole row."""
        whole = pc.and_(events["problem"].is_null(), pc.is_in(events["op"], pa.array(list("cur"))))
        if not len(rows := np.flatnonzero(whole.to_numpy())):
            return None
        at, row = events["record"][rows[-1]].as_py(), events["json_record"][rows[-1]].as_py()
        try:
            fields = self._values.fields[values.schemas[at]]
            key = key_form(keys.body(at), members(row.encode()), fields, self.primary_key)
            return TopicForm(key, has_delete_events=UNMARKED not in members(values.body(at)))
        except (KeyError, Unusable):
            return None

    def _as_deletes(
        self,
        batch: KafkaRecords,
        values: Unframed,
        keys: Unframed,
        lone: list[int],
        form: TopicForm,
        unusable: dict[int, str],
    ) -> list[int]:
        """Gives each lone tombstone an envelope in `values`, or a cause in `unusable`. Returns the former."""
        envelopes = {}
        for at in lone:
            if at in unusable or (form.has_delete_events and batch.table["key"][at].as_py() is None):
                continue  # A table without a key has tombstones without one, which may land in any partition.
            if at in keys.unusable and keys.unusable[at] in values.unusable.values():
                unusable[at] = keys.unusable[at]  # It is replayed with the others, as when the registry was wrong.
                continue
            try:
                key = deleted_key(keys.body(at), form.key, self.primary_key)
                if form.has_delete_events and form.key.columns and key.keys().isdisjoint(form.key.columns):
                    raise Unusable("a tombstone's key has none of the columns of the table's key")
                envelopes[at] = as_delete(batch[at], key)
            except Unusable as cause:
                unusable[at] = str(cause)
        if envelopes:
            chosen = np.isin(np.arange(len(batch)), list(envelopes))
            bodies = pa.array(envelopes.values(), pa.binary())
            values.bodies = pa.chunked_array([pc.replace_with_mask(values.bodies.combine_chunks(), chosen, bodies)])
            values.schemas[chosen] = NO_SCHEMA
        return list(envelopes)

    def _with_shapes(
        self, topic: str, events: pa.Table, values: Unframed, keys: Unframed, unusable: dict[int, str]
    ) -> tuple[pa.Table, list[Shape]]:
        """Numbers the events' shapes. Adds to `unusable`."""
        _, first, shape = np.unique(events["shape"].to_numpy(), return_index=True, return_inverse=True)
        events = events.drop_columns(["problem", "old_key", "rewritten", "sender", "shape"])
        events = events.append_column("shape", [shape])
        index, images = events["record"].to_numpy(), events["json_record"]
        shapes, broken = list[Shape](), list[int]()
        for start in first:
            # A record that is odd in itself must not take its like along.
            for row in _rows_like(start, shape):
                try:
                    shapes.append(self._shape(topic, values, keys, index[row], images[row].as_py()))
                    break
                except (AttributeError, KeyError, TypeError, ValueError, RecursionError, Unusable):
                    broken.append(int(index[row]))
            else:
                shapes.append(Shape(Origin("", None, None, None, False), None))
        if broken:
            unusable |= dict.fromkeys(broken, "malformed envelope or schema")
            events = events.filter(~np.isin(index, broken))
        return events, shapes

    def _cut(self, values: Unframed, keys: Unframed, unusable: dict[int, str]) -> tuple[pa.Table | None, list[int]]:
        """The parts of the envelopes that fit a template, and the indexes of the others."""
        waiting = values.bodies.is_valid().to_numpy()
        waiting[list(unusable)] = False
        (key_texts, refused), wanted = screened(keys.bodies.combine_chunks()), waiting.copy()
        wanted[list(refused)] = False
        if parts := cut(values.bodies, wanted, bool(self.primary_key)):
            index = parts["record"].to_numpy()
            parts = _with_schemas(parts.append_column("key", key_texts.take(index)), values, keys)
            waiting[index] = False
        return parts, np.flatnonzero(waiting).tolist()

    def _whole(self, values: Unframed, keys: Unframed, index: list[int], unusable: dict[int, str]) -> pa.Table:
        """The parser's input for the envelopes of `index`. Adds to `unusable`."""
        parts = []
        for start in range(0, len(index) or 1, _BLOCK):
            own = index[start : start + _BLOCK]
            (bodies, refused), (key_texts, bad_keys) = (screened(part.some(own)) for part in (values, keys))
            parts.append(pa.record_batch([bodies, key_texts, pa.array(own, pa.int64())], ["body", "key", "record"]))
            # With a primary key of its own, a table can do without a message key.
            bad_keys = {at: cause for at, cause in bad_keys.items() if not self.primary_key or key_texts[at].is_valid}
            unusable |= {own[at]: cause for at, cause in (refused | bad_keys).items()}
        envelopes = _with_schemas(pa.Table.from_batches(parts), values, keys)
        return envelopes.filter(~np.isin(index, list(unusable))) if unusable else envelopes

    def _unframe(self, batch: KafkaRecords) -> tuple[Unframed, Unframed, Flags]:
        """The values, the keys, and which records are tombstones."""
        messages, key_messages, oversize = batch.table["value"], _one_chunk(batch.table["key"]), self._oversize(batch)
        if oversize.any():
            messages, key_messages = (pc.if_else(oversize, None, column) for column in (messages, key_messages))
        keys, values = self._keys.unframe(key_messages), self._values.unframe(messages)
        values.unusable |= dict.fromkeys(np.flatnonzero(oversize).tolist(), "larger than ingest.max_record_size")
        tombstones = values.bodies.is_null().to_numpy() & ~np.isin(np.arange(len(batch)), list(values.unusable))
        if not all_start(values.bodies, ENVELOPE):
            rewrite(batch, values, keys, self.primary_key)
        return values, keys, tombstones

    def _oversize(self, batch: KafkaRecords) -> np.ndarray:
        sizes = pc.max_element_wise(pc.binary_length(batch.table["key"]), pc.binary_length(batch.table["value"]), 0)
        return np.asarray(sizes) > self._max_size

    def _shape(self, topic: str, values: Unframed, keys: Unframed, at: int, row: str | None) -> Shape:
        key_fields, value_fields = self._keys.fields[keys.schemas[at]], self._values.fields[values.schemas[at]]
        if form := self.memory[topic].form:
            key_fields = key_fields or list(form.key.fields)  # The key may come without a schema, or as one value.
        return shape_of(
            SampleEvent(topic, keys.body(at), values.body(at), row, key_fields, value_fields), self.primary_key
        )


def _rows_like(first: int, shape: np.ndarray) -> Iterator[int]:
    yield first
    yield from np.flatnonzero(shape == shape[first])[1:]


def _one_chunk(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([column.combine_chunks()])


def _replaced(events: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return events.set_column(events.schema.get_field_index(name), name, values)


def _with_schemas(envelopes: pa.Table, values: Unframed, keys: Unframed) -> pa.Table:
    index = envelopes["record"].to_numpy()
    for name, unframed in (("value_schema", values), ("key_schema", keys)):
        envelopes = envelopes.append_column(name, [unframed.schemas[index]])
    return envelopes


def _row_text(values: Unframed, at: int, image: str, otherwise: str) -> str:
    try:
        return bytes(members(values.body(at))[image]).decode()
    except Unusable:  # a bare NaN, which DuckDB alone accepts
        return otherwise


def _with_record_times(events: pa.Table, batch: KafkaRecords) -> pa.Table:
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
    texts = [
        _row_text(values, row["record"], "before" if row["op"] == "d" else "after", row["json_record"])
        for row in events.select(["record", "op", "json_record"]).filter(rewritten).to_pylist()
    ]
    column = pc.replace_with_mask(events["json_record"].combine_chunks(), rewritten, pa.array(texts, pa.string()))
    return _replaced(events, "json_record", column)


def _with_old_keys(events: pa.Table, values: Unframed) -> pa.Table:
    """Adds the delete of the old key for each update that changed a configured primary key."""
    if events["old_key"].null_count == len(events):
        return events
    moved = events.filter(events["old_key"].is_valid())
    rows = [
        _row_text(values, row["record"], "before", row["old_key"])
        for row in moved.select(["record", "old_key"]).to_pylist()
    ]
    for name, column in (
        ("row_key", moved["old_key"]),
        ("op", pa.repeat("d", len(moved))),
        ("partial", pa.repeat(False, len(moved))),
        ("json_record", pa.array(rows, pa.string())),
    ):
        moved = _replaced(moved, name, column)
    return pa.concat_tables([moved, events]).sort_by("record").combine_chunks()
