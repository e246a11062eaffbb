"""Records that are not plain envelopes: flattened rows, tombstones and the connector's own bookkeeping.

Whatever stands for a change is rewritten as an envelope, so that one reader serves all.
"""

from typing import Any, Protocol

import msgspec

from lakefeed.debezium.connectors import NAME_HEADER, TELLING_FIELDS, connector_of, require_rows
from lakefeed.debezium.framing import Unusable, members
from lakefeed.debezium.schemas import SHARD_FIELD

# The member of `source` that marks a rewritten record. Its value is one of these.
FORM = "lakefeed"
FLATTENED, TOMBSTONE, ORPHAN = "flattened", "tombstone", "orphan"
UNREADABLE_HEADERS = "lakefeed: unreadable headers"  # the one header of such a record

_ENVELOPE_FIELDS = ("op", "deleted", "ts_ms", "ts_us", "ts_ns")
_ORIGIN_FIELDS = ("name", "connector", "version", "db", "schema", "table", "snapshot", "thread", "query")
_SOURCE_FIELDS = (*_ORIGIN_FIELDS, "server_id", "file", "pos", "row", "gtid", "lsn", "sequence", "txId", "xmin")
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


def as_envelope(body: bytes, key: bytes | None, has_schema: bool, record: Record) -> tuple[bytes | None, bool]:
    """The envelope that a value stands for (None for bookkeeping), and whether it was flattened."""
    parts = members(body)
    if "op" in parts and _is_envelope(parts):
        return body, False
    if _is_bookkeeping(parts):
        return None, False
    added = {name[2:]: parts.pop(name) for name in list(parts) if _is_added(name)}
    if not (added or has_schema or _holds_key(parts, key)):
        raise Unusable("not a Debezium change event")
    found: dict[str, Any] = {name: msgspec.json.decode(value) for name, value in added.items()}
    for name, value in record.headers() or ():
        if name == UNREADABLE_HEADERS:  # one of them may say that the row is deleted
            raise Unusable("a header's name is not UTF-8")
        if _is_added(name) and value is not None:
            found.setdefault(name[2:], _header_text(value))
        elif name == NAME_HEADER and value is not None:
            found.setdefault("connector", _header_text(value))
    deleted = str(found.get("deleted")).lower() == "true" or found.get("op") == "d"
    source = {name: found.get(f"source_{name}", found.get(name)) for name in _SOURCE_FIELDS}
    source["connector"] = _connector(source["connector"], found, parts, key)
    require_rows(record.topic(), [source["connector"]])
    envelope = {
        "before" if deleted else "after": parts,
        "source": source | {"ts_ms": found.get("source_ts_ms"), FORM: FLATTENED},
        "op": "d" if deleted else found.get("op") or "u",
        "ts_ms": found.get("ts_ms") or found.get("source_ts_ms") or record.timestamp()[1],
    }
    return msgspec.json.encode(envelope), True


def as_delete(record: Record, neighbour: bytes | None) -> bytes:
    """The envelope of a tombstone that is the only word of a delete.

    Where log compaction took the delete itself, the tombstone takes its place in the log from its neighbour.
    """
    envelope = {"source": {FORM: TOMBSTONE}, "ts_ms": record.timestamp()[1]}
    if neighbour:
        try:
            source = msgspec.json.decode(members(neighbour)["source"])
            envelope["source"] = source | {FORM: ORPHAN, "snapshot": None}
        except (Unusable, KeyError, TypeError):
            pass
    return msgspec.json.encode(envelope | {"op": "d"})


def is_delete(envelope: bytes) -> bool:
    try:
        return bytes(members(envelope).get("op", b"")) == b'"d"'
    except Unusable:
        return False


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


def _holds_key(parts: dict[str, msgspec.Raw], key: bytes | None) -> bool:
    try:
        fields = members(key or b"")
    except Unusable:
        return False
    fields.pop(SHARD_FIELD, None)
    return bool(fields) and all(parts.get(name) == value for name, value in fields.items())
