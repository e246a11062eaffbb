"""Takes the records of Debezium's Cassandra connector and of ScyllaDB's into raw. It needs no column types."""

from collections.abc import Sequence
from typing import Annotated, Any

import duckdb
import msgspec
import pyarrow as pa

from lakefeed.cassandra.events.changes import RANGE_ENDS, Form, Order
from lakefeed.debezium.decoding.base import Decoded, RecordDecoder
from lakefeed.debezium.decoding.doubts import refuse_lost_nulls
from lakefeed.debezium.decoding.images import NO_KEY
from lakefeed.debezium.decoding.shapes import Origin, Shape
from lakefeed.debezium.formats.framing import SchemaLookup, Unframer, Unusable, members
from lakefeed.debezium.formats.screening import TOO_DEEP, TOO_LARGE, too_deep
from lakefeed.debezium.formats.unsupported import refuse_known_formats
from lakefeed.debezium.order import Read
from lakefeed.debezium.schemas import Schema
from lakefeed.kafka.records import KafkaRecords, Record

NO_ROW = "no row in the event; set cdc.include.after=full on the connector"
NOT_LEGACY = "not in the legacy format; set cdc.output.format under `debezium`"

_Micros = Annotated[int, msgspec.Meta(gt=-(1 << 62), le=(1 << 63) - 2)]
_Millis = Annotated[int, msgspec.Meta(ge=0, le=253_402_214_400_000)]
_NULL = msgspec.Raw(b"null")
_OPS = {
    "cassandra": {"i": "c", "c": "c", "u": "u", "d": "d", "r": "d"},  # Its `r` is a delete of a range.
    "scylla": {"c": "c", "u": "u", "d": "d"},
}
_EVENTS = pa.schema(
    [
        ("row_key", pa.string()),
        ("op", pa.string()),
        ("ts_ms", pa.int64()),
        ("json_record", pa.string()),
        ("source_ts_ms", pa.int64()),
        ("read", pa.int64()),
        ("log_order", pa.binary()),
        ("record", pa.int64()),
        ("shape", pa.int64()),
    ]
)
# There is no log position, and no event replaces another.
_CONSTANT_COLUMNS = {
    "within": 0,
    "lsn_only": False,
    "identity": 0,
    "basis": 0,
    "server": 0,
    "orphan": False,
    "partial": True,
}


class _Source(msgspec.Struct):
    connector: str
    name: str | None = None
    snapshot: str | bool | None = None
    ts_us: _Micros | None = None


class _Envelope(msgspec.Struct):
    op: str
    source: _Source
    ts_ms: _Millis
    before: msgspec.Raw = _NULL
    after: msgspec.Raw = _NULL


_ENVELOPE = msgspec.json.Decoder(_Envelope)


class CellDecoder(RecordDecoder):
    def __init__(self, *, settings: dict[str, str], lookup: SchemaLookup, max_size: int) -> None:
        super().__init__()
        self._values, self._keys, self._max_size = Unframer(lookup, max_size), Unframer(lookup, max_size), max_size
        advanced = settings.get("cdc.output.format", "").lower() == "advanced"
        self._scylla_form = Form.SCYLLA_ADVANCED if advanced else Form.SCYLLA_LEGACY

    def decode(self, connection: duckdb.DuckDBPyConnection, batch: KafkaRecords, after_gap: set[int]) -> Decoded:
        return self.read(batch)

    def read(self, batch: Sequence[Record]) -> Decoded:
        """No record depends on another, so they may be any sample of a topic."""
        events: list[tuple[Any, ...]] = []
        shapes: dict[Shape, int] = {}
        headers = [record.headers() for record in batch]
        values = self._values.unframe(pa.chunked_array([[own.value() for own in batch]], pa.binary()), headers, "value")
        keys = self._keys.unframe(pa.chunked_array([[own.key() for own in batch]], pa.binary()), headers, "key")
        refuse_lost_nulls(self._values.doubts)
        unusable = keys.unusable | values.unusable
        unusable |= dict.fromkeys(too_deep(values.bodies.combine_chunks()), TOO_DEEP)
        parts = zip(batch, keys.bodies.to_pylist(), values.bodies.to_pylist(), strict=True)
        for at, (record, key, body) in enumerate(parts):
            if len(record.value() or b"") > self._max_size:
                unusable[at] = TOO_LARGE
            elif body is not None and at not in unusable:  # a tombstone only repeats the delete before it
                try:
                    *event, shape = self._event(record, key, body)
                    events.append((*event, at, shapes.setdefault(shape, len(shapes))))
                except Unusable as cause:
                    unusable[at] = str(cause)
        refused = {at: (values.body(at), headers[at]) for at in unusable}
        refuse_known_formats(refused, events[-1][-2] if events else -1)
        columns = [list(column) for column in zip(*events, strict=True)]
        table = pa.table(columns, _EVENTS) if events else _EVENTS.empty_table()
        table = table.append_column("position", pa.nulls(len(table), pa.int64()))
        for name, value in _CONSTANT_COLUMNS.items():
            table = table.append_column(name, pa.repeat(value, len(table)))
        return Decoded(table, list(shapes), unusable)

    def _event(self, record: Record, key: bytes | None, body: bytes) -> tuple[Any, ...]:
        """Its values for `_EVENTS` up to `log_order`, and then its shape."""
        try:
            envelope, row_key = _ENVELOPE.decode(body), (key or b"").decode()
            source, is_scylla = envelope.source, envelope.source.connector == "scylla"
            op = _OPS[source.connector][envelope.op]
            text = bytes(envelope.before if is_scylla and op == "d" else envelope.after).decode()
        except (ValueError, KeyError):
            raise Unusable("not a change event of a Cassandra or ScyllaDB connector") from None
        if source.ts_us is None:
            raise Unusable("no write time in source.ts_us; upgrade the connector")
        key_names = tuple(members(key)) if key else ()
        form = self._scylla_form if is_scylla else Form.DEBEZIUM
        if not is_scylla and source.snapshot not in (None, False, "false"):
            form, op = Form.DEBEZIUM_SNAPSHOT, "r"
        if is_scylla:
            text = _scylla_row(form, op, text, key)
        names = tuple(name for name in members(text.encode()) if name not in RANGE_ENDS)
        order = Order(envelope.ts_ms, source.ts_us, form, record.offset())
        origin = Origin(record.topic(), name=None, connector=source.name, dialect="cassandra", flattened=False)
        return (
            row_key,
            op,
            envelope.ts_ms,
            text,
            order.source_ms,
            Read.INCREMENTAL if op == "r" else Read.STREAM,
            order.pack(),
            Shape(origin, Schema(names, key_names)),
        )


def _scylla_row(form: Form, op: str, text: str, key: bytes | None) -> str:
    """The advanced format can be set to leave the key's columns out of the row, and a delete's row out altogether."""
    if text == "null" and op != "d":
        raise Unusable(NO_ROW)
    if key is None:
        raise Unusable(NO_KEY)
    key_columns = members(key)
    row = {} if text == "null" else members(text.encode())
    if form == Form.SCYLLA_LEGACY and op != "d":
        cells = (bytes(value) for name, value in row.items() if name not in key_columns)
        if not all(cell == b"null" or (cell.startswith(b"{") and members(cell).keys() == {"value"}) for cell in cells):
            raise Unusable(NOT_LEGACY)
    holds_key = all(
        name in row and (bytes(row[name]) != b"null" or bytes(value) == b"null") for name, value in key_columns.items()
    )
    return text if holds_key else msgspec.json.encode(row | key_columns).decode()
