"""Records that are not plain envelopes: flattened rows, tombstones and the connector's own bookkeeping.

Whatever stands for a change is rewritten as an envelope, so that one reader serves all.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from lakefeed.debezium.connectors import NAME_HEADER, TELLING_FIELDS, connector_of, require_rows
from lakefeed.debezium.decoding.keys import router_field
from lakefeed.debezium.formats.framing import Unusable, members

# The member of `source` that marks a rewritten record. Its value is one of these.
FORM = "lakefeed"
FLATTENED, TOMBSTONE = "flattened", "tombstone"
# Members of a rewritten envelope: its `before` was made of the key; it was flattened without `__deleted`.
FROM_KEY, UNMARKED = "lakefeed_from_key", "lakefeed_unmarked"
UNREADABLE_HEADERS = "lakefeed: unreadable headers"  # the one header of such a record

_ENVELOPE_FIELDS = ("op", "deleted", "ts_ms", "ts_us", "ts_ns")
_ORIGIN_FIELDS = ("name", "connector", "version", "db", "schema", "table", "snapshot", "thread", "query")
_SOURCE_FIELDS = (*_ORIGIN_FIELDS, "server_id", "file", "pos", "row", "gtid", "lsn", "sequence", "txId", "xmin")
_CONTEXT_HEADERS = {NAME_HEADER: "connector", "__debezium.context.connectorLogicalName": "name"}
_ADDED = {f"__{name}" for name in (*_ENVELOPE_FIELDS, *_SOURCE_FIELDS, *TELLING_FIELDS)}


class Record(Protocol):
    """The part of confluent_kafka.Message that is read."""

    def key(self) -> Any: ...
    def value(self) -> Any: ...
    def topic(self) -> Any: ...
    def partition(self) -> Any: ...
    def offset(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def headers(self) -> Any: ...


def as_envelope(
    body: bytes, key: bytes | None, has_schema: bool, record: Record, primary_key: Sequence[str]
) -> bytes | None:
    """The envelope that a value stands for, or None for bookkeeping."""
    parts = members(body)
    if "op" in parts and _is_envelope(parts):
        return body
    if _is_bookkeeping(parts):
        return None
    added = {name[2:]: msgspec.json.decode(parts.pop(name)) for name in list(parts) if _is_added(name)}
    if any(name == UNREADABLE_HEADERS for name, _ in record.headers() or ()):  # one may say that the row is deleted
        raise Unusable("a header's name is not UTF-8")
    added = _in_headers(record) | added
    source = _source(record, added, parts, key) | {FORM: FLATTENED}
    if not (added or has_schema or _holds_key(parts, key, primary_key)):
        raise Unusable("not a Debezium change event")
    deleted = str(added.get("deleted")).lower() == "true" or added.get("op") == "d"
    envelope = {
        "before" if deleted else "after": parts,
        "source": source,
        "op": "d" if deleted else added.get("op") or "u",
        "ts_ms": added.get("ts_ms") or added.get("source_ts_ms") or record.timestamp()[1],
    }
    return msgspec.json.encode(envelope if "deleted" in added else envelope | {UNMARKED: True})


def as_delete(record: Record, key: dict[str, Any]) -> bytes:
    """The envelope of a tombstone that is the only word of a delete. `key` has the columns that identify the row."""
    added = _in_headers(record)
    source, sent_ms = _source(record, added, {}, None), max(record.timestamp()[1], 0)
    if source["pos"] or source["lsn"] or source["sequence"]:  # Flattening kept the delete's position in the headers.
        source[FORM], sent_ms = FLATTENED, added.get("ts_ms") or added.get("source_ts_ms") or sent_ms
    else:
        source[FORM] = TOMBSTONE
    return msgspec.json.encode({"before": key, "source": source, "op": "d", "ts_ms": sent_ms, FROM_KEY: True})


def _in_headers(record: Record) -> dict[str, Any]:
    """The fields that flattening added as headers, and those that Debezium's own headers stand for."""
    present = [(name, value) for name, value in record.headers() or () if value is not None]
    own = {_CONTEXT_HEADERS[name]: _header_text(value) for name, value in present if name in _CONTEXT_HEADERS}
    return own | {name[2:]: _header_text(value) for name, value in present if _is_added(name)}


def _source(record: Record, added: dict[str, Any], row: dict[str, msgspec.Raw], key: bytes | None) -> dict[str, Any]:
    source = {name: added.get(f"source_{name}", added.get(name)) for name in _SOURCE_FIELDS}
    source["connector"] = _connector(source["connector"], added, row, key)
    require_rows(record.topic(), [source["connector"]])
    return source | {"ts_ms": added.get("source_ts_ms")}


def _header_text(value: bytes) -> str:
    return value.decode(errors="replace").strip('"')


def _connector(name: object, added: dict[str, Any], row: dict[str, msgspec.Raw], key: bytes | None) -> str | None:
    """Of a flattened record, if anything in it tells."""
    fields = [field.removeprefix("source_") for field, value in added.items() if value is not None]
    if "_id" in row and "id" not in row and key and key.startswith(b'{"id":'):
        return connector_of(name, fields) or "mongodb"  # which alone calls the key by another name than the row does
    return connector_of(name, fields)


def _is_envelope(parts: dict[str, msgspec.Raw]) -> bool:
    source = bytes(parts.get("source", b""))
    if source.startswith(b"{") and b'"connector"' in source:  # MongoDB's rows are text, and not objects
        return True
    nested = [bytes(memoryview(parts[name])[:1]) for name in ("before", "after", "source") if name in parts]
    return b"{" in nested and set(nested) <= {b"{", b"n"}


def _is_bookkeeping(parts: dict[str, msgspec.Raw]) -> bool:
    names = parts.keys()
    return (
        ("ts_ms" in names and names <= {"ts_ms", "ts_us", "ts_ns"})
        or names >= {"status", "id", "event_count", "data_collections"}
        or names >= {"source", "databaseName", "ddl"}
    )


def _is_added(name: str) -> bool:
    return name in _ADDED or name.startswith(("__source_", "__transaction_"))


def _holds_key(parts: dict[str, msgspec.Raw], key: bytes | None, primary_key: Sequence[str]) -> bool:
    if primary_key:
        return all(name in parts for name in primary_key)
    try:
        fields = members(key or b"")
    except Unusable:
        return False
    fields.pop(router_field(fields, parts) or "", None)
    return bool(fields) and all(parts.get(name) == value for name, value in fields.items())
