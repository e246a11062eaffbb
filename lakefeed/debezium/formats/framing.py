"""Takes the converter's framing off keys and values, which leaves plain JSON.

The framing is either the JSON converter's wrapper, `{"schema":…,"payload":…}`, or a frame with the id of a registered
schema. What is left of a message is called its body.
"""

import re
from collections.abc import Callable, Collection, Sequence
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

from lakefeed.debezium.formats.encodings.avro import AvroReader
from lakefeed.debezium.formats.encodings.base import Defaults, Doubts, PayloadReader
from lakefeed.debezium.formats.encodings.json_payloads import JsonReader
from lakefeed.debezium.formats.frames import ID_HEADERS, MAGIC_BYTES, Part, frame_of, id_headers
from lakefeed.debezium.formats.frames.base import Frame
from lakefeed.debezium.formats.registered import Candidates
from lakefeed.debezium.formats.screening import MALFORMED, TOO_DEEP, TOO_LARGE, joined_chunks
from lakefeed.debezium.schemas import ConnectSchema, row_fields
from lakefeed.errors import LakefeedError
from lakefeed.kafka.records import Headers, Record
from lakefeed.kafka.registry.base import RegisteredSchema, SchemaId

# Returns the schemas that an id may stand for, and none if the registry has no such id.
SchemaLookup = Callable[[SchemaId], list[RegisteredSchema]]
# Given the members of an envelope's `source`, names those of the envelope and of `source` that may be left out.
# `before` among them means that it is read only of a delete.
UnreadMembers = Callable[[Collection[str]], Collection[str]]

UNKNOWN_SCHEMA = "schema not in the registry"
BAD_FRAME = "its schema id or compression is damaged"
NOT_VALID = "not valid "  # and the name of the encoding
NO_SCHEMA = 0
ENVELOPE_START = b'{"before":'
BULK_AVRO_MESSAGES = 1000  # Fewer are not worth decoding together.

_HAS_AVRO_EXTRA = find_spec("polars") is not None
_AVRO_BLOCK_MESSAGES, _AVRO_THREADS = 8192, 2
_WRAPPER_START = b'{"schema":'
_MAY_BE_WRAPPED = re.compile(rb'\s*\{\s*"(schema|payload)"')
_CACHED_WRAPPERS = 32
_LONGEST_MESSAGE = (1 << 31) - 1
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


class _Registered(NamedTuple):
    reader: PayloadReader
    number: int  # an index into `Unframer.fields`


class Unframer:
    def __init__(
        self, lookup: SchemaLookup, max_size: int = _LONGEST_MESSAGE, unread_members: UnreadMembers = lambda _: ()
    ) -> None:
        """`max_size` is that of a payload once it is inflated."""
        self.fields: list[list[ConnectSchema]] = [[]]  # the row's fields in each schema seen, after those of NO_SCHEMA
        self.doubts = Doubts()  # of the messages so far
        self.defaults_for_null: dict[SchemaId, Defaults] = {}  # of the schemas so far that have any
        self._lookup, self._max_size, self._unread_members = lookup, max_size, unread_members
        self._wrapped_schema = lru_cache(_CACHED_WRAPPERS)(self._number_wrapped_schema)
        self._candidates: dict[SchemaId, Candidates | None] = {}  # None if the registry lacks it
        self._registered: dict[SchemaId, _Registered] = {}  # those that a message has fitted

    def unframe(self, messages: pa.ChunkedArray, headers: Sequence[Headers], part: Part) -> Unframed:
        """`headers` are those of each message's record."""
        # A registry's replica may have been behind, so one answer does not condemn the records of later batches.
        self._candidates = {id: own for id, own in self._candidates.items() if own}
        if len(present := _present(messages)):
            with suppress(Unusable):  # This asks the registry, which `unframe_alike` does not.
                self.one(messages[present[0]].as_py(), headers[present[0]], part)
        return self.unframe_alike(messages, headers, part) or self._unframe_each(messages.to_pylist(), headers, part)

    def unframe_alike(self, messages: pa.ChunkedArray, headers: Sequence[Headers], part: Part) -> Unframed | None:
        """Many times faster, but gives None unless the messages are sound and have one schema, or none.

        It asks no registry, and may run on any thread.
        """
        if not len(present := _present(messages)):
            return Unframed.of_schema(messages)
        first, first_headers = messages[present[0]].as_py(), headers[present[0]]
        try:
            frame = frame_of(first, first_headers, part)
        except (ValueError, LakefeedError):
            return None
        if frame:
            own = id_headers(first_headers, part)
            if own and not all(id_headers(headers[at], part) == own for at in present.tolist()):
                return None
            return self._registered_in_bulk(messages, frame)
        if not first.startswith(_WRAPPER_START):
            is_plain = not id_headers(headers[present[-1]], part) and _none_framed(messages, headers, part)
            return Unframed.of_schema(messages) if is_plain else None
        try:
            body, schema = self.one(first)
        except Unusable:
            return None
        prefix = _before_payload(first, body) if schema else None
        if prefix and all_start_with(messages, prefix) and pc.all(pc.ends_with(messages, b"}}")).as_py():
            return Unframed.of_schema(pc.binary_slice(messages, len(prefix), -1), schema)
        return None

    def key_of(self, record: Record) -> tuple[bytes | None, int]:
        return self.one(record.key() or b"", record.headers() if record.key() is not None else None, "key")

    def value_of(self, record: Record) -> tuple[bytes | None, int]:
        return self.one(record.value() or b"", record.headers() if record.value() is not None else None, "value")

    def one(self, message: bytes, headers: Headers = None, part: Part = "value") -> tuple[bytes | None, int]:
        """A message's body, and its schema as an index into `fields`. Raises `Unusable`."""
        try:
            frame = frame_of(message, headers, part)
        except ValueError:
            raise Unusable(BAD_FRAME) from None
        if frame:
            return self._from_frame(frame)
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

    def format_of(self, record: Record) -> tuple[str, str] | None:
        """The kind of id and the encoding of a value that was read, if it has a registered schema."""
        id = self.id_of(record)
        return (id.kind, self._registered[id].reader.name) if id in self._registered else None

    def id_of(self, record: Record) -> SchemaId | None:
        """Of its value's schema."""
        with suppress(ValueError):
            if frame := frame_of(record.value() or b"", record.headers(), "value"):
                return frame.id
        return None

    def _registered_in_bulk(self, messages: pa.ChunkedArray, first: Frame) -> Unframed | None:
        if not (first.around and (schema := self._registered.get(first.id))):
            return None
        prefix, suffix = first.around
        if isinstance(schema.reader, AvroReader):
            bodies = self._avro_in_bulk(messages, schema.reader, prefix)
            return None if bodies is None else Unframed.of_schema(bodies, schema.number)
        is_json = isinstance(schema.reader, JsonReader)
        if (
            is_json
            and all_start_with(messages, prefix + b"{")
            and pc.all(pc.ends_with(messages, b"}" + suffix)).as_py()
        ):
            end = -len(suffix) or _LONGEST_MESSAGE
            return Unframed.of_schema(pc.binary_slice(messages, len(prefix), end), schema.number)
        return None

    def _avro_in_bulk(self, messages: pa.ChunkedArray, reader: AvroReader, prefix: bytes) -> pa.ChunkedArray | None:
        if not _HAS_AVRO_EXTRA or len(messages) < BULK_AVRO_MESSAGES:
            return None
        from lakefeed.debezium.formats.encodings.avro_batches import as_json  # noqa: PLC0415 (needs the `avro` extra)

        def decode(start: int) -> pa.Array | None:
            block = messages[start : start + _AVRO_BLOCK_MESSAGES].combine_chunks()
            present = block.is_valid().to_numpy(zero_copy_only=False)
            if not present.any():
                return block
            bodies = as_json(reader.plain_schema, prefix, block.drop_null(), self._unread_members)
            return None if bodies is None else bodies.take(pa.array(present.cumsum() - 1, mask=~present))

        with ThreadPoolExecutor(_AVRO_THREADS) as pool:
            blocks = list(pool.map(decode, range(0, len(messages), _AVRO_BLOCK_MESSAGES)))
        return None if any(block is None for block in blocks) else pa.chunked_array(blocks)

    def _unframe_each(self, messages: list[bytes | None], headers: Sequence[Headers], part: Part) -> Unframed:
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
                    body, schema = self.one(message, headers[at], part)
                except Unusable as cause:
                    body, schema, unusable[at] = None, NO_SCHEMA, str(cause)
                if schema and (prefix := _before_payload(message, body)):
                    last_prefix, last_schema = prefix, schema
            bodies.append(body)
            schemas.append(schema)
        return Unframed(pa.chunked_array([bodies], pa.binary()), np.array(schemas), unusable)

    def _from_frame(self, frame: Frame) -> tuple[bytes | None, int]:
        if len(frame.payload) > self._max_size:
            raise Unusable(TOO_LARGE)
        reader, number = self._registered.get(frame.id) or self._look_up(frame)
        try:
            body = reader.json(frame.payload, self.doubts)
        except LakefeedError:
            raise
        except Exception:  # The libraries raise whatever the bytes lead them into.
            raise Unusable(NOT_VALID + reader.name) from None
        return (None, NO_SCHEMA) if body == b"null" else (body, number)

    def _look_up(self, frame: Frame) -> _Registered:
        if frame.id not in self._candidates:
            schemas = self._lookup(frame.id)
            self._candidates[frame.id] = Candidates(frame.id, schemas) if schemas else None
        candidates = self._candidates[frame.id]
        if not (candidates and (reader := candidates.reader_of(frame.payload))):
            raise Unusable(NOT_VALID + candidates.encoding if candidates and candidates.encoding else UNKNOWN_SCHEMA)
        self._registered[frame.id] = _Registered(reader, self._number(lambda: reader.connect_schema))
        if reader.defaults_for_null:
            self.defaults_for_null[frame.id] = reader.defaults_for_null
        return self._registered[frame.id]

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


def is_binary(record: Record) -> bool:
    """Whether its key or value has a frame, in which a text may be spelt in any way."""
    starts_so = any(own.startswith(MAGIC_BYTES) for own in (record.key(), record.value()) if own)
    return starts_so or bool(id_headers(record.headers(), "key") or id_headers(record.headers(), "value"))


def _none_framed(messages: pa.ChunkedArray, headers: Sequence[Headers], part: Part) -> bool:
    """Not every header of JSON is looked at, which would be slow. JSON whose schema id is missed is read without it."""
    if all_start_with(messages, ENVELOPE_START):
        return True
    if not all_start_with(messages, b'{"'):
        if any(pc.any(pc.starts_with(messages, magic)).as_py() for magic in MAGIC_BYTES):
            return False
        if not ID_HEADERS[part].isdisjoint(name for own in headers if own for name, _ in own):
            return False
    return not any(b'"payload"' in chunk for chunk in joined_chunks(messages))


def _present(messages: pa.ChunkedArray) -> np.ndarray:
    return np.flatnonzero(messages.is_valid().to_numpy())


def _before_payload(message: bytes, body: bytes | None) -> bytes | None:
    """All that comes before the body, if the message is a wrapper that ends with its payload."""
    if body and message.startswith(_WRAPPER_START) and message.endswith(b'"payload":%b}' % body):
        return message[: -len(body) - 1]
    return None
