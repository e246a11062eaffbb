"""Takes the converter's framing off keys and values: the JSON schema wrapper, or Avro."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec

from lakefeed.debezium.avro import HEADER_BYTES, AvroReader
from lakefeed.debezium.schemas import ConnectSchema, row_fields
from lakefeed.errors import LakefeedError

# Returns a registered schema's text, or None if the registry has no such id.
SchemaLookup = Callable[[int], str | None]

NO_SCHEMA = 0
MANY = 1000  # Avro messages that are worth decoding together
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
        raise Unusable("not valid JSON") from None


def all_bare(messages: Sequence[bytes | None]) -> bool:
    """One search in place of one per message, for JSON that has no schemas."""

    def bare(text: bytes) -> bool:
        return b"\0" not in text and b'"payload"' not in text

    return bare(next(filter(None, messages), b"")) and bare(b"".join(filter(None, messages)))


@dataclass
class Unframed:
    bodies: list[bytes | None]
    schemas: list[int]  # indexes into `Unframer.fields`
    unusable: dict[int, str] = field(default_factory=dict)


class Unframer:
    def __init__(self, lookup: SchemaLookup, before_image: bool = True) -> None:
        """Without `before_image`, an update may lose its `before`."""
        self._before_image = before_image
        self.fields: list[list[ConnectSchema]] = [[]]
        self._lookup = lookup
        self._wrappers: dict[bytes, int] = {}
        self._avro: dict[bytes, tuple[AvroReader, int] | None] = {}

    def unframe(self, messages: Sequence[bytes | None]) -> Unframed:
        if len(messages) >= MANY and (together := self._avro_together(messages)):
            return together
        if all_bare(messages):
            return Unframed(list(messages), [NO_SCHEMA] * len(messages))
        result = Unframed([], [])
        bodies, schemas = result.bodies, result.schemas
        # The schema is most of a message and rarely changes, so it is compared and not parsed.
        wrapper, wrapped_schema, size = _WRAPPER + b"\0", NO_SCHEMA, 0
        for message in messages:
            if message is None:
                body, schema = None, NO_SCHEMA
            elif message.startswith(wrapper) and message.endswith(b"}}"):
                body, schema = message[size:-1], wrapped_schema
            else:
                try:
                    body, schema = self.one(message)
                except Unusable as cause:
                    body, schema = None, NO_SCHEMA
                    result.unusable[len(bodies)] = str(cause)
                if schema and body and message.startswith(_WRAPPER) and message.endswith(b'"payload":%b}' % body):
                    size = len(message) - len(body) - 1
                    wrapper, wrapped_schema = message[:size], schema
            bodies.append(body)
            schemas.append(schema)
        return result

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
        if schema not in self._wrappers:
            if len(self._wrappers) >= _REMEMBERED_WRAPPERS:
                self._wrappers.clear()
            self._wrappers[schema] = self._remember(lambda: msgspec.json.decode(schema))
        return body, self._wrappers[schema]

    def _avro_together(self, messages: Sequence[bytes | None]) -> Unframed | None:
        """Many times faster, for messages that share a schema and are all sound."""
        present = list(filter(None, messages))
        header = present[0][:HEADER_BYTES] if present else b""
        if not header.startswith(b"\0") or len(present) != len(messages) - messages.count(None):
            return None
        try:
            schema = self._from_avro(present[0])[1]
        except Unusable:
            return None
        from lakefeed.debezium.avro_batches import as_json

        known = self._avro[header]
        if known is None or (bodies := as_json(known[0].bare, header, present, self._before_image)) is None:
            return None
        decoded = iter(bodies)
        return Unframed([message and next(decoded) for message in messages], [schema] * len(messages))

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
