"""Gives each event its shard and its place in the database's order, and notes in the state what it showed."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakefeed import clock
from lakefeed.debezium import order, statement_order, timeline
from lakefeed.debezium.order import Log, Rank, Read
from lakefeed.debezium.schemas import Schema
from lakefeed.debezium.shapes import Shape
from lakefeed.debezium.timeline import Deletes, Flags, Ints
from lakefeed.lake.raw import FILE_SCHEMA
from lakefeed.lake.raw_state import ConnectorSnapshot, Floor, RawState, Shard, Span
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.lake.store import Store

_KEPT_SNAPSHOTS = 4
_PARTITION_BITS = 32
_FAR_AHEAD_MS = 86_400_000


@dataclass
class Placed:
    rows: pa.Table  # as raw stores them
    too_old: NDArray[np.bool_]
    new_schemas: list[Schema]


def place(state: RawState, events: pa.Table, shapes: list[Shape], in_stream: bool) -> Placed:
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

    topics = sorted({item.origin.topic for item in shapes})
    topic = np.array([topics.index(item.origin.topic) for item in shapes])[shape]
    facts = events.select(["ts_ms", "source_ts_ms", "position", "server", "read", "partition"])
    facts = facts.append_column("topic", [topic])
    for form in ("flattened", "tombstone"):
        facts = facts.append_column(form, [np.array([getattr(item.origin, form) for item in shapes])[shape]])
    epoch = np.empty(len(events), np.int64)
    for name, numbers in logs.items():
        rows = np.flatnonzero(np.isin(shape, numbers))
        epoch[rows] = _epochs(state.logs[name], facts if len(logs) == 1 else facts.take(rows), topics, in_stream)

    placed = events["position"].is_valid().to_numpy()
    position = events["position"].fill_null(0).to_numpy()
    first_at_position = placed & ((events["read"].to_numpy() != Read.STREAM) | events["orphan"].to_numpy())
    rank = np.where(first_at_position, Rank.READ, Rank.CHANGE)
    orders = order.pack(epoch, position, events["within"].to_numpy() * placed, rank, events["offset"].to_numpy())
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


def forget_pauses(state: RawState, store: Store) -> None:
    """Keeps the state small. Now and then that takes a look at the schema changes."""
    for name, log in state.logs.items():
        if len(log.bursts) > 3 * statement_order.RECENT_BURSTS:
            changes = [
                change
                for shard in state.shards.values()
                if shard.log == name and shard.schema_topic
                for change in SchemaHistory(store, shard.schema_topic).of(".".join(shard.captured[1:]))
            ]
            statement_order.forget_pauses(log, changes)


def _epochs(log: Log, events: pa.Table, topics: list[str], in_stream: bool) -> Ints:
    """With no position, an event's own time takes the epoch's place, and the offset breaks ties."""
    placed = events["position"].is_valid().to_numpy()
    columns = (column.fill_null(0) if column.null_count else column for column in events.columns)
    stamped, time, position, server, read, partition, topic, flattened, tombstone = (c.to_numpy() for c in columns)
    codes, stream = np.unique(topic << _PARTITION_BITS | partition, return_inverse=True)
    streams = [f"{topics[code >> _PARTITION_BITS]}/{code % (1 << _PARTITION_BITS)}" for code in codes.tolist()]

    now = clock.now_ms()
    log.source_ms = max(log.source_ms, min(int(np.minimum(time, stamped)[read == Read.STREAM].max(initial=0)), now))
    log.placed_ms = max(log.placed_ms, int(stamped[placed].max(initial=0)))
    log.unplaced_ms = max(log.unplaced_ms, int(stamped[~placed].max(initial=0)))
    log.periods = timeline.with_records(log.periods, stamped[~tombstone], placed[~tombstone])

    epochs: Ints = stamped.copy()
    if placed.any():
        # A session can set any time. Such an event proves as little as a row of an incremental snapshot.
        ahead = time > np.maximum(stamped, now) + _FAR_AHEAD_MS
        time, read = np.where(ahead, stamped, time), np.where(ahead, Read.INCREMENTAL, read)
        if in_stream:
            found = log.follow(streams, *(column[placed] for column in (stream, time, position, server, read, stamped)))
        else:
            marks = zip(time[placed].tolist(), position[placed].tolist(), strict=True)
            found = np.array([log.epoch_at(*mark) for mark in marks])
        timed = placed & (read != Read.INCREMENTAL)
        log.bursts = timeline.with_rows(log.bursts, found[timed[placed]], time[timed], position[timed])
        # A topic that goes from flattened records to envelopes must go on above the former.
        least = np.array([period.epoch for period in log.periods])[timeline.period_at(log.periods, stamped[placed])]
        epochs[placed] = np.maximum(found, least)
    if log.deleted_ms or flattened.any():
        partitions = [
            (log.deletes.setdefault(name, Deletes()), np.flatnonzero(stream == at))
            for at, name in enumerate(streams if in_stream else ())
        ]
        epochs = _around_tombstones(log, partitions, np.maximum(stamped, epochs), epochs, tombstone, placed)
    return epochs


def _around_tombstones(
    log: Log, partitions: list[tuple[Deletes, Ints]], times: Ints, epochs: Ints, tombstone: Flags, placed: Flags
) -> Ints:
    """A tombstone has only Kafka's time, so its offset must put it between the rows of its partition."""
    for deletes, rows in partitions:
        times[rows] = deletes.times(times[rows], tombstone[rows], placed[rows])
    deleted = np.sort(np.append(times[tombstone], [0, log.deleted_ms]))
    log.deleted_ms = int(deleted[-1])
    # Positions must go on comparing across partitions, so a tombstone lifts the later rows of them all.
    least = np.where(placed | tombstone, deleted[np.searchsorted(deleted, times, "right") - 1], 0)
    for deletes, rows in partitions:
        least[rows] = deletes.floors(least[rows])
    return np.maximum(epochs, least)


def _note(shard: Shard, schema: Schema | None, events: pa.Table) -> None:
    for floor in shard.floors:
        if floor.taken_ms is not None:
            _cover(floor, events)
    if schema is None:
        known = {floor.order[:24] for floor in shard.floors}
        truncates = (row for row in events.to_pylist() if row["log_order"][:24] not in known)
        shard.floors += [Floor(row["log_order"], row["source_ts_ms"]) for row in truncates]
        return
    orders, earliest = pc.min_max(events["log_order"]).as_py(), pc.min(events["source_ts_ms"]).as_py()
    span = shard.schemas.setdefault(schema.id, Span(orders["min"], orders["max"], earliest))
    span.first, span.last = min(span.first, orders["min"]), max(span.last, orders["max"])
    span.first_ms = min(span.first_ms, earliest)
    if pc.max(events["read"]).as_py() != Read.STREAM:
        _note_reads(shard, events.filter(pc.not_equal(events["read"], Read.STREAM.value)))


def _cover(export: Floor, events: pa.Table) -> None:
    orders = events["log_order"]
    covered = orders.filter(pc.less_equal(events["ts_ms"], export.taken_ms))
    covered = covered.filter(pc.less(covered, export.later)) if export.later else covered
    export.covers = max(export.covers, pc.max(covered).as_py() or b"")
    first = pc.min(orders.filter(pc.greater(orders, max(export.covers, export.order)))).as_py()
    export.later = min(filter(None, (export.later, first)), default=None)


def _note_reads(shard: Shard, events: pa.Table) -> None:
    groups = events.append_column("start", pc.binary_slice(events["log_order"], 0, 16)).group_by(["start", "read"])
    for group in groups.aggregate([("source_ts_ms", "max"), ([], "count_all")]).to_pylist():
        read, source_ms, start = group["read"], group["source_ts_ms_max"], order.start_of(group["start"])
        if read == Read.INCREMENTAL or not any(start[8:]):  # neither shows where it ends
            shard.incremental_ms = max(shard.incremental_ms, source_ms)
            continue
        snapshot = next((known for known in shard.snapshots if known.order == start), None)
        if snapshot is None:
            snapshot = ConnectorSnapshot(start, source_ms)
            shard.snapshots = sorted([*shard.snapshots, snapshot], key=lambda known: known.order)
            del shard.snapshots[1:-_KEPT_SNAPSHOTS]
        snapshot.source_ms = max(snapshot.source_ms, source_ms)
        snapshot.rows += group["count_all"]
        snapshot.began |= read == Read.SNAPSHOT_FIRST
        snapshot.ended |= read == Read.SNAPSHOT_LAST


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
