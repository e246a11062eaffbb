"""Records that are not envelopes: flattened rows, tombstones and the connector's own bookkeeping.

Whatever stands for a change is rewritten as an envelope, so that one parser serves all.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa

from lakefeed.debezium.connectors import NAME_HEADER, TELLING_FIELDS, connector_of
from lakefeed.debezium.decoding.keys import router_field
from lakefeed.debezium.formats.framing import ENVELOPE_START, NO_SCHEMA, Unframed, Unusable, members
from lakefeed.debezium.formats.unsupported import is_cloud_event, refuse_known_formats
from lakefeed.debezium.source_block import MADE_FROM, SourceBlocks
from lakefeed.kafka.records import UNREADABLE_HEADERS, Headers, KafkaRecords, Record

# The values of `SourceBlock.made_from`.
FLATTENED, TOMBSTONE = "flattened", "tombstone"
# Flags in a rewritten envelope.
BEFORE_IS_KEY = "lakefeed_before_is_key"
NO_DELETED_FIELD = "lakefeed_no_deleted_field"  # It was flattened without `__deleted`, so deletes are only tombstones.

# The fields that ExtractNewRecordState can add. Those that hold a position are named by each `SourceBlock`.
_ENVELOPE_FIELDS = ("op", "deleted", "ts_ms", "ts_us", "ts_ns")
_ORIGIN_FIELDS = ("name", "connector", "db", "schema", "table", "snapshot")
_UNREAD_FIELDS = ("version", "thread", "query", "gtid", "txId", "xmin")
_CONTEXT_HEADERS = {NAME_HEADER: "connector", "__debezium.context.connectorLogicalName": "name"}


class EnvelopeRewriter:
    def __init__(self, source_blocks: SourceBlocks, primary_key: Sequence[str] = ()) -> None:
        self._blocks, self._primary_key = source_blocks, primary_key
        self._source_fields = (*_ORIGIN_FIELDS, *_UNREAD_FIELDS, *source_blocks.own_members)
        self._added_names = {f"__{name}" for name in (*_ENVELOPE_FIELDS, *self._source_fields, *TELLING_FIELDS)}

    def rewrite(self, batch: KafkaRecords, values: Unframed, keys: Unframed) -> None:
        """Changes `values` so that each body is an envelope. Bookkeeping is left with no body."""
        bodies = values.bodies.to_pylist()
        refused: dict[int, tuple[bytes, Headers]] = {}
        for at, (record, key, body) in enumerate(zip(batch, keys.bodies.to_pylist(), bodies, strict=True)):
            if body is not None and not body.startswith(ENVELOPE_START):
                try:
                    bodies[at] = self.as_envelope(record, key, body, has_schema=values.schemas[at] != NO_SCHEMA)
                except Unusable as cause:
                    refused[at] = body, record.headers()
                    bodies[at], values.unusable[at] = None, str(cause)
        if refused:
            refuse_known_formats(refused, max((at for at, body in enumerate(bodies) if body), default=-1))
        values.bodies = pa.chunked_array([bodies], pa.binary())

    def as_envelope(self, record: Record, key: bytes | None, body: bytes, *, has_schema: bool) -> bytes | None:
        """The envelope that a record stands for, or None for bookkeeping. `key` and `body` are without framing."""
        row = members(body)
        presumed = next((name for name, own in self._blocks.reshapers.items() if own.is_flattened(row, key)), None)
        if not presumed and "op" in row and _is_envelope(row):
            return body
        if not presumed and _is_bookkeeping(row):
            return None
        if not presumed and is_cloud_event(row):
            raise Unusable("not a Debezium change event")
        own = self._blocks.reshapers[presumed].own_members(row) if presumed else ()
        names = [name for name in row if self._is_added(name) and name not in own]
        added = {name[2:]: msgspec.json.decode(row.pop(name)) for name in names}
        if any(name == UNREADABLE_HEADERS for name, _ in record.headers() or ()):  # One may say that it is a delete.
            raise Unusable("a header's name is not UTF-8")
        added = self._in_headers(record) | added
        source = self._source(record, added, presumed) | {MADE_FROM: FLATTENED}
        if not (added or presumed or has_schema or _holds_key(row, key, self._primary_key)):
            raise Unusable("not a Debezium change event")
        deleted = str(added.get("deleted")).lower() == "true" or added.get("op") == "d"
        envelope = {
            "before" if deleted else "after": row,
            "source": source,
            "op": "d" if deleted else added.get("op") or "u",
            "ts_ms": added.get("ts_ms") or added.get("source_ts_ms") or record.timestamp()[1],
        }
        return msgspec.json.encode(envelope if "deleted" in added else envelope | {NO_DELETED_FIELD: True})

    def as_delete(self, tombstone: Record, key: dict[str, Any]) -> bytes:
        """The envelope of a tombstone that follows no delete event. `key` has the columns that identify the row."""
        added = self._in_headers(tombstone)
        source, connector_ts_ms = self._source(tombstone, added), max(tombstone.timestamp()[1], 0)
        if any(source[name] for name in self._blocks.position_members):  # Flattening put it in the headers.
            source[MADE_FROM] = FLATTENED
            connector_ts_ms = added.get("ts_ms") or added.get("source_ts_ms") or connector_ts_ms
        else:
            source[MADE_FROM] = TOMBSTONE
        envelope = {"before": key, "source": source, "op": "d", "ts_ms": connector_ts_ms, BEFORE_IS_KEY: True}
        return msgspec.json.encode(envelope)

    def _is_added(self, name: str) -> bool:
        return name in self._added_names or name.startswith(("__source_", "__transaction_"))

    def _in_headers(self, record: Record) -> dict[str, Any]:
        """The fields that flattening added as headers, and those that Debezium's own headers stand for."""
        present = [(name, value) for name, value in record.headers() or () if value is not None]
        context = {_CONTEXT_HEADERS[name]: _header_text(value) for name, value in present if name in _CONTEXT_HEADERS}
        return context | {name[2:]: _header_text(value) for name, value in present if self._is_added(name)}

    def _source(self, record: Record, added: dict[str, Any], presumed_connector: str | None = None) -> dict[str, Any]:
        source = {name: added.get(f"source_{name}", added.get(name)) for name in self._source_fields}
        named = source["connector"] or self._blocks.shown_by(source)
        source["connector"] = _connector(named, added) or presumed_connector
        self._blocks.named(record.topic(), source["connector"])  # refuses an unknown one
        return source | {"ts_ms": added.get("source_ts_ms")}


def _header_text(value: bytes) -> str:
    return value.decode(errors="replace").strip('"')


def _connector(name: object, added: dict[str, Any]) -> str | None:
    """The connector of a flattened record, if anything in the record shows it."""
    fields = [field.removeprefix("source_") for field, value in added.items() if value is not None]
    return connector_of(name, fields)


def _is_envelope(parts: dict[str, msgspec.Raw]) -> bool:
    """Tells an envelope from a flattened row that has a column named `op`."""
    source = bytes(parts.get("source", b""))
    if source.startswith(b"{") and b'"connector"' in source:  # also MongoDB's, whose rows are text and not objects
        return True
    first_bytes = [bytes(memoryview(parts[name])[:1]) for name in ("before", "after", "source") if name in parts]
    return b"{" in first_bytes and set(first_bytes) <= {b"{", b"n"}


def _is_bookkeeping(parts: dict[str, msgspec.Raw]) -> bool:
    names = parts.keys()
    is_heartbeat = "ts_ms" in names and names <= {"ts_ms", "ts_us", "ts_ns"}
    is_transaction = names >= {"status", "id", "event_count", "data_collections"}
    is_schema_change = names >= {"source", "databaseName", "ddl"}
    return is_heartbeat or is_transaction or is_schema_change


def _holds_key(row: dict[str, msgspec.Raw], key: bytes | None, primary_key: Sequence[str]) -> bool:
    """True if the object has the key's columns: the only sign of a row that was flattened with no added fields."""
    if primary_key:
        return all(name in row for name in primary_key)
    try:
        fields = members(key or b"")
    except Unusable:
        return False
    fields.pop(router_field(fields, row) or "", None)
    return bool(fields) and all(row.get(name) == value for name, value in fields.items())
