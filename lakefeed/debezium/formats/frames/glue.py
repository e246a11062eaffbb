"""AWS Glue's frame: a 3, a byte that names the compression, and the UUID of the schema's version."""

import zlib
from uuid import UUID

from lakefeed.debezium.formats.frames.base import Frame
from lakefeed.kafka.registry.base import SchemaId

MAGIC = b"\3"
PLAIN_START, ZLIB_START = b"\3\0", b"\3\5"

_ID_END = 18
_LARGEST_PAYLOAD = 256 << 20  # so that a damaged record cannot fill the memory


def in_prefix(message: bytes) -> Frame:
    id, payload = SchemaId("glue", str(UUID(bytes=message[2:_ID_END]))), message[_ID_END:]
    if message.startswith(PLAIN_START):
        return Frame(id, payload, (message[:_ID_END], b""))
    stream = zlib.decompressobj()
    try:
        payload = stream.decompress(payload, _LARGEST_PAYLOAD)
    except zlib.error as error:
        raise ValueError("not zlib") from error
    if not stream.eof or stream.unused_data:
        raise ValueError("cut short, too long, or too large")
    return Frame(id, payload, None)
