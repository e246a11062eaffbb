"""Takes the converter's framing off keys and values: the JSON schema wrapper, or Avro."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.formats.avro import HEADER_BYTES, AvroReader
from lakefeed.debezium.formats.screening import MALFORMED, blocks
from lakefeed.debezium.schemas import ConnectSchema, row_fields
from lakefeed.errors import LakefeedError

# Returns a registered schema's text, or None if the registry has no such id.
SchemaLookup = Callable[[int], str | None]

NO_SCHEMA = 0
ENVELOPE = b'{"before":'
MANY = 1000  # Avro messages that are worth decoding together
_AVRO_BLOCK, _AVRO_THREADS = 8192, 2
_WRAPPER = b'{"schema":'
_REMEMBERED_WRAPPERS = 32
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_WRAPPED = re.compile(rb'\s*\{\s*"(schema|payload)"')


class Unusable(Exception):
    """A record that belongs in dead letters. The cause groups them, so it holds nothing of the record."""


def members(body: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """The members of a JSON object, each with its text untouched."""
    try:
        return _OBJECT.decode(body)
    except msgspec.ValidationError:
        raise Unusable("not a JSON object") from None
    except RecursionError:
        raise Unusable("nested too deeply") from None
    except ValueError:
        raise Unusable(MALFORMED) from None


def all_start(messages: pa.ChunkedArray, start: bytes) -> bool:
    return bool(pc.all(pc.starts_with(messages, start), min_count=0).as_py())


def _all_bare(messages: pa.ChunkedArray) -> bool:
    if all_start(messages, ENVELOPE):
        return True
    return not any(b"\0" in block or b'"payload"' in block for block in blocks(messages))


@dataclass
class Unframed:
    bodies: pa.ChunkedArray
    schemas: np.ndarray  # indexes into `Unframer.fields`
    unusable: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of_schema(cls, bodies: pa.ChunkedArray, schema: int = NO_SCHEMA) -> "Unframed":
        return cls(bodies, np.full(len(bodies), schema))

    def some(self, index: list[int]) -> pa.Array:
        """`index` must ascend."""
        wanted = np.zeros(len(self.bodies), bool)
        wanted[index] = True
        return self.bodies.filter(wanted).combine_chunks()

    def body(self, at: int) -> bytes:
        return bytes(self.bodies[at].as_py() or b"")


class Unframer:
    def __init__(self, lookup: SchemaLookup, before_image: bool = True) -> None:
        """Without `before_image`, an update may lose its `before`."""
        self._before_image = before_image
        self.fields: list[list[ConnectSchema]] = [[]]
        self._lookup = lookup
        self._wrapped_schema = lru_cache(_REMEMBERED_WRAPPERS)(
            lambda text: self._remember(lambda: msgspec.json.decode(text))
        )
        self._avro: dict[bytes, tuple[AvroReader, int] | None] = {}

    def unframe(self, messages: pa.ChunkedArray) -> Unframed:
        if (first := _first(messages)).startswith(b"\0"):
            with suppress(Unusable):
                self._from_avro(first)  # asks the registry
        return self.alike(messages) or self._each(messages.to_pylist())

    def alike(self, messages: pa.ChunkedArray) -> Unframed | None:
        """Many times faster, for sound messages of one schema or none. It asks no registry, and runs on any thread."""
        first = _first(messages)
        if first.startswith(b"\0"):
            return self._alike_avro(messages, first[:HEADER_BYTES])
        if not first.startswith(_WRAPPER):
            return Unframed.of_schema(messages) if _all_bare(messages) else None
        try:
            body, schema = self.one(first)
        except Unusable:
            return None
        wrapper = _wrapper(first, body) if schema else None
        if wrapper and all_start(messages, wrapper) and pc.all(pc.ends_with(messages, b"}}")).as_py():
            return Unframed.of_schema(pc.binary_slice(messages, len(wrapper), -1), schema)
        return None

    def _alike_avro(self, messages: pa.ChunkedArray, header: bytes) -> Unframed | None:
        if len(messages) < MANY or (known := self._avro.get(header)) is None:
            return None
        from lakefeed.debezium.formats.avro_batches import as_json

        def decode(start: int) -> pa.Array | None:
            block = messages[start : start + _AVRO_BLOCK].combine_chunks()
            present = block.is_valid().to_numpy(zero_copy_only=False)
            bodies = as_json(known[0].bare, header, block.drop_null(), self._before_image) if present.any() else block
            return None if bodies is None else bodies.take(pa.array(present.cumsum() - 1, mask=~present))

        with ThreadPoolExecutor(_AVRO_THREADS) as pool:
            parts = list(pool.map(decode, range(0, len(messages), _AVRO_BLOCK)))
        return None if any(part is None for part in parts) else Unframed.of_schema(pa.chunked_array(parts), known[1])

    def _each(self, messages: list[bytes | None]) -> Unframed:
        bodies: list[bytes | None] = []
        schemas, unusable = [], {}
        # The schema is most of a message and rarely changes, so it is compared and not parsed.
        wrapper, wrapped_schema = _WRAPPER + b"\0", NO_SCHEMA
        for message in messages:
            if message is None:
                body, schema = None, NO_SCHEMA
            elif message.startswith(wrapper) and message.endswith(b"}}"):
                body, schema = message[len(wrapper) : -1], wrapped_schema
            else:
                try:
                    body, schema = self.one(message)
                except Unusable as cause:
                    body, schema, unusable[len(bodies)] = None, NO_SCHEMA, str(cause)
                if schema and (found := _wrapper(message, body)):
                    wrapper, wrapped_schema = found, schema
            bodies.append(body)
            schemas.append(schema)
        return Unframed(pa.chunked_array([bodies], pa.binary()), np.array(schemas), unusable)

    def one(self, message: bytes) -> tuple[bytes | None, int]:
        if message.startswith(b"\0"):
            return self._from_avro(message)
        if not _WRAPPED.match(message):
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

    def _from_avro(self, message: bytes) -> tuple[bytes, int]:
        header = message[:HEADER_BYTES]
        if len(header) < HEADER_BYTES:
            raise Unusable("not valid Avro")
        try:
            if header not in self._avro:
                text = self._lookup(int.from_bytes(header[1:]))
                reader = AvroReader(text) if text else None
                self._avro[header] = (reader, self._remember(lambda: reader.schema)) if reader else None
            if (known := self._avro[header]) is None:
                raise Unusable("Avro schema not in the registry")
            return known[0].json(message), known[1]
        except (Unusable, LakefeedError):
            raise
        except Exception:  # fastavro raises whatever the bytes lead it into
            raise Unusable("not valid Avro") from None

    def _remember(self, schema: Callable[[], ConnectSchema]) -> int:
        try:
            fields = row_fields(schema())
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise Unusable("not a Kafka Connect schema") from None
        if fields not in self.fields:
            self.fields.append(fields)
        return self.fields.index(fields)


def _first(messages: pa.ChunkedArray) -> bytes:
    present = np.flatnonzero(messages.is_valid().to_numpy())
    return bytes(messages[present[0]].as_py()) if len(present) else b""


def _wrapper(message: bytes, body: bytes | None) -> bytes | None:
    """What comes before the payload, if only a brace comes after it."""
    wrapped = body and message.startswith(_WRAPPER) and message.endswith(b'"payload":%b}' % body)
    return message[: -len(body) - 1] if body and wrapped else None
