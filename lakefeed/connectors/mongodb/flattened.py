"""Reads back what Debezium's ExtractNewDocumentState makes of a document, as far as its records allow.

The transform writes an ObjectId and a decimal as strings, a date as a number and binary data as base64. A message's
schema still tells int64, dates and binary data from the rest. docs/mongodb.md lists what is lost for good.
"""

import re
from typing import Any

import msgspec

from lakefeed.connectors.mongodb.documents import ID, id_text, is_object_id, text_of
from lakefeed.debezium.decoding.rewriting import FLATTENED
from lakefeed.debezium.reshaper import Members
from lakefeed.debezium.schemas import ConnectSchema, unescape
from lakefeed.debezium.source_block import MADE_FROM
from lakefeed.kafka.connector_settings import ARRAY_ENCODING

_TIMESTAMP = "org.apache.kafka.connect.data.Timestamp"
# What `add.fields` can add for this connector alone. `EnvelopeRewriter` has taken out the others.
_ADDED = re.compile(r"__(deleted|rs|h|lsid|txnNumber|sequence|patch|updateDescription(_.*)?)")
# By name, how the JSON of a field starts that this connector shares with the others.
_ADDED_VALUES = {"__version": re.compile(rb'"\d+\.\d+\.\d+[.-]\w|null'), "__op": re.compile(rb'"[a-z]"|null')}
_ADDED_BY_ALL = re.compile(
    r"__(deleted|ts_[mun]s|name|connector|db|table|snapshot|collection|ord|wallTime|(source|transaction)_.*)"
)
_REWRITTEN_SOURCE_END = f'"{MADE_FROM}":"{FLATTENED}"}}'.encode()


def is_flattened(row: Members, key: bytes | None) -> bool:
    """Only this transform calls the key by another name than the row does, or sends a delete with no columns."""
    if not (key and key.startswith(b'{"id":')):
        return False
    if ID in row:
        return "id" not in row or b'{"id":%b}' % row[ID] == key != b'{"id":%b}' % row["id"]
    return "__deleted" in row and all(name.startswith("__") for name in row)


def own_members(row: Members) -> list[str]:
    """Such as the `__version` of an object mapper, or a name that only another connector adds."""

    def may_be_added(name: str) -> bool:
        value = _ADDED_VALUES.get(name)
        return bool(value.match(bytes(row[name])) if value else _ADDED_BY_ALL.fullmatch(name))

    return [name for name in row if name.startswith("__") and not may_be_added(name)]


def is_rewritten(envelope: Members) -> bool:
    """Whether the envelope was made from a flattened record."""
    return bytes(envelope["source"]).endswith(_REWRITTEN_SOURCE_END)


def document(row: dict[str, Any], fields: list[ConnectSchema], op: bytes, settings: dict[str, str]) -> str | None:
    """None if the row may be only the changed members, which the transform sends for an update without its document.

    It then puts `_id` last, where MongoDB has it first. So an update with `_id` alone may be either.
    """
    if fields:
        row = _typed(row, {"type": "struct", "fields": fields})
    if settings:
        row = _with_names_and_arrays(row, settings, _has_arrays_as_documents(settings))
    members = {name: value for name, value in row.items() if not _is_added(name)}
    id_names = [ID] if ID in members else [name for name in members if name.startswith(ID)]
    is_whole = id_names and id_names[0] == next(iter(members)) and len(members) > len(id_names)
    if op == b'"u"' and not is_whole:
        return None
    return text_of(members)


def key(parts: dict[str, Any], fields: list[ConnectSchema]) -> dict[str, Any]:
    if "id" in parts:
        return {ID: _id_text(parts.pop("id"), fields, "id"), **parts}
    # `flatten.struct` has made a member of each part of the id.
    if not (parts and all(name.startswith("id") for name in parts)):
        raise KeyError("id")
    return {ID: id_text({name[len("id_") :]: value for name, value in parts.items()})}


def id_of(sent: msgspec.Raw, fields: list[ConnectSchema], name: str) -> str:
    return _id_text(msgspec.json.decode(sent), fields, name)


def _id_text(value: Any, fields: list[ConnectSchema], name: str) -> str:
    """A string of 24 hex digits is taken for an ObjectId, which it nearly always was."""
    if is_object_id(value):
        return str(value)
    return id_text(typed_member(value, fields, name))


def typed_member(value: Any, fields: list[ConnectSchema], name: str) -> Any:
    return _typed(value, next((field for field in fields if field["field"] == name), {}))


def _is_added(name: str) -> bool:
    return name.startswith("__") and bool(_ADDED.fullmatch(name))


def _typed(value: Any, schema: ConnectSchema) -> Any:
    """With the wrappers of Extended JSON, where the schema shows the type."""
    match schema.get("type"), value:
        case "struct", dict():
            fields = {field["field"]: field for field in schema["fields"]}
            return {name: _typed(member, fields.get(name, {})) for name, member in value.items()}
        case "array", list():
            return [_typed(item, schema["items"]) for item in value]
        case "int64", int():
            return {"$date": value} if schema.get("name") == _TIMESTAMP else {"$numberLong": str(value)}
        case "double" | "float64", str():
            return {"$numberDouble": value}
        case "bytes", str():
            return {"$binary": value, "$type": "00"}
    return value


def _has_arrays_as_documents(settings: dict[str, str]) -> bool:
    return any(ARRAY_ENCODING.fullmatch(name) and value.lower() == "document" for name, value in settings.items())


def _with_names_and_arrays(value: Any, settings: dict[str, str], arrays_as_documents: bool) -> Any:
    """Undoes two settings. One escapes names for Avro; the other makes an array a document of _0, _1 and so on."""
    if isinstance(value, list):
        return [_with_names_and_arrays(item, settings, arrays_as_documents) for item in value]
    if not isinstance(value, dict):
        return value
    members = {
        unescape(name, settings): _with_names_and_arrays(member, settings, arrays_as_documents)
        for name, member in value.items()
    }
    is_array = arrays_as_documents and members and all(name == f"_{at}" for at, name in enumerate(members))
    return list(members.values()) if is_array else members
