"""Gives each event its shard and its place in the database's order, and notes in the state what it showed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.order import Log, Read, statements, words
from lakefeed.debezium.order.marks import NO_LSN, NO_PARTITION, NO_POSITION, Events, Marks
from lakefeed.debezium.schema_changes import SchemaChange
from lakefeed.debezium.schemas import Schema
from lakefeed.lake.raw import FILE_SCHEMA
from lakefeed.lake.raw_state import ConnectorSnapshot, Floor, RawState, Shard, Span

# Given the name of a log, the statements of the schema-change topic that it has yet to take in.
UnreadStatements = Callable[[str], Sequence[SchemaChange]]

_KEPT_SNAPSHOTS = 4
_PARTITION_BITS = 32


@dataclass
class Placed:
    rows: pa.Table  # as raw stores them
    too_old: NDArray[np.bool_]
    new_schemas: list[Schema]


def place(
    state: RawState, events: pa.Table, shapes: list[Shape], in_stream: bool, unread: UnreadStatements = lambda _: ()
) -> Placed:
    """Events that are not `in_stream` are replayed dead letters, whose order of arrival says nothing."""
    shape = events["shape"].to_numpy()
    used: list[int] = np.flatnonzero(np.bincount(shape)).tolist()
    shard_names = {number: state.shard_of(shapes[number].origin) for number in used}
    logs: dict[str, list[int]] = {}
    for number in used:
        name = state.shards[shard_names[number]].log
        logs.setdefault(name, []).append(number)
        log = state.logs.setdefault(name, Log())
        log.name = shapes[number].origin.binlog or log.name

    partitions, all_given = as_given(events, shapes, in_stream)
    places, rank = np.empty((len(events), 3), np.int64), np.empty(len(events), np.int64)
    for name, numbers in logs.items():
        rows = np.flatnonzero(np.isin(shape, numbers)) if len(logs) > 1 else slice(None)
        given = all_given.take(rows)
        with_statements = Events.joined(given, statements.as_events(state.logs[name], unread(name)))
        ordered = state.logs[name].follow(partitions, with_statements, state.last_load(name))
        places[rows], rank[rows] = (column[: given.marks.size] for column in ordered)
    orders = words.pack(places, rank, events["offset"].to_numpy())
    if "log_order" in events.column_names:  # Cassandra's cells have write times in place of a log
        orders = events["log_order"].combine_chunks()

    facts = events.select(["op", "ts_ms", "source_ts_ms", "read"]).append_column("log_order", orders)
    too_old = np.zeros(len(events), bool)
    new_schemas = []
    by_shape = np.argsort(shape.astype(np.min_scalar_type(len(shapes))), kind="stable")  # short ones sort by radix
    for number, rows in zip(used, np.split(by_shape, np.flatnonzero(np.diff(shape[by_shape])) + 1), strict=True):
        shard, schema = state.shards[shard_names[number]], shapes[number].schema
        own = facts if len(used) == 1 else facts.take(rows)
        if schema and shard.forgotten:
            too_old[rows] = pc.less(own["log_order"], pa.scalar(shard.forgotten)).to_numpy()
        if schema and schema.id not in shard.schemas:
            new_schemas.append(schema)
        _note(shard, schema, own)
    state.partial = state.partial or bool(pc.any(events["partial"]).as_py())

    def per_shape(values: list[str | None]) -> pa.Array:
        return pa.array(values, pa.string()).take(shape)

    columns = {name: events[name] for name in FILE_SCHEMA.names if name in events.column_names} | {
        "row_key": _tagged_keys(events, shapes),
        "topic": per_shape([item.origin.topic for item in shapes]),
        "shard": per_shape([shard_names.get(number) for number in range(len(shapes))]),
        "schema_id": per_shape([item.schema.id if item.schema else None for item in shapes]),
        "log_order": orders,
        "stamp": pa.nulls(len(events), pa.int64()),
    }
    return Placed(pa.table(columns, FILE_SCHEMA), too_old, new_schemas)


def as_given(events: pa.Table, shapes: list[Shape], in_stream: bool) -> tuple[list[str], Events]:
    """The names of the events' partitions, and what the order needs to know of each event."""
    shape, origins = events["shape"].to_numpy(), [item.origin for item in shapes]
    topics = sorted({origin.topic for origin in origins})
    topic = np.array([topics.index(origin.topic) for origin in origins])[shape]
    codes, partition = np.unique(topic << _PARTITION_BITS | events["partition"].to_numpy(), return_inverse=True)
    names = [f"{topics[code >> _PARTITION_BITS]}/{code % (1 << _PARTITION_BITS)}" for code in codes.tolist()]

    def column(name: str, null: int = 0) -> NDArray[np.int64]:
        return np.asarray(events[name].fill_null(null) if events[name].null_count else events[name], np.int64)

    sent_ms = column("ts_ms")
    marks = Marks(
        column("position", NO_POSITION), column("source_ts_ms"), column("server"), sent_ms, sent_ms, column("read")
    )
    in_binlog = np.array([origin.dialect == "mysql" or bool(origin.binlog) for origin in origins])[shape]
    return names * in_stream, Events(
        marks,
        partition if in_stream else np.full(len(events), NO_PARTITION),
        np.where(in_binlog, NO_LSN, column("within")),
        # A TRUNCATE locks its table, so no transaction overlaps it.
        events["lsn_only"].to_numpy() & np.array([item.schema is not None for item in shapes])[shape],
        np.array([origin.tombstone for origin in origins])[shape],
    )


def _note(shard: Shard, schema: Schema | None, events: pa.Table) -> None:
    for floor in shard.floors:
        if floor.taken_ms is not None:
            _cover(floor, events)
    if schema is None:
        for truncate in (Floor(row["log_order"], row["source_ts_ms"]) for row in events.to_pylist()):
            if not any(_repeats(truncate, floor) for floor in shard.floors):
                shard.floors.append(truncate)
        return
    orders, earliest = pc.min_max(events["log_order"]).as_py(), pc.min(events["source_ts_ms"]).as_py()
    span = shard.schemas.setdefault(schema.id, Span(orders["min"], orders["max"], earliest, ops=""))
    span.ops = "".join(sorted({*span.ops, *pc.unique(events["op"]).to_pylist()}))
    span.first, span.last = min(span.first, orders["min"]), max(span.last, orders["max"])
    span.first_ms = min(span.first_ms, earliest)
    if pc.max(events["read"]).as_py() != Read.STREAM:
        _note_reads(shard, events.filter(pc.not_equal(events["read"], Read.STREAM.value)))


def _repeats(truncate: Floor, known: Floor) -> bool:
    return truncate.source_ms == known.source_ms and truncate.order[:24] <= known.order[:24]


def _cover(export: Floor, events: pa.Table) -> None:
    orders = events["log_order"]
    stamped_ms = pc.max_element_wise(events["ts_ms"], events["source_ts_ms"])
    covered = orders.filter(pc.less_equal(stamped_ms, export.taken_ms))
    covered = covered.filter(pc.less(covered, export.later)) if export.later else covered
    export.covers = max(export.covers, pc.max(covered).as_py() or b"")
    first = pc.min(orders.filter(pc.greater(orders, max(export.covers, export.order)))).as_py()
    export.later = min(filter(None, (export.later, first)), default=None)


def _note_reads(shard: Shard, events: pa.Table) -> None:
    groups = events.append_column("start", pc.binary_slice(events["log_order"], 0, 24)).group_by(["start", "read"])
    for group in groups.aggregate([("source_ts_ms", "max"), ([], "count_all")]).to_pylist():
        read, source_ms, start = group["read"], group["source_ts_ms_max"], group["start"] + bytes(8)
        if read == Read.INCREMENTAL or not any(start[8:]):  # neither shows where it ends
            shard.incremental_ms = max(shard.incremental_ms, source_ms)
            continue
        snapshot = next((known for known in shard.snapshots if _is_part(known, start, source_ms)), None)
        if snapshot is None:
            snapshot = ConnectorSnapshot(start, source_ms)
            shard.snapshots = sorted([*shard.snapshots, snapshot], key=lambda known: known.order)
            del shard.snapshots[1:-_KEPT_SNAPSHOTS]
        snapshot.order, snapshot.source_ms = min(snapshot.order, start), max(snapshot.source_ms, source_ms)
        snapshot.rows += group["count_all"]
        snapshot.began |= read == Read.SNAPSHOT_FIRST
        snapshot.ended |= read == Read.SNAPSHOT_LAST


def _is_part(snapshot: ConnectorSnapshot, start: bytes, source_ms: int) -> bool:
    """Rows of one snapshot may differ in their first word. Taken for two snapshots, one would remove the other."""
    return start == snapshot.order or (start[8:] == snapshot.order[8:] and source_ms == snapshot.source_ms)


def _tagged_keys(events: pa.Table, shapes: list[Shape]) -> pa.ChunkedArray:
    """Equal text is not an equal key once a decimal key's scale or a time key's unit has changed."""
    tags = []
    for shape in shapes:
        key = [column for column in shape.schema.columns if column.name in shape.schema.key] if shape.schema else []
        scaled = [column for column in key if column.wire in ("unscaled", "millis", "micros", "nanos")]
        tags.append("".join(f" {column.wire}{column.wire_scale or ''}" for column in scaled))
    if not any(tags):
        return events["row_key"]
    return pc.binary_join_element_wise(events["row_key"], pa.array(tags).take(events["shape"]), "")
