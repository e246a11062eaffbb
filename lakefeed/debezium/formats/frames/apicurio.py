"""Apicurio's frames: a zero and eight bytes of id, the id in a header, or its extended JSON converter's wrapper.

With four bytes of id, as in 3.x, the frame is Confluent's.
"""

import re

from lakefeed.debezium.formats.frames.base import Frame
from lakefeed.debezium.formats.unsupported import UnsupportedFormat
from lakefeed.kafka.registry.base import IdKind, SchemaId

LONG_ID_START = bytes(5)  # No id is 0, so this cannot be the start of a frame with four bytes of id.
WRAPPER_START = b'{"schemaId":'

_KINDS: dict[str, IdKind] = {"globalId": "global", "contentId": "content", "contentHash": "hash"}
HEADERS = {part: [f"apicurio.{part}.{name}" for name in (*_KINDS, "artifactId")] for part in ("key", "value")}

_ID_END = 9
_WRAPPER = re.compile(rb'\{"schemaId":\s*(\d+),\s*"payload":\s*')


def in_prefix(message: bytes) -> Frame:
    id = int.from_bytes(message[1:_ID_END])
    if len(message) < _ID_END or not id:
        raise ValueError("no id")
    return Frame(SchemaId("long", id), message[_ID_END:], (message[:_ID_END], b""))


def in_wrapper(message: bytes) -> Frame | None:
    """None for a flattened row whose first column is `schemaId`."""
    if not (start := _WRAPPER.match(message)):
        return None
    if not message.endswith(b"}"):
        raise ValueError("cut short")
    return Frame(SchemaId("long", int(start[1])), message[start.end() : -1], (start[0], b"}"))


def in_headers(headers: dict[str, bytes | None], part: str, message: bytes) -> Frame | None:
    for name, kind in _KINDS.items():
        if value := headers.get(f"apicurio.{part}.{name}"):
            if kind != "hash" and len(value) not in (4, 8):
                raise ValueError("no id")
            return Frame(SchemaId(kind, value.decode() if kind == "hash" else int.from_bytes(value)), message)
    if headers.get(f"apicurio.{part}.artifactId"):
        raise UnsupportedFormat("Apicurio's, with an artifact's name in place of a schema id")
    return None
