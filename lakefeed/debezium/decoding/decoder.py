"""The decoder for connectors whose events hold whole rows. The package's docstring lists its steps."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.decoding.base import Decoded, RecordDecoder, StartTask
from lakefeed.debezium.decoding.defaults_for_null import in_doubt, is_never_null
from lakefeed.debezium.decoding.doubts import refuse_doubts
from lakefeed.debezium.decoding.events import NO_CHANGE, EventBuilder
from lakefeed.debezium.decoding.keys import deleted_key, key_form
from lakefeed.debezium.decoding.null_placeholders import with_nulls_restored
from lakefeed.debezium.decoding.parser import BAD_ENVELOPE, EnvelopeParser, ParsedEnvelopes
from lakefeed.debezium.decoding.reshaping import Reshaping
from lakefeed.debezium.decoding.rewriting import FLATTENED, NO_DELETED_FIELD, EnvelopeRewriter
from lakefeed.debezium.decoding.shapes import Origin, SampleEvent, Shape, shape_of
from lakefeed.debezium.decoding.tombstones import TopicForm, TopicMemory, lone_tombstones
from lakefeed.debezium.decoding.unchanged_nulls import UnchangedNulls
from lakefeed.debezium.decoding.unlogged_columns import LOGGING_SETTING, with_unlogged_listed
from lakefeed.debezium.formats.encodings.base import Doubts
from lakefeed.debezium.formats.framing import (
    ENVELOPE_START,
    NO_SCHEMA,
    SchemaLookup,
    Unframed,
    Unframer,
    Unusable,
    all_start_with,
    members,
)
from lakefeed.debezium.formats.screening import MALFORMED, TOO_LARGE
from lakefeed.debezium.formats.unsupported import refuse_unknown_binary
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.source_block import MADE_FROM, SourceBlock, SourceBlocks
from lakefeed.kafka.records import KafkaRecords
from lakefeed.model.arrays import Flags

# Members of an envelope and of its `source` that need not be turned from Avro into JSON, unless a connector reads them.
_UNREAD_MEMBERS = frozenset({"transaction", "ts_us", "ts_ns", "version", "gtid", "thread", "query", "txId", "xmin"})
_WORKING_COLUMNS = ("problem", "sender", "old_key", "before")  # those of `EventBuilder` that `Decoded` lacks


@dataclass
class _UnframedRecords(KafkaRecords):
    """Records whose values are envelopes without framing, on their way through the parser."""

    values: Unframed
    keys: Unframed
    is_tombstone: Flags
    parsed: Callable[[], ParsedEnvelopes]


class EnvelopeDecoder(RecordDecoder):
    def __init__(
        self,
        primary_key: list[str],
        settings: dict[str, str],
        lookup: SchemaLookup,
        max_size: int,
        source_blocks: Iterable[type[SourceBlock]],
    ) -> None:
        """`settings` are the connector's. A record of a connector that is not in `source_blocks` stops the table."""
        super().__init__()
        self._primary_key, self._max_size = tuple(primary_key), max_size
        self._settings, self._blocks = settings, SourceBlocks(source_blocks)
        self._values, self._keys = Unframer(lookup, max_size, self._unread_members), Unframer(lookup, max_size)
        self._rewriter = EnvelopeRewriter(self._blocks, self._primary_key)
        self.reshaping = Reshaping(self._blocks, settings, self._values, self._keys)
        self._parser = EnvelopeParser(self._blocks, with_before=bool(primary_key))
        self._builder = EventBuilder(primary_key, Placeholder(settings))
        self.unchanged_nulls = UnchangedNulls(settings, self._blocks)
        self.refuses_doubts = True  # false for a caller that stores nothing, and knows the table's definition better
        self.never_null: Collection[str] = ()  # the table's setting
        self.also_reads: frozenset[str] = frozenset()  # members that the caller reads from the unframed envelopes

    def prepare(self, batch: KafkaRecords, start: StartTask) -> KafkaRecords:
        """Takes on only a batch of envelopes of one format, whose schema needs no call to the registry."""
        if self._too_large(batch).any():
            return batch
        values = self._values.unframe_alike(batch.table["value"], batch.headers, "value")
        keys = values and self._keys.unframe_alike(_one_chunk(batch.table["key"]), batch.headers, "key")
        if not (values and keys and all_start_with(values.bodies, ENVELOPE_START)):
            return batch
        if self.reshaping.may_apply(values.bodies):
            return batch
        parsed = start(partial(self._parser.parse, batch.topic, values.bodies))
        is_tombstone = values.bodies.is_null().to_numpy()
        return _UnframedRecords(batch.topic, batch.table, batch.headers, values, keys, is_tombstone, parsed)

    def decode(self, connection: duckdb.DuckDBPyConnection, batch: KafkaRecords, after_gap: set[int]) -> Decoded:
        if not isinstance(batch, _UnframedRecords):
            batch = self.unframe(batch)
        # A table with a primary key of its own does not need the message key.
        unusable = ({} if self._primary_key else batch.keys.unusable) | batch.values.unusable
        events = self._builder.build(connection, batch.parsed(), batch.values, batch.keys, unusable)
        events = self._with_tombstone_deletes(connection, batch, events, after_gap, unusable)
        events = _without_problems(events, unusable)
        events = _with_record_times(events, batch)
        if self._primary_key:
            events = _with_deletes_of_old_keys(events)
        events = events.select([name for name in events.column_names if name not in _WORKING_COLUMNS])
        if self.refuses_doubts and self._values.defaults_for_null:
            events = self._without_defaults_in_doubt(batch, events, unusable)
        events, shapes = self._with_shapes(batch, events, unusable)
        blocks = list(map(self.unchanged_nulls.source_block, shapes))
        partly_logged = {at: shape for at, shape in enumerate(shapes) if blocks[at].may_log_only_changes}
        if partly_logged and self._settings.get(LOGGING_SETTING, "").lower() != "all":
            events = with_unlogged_listed(events, partly_logged, batch.values.bodies)
        if any(of_shape := [block.placeholder_replaces_null for block in blocks]):
            wanted = np.array(of_shape)[events["shape"].to_numpy()]
            events = with_nulls_restored(events, wanted, batch.values.bodies, Placeholder(self._settings))
        if self.refuses_doubts and self._values.doubts.null_or_empty:
            events = self._without_empty_arrays_in_doubt(connection, batch, events, shapes, unusable)
        events = self.unchanged_nulls.mark(connection, events, shapes, batch.values.bodies, batch.headers)
        return Decoded(events, shapes, unusable)

    def fields_without_placeholder(self, shape: Shape) -> list[str]:
        return list(self.unchanged_nulls.unmarked_fields(shape))

    def unframe(self, batch: KafkaRecords, *, has_own_keys: bool = True) -> _UnframedRecords:
        """Does what `prepare` does, for any batch. Headers say nothing of keys that the caller has replaced."""
        raw_values, raw_keys, too_large = batch.table["value"], _one_chunk(batch.table["key"]), self._too_large(batch)
        if too_large.any():
            raw_values, raw_keys = pc.if_else(too_large, None, raw_values), pc.if_else(too_large, None, raw_keys)
        keys = self._keys.unframe(raw_keys, batch.headers if has_own_keys else [None] * len(batch), "key")
        self._values.doubts = Doubts()
        values = self._values.unframe(raw_values, batch.headers, "value")
        if self.refuses_doubts:
            refuse_doubts(self._values.doubts, self._settings, self._may_be_null)
        values.unusable |= dict.fromkeys(np.flatnonzero(too_large).tolist(), TOO_LARGE)
        is_tombstone = values.bodies.is_null().to_numpy() & ~np.isin(np.arange(len(batch)), list(values.unusable))
        are_envelopes = all_start_with(values.bodies, ENVELOPE_START)
        if not are_envelopes:
            self._rewriter.rewrite(batch, values, keys)
        if not are_envelopes or self.reshaping.may_apply(values.bodies):
            self.reshaping.reshape(values, keys)
        if values.bodies.null_count == len(batch) and not self.memory.get(batch.topic, TopicMemory()).form:
            refuse_unknown_binary([batch[at].value() for at, cause in values.unusable.items() if cause == MALFORMED])
        parsed = partial(self._parser.parse, batch.topic, values.bodies)
        return _UnframedRecords(batch.topic, batch.table, batch.headers, values, keys, is_tombstone, parsed)

    def _without_defaults_in_doubt(self, batch: KafkaRecords, events: pa.Table, unusable: dict[int, str]) -> pa.Table:
        """The messages' schemas say that these columns are nullable, so a `ddl` that does not is out of date."""
        causes = in_doubt(events, batch, self._values, self.memory[batch.topic], self._settings, self._null_matters)
        return _set_aside(events, causes, unusable)

    def _without_empty_arrays_in_doubt(
        self,
        connection: duckdb.DuckDBPyConnection,
        batch: _UnframedRecords,
        events: pa.Table,
        shapes: list[Shape],
        unusable: dict[int, str],
    ) -> pa.Table:
        """A column that never holds NULL may still arrive as null, if an update left it unchanged."""
        fields = set(filter(self._is_stored, self._values.doubts.null_or_empty))
        causes = self.unchanged_nulls.empty_or_unchanged(
            connection, events, shapes, batch.values.bodies, batch.headers, fields
        )
        of_protobuf = {at: own for at, own in causes.items() if "Protobuf" in (self._values.format_of(batch[at]) or ())}
        return _set_aside(events, of_protobuf, unusable)

    def _is_stored(self, field: str) -> bool:
        return True

    def _null_matters(self, field: str) -> bool:
        return self._is_stored(field) and not is_never_null(field, self.never_null, self._settings)

    def _may_be_null(self, field: str) -> bool:
        declared = self.unchanged_nulls.declared((field,)).get(field)
        return self._null_matters(field) and (declared is None or declared.nullable)

    def _too_large(self, batch: KafkaRecords) -> Flags:
        sizes = pc.max_element_wise(pc.binary_length(batch.table["key"]), pc.binary_length(batch.table["value"]), 0)
        return np.asarray(sizes) > self._max_size

    def _unread_members(self, source_members: Collection[str]) -> frozenset[str]:
        block = self._blocks.with_members(source_members)
        unread = _UNREAD_MEMBERS.difference(block.own_members(), self.also_reads)
        # An update's `before` shows a change of the primary key, and whether a null in `after` is real.
        needs_before = self._primary_key or block.omits_unchanged_values or block.placeholder_replaces_null
        return unread if needs_before or block.may_log_only_changes else unread | {"before"}

    def _with_tombstone_deletes(
        self,
        connection: duckdb.DuckDBPyConnection,
        batch: _UnframedRecords,
        events: pa.Table,
        after_gap: set[int],
        unusable: dict[int, str],
    ) -> pa.Table:
        """Adds a delete for each tombstone that follows no delete event. Updates `memory` and `batch.values`."""
        memory = self.memory.setdefault(batch.topic, TopicMemory())
        memory.form = self._topic_form(batch, events) or memory.form
        lone = lone_tombstones(batch, events, batch.is_tombstone, after_gap, memory, masked=self.hides_values)
        unusable |= self.reshaping.reshape_tombstones(batch, batch.keys, lone, memory.form)
        envelopes = self._tombstone_envelopes(batch, lone, memory.form or TopicForm(), unusable)
        if not envelopes:
            return events
        bodies = pa.chunked_array([[envelopes.get(at) for at in range(len(batch))]], pa.binary())
        batch.values.bodies = pc.coalesce(bodies, batch.values.bodies)
        batch.values.schemas[list(envelopes)] = NO_SCHEMA
        parsed = self._parser.parse(batch.topic, bodies)
        deletes = self._builder.build(connection, parsed, batch.values, batch.keys, unusable)
        return pa.concat_tables([events, deletes]).sort_by("record")

    def _topic_form(self, batch: _UnframedRecords, events: pa.Table) -> TopicForm | None:
        """What the last event with a whole row shows."""
        has_row = pc.and_(events["problem"].is_null(), pc.is_in(events["op"], pa.array(["c", "u", "r"])))
        rows = np.flatnonzero(has_row.to_numpy())
        if not len(rows):
            return None
        at, row = events["record"][rows[-1]].as_py(), events["json_record"][rows[-1]].as_py()
        try:
            fields = self._values.fields[batch.values.schemas[at]]
            key = key_form(batch.keys.body(at), members(row.encode()), fields, self._primary_key)
            envelope = members(batch.values.body(at))
            reshaped_by = self.reshaping.connector_of(envelope)
            was_flattened = bool(reshaped_by) and msgspec.json.decode(envelope["source"]).get(MADE_FROM) == FLATTENED
            return TopicForm(key, NO_DELETED_FIELD not in envelope, reshaped_by, was_flattened)
        except (KeyError, Unusable):
            return None

    def _tombstone_envelopes(
        self, batch: _UnframedRecords, tombstones: list[int], form: TopicForm, unusable: dict[int, str]
    ) -> dict[int, bytes]:
        """By the record's index. A tombstone that does not say which row it deletes is added to `unusable`."""
        envelopes = {}
        for at in tombstones:
            if at in unusable:
                continue
            if form.has_delete_events and not batch.table["key"][at].is_valid:
                continue  # A table without a key has tombstones without one, which may land in any partition.
            if at in batch.keys.unusable and batch.keys.unusable[at] in batch.values.unusable.values():
                # The cause is the topic's, such as a wrong registry, so it is replayed with the other records.
                unusable[at] = batch.keys.unusable[at]
                continue
            try:
                key = deleted_key(batch.keys.body(at), form.key, self._primary_key)
                if form.has_delete_events and form.key.columns and key.keys().isdisjoint(form.key.columns):
                    raise Unusable("a tombstone's key has none of the columns of the table's key")
                envelopes[at] = self._rewriter.as_delete(batch[at], key)
            except Unusable as cause:
                unusable[at] = str(cause)
        return envelopes

    def _with_shapes(
        self, batch: _UnframedRecords, events: pa.Table, unusable: dict[int, str]
    ) -> tuple[pa.Table, list[Shape]]:
        """Replaces the hash in `shape` by an index into the returned shapes. Adds to `unusable`."""
        _, first_rows, numbers = np.unique(events["shape"].to_numpy(), return_index=True, return_inverse=True)
        events = _replaced(events, "shape", pa.array(numbers, pa.int64()))
        records, rows = events["record"].to_numpy(), events["json_record"]
        shapes: list[Shape] = []
        broken: list[int] = []
        for first in first_rows:
            # If the sample is damaged, the next event of its group is tried, so that the group is not lost with it.
            for sample in _rows_of_group(first, numbers):
                try:
                    shapes.append(self._shape(batch, records[sample], rows[sample].as_py()))
                    break
                except (AttributeError, KeyError, TypeError, ValueError, RecursionError, Unusable):
                    broken.append(int(records[sample]))
            else:  # No event is left to use this shape, which only keeps the others' numbers right.
                shapes.append(Shape(Origin("", name=None, connector=None, dialect=None, flattened=False), None))
        if broken:
            unusable |= dict.fromkeys(broken, BAD_ENVELOPE)
            events = events.filter(~np.isin(records, broken))
        return events, shapes

    def _shape(self, batch: _UnframedRecords, at: int, row: str | None) -> Shape:
        key_fields = self._keys.fields[batch.keys.schemas[at]]
        if not key_fields and (form := self.memory[batch.topic].form):
            key_fields = list(form.key.fields)  # The key came without a schema, or as one value.
        sample = SampleEvent(
            topic=batch.topic,
            key=batch.keys.body(at),
            value=batch.values.body(at),
            row=row,
            key_fields=key_fields,
            value_fields=self._values.fields[batch.values.schemas[at]],
        )
        return shape_of(sample, self._primary_key, self._blocks)


def _rows_of_group(first: int, numbers: np.ndarray) -> Iterator[int]:
    yield first
    yield from np.flatnonzero(numbers == numbers[first])[1:]


def _one_chunk(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([column.combine_chunks()])


def _replaced(events: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return events.set_column(events.schema.get_field_index(name), name, values)


def _set_aside(events: pa.Table, causes: dict[int, str], unusable: dict[int, str]) -> pa.Table:
    unusable |= causes
    return events.filter(~np.isin(events["record"].to_numpy(), list(causes))) if causes else events


def _without_problems(events: pa.Table, unusable: dict[int, str]) -> pa.Table:
    """Moves the events that have a problem to `unusable`."""
    if events["problem"].null_count == len(events):
        return events
    for event in events.select(["record", "problem"]).drop_null().to_pylist():
        if event["problem"] != NO_CHANGE:
            unusable[event["record"]] = event["problem"]
    return events.filter(events["problem"].is_null())


def _with_record_times(events: pa.Table, batch: KafkaRecords) -> pa.Table:
    """An event with no time of its own takes that of its Kafka record."""
    if not events["ts_ms"].null_count:
        return events
    times = pc.max_element_wise(batch.table["time"].take(events["record"]), 0)
    for name in ("ts_ms", "source_ts_ms"):
        events = _replaced(events, name, pc.coalesce(events[name], times))
    return events


def _with_deletes_of_old_keys(events: pa.Table) -> pa.Table:
    """Puts a delete of the old key before each update that changed the configured primary key."""
    if events["old_key"].null_count == len(events):
        return events
    deletes = events.filter(events["old_key"].is_valid())
    for name, column in (
        ("row_key", deletes["old_key"]),
        ("op", pa.repeat("d", len(deletes))),
        ("partial", pa.repeat(False, len(deletes))),
        ("json_record", deletes["before"]),
    ):
        deletes = _replaced(deletes, name, column)
    return pa.concat_tables([deletes, events]).sort_by("record").combine_chunks()
