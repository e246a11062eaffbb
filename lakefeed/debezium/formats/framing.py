"""Takes the converter's framing off keys and values, which leaves plain JSON.

The framing is either the JSON converter's wrapper, `{"schema":…,"payload":…}`, or Confluent's Avro. What is left of a
message is called its body.
"""

import re
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import find_spec
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.formats.avro import HEADER_BYTES, AvroReader
from lakefeed.debezium.formats.screening import MALFORMED, TOO_DEEP, joined_chunks
from lakefeed.debezium.schemas import ConnectSchema, row_fields
from lakefeed.errors import LakefeedError

# Returns a registered schema's text, or None if the registry has no such id.
SchemaLookup = Callable[[int], str | None]
# Given the members of an envelope's `source`, names those of the envelope and of `source` that may be left out.
# `before` among them means that it is read only of a delete.
UnreadMembers = Callable[[Collection[str]], Collection[str]]

UNKNOWN_AVRO_SCHEMA = "Avro schema not in the registry"
NO_SCHEMA = 0
ENVELOPE_START = b'{"before":'
BULK_AVRO_MESSAGES = 1000  # Fewer are not worth decoding together.

_HAS_AVRO_EXTRA = find_spec("polars") is not None
_AVRO_MAGIC = b"\0"
_AVRO_BLOCK_MESSAGES, _AVRO_THREADS = 8192, 2
_WRAPPER_START = b'{"schema":'
_MAY_BE_WRAPPED = re.compile(rb'\s*\{\s*"(schema|payload)"')
_CACHED_WRAPPERS = 32
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Unusable(Exception):
    """A record that belongs in dead letters. The cause groups them, so it holds nothing of the record."""


def members(body: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """The members of a JSON object, each with its text untouched."""
    try:
        return _OBJECT.decode(body)
    except msgspec.ValidationError:
        raise Unusable("not a JSON object") from None
    except RecursionError:
        raise Unusable(TOO_DEEP) from None
    except ValueError:
        raise Unusable(MALFORMED) from None


def all_start_with(messages: pa.ChunkedArray, start: bytes) -> bool:
    """Nulls do not count."""
    return bool(pc.all(pc.starts_with(messages, start), min_count=0).as_py())


@dataclass
class Unframed:
    """The keys or the values of a batch."""

    bodies: pa.ChunkedArray  # null for a null message and for an unusable one
    schemas: np.ndarray  # indexes into `Unframer.fields`
    unusable: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of_schema(cls, bodies: pa.ChunkedArray, schema: int = NO_SCHEMA) -> "Unframed":
        return cls(bodies, np.full(len(bodies), schema))

    def body(self, at: int) -> bytes:
        return bytes(self.bodies[at].as_py() or b"")


class _AvroSchema(NamedTuple):
    reader: AvroReader
    number: int  # an index into `Unframer.fields`


class Unframer:
    def __init__(self, lookup: SchemaLookup, unread_members: UnreadMembers = lambda _: ()) -> None:
        self.fields: list[list[ConnectSchema]] = [[]]  # the row's fields in each schema seen, after those of NO_SCHEMA
        self._lookup, self._unread_members = lookup, unread_members
        self._wrapped_schema = lru_cache(_CACHED_WRAPPERS)(self._number_wrapped_schema)
        self._avro: dict[bytes, _AvroSchema | None] = {}  # by header; None if the registry lacks it

    def unframe(self, messages: pa.ChunkedArray) -> Unframed:
        if (first := _first_present(messages)).startswith(_AVRO_MAGIC):
            with suppress(Unusable):
                self._from_avro(first)  # asks the registry, which `unframe_alike` does not
        return self.unframe_alike(messages) or self._unframe_each(messages.to_pylist())

    def unframe_alike(self, messages: pa.ChunkedArray) -> Unframed | None:
        """Many times faster, but gives None unless the messages are sound and have one schema, or none.

        It asks no registry, and may run on any thread.
        """
        first = _first_present(messages)
        if first.startswith(_AVRO_MAGIC):
            return self._avro_in_bulk(messages, first[:HEADER_BYTES])
        if not first.startswith(_WRAPPER_START):
            return Unframed.of_schema(messages) if _none_framed(messages) else None
        try:
            body, schema = self.one(first)
        except Unusable:
            return None
        prefix = _before_payload(first, body) if schema else None
        if prefix and all_start_with(messages, prefix) and pc.all(pc.ends_with(messages, b"}}")).as_py():
            return Unframed.of_schema(pc.binary_slice(messages, len(prefix), -1), schema)
        return None

    def one(self, message: bytes) -> tuple[bytes | None, int]:
        """A message's body, and its schema as an index into `fields`. Raises `Unusable`."""
        if message.startswith(_AVRO_MAGIC):
            return self._from_avro(message)
        if not _MAY_BE_WRAPPED.match(message):
            return message, NO_SCHEMA
        parts = members(message)
        if parts.keys() != {"schema", "payload"}:
            return message, NO_SCHEMA
        schema, body = bytes(parts["schema"]), bytes(parts["payload"])
        if body == b"null":
            return None, NO_SCHEMA
        if schema == b"null":
            return body, NO_SCHEMA
        return body, self._wrapped_schema(schema)

    def _avro_in_bulk(self, messages: pa.ChunkedArray, header: bytes) -> Unframed | None:
        schema = self._avro.get(header)
        if not _HAS_AVRO_EXTRA or len(messages) < BULK_AVRO_MESSAGES or schema is None:
            return None
        from lakefeed.debezium.formats.avro_batches import as_json  # noqa: PLC0415 (needs the `avro` extra)

        def decode(start: int) -> pa.Array | None:
            block = messages[start : start + _AVRO_BLOCK_MESSAGES].combine_chunks()
            present = block.is_valid().to_numpy(zero_copy_only=False)
            if not present.any():
                return block
            bodies = as_json(schema.reader.plain_schema, header, block.drop_null(), self._unread_members)
            return None if bodies is None else bodies.take(pa.array(present.cumsum() - 1, mask=~present))

        with ThreadPoolExecutor(_AVRO_THREADS) as pool:
            blocks = list(pool.map(decode, range(0, len(messages), _AVRO_BLOCK_MESSAGES)))
        if any(block is None for block in blocks):
            return None
        return Unframed.of_schema(pa.chunked_array(blocks), schema.number)

    def _unframe_each(self, messages: list[bytes | None]) -> Unframed:
        bodies: list[bytes | None] = []
        schemas, unusable = [], {}
        # The schema is most of a message and rarely changes, so it is compared with the last one and not parsed.
        last_prefix: bytes | None = None
        last_schema = NO_SCHEMA
        for at, message in enumerate(messages):
            if message is None:
                body, schema = None, NO_SCHEMA
            elif last_prefix and message.startswith(last_prefix) and message.endswith(b"}}"):
                body, schema = message[len(last_prefix) : -1], last_schema
            else:
                try:
                    body, schema = self.one(message)
                except Unusable as cause:
                    body, schema, unusable[at] = None, NO_SCHEMA, str(cause)
                if schema and (prefix := _before_payload(message, body)):
                    last_prefix, last_schema = prefix, schema
            bodies.append(body)
            schemas.append(schema)
        return Unframed(pa.chunked_array([bodies], pa.binary()), np.array(schemas), unusable)

    def _from_avro(self, message: bytes) -> tuple[bytes, int]:
        header = message[:HEADER_BYTES]
        if len(header) < HEADER_BYTES:
            raise Unusable("not valid Avro")
        try:
            if header not in self._avro:
                self._avro[header] = self._look_up(int.from_bytes(header[1:]))
            if (schema := self._avro[header]) is None:
                raise Unusable(UNKNOWN_AVRO_SCHEMA)
            return schema.reader.json(message), schema.number
        except (Unusable, LakefeedError):
            raise
        except Exception:  # fastavro raises whatever the bytes lead it into
            raise Unusable("not valid Avro") from None

    def _look_up(self, schema_id: int) -> _AvroSchema | None:
        if not (text := self._lookup(schema_id)):
            return None
        reader = AvroReader(text)
        return _AvroSchema(reader, self._number(lambda: reader.connect_schema))

    def _number_wrapped_schema(self, text: bytes) -> int:
        return self._number(lambda: msgspec.json.decode(text))

    def _number(self, read_schema: Callable[[], ConnectSchema]) -> int:
        """The schema's index in `fields`, to which it is added if it is new."""
        try:
            fields = row_fields(read_schema())
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise Unusable("not a Kafka Connect schema") from None
        if fields not in self.fields:
            self.fields.append(fields)
        return self.fields.index(fields)


def _none_framed(messages: pa.ChunkedArray) -> bool:
    if all_start_with(messages, ENVELOPE_START):
        return True
    return not any(_AVRO_MAGIC in chunk or b'"payload"' in chunk for chunk in joined_chunks(messages))


def _first_present(messages: pa.ChunkedArray) -> bytes:
    present = np.flatnonzero(messages.is_valid().to_numpy())
    return bytes(messages[present[0]].as_py()) if len(present) else b""


def _before_payload(message: bytes, body: bytes | None) -> bytes | None:
    """All that comes before the body, if the message is a wrapper that ends with its payload."""
    if body and message.startswith(_WRAPPER_START) and message.endswith(b'"payload":%b}' % body):
        return message[: -len(body) - 1]
    return None
