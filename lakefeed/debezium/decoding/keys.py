"""What a message key says: the columns that identify a row, and in a routed topic the table that the row is of."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from lakefeed.debezium.decoding.images import NO_KEY, NOT_AN_OBJECT
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.debezium.schemas import SHARD_FIELD, ConnectSchema

NO_DELETED_KEY = "a tombstone's key lacks the columns of primary_key"
# Debezium sends an update of the key as a delete with the header of the new key, and a create with that of the old.
OLD_KEY_HEADER, NEW_KEY_HEADER = "__debezium.oldkey", "__debezium.newkey"

_STRUCT = re.compile(r"Struct\{(\w+=.*)\}", re.DOTALL)  # as Kafka Connect's StringConverter prints a key
_STRUCT_COMMA = re.compile(r",(?=\w+=)")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?|true|false")


class KeyForm(Struct, frozen=True, omit_defaults=True):
    """How the keys of a topic relate to its rows. A tombstone has no row, so it is read as the rows before it were."""

    router: str | None = None  # the member that a topic router added: it names the row's table, and is no column
    text_columns: tuple[str, ...] = ()  # those of the table's key whose values are JSON strings
    fields: tuple[ConnectSchema, ...] = ()  # the row's schema for the table's key
    identifies_row: bool = True  # the message key holds the values of `primary_key`
    columns: tuple[str, ...] = ()  # of the table's key


def key_members(key: bytes, primary_key: Sequence[str], text_columns: Collection[str] = ()) -> dict[str, Any]:
    """Each value as its JSON text. A key that is no JSON object is read only for a table with `primary_key`.

    A single value, as the ExtractField transform leaves it, is taken for that of the only column of `primary_key`.
    """
    try:
        return members(key)
    except Unusable:
        if not primary_key:
            raise
    try:
        text = key.decode()
    except UnicodeDecodeError:
        return {}
    if struct := _STRUCT.fullmatch(text):
        pairs = (part.split("=", 1) for part in _STRUCT_COMMA.split(struct[1]))
        return {name: _as_json(value, name in text_columns) for name, value in pairs}
    if len(primary_key) > 1 or not text:
        return {}
    if len(text) > 1 and text[0] == text[-1] == '"':
        return {primary_key[0]: msgspec.Raw(key)}
    return {primary_key[0]: _as_json(text, primary_key[0] in text_columns)}


def router_field(key: dict[str, Any], row_names: Collection[str]) -> str | None:
    """ByLogicalTableRouter's member can be given any name. It is text, comes last, and alone is not in the row."""
    if SHARD_FIELD in key:
        return SHARD_FIELD
    *columns, last = [*key] or [""]
    if columns and last not in row_names and all(name in row_names for name in columns):
        return last if bytes(key[last]).startswith(b'"') else None
    return None


def key_form(key: bytes, row: dict[str, Any], fields: list[ConnectSchema], primary_key: Sequence[str]) -> KeyForm:
    """Learns it from one record that has both a key and a row."""
    text_columns = tuple(name for name in primary_key if bytes(row[name]).startswith(b'"'))
    sent = key_members(key, primary_key, text_columns)
    columns = primary_key or list(sent)
    # The form is stored, so it leaves out defaults: a default is a value, which the table's `mask` may have to hide.
    key_fields = tuple(
        {part: field[part] for part in field if part != "default"} for field in fields if field["field"] in columns
    )
    identifies_row = all(name in sent and same_value(sent[name], row[name]) for name in primary_key)
    return KeyForm(
        router=router_field(sent, row),
        text_columns=text_columns,
        fields=key_fields,
        identifies_row=identifies_row,
        columns=tuple(columns),
    )


def deleted_key(key: bytes, form: KeyForm, primary_key: Sequence[str]) -> dict[str, Any]:
    """The columns of the row that a tombstone deletes."""
    try:
        sent = key_members(key, primary_key, form.text_columns)
    except Unusable:
        raise Unusable(NOT_AN_OBJECT if key else NO_KEY) from None
    if not all(name in sent for name in primary_key) or not (form.identifies_row or key.startswith(b"{")):
        raise Unusable(NO_DELETED_KEY)
    return {name: value for name, value in sent.items() if name not in (form.router, SHARD_FIELD)}


def left_out(primary_key: Sequence[str], message_key: Sequence[str]) -> list[str]:
    """The columns that `primary_key` lacks, if it is a part of the message key and so may be shared by several rows."""
    if primary_key and set(primary_key) < set(message_key):
        return [name for name in message_key if name not in primary_key]
    return []


def same_value(one: Any, other: Any) -> bool:
    """True if two JSON texts spell the same value."""
    try:
        return bytes(one) == bytes(other) or bool(msgspec.json.decode(one) == msgspec.json.decode(other))
    except ValueError:
        return False


def _as_json(text: str, is_text: bool) -> msgspec.Raw:
    return msgspec.Raw(text.encode() if not is_text and _NUMBER.fullmatch(text) else msgspec.json.encode(text))
