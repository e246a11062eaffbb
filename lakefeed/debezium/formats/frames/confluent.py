"""Confluent's frames: a zero and four bytes of id before the payload, or the id or GUID in a header."""

from uuid import UUID

from lakefeed.debezium.formats.frames.base import Frame
from lakefeed.kafka.registry.base import SchemaId

MAGIC = b"\0"
HEADERS = {"key": "__key_schema_id", "value": "__value_schema_id"}

_ID_END, _GUID_END = 5, 17
_GUID_MAGIC = b"\1"


def in_prefix(message: bytes) -> Frame:
    if len(message) < _ID_END:
        raise ValueError("no id")
    return Frame(SchemaId("short", int.from_bytes(message[1:_ID_END])), message[_ID_END:], (message[:_ID_END], b""))


def in_header(header: bytes, message: bytes) -> Frame:
    """For Protobuf, the header goes on with what would be the payload's start: the place of its type in the schema."""
    if header.startswith(MAGIC):
        id, rest, _ = in_prefix(header)
    elif header.startswith(_GUID_MAGIC):
        id, rest = SchemaId("guid", str(UUID(bytes=header[1:_GUID_END]))), header[_GUID_END:]
    else:
        raise ValueError("no id")
    return Frame(id, rest + message, None if rest else (b"", b""))
