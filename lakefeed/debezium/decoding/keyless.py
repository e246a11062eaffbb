"""Decodes the records of a table in `mode: append`, whose rows have no key."""

import hashlib
from typing import Any, NamedTuple, Self

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from lakefeed.debezium.decoding.base import Decoded, RecordDecoder
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.debezium.decoding.images import NO_KEY
from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.order import Read
from lakefeed.kafka.records import KafkaRecords
from lakefeed.model.position import EXACT_IDENTITY, Basis

NO_POSITION = "a row without a key has no log position or no source time"
BARE_TOMBSTONE = "a tombstone stands for the delete of a row without a key"

_ANY_KEY = b'{"":0}'  # The decoder for rows with keys gets this one on every record, whatever key it had.
_IDENTITY = "#"  # begins a `Fingerprint.number` that no other change has
_NOT_AN_EVENT = "not a Debezium change event"


class Fingerprint(NamedTuple):
    """What raw's `row_key` holds in place of a key, joined by spaces. A repeat differs only in `sent_ns`."""

    digest: str  # of the row, after any mask
    server: str
    place: str  # the binlog position or the row's own LSN
    number: str  # the row's place in its binlog event or its commit; for a snapshot's row, its `Read`
    transaction: str  # a digest of its GTID, which is the same on every server; empty without one
    sent_ns: str  # the part of the connector's time below a millisecond; 0 if the envelope has none

    @property
    def identifies_change(self) -> bool:
        return self.number.startswith(_IDENTITY)

    @classmethod
    def of(cls, row_key: str) -> Self:
        return cls(*row_key.split(" "))

    @classmethod
    def sql(cls, name: str) -> str:
        """DuckDB's SQL for one part of `row_key`."""
        return f"split_part(row_key, ' ', {cls._fields.index(name) + 1})"


class _Source(msgspec.Struct, gc=False):
    ts_ms: Any = None
    gtid: Any = None


class _Envelope(msgspec.Struct, gc=False):
    source: _Source | None = None
    ts_us: int | None = None
    ts_ns: int | None = None


_read_envelope = msgspec.json.Decoder(_Envelope, strict=False).decode


class KeylessDecoder(RecordDecoder):
    def __init__(self, rows: EnvelopeDecoder) -> None:
        self._rows, self.memory, self.hides_values = rows, rows.memory, rows.hides_values
        rows.also_reads = frozenset({"gtid", "ts_us", "ts_ns"})

    def decode(self, connection: duckdb.DuckDBPyConnection, batch: KafkaRecords, after_gap: set[int]) -> Decoded:
        key = pa.scalar(_ANY_KEY, batch.table["key"].type)
        keys = pc.if_else(batch.table["value"].is_valid(), key, None)
        with_keys = KafkaRecords(batch.topic, _replaced(batch.table, "key", keys), batch.headers)
        records = self._rows.unframe(with_keys, has_own_keys=False)
        decoded = self._rows.decode(connection, records, after_gap)
        causes = {NO_KEY: BARE_TOMBSTONE} | ({} if self.memory[batch.topic].form else {_NOT_AN_EVENT: NO_POSITION})
        unusable = {at: causes.get(cause, cause) for at, cause in decoded.unusable.items()}

        events, bodies = decoded.events, records.values.bodies.take(decoded.events["record"]).to_pylist()
        names = ("record", "shape", "json_record", "position", "within", "server", "read", "identity", "basis")
        fingerprints: list[str | None] = []
        for body, at, shape, row, position, within, server, read, identity, basis in zip(
            bodies, *(events[name].to_pylist() for name in names), strict=True
        ):
            has_time, gtid, sent_ns = _details(body)
            if position is None or not (has_time or read != Read.STREAM):
                unusable[at] = NO_POSITION
            # PostgreSQL's `position` also depends on the commit before, which a restarted connector may not know.
            place, index = (position, within) if decoded.shapes[shape].origin.binlog or not within else (within, 0)
            if basis != Basis.LOG:
                place, index = position, f"{_IDENTITY}{identity}" if identity & EXACT_IDENTITY else within
            parts = (row_digest(row), server, place, index if read == Read.STREAM else read, row_digest(gtid), sent_ns)
            fingerprints.append(row and " ".join(map(str, parts)))
        events = _replaced(events, "row_key", pa.array(fingerprints, pa.string()))
        events = _with_sending_times(events, decoded.shapes, batch)
        usable = pc.invert(pc.is_in(events["record"], pa.array(list(unusable), events["record"].type)))
        return Decoded(events.filter(usable), list(map(_without_key, decoded.shapes)), unusable)


def _details(body: bytes) -> tuple[bool, str | None, int]:
    """Whether an envelope has a source time, its GTID, and its `Fingerprint.sent_ns`."""
    try:
        envelope = _read_envelope(body)
    except ValueError:  # as with a bare NaN in the row
        return True, None, 0
    source, sent_ns = envelope.source or _Source(), envelope.ts_ns or 1000 * (envelope.ts_us or 0)
    return bool(source.ts_ms), source.gtid and str(source.gtid), sent_ns % 1_000_000


def row_digest(text: str | None) -> str:
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest() if text else ""


def _with_sending_times(events: pa.Table, shapes: list[Shape], batch: KafkaRecords) -> pa.Table:
    """A flattened record without `ts_ms` has its source time there. Only Kafka's time tells it from its repeat."""
    flattened = pa.array([shape.origin.flattened for shape in shapes], pa.bool_()).take(events["shape"])
    lacks_time = pc.and_(flattened, pc.equal(events["ts_ms"], events["source_ts_ms"]))
    in_kafka = pc.max_element_wise(batch.table["time"].take(events["record"]), events["ts_ms"])
    return _replaced(events, "ts_ms", pc.if_else(lacks_time, in_kafka, events["ts_ms"]))


def _without_key(shape: Shape) -> Shape:
    return replace(shape, schema=shape.schema and replace(shape.schema, key=()), message_key=())


def _replaced(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
