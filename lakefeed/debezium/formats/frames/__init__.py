"""Where a record has the id of its schema. Each maker's frames have a file."""

from typing import Literal

from lakefeed.debezium.formats.frames import apicurio, confluent, glue
from lakefeed.debezium.formats.frames.base import Frame
from lakefeed.kafka.records import Headers

Part = Literal["key", "value"]

MAGIC_BYTES = (confluent.MAGIC, glue.MAGIC)
ID_HEADERS = {part: frozenset({header, *apicurio.HEADERS[part]}) for part, header in confluent.HEADERS.items()}


def frame_of(message: bytes, headers: Headers, part: Part) -> Frame | None:
    """None if the message names no registered schema. Raises ValueError if its frame is damaged."""
    # Headers come first, since the payload that they describe may start with any bytes.
    if headers and not ID_HEADERS[part].isdisjoint(given := dict(headers)):
        if header := given.get(confluent.HEADERS[part]):
            return confluent.in_header(header, message)
        if frame := apicurio.in_headers(given, part, message):
            return frame
    if message.startswith(confluent.MAGIC):
        is_long = message.startswith(apicurio.LONG_ID_START)
        return apicurio.in_prefix(message) if is_long else confluent.in_prefix(message)
    if message.startswith((glue.PLAIN_START, glue.ZLIB_START)):
        return glue.in_prefix(message)
    return apicurio.in_wrapper(message) if message.startswith(apicurio.WRAPPER_START) else None


def id_headers(headers: Headers, part: Part) -> list[tuple[str, bytes | None]]:
    return [header for header in headers or () if header[0] in ID_HEADERS[part]]
