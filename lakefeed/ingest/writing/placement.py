"""Gives each event its shard and its place in the database's order, and notes in the state what it showed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.shapes import Origin, Shape
from lakefeed.debezium.order import Log, Read, order_bytes, statements
from lakefeed.debezium.order.marks import NO_LSN, NO_PARTITION, NO_POSITION, Events, Marks
from lakefeed.debezium.schema_changes import SchemaChange
from lakefeed.debezium.schemas import Schema
from lakefeed.ingest.writing.filled_fields import note_filled_fields
from lakefeed.ingest.writing.respelled_keys import with_respelled_keys
from lakefeed.ingest.writing.stored_changes import StoredChanges
from lakefeed.lake.raw import FILE_SCHEMA, numbered_orders
from lakefeed.lake.raw_state import ConnectorSnapshot, Floor, RawState, SchemaSpan, Shard, SnapshotEdge
from lakefeed.model.arrays import Flags, Ints
from lakefeed.model.position import EXACT_IDENTITY, NO_IDENTITY, Basis
from lakefeed.table.schema.orders import PLACE, POSITION

# Given the name of a log, the statements of the schema-change topic that it has yet to take in.
UnreadStatements = Callable[[str], Sequence[SchemaChange]]

_KEPT_SNAPSHOTS = 4
_PARTITION_BITS = 32
_SCALED_WIRES = ("unscaled", "millis", "micros", "nanos")


@dataclass
class Placed:
    rows: pa.Table  # as raw stores them
    too_old: Flags  # the rows that could undo a change which has expired from raw
    new_schemas: list[Schema]


def place(
    state: RawState,
    events: pa.Table,
    shapes: list[Shape],
    in_stream: bool,
    unread: UnreadStatements = lambda _: (),
    stored: StoredChanges | None = None,
) -> Placed:
    """Events that are not `in_stream` are replayed dead letters, whose order of arrival says nothing."""
    shape = events["shape"].to_numpy()
    used: list[int] = np.flatnonzero(np.bincount(shape)).tolist()
    shard_names = {number: state.shard_of(shapes[number].origin) for number in used}
    orders = _orders(state, events, shapes, shard_names, in_stream, unread)
    if appends := bool(state.written_under and state.written_under.append):
        orders = _made_unique(orders, events, state.stamp)
    elif stored:
        orders = with_respelled_keys(state, orders, events, shapes, shard_names, stored)

    facts = events.select(["op", "ts_ms", "source_ts_ms", "read"]).append_column("log_order", orders)
    too_old = np.zeros(len(events), bool)
    new_schemas = []
    for number, rows in zip(used, _rows_by_shape(shape, len(shapes)), strict=True):
        shard, schema = state.shards[shard_names[number]], shapes[number].schema
        own = facts if len(used) == 1 else facts.take(rows)
        if schema and shard.delete_horizon:
            too_old[rows] = pc.less(own["log_order"], pa.scalar(shard.delete_horizon)).to_numpy()
        if schema and schema.id not in shard.schemas:
            new_schemas.append(schema)
        _note_in_shard(state, shard, schema, own, appends)
        block = connector_for(shard.dialect).source_block
        if schema and (block.may_log_only_changes or block.blanks_computed_columns):
            note_filled_fields(shard, schema, events.select(["op", "json_record", "partial"]).take(rows))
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


def _orders(
    state: RawState,
    events: pa.Table,
    shapes: list[Shape],
    shard_names: dict[int, str],
    in_stream: bool,
    unread: UnreadStatements,
) -> pa.Array:
    """Has each connector's log order its own events. `shard_names` are by the numbers of the shapes in use."""
    shapes_by_log: dict[str, list[int]] = {}
    for number, shard_name in shard_names.items():
        name = state.shards[shard_name].log
        shapes_by_log.setdefault(name, []).append(number)
        log = state.logs.setdefault(name, Log())
        log.name = shapes[number].origin.binlog or log.name

    partitions, all_given = as_given(events, shapes, in_stream)
    places, rank = np.empty((len(events), 3), np.int64), np.empty(len(events), np.int64)
    for name, numbers in shapes_by_log.items():
        rows = np.flatnonzero(np.isin(events["shape"].to_numpy(), numbers)) if len(shapes_by_log) > 1 else slice(None)
        given = all_given.take(rows)
        new_statements = statements.as_events(state.logs[name], unread(name))
        with_statements = Events.joined(given, new_statements) if new_statements.marks.size else given
        ordered = state.logs[name].follow(partitions, with_statements, state.last_load(name))
        places[rows], rank[rows] = (column[: given.marks.size] for column in ordered)
    if "log_order" in events.column_names:  # the table model's decoder has ordered them, as by write times
        return events["log_order"].combine_chunks()
    return order_bytes.pack(places, rank, events["offset"].to_numpy())


def _made_unique(orders: pa.Array, events: pa.Table, stamp: int) -> pa.Array:
    """In `mode: append` an order is its row's identity, so it ends in the last commit's stamp and the row's index.

    A snapshot's rows are ordered by the connector's time, since it may be begun again at the same position.
    """
    sent = order_bytes.pack(np.zeros((len(events), 3), np.int64), np.zeros(1, np.int64), events["ts_ms"].to_numpy())
    by_time = pc.binary_join_element_wise(pc.binary_slice(orders, 0, PLACE.stop), pc.binary_slice(sent, -8, 32), b"")
    orders = pc.if_else(events["read"].to_numpy() >= Read.SNAPSHOT, by_time, orders)
    return numbered_orders(pc.binary_join_element_wise(orders, stamp.to_bytes(8), b""), 0)


def _rows_by_shape(shape: Ints, shape_count: int) -> list[Ints]:
    """The indexes of the events of each shape that is in use, by rising shape number."""
    rows = np.argsort(shape.astype(np.min_scalar_type(shape_count)), kind="stable")  # NumPy sorts short ones by radix
    return np.split(rows, np.flatnonzero(np.diff(shape[rows])) + 1)


def as_given(events: pa.Table, shapes: list[Shape], in_stream: bool) -> tuple[list[str], Events]:
    """The names of the events' partitions, and what the order needs to know of each event."""
    shape, origins = events["shape"].to_numpy(), [item.origin for item in shapes]
    topics = sorted({origin.topic for origin in origins})
    topic = np.array([topics.index(origin.topic) for origin in origins])[shape]
    codes, partition = np.unique(topic << _PARTITION_BITS | events["partition"].to_numpy(), return_inverse=True)
    names = [f"{topics[code >> _PARTITION_BITS]}/{code % (1 << _PARTITION_BITS)}" for code in codes.tolist()]

    def column(name: str, null: int = 0) -> Ints:
        return np.asarray(events[name].fill_null(null) if events[name].null_count else events[name], np.int64)

    sent_ms = column("ts_ms")
    marks = Marks(
        column("position", NO_POSITION), column("source_ts_ms"), column("server"), sent_ms, sent_ms, column("read")
    )
    shares_position = np.array([_may_share_position(origin) for origin in origins])[shape]
    identity, basis = column("identity"), column("basis")
    if identity.any():
        # The halves of a key update share their `source`, and a tombstone may have borrowed its neighbour's.
        is_delete = pc.equal(events["op"], "d").to_numpy()
        identity = identity ^ (identity & EXACT_IDENTITY & is_delete) << 1
        identity[events["orphan"].to_numpy()] = NO_IDENTITY
    return names if in_stream else [], Events(
        marks,
        partition if in_stream else np.full(len(events), NO_PARTITION),
        np.where(shares_position & (basis == Basis.LOG), NO_LSN, column("within")),
        # A TRUNCATE locks its table, so no transaction overlaps it.
        events["lsn_only"].to_numpy() & np.array([item.schema is not None for item in shapes])[shape],
        np.array([origin.tombstone for origin in origins])[shape],
        identity,
        basis,
    )


def _may_share_position(origin: Origin) -> bool:
    """Whether two changes may have the same position in every part, so that only their offsets order them."""
    return bool(origin.binlog) or connector_for(origin.dialect).has_position_per_change is False


def _note_in_shard(state: RawState, shard: Shard, schema: Schema | None, events: pa.Table, appends: bool) -> None:
    """Notes what the events of one schema show. Truncates have no schema."""
    for floor in shard.floors:
        if floor.taken_ms is not None:
            _extend_export(floor, events)
    if schema is None:
        for truncate in (Floor(row["log_order"], row["source_ts_ms"]) for row in events.to_pylist()):
            if not any(_is_repeat(truncate, floor) for floor in shard.floors):
                shard.floors.append(truncate)
        return
    orders, earliest = pc.min_max(events["log_order"]).as_py(), pc.min(events["source_ts_ms"]).as_py()
    span = shard.schemas.setdefault(schema.id, SchemaSpan(orders["min"], orders["max"], earliest, ops=""))
    span.ops = "".join(sorted({*span.ops, *pc.unique(events["op"]).to_pylist()}))
    span.first, span.last = min(span.first, orders["min"]), max(span.last, orders["max"])
    span.first_ms = min(span.first_ms, earliest)
    if pc.max(events["read"]).as_py() != Read.STREAM:
        _note_snapshots(state, shard, events.filter(pc.not_equal(events["read"], Read.STREAM.value)), appends)


def _is_repeat(truncate: Floor, known: Floor) -> bool:
    return truncate.source_ms == known.source_ms and order_bytes.place_of(truncate.order) <= order_bytes.place_of(
        known.order
    )


def _extend_export(export: Floor, events: pa.Table) -> None:
    """An export holds the result of every event from before it was taken, also of those that are read only now."""
    orders = events["log_order"]
    stamped_ms = pc.max_element_wise(events["ts_ms"], events["source_ts_ms"])
    covered = orders.filter(pc.less_equal(stamped_ms, export.taken_ms))
    covered = covered.filter(pc.less(covered, export.later)) if export.later else covered
    export.last_covered_order = max(export.last_covered_order, pc.max(covered).as_py() or b"")
    first = pc.min(orders.filter(pc.greater(orders, max(export.last_covered_order, export.order)))).as_py()
    export.later = min(filter(None, (export.later, first)), default=None)


def _note_snapshots(state: RawState, shard: Shard, events: pa.Table, appends: bool) -> None:
    """Notes the connector's snapshots. All the rows of one have the same place, which is its start."""
    groups = events.append_column("start", pc.binary_slice(events["log_order"], 0, PLACE.stop)).group_by(
        ["start", "read", "ts_ms"] if appends else ["start", "read"]
    )
    totals = groups.aggregate([("source_ts_ms", "max"), ([], "count_all")])
    block = connector_for(shard.dialect).source_block
    is_marked = block.marks_each_snapshot
    if block.may_misplace_snapshot:
        _note_snapshot_edges(state, shard, events)
    for group in (totals.sort_by("ts_ms") if appends else totals).to_pylist():
        read, source_ms, start = group["read"], group["source_ts_ms_max"], group["start"] + bytes(8)
        has_position = any(start[POSITION])
        has_start = read != Read.INCREMENTAL and has_position
        if not (has_start and is_marked):  # It does not show where it ends.
            shard.incremental_ms = max(shard.incremental_ms, source_ms)
        if not has_start:
            continue
        snapshot = next((known for known in shard.snapshots if _is_part(known, start, source_ms)), None)
        if snapshot is None and not is_marked:
            snapshot = _begun_in_earlier_epoch(state, shard, start)
        if snapshot is None:
            snapshot = ConnectorSnapshot(start, source_ms)
            shard.snapshots = sorted([*shard.snapshots, snapshot], key=lambda known: known.order)
            del shard.snapshots[1:-_KEPT_SNAPSHOTS]
        snapshot.order = min(snapshot.order, start)[PLACE] + snapshot.order[PLACE.stop :]
        snapshot.source_ms = max(snapshot.source_ms, source_ms)
        if appends and not _is_of_latest_attempt(snapshot, read, group["ts_ms"]):
            continue
        snapshot.rows += group["count_all"]
        snapshot.began |= read == Read.SNAPSHOT_FIRST
        snapshot.ended |= read == Read.SNAPSHOT_LAST
        if read == Read.SNAPSHOT_LAST and not is_marked:
            snapshot.last_sent_ms = max(snapshot.last_sent_ms, source_ms)


def _note_snapshot_edges(state: RawState, shard: Shard, events: pa.Table) -> None:
    known = {(edge.sent_ms, edge.is_last): edge for edge in shard.snapshot_edges}
    for row in events.filter(pc.greater(events["read"], Read.SNAPSHOT.value)).to_pylist():
        is_last = row["read"] == Read.SNAPSHOT_LAST
        edge = SnapshotEdge(row["ts_ms"], is_last, row["log_order"][POSITION], row["source_ts_ms"])
        known.setdefault((edge.sent_ms, is_last), edge)
    shard.snapshot_edges = [known[at] for at in sorted(known)][-2 * _KEPT_SNAPSHOTS :]
    shard.snapshot_stamp = state.stamp


def _begun_in_earlier_epoch(state: RawState, shard: Shard, start: bytes) -> ConnectorSnapshot | None:
    """The snapshot that may hold other rows of the one at `start`. Taken for two, one would remove the other.

    Where only a new epoch shows that a snapshot begins, a partition that was read ahead may have stored its rows before
    the epoch was known. And a load during a snapshot puts the rest of it into a new epoch.
    """
    before = state.logs[shard.log].end_of_epoch_before(order_bytes.place_of(start))
    earlier = [known for known in shard.snapshots if known.order < start]
    if not (before and earlier):
        return None
    follows_load = any(load.place[1] == before.position for load in state.last_load(shard.log))
    is_same = earlier[-1].source_ms > before.sent_ms or (follows_load and not earlier[-1].ended)
    return earlier[-1] if is_same else None


def _is_of_latest_attempt(snapshot: ConnectorSnapshot, read: int, sent_ms: int) -> bool:
    """A connector may begin a snapshot again at the same position. Its start then moves above the earlier rows."""
    start_ms = began_ms = int.from_bytes(snapshot.order[PLACE.stop :])
    if read == Read.SNAPSHOT_FIRST:
        start_ms = max(start_ms, sent_ms)
    if read == Read.SNAPSHOT_LAST:  # A table's only row may be marked as nothing but its last.
        if snapshot.last_sent_ms not in (0, sent_ms):
            start_ms = max(start_ms, min(snapshot.last_sent_ms, sent_ms) + 1)
        snapshot.last_sent_ms = max(snapshot.last_sent_ms, sent_ms)
    if start_ms > began_ms:
        snapshot.order, snapshot.ended = snapshot.order[PLACE] + start_ms.to_bytes(8), snapshot.last_sent_ms >= start_ms
        snapshot.rows = 0 if snapshot.began else snapshot.rows
    return sent_ms >= start_ms


def _is_part(snapshot: ConnectorSnapshot, start: bytes, source_ms: int) -> bool:
    """Rows of one snapshot may differ in their epoch. Taken for two snapshots, one would remove the other."""
    at_same_time = start[POSITION] == snapshot.order[POSITION] and source_ms == snapshot.source_ms
    return start[PLACE] == snapshot.order[PLACE] or at_same_time


def _tagged_keys(events: pa.Table, shapes: list[Shape]) -> pa.ChunkedArray:
    """Appends to each key the scale of its decimals and the unit of its times.

    Once one of those has changed, equal text is no longer an equal key, and a fold must not take it for one.
    """
    tags = []
    for shape in shapes:
        key = [column for column in shape.schema.columns if column.name in shape.schema.key] if shape.schema else []
        scaled = [column for column in key if column.wire in _SCALED_WIRES]
        tags.append("".join(f" {column.wire}{column.wire_scale or ''}" for column in scaled))
    if not any(tags):
        return events["row_key"]
    return pc.binary_join_element_wise(events["row_key"], pa.array(tags).take(events["shape"]), "")
