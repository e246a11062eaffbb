"""What is left when a frame is taken off."""

from typing import NamedTuple

from lakefeed.kafka.registry.base import SchemaId


class Frame(NamedTuple):
    id: SchemaId
    payload: bytes
    # The bytes before and after the payload, which other messages of that schema share. None if it was compressed.
    around: tuple[bytes, bytes] | None = (b"", b"")
