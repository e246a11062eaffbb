"""Finds the schema that a frame names, and the reader for its encoding."""

from collections.abc import Callable
from importlib.util import find_spec

from lakefeed.debezium.formats.encodings.avro import AvroReader
from lakefeed.debezium.formats.encodings.base import Doubts, PayloadReader
from lakefeed.debezium.formats.encodings.json_payloads import JsonReader
from lakefeed.debezium.formats.unsupported import UnsupportedFormat
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.kafka.registry.base import RegisteredSchema, SchemaId

_WHICH_IDS = (
    "It is the converter's `apicurio.registry.use-id`. If that is not set, it is `global` with Apicurio's converters "
    "2.x, and `content` with 3.x and with Confluent's."
)


class Candidates:
    """The schemas that one id may stand for. Where Apicurio has two, the payloads must show which is meant."""

    def __init__(self, id: SchemaId, schemas: list[RegisteredSchema]) -> None:
        self._id = id
        self._readers: list[tuple[RegisteredSchema, PayloadReader]] = []
        refusals = []
        for schema in schemas:
            try:
                self._readers.append((schema, _reader(schema, id)))
            except TableStopped as refusal:
                refusals += [] if schema.is_ruled_out else [refusal]
        if refusals and len(refusals) < sum(not schema.is_ruled_out for schema in schemas):
            raise self._in_doubt()
        if refusals:
            raise refusals[0]
        self.encoding = next((own.name for schema, own in self._readers if not schema.is_ruled_out), None)

    def reader_of(self, payload: bytes) -> PayloadReader | None:
        """None if the payload fits no schema. Raises `TableStopped` if it is not certain which one it has."""
        fitting, refusals = [], []
        for schema, reader in self._readers:
            try:
                if (body := _read(reader, payload)) is not None:
                    fitting.append((schema, reader, body))
            except TableStopped as refusal:
                refusals += [] if schema.is_ruled_out else [refusal]
        allowed = [(reader, body) for schema, reader, body in fitting if not schema.is_ruled_out]
        if allowed:
            reader, body = allowed[0]
            if any((own.connect_schema, read) != (reader.connect_schema, body) for own, read in allowed[1:]):
                raise self._in_doubt()
            return reader
        if fitting:
            ids = fitting[0][0].ids
            raise TableStopped(
                f"A record's schema id {self._id.value} fits it only as one of Apicurio's {ids} ids.",
                f"Set `schema_registry.ids: {ids}`. {_WHICH_IDS} If rows were read under the other setting, load "
                "their tables anew with `lakefeed snapshot`.",
            )
        if refusals:
            raise refusals[0]
        return None

    def _in_doubt(self) -> TableStopped:
        return TableStopped(
            f"Apicurio has one schema under the global id {self._id.value} and another under that content id, and "
            "the records do not say which they mean.",
            f"Set `schema_registry.ids` to `global` or `content`. {_WHICH_IDS}",
        )


def _read(reader: PayloadReader, payload: bytes) -> bytes | None:
    try:
        reader.require_fit(payload)
        return reader.json(payload, Doubts())
    except LakefeedError:
        raise
    except Exception:  # The libraries raise whatever the bytes lead them into.
        return None


def _protobuf_reader(schema: RegisteredSchema, id: SchemaId) -> PayloadReader:
    if not (find_spec("google") and find_spec("google.protobuf")):
        raise TableStopped(
            "The records are Protobuf, whose library is not installed.", "Install it: pip install 'lakefeed[protobuf]'"
        )
    from lakefeed.debezium.formats.encodings.protobuf import ProtobufReader  # noqa: PLC0415 (needs that extra)

    return ProtobufReader(schema, id)


_READERS: dict[str, Callable[[RegisteredSchema, SchemaId], PayloadReader]] = {
    "AVRO": lambda schema, _: AvroReader(schema),
    "JSON": lambda schema, _: JsonReader(schema),
    "CONNECT": lambda schema, _: JsonReader(schema),
    "PROTOBUF": _protobuf_reader,
}


def _reader(schema: RegisteredSchema, id: SchemaId) -> PayloadReader:
    if schema.is_encrypted:
        raise UnsupportedFormat(
            f"encrypted by a rule of schema {id.value}",
            "Remove the rule; a table's `mask` keeps values out of the lake.",
        )
    if schema.encoding not in _READERS:
        raise UnsupportedFormat(f"of the schema type {schema.encoding[:40]}")
    try:
        return _READERS[schema.encoding](schema, id)
    except LakefeedError:
        raise
    except Exception as error:  # The registry gave this text, so it is no damage of one record.
        raise UnsupportedFormat(f"of schema {id.value} ({schema.encoding}; {type(error).__name__})") from error
