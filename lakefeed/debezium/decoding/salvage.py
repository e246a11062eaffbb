"""Finds rows and keys in a record that the decoder could not use, however damaged it is."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from lakefeed.debezium.decoding.keys import key_members
from lakefeed.debezium.formats.frames import Part, frame_of
from lakefeed.debezium.formats.framing import Unframer, Unusable, members
from lakefeed.debezium.reshaper import Message, Reshaper
from lakefeed.debezium.schemas import ConnectSchema, Schema, described
from lakefeed.errors import LakefeedError
from lakefeed.kafka.records import Headers, Record

_SCALAR = rb'"(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*(?=[\s,}])|true|false|null|\{[^{}]*\}|\[[^\[\]]*\]'


class Salvaged(NamedTuple):
    row: str  # a JSON object
    schema: Schema  # has no key
    is_whole: bool = False  # a row of the value, and not only some of its fields


def salvage(
    record: Record, unframer: Unframer, names: Collection[str], primary_key: list[str], reshaper: Reshaper | None = None
) -> list[Salvaged]:
    """`names` are those of the fields that are wanted, where the JSON is broken. `reshaper` is the connector's."""
    if reshaper:
        return list(_reshaped(record, unframer, reshaper))
    found = []
    parts = [record.key(), record.value(), *(value for _, value in record.headers() or ())]
    for number, part in enumerate(parts):
        is_value, headers = number == 1, record.headers() if number <= 1 else None
        body, fields = _body(part, headers, "value" if is_value else "key", unframer) if part else (None, [])
        if not body:
            continue
        try:
            rows = _rows(body) if is_value else [key_members(body, primary_key if number == 0 else ())]
            is_whole = is_value
        except Unusable:
            rows, is_whole = list(_fragments(body, names)), False
        for row in filter(None, rows):
            text = b"{%s}" % b",".join(b'"%s":%s' % (_escaped(name), bytes(value)) for name, value in row.items())
            found.append(Salvaged(text.decode(errors="replace"), described(tuple(row), (), fields, False), is_whole))
    return found


def _reshaped(record: Record, unframer: Unframer, reshaper: Reshaper) -> Iterator[Salvaged]:
    def message(framed: bytes | None, part: Part) -> Message:
        body, fields = _body(framed, record.headers(), part, unframer) if framed else (None, [])
        return Message(body or b"", fields)

    def salvaged(row: Mapping[str, Any], is_whole: bool) -> Salvaged:
        return Salvaged(
            msgspec.json.encode(row).decode(), described(tuple(row), (), reshaper.row_fields, False), is_whole
        )

    key, value = message(record.key(), "key"), message(record.value(), "value")
    for own in (key, value):
        with suppress(Unusable):
            yield from (salvaged(row, own is value) for row in reshaper.possible_keys(own, own is value))
    with suppress(Unusable, KeyError):  # A flattened record has no `source`.
        if row := reshaper.change(members(value.body), value.fields, key)[1]["after"]:
            yield salvaged(row, True)


def _body(message: bytes, headers: Headers, part: Part, unframer: Unframer) -> tuple[bytes | None, list[ConnectSchema]]:
    with suppress(Unusable, LakefeedError):  # The registry may lack the schema, or be down.
        body, schema = unframer.one(message, headers, part)
        return body, unframer.fields[schema]
    with suppress(ValueError, LakefeedError):
        if not (frame := frame_of(message, headers, part)):
            return message, []
        if frame.payload.startswith(b'{"'):  # JSON can be read without its schema.
            return frame.payload, []
    return (message if message.startswith(b"{") else None), []


def _rows(body: bytes) -> list[dict[str, Any]]:
    parts = members(body)
    if not parts.keys() & {"before", "after"}:
        return [parts]
    return [members(parts[name]) for name in ("before", "after") if bytes(parts.get(name, b"null")) != b"null"]


def _fragments(body: bytes, names: Collection[str]) -> Iterator[dict[str, Any]]:
    """The first value of each field makes one row, and the second another, as in `before` and `after`."""
    values = {name: re.findall(b'"%s"\\s*:\\s*(%s)' % (re.escape(_escaped(name)), _SCALAR), body) for name in names}
    for at in range(max(map(len, values.values()), default=0)):
        yield {name: own[at] for name, own in values.items() if at < len(own)}


def _escaped(name: str) -> bytes:
    return name.replace("\\", "\\\\").replace('"', '\\"').encode(errors="replace")
