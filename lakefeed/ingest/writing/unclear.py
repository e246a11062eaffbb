"""Records that are sound, and yet do not show which row they change, or what it becomes.

Such a record stops its table, where a damaged one would become a dead letter. Nothing of its batch is committed, so a
corrected config reads it again. Or a snapshot settles it: that holds whatever the record did, and ingest steps over it.
Where only one key is in doubt, it is enough that `heal` reads that row.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from lakefeed import clock
from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.defaults_for_null import DEFAULT_OR_NULL, KEEP_NULLS
from lakefeed.debezium.decoding.filled_in_values import real_columns
from lakefeed.debezium.decoding.images import NO_OLD_KEY
from lakefeed.debezium.decoding.keys import NO_DELETED_KEY, left_out
from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.decoding.unchanged_nulls import EMPTY_OR_UNCHANGED
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.debezium.order import order_bytes
from lakefeed.errors import TableStopped
from lakefeed.kafka.records import Record
from lakefeed.lake.keys_in_doubt import CLOCK_SKEW_MS, KeyInDoubt, KeysInDoubt
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.remedies import LoadShards, ReadRowsInDoubt

# A cause and its remedy:
_NO_OLD_KEY = (
    "changes a row without saying what its `primary_key` was: PostgreSQL sent only the old message key",
    "Remove `primary_key`, to use the message key. Or run ALTER TABLE … REPLICA IDENTITY FULL",
)
_NO_DELETED_KEY = (
    "is a tombstone whose key does not hold the columns of `primary_key`, so it does not say which row was deleted",
    "Name the message key's columns in `primary_key`. Or have the connector send each deleted row "
    "(delete.tombstone.handling.mode=rewrite)",
)
_SENT_ALIKE = {
    DEFAULT_OR_NULL: KEEP_NULLS,
    EMPTY_OR_UNCHANGED: "Have the connector write Avro or JSON. Or, unless the records are flattened, run "
    "ALTER TABLE … REPLICA IDENTITY FULL",
}


class Unclear(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    sent_ms: int
    cause: str  # continues "The record at ..."
    remedy: str  # what keeps more of them from coming; ", run `lakefeed snapshot`" follows it
    needs_only_load: bool = False  # neither the config nor the connector is at fault, so `heal` may settle it

    @classmethod
    def of_event(cls, topic: str, events: pa.Table, at: int, cause: str, remedy: str) -> "Unclear":
        partition, offset, sent_ms = (events[name][at].as_py() for name in ("partition", "offset", "ts_ms"))
        return cls(topic, partition, offset, sent_ms, cause, remedy)

    @property
    def sentence(self) -> str:
        return f"The record at {self.topic}[{self.partition}] offset {self.offset} {self.cause}."


def without_key(record: Record, cause: str) -> Unclear | None:
    """For a record that the decoder could not use: None unless its `cause` is that the row's key is missing."""
    if found := {NO_OLD_KEY: _NO_OLD_KEY, NO_DELETED_KEY: _NO_DELETED_KEY}.get(cause):
        return Unclear(record.topic(), record.partition(), record.offset(), record.timestamp()[1], *found)
    return None


def without_value(record: Record, cause: str) -> Unclear | None:
    """Likewise, if its `cause` is that the converter sends two values alike."""
    for start, remedy in _SENT_ALIKE.items():
        if cause.startswith(start):
            return Unclear(record.topic(), record.partition(), record.offset(), record.timestamp()[1], cause, remedy)
    return None


def under_wrong_key(primary_key: Sequence[str], events: pa.Table, shapes: list[Shape]) -> Iterator[Unclear]:
    """The events that show that a table's `primary_key` cannot tell its rows apart."""
    for number, shape in enumerate(shapes if primary_key else ()):
        if not (shape.schema and shape.message_key):
            continue
        own = events.filter(pc.equal(events["shape"], number))
        if len(own) and (lacking := left_out(primary_key, shape.message_key)):
            cause = (
                f"has the key ({', '.join(shape.message_key)}), and `primary_key` leaves out {', '.join(lacking)}, "
                "so it may join several rows into one"
            )
            remedy = "Remove `primary_key`, or name all of the key's columns in it. If the table's key has changed"
            yield Unclear.of_event(shape.origin.topic, own, int(np.argmax(own["ts_ms"].to_numpy())), cause, remedy)
        elif connector_for(shape.origin.dialect).may_send_only_old_key and set(primary_key) - set(shape.message_key):
            deletes = own.filter(pc.equal(own["op"], "d"))
            for at, before in enumerate(deletes["json_record"].to_pylist()):
                if _is_invented(before, shape):
                    yield Unclear.of_event(shape.origin.topic, deletes, at, *_NO_OLD_KEY)


def require_settled(table: str, state: RawState, records: Iterable[Unclear]) -> None:
    """Stops the table, unless a snapshot of each shard that a record may be of was taken after it."""
    for record in records:
        shards = {name: shard for name, shard in state.active_shards.items() if shard.topic in (record.topic, None)}
        loaded, after_ms = [shard.last_snapshot_ms for shard in shards.values()], record.sent_ms + CLOCK_SKEW_MS
        if min(loaded, default=0) <= after_ms:
            raise TableStopped(
                record.sentence,
                f"{record.remedy}, run `lakefeed snapshot {table}` afterwards, and ingest goes on past it.",
                remedy=LoadShards(tuple(shards), after_ms) if record.needs_only_load else None,
            )
        if overlaid := tuple(name for name in shards if _is_scan_overlaid(state, name, record.sent_ms)):
            raise TableStopped(
                f"{record.sentence} The snapshot of {clock.iso(max(loaded))} does not settle it, since older "
                "tombstones were ingested on top of that.",
                f"Run `lakefeed snapshot {table}` once more, and ingest goes on past it.",
                remedy=LoadShards(overlaid, max(loaded)),
            )
        state.note_rows_unknown(record.sent_ms, max(loaded))


def without_loaded_tombstones(state: RawState, events: pa.Table, shapes: list[Shape]) -> pa.Table:
    """Leaves out the tombstones whose result a snapshot holds, if ingest has stepped over records for that snapshot.

    A tombstone has no position, so it sorts above a snapshot that was taken before it was ingested, and lifts the
    later records with it. That is right only if each of those can be applied.
    """
    if not (state.lost_intervals and any(shape.origin.tombstone for shape in shapes)):
        return events
    numbers, sent_ms = events["shape"].to_numpy(), events["ts_ms"].to_numpy()
    kept = np.ones(len(events), bool)
    for number in np.unique(numbers).tolist():
        if (origin := shapes[number].origin).tombstone:
            loaded_ms = state.shards[state.shard_of(origin)].last_snapshot_ms
            held = (numbers == number) & (sent_ms + CLOCK_SKEW_MS < loaded_ms)
            if held.any() and state.lost_interval_at(loaded_ms):
                state.note_rows_unknown(int(events["source_ts_ms"].to_numpy()[held].min()), loaded_ms)
                kept &= ~held
    return events if kept.all() else events.filter(kept)


def require_keys_read(raw: RawTable, state: RawState, records: Sequence[tuple[Unclear, KeyInDoubt]]) -> None:
    """Stops the table, unless the row of each record's key was read from the source after the record."""
    if not records:
        return
    in_doubt = KeysInDoubt(raw)
    for record, key in records:
        if (read_ms := in_doubt.read_ms(key)) is None:
            in_doubt.record_stop(record.sentence, [key for _, key in records])
            raise TableStopped(
                record.sentence,
                f"{record.remedy}, run `lakefeed heal --table {raw.name}` afterwards, and ingest goes on past it. "
                f"Without a `source`, load a new export with `lakefeed snapshot {raw.name}`.",
                remedy=ReadRowsInDoubt(),
            )
        # Until it was read, the row counts as deleted. So no day that ended in between may be published.
        state.note_rows_unknown(key.source_ms, read_ms)


def _is_scan_overlaid(state: RawState, name: str, sent_ms: int) -> bool:
    """Whether tombstones from up to `sent_ms` sort above the shard's last scan. An export replaces records by time."""
    shard = state.shards[name]
    scan, log = shard.last_snapshot, state.logs.get(shard.log)
    if not (scan and scan.taken_ms is None and log):
        return False
    return log.unplaced.lift_at(sent_ms) > order_bytes.place_of(scan.order)[0]


def _is_invented(before: str, shape: Shape) -> bool:
    """Whether the connector made up every value of a deleted row but its message key."""
    assert shape.schema
    try:
        return not real_columns(members(before.encode()), shape.schema, shape.message_key)
    except Unusable:  # a bare NaN, which is a real value
        return False
