"""Protobuf, as the converters of Confluent and AWS Glue write it. It needs the `protobuf` extra.

Its schemas lose the names of Debezium's types, so rows are untyped. A field that holds zero is left out of a message,
and so is one that holds NULL, unless the schema marks it as optional or wraps it. No array is marked.
"""

import base64
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

import msgspec
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from lakefeed.debezium.formats.encodings.avro import spell_non_finite
from lakefeed.debezium.formats.encodings.base import UNTYPED, Doubts, PayloadReader
from lakefeed.debezium.formats.encodings.proto_files import ProtoField, read_proto
from lakefeed.debezium.formats.unsupported import UnsupportedFormat
from lakefeed.kafka.registry.base import RegisteredSchema, SchemaId

_WRAPPERS = {
    f"google.protobuf.{name}Value": name.lower()
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}
_DECIMAL, _GLUES_DECIMAL = "confluent.type.Decimal", "additionalTypes.Decimal"
_DATE, _TIME, _TIMESTAMP = "google.type.Date", "google.type.TimeOfDay", "google.protobuf.Timestamp"
# The types that a schema imports without the registry having them, each with its fields from number 1 on.
_BUILT_IN = {name: {"value": type} for name, type in _WRAPPERS.items()} | {
    _DECIMAL: {"value": "bytes", "precision": "uint32", "scale": "int32"},
    _DATE: {"year": "int32", "month": "int32", "day": "int32"},
    _TIME: {"hours": "int32", "minutes": "int32", "seconds": "int32", "nanos": "int32"},
    _TIMESTAMP: {"seconds": "int64", "nanos": "int32"},
}
_INTEGERS = ("int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64")
_ZEROS = dict.fromkeys(_INTEGERS, 0) | {"double": 0.0, "float": 0.0, "bool": False, "string": "", "bytes": ""}
_EPOCH = date(1970, 1, 1).toordinal()


def _decimal(own: Any) -> msgspec.Raw:
    """A JSON number, so that its scale does not hang on the table's definition."""
    sign, digits, _ = Decimal(int.from_bytes(own.f1, signed=True)).as_tuple()
    return msgspec.Raw(f"{Decimal((sign, digits, -own.f3)):f}".encode())


# Fields are named f1, f2 and so on, by their numbers.
_TO_JSON: dict[str, Callable[[Any], Any]] = {
    "string": bytes.decode,
    "bytes": lambda own: base64.b64encode(own).decode(),
    "float": spell_non_finite,
    "double": spell_non_finite,
    _DECIMAL: _decimal,
    _DATE: lambda own: date(own.f1, own.f2, own.f3).toordinal() - _EPOCH,
    _TIME: lambda own: ((own.f1 * 60 + own.f2) * 60 + own.f3) * 1000 + own.f4 // 1_000_000,
    _TIMESTAMP: lambda own: own.f1 * 1000 + own.f2 // 1_000_000,
}


class ProtobufReader(PayloadReader):
    name = "Protobuf"
    connect_schema = UNTYPED

    def __init__(self, registered: RegisteredSchema, id: SchemaId) -> None:
        self._file, self._id = read_proto(registered.text), id
        files = [*(read_proto(text) for name, text in registered.references if not _is_built_in(name)), self._file]
        self._enums = {name: values for file in files for name, values in file.enums.items()}
        self._messages = {name: fields for file in files for name, fields in file.messages.items()}
        for name, fields in _BUILT_IN.items():
            self._messages[name] = [ProtoField(own, at, type) for at, (own, type) in enumerate(fields.items(), 1)]
        for name, own_fields in self._messages.items():
            for field in own_fields:
                field.type = self._full_type(field.type, name)
        self._classes = self._message_classes()
        fields_of_all = [field for own_fields in self._messages.values() for field in own_fields]
        self._marks_nulls = any(field.is_optional or field.type in _WRAPPERS for field in fields_of_all)

    def json(self, payload: bytes, doubts: Doubts) -> bytes:
        type, start = self._type_of(payload)
        message = self._classes[type].FromString(payload[start:])
        size = message.ByteSize()
        message.DiscardUnknownFields()
        if message.ByteSize() != size:
            raise ValueError("it has fields of another schema")
        value = self._value(message, type)
        fields = {field.name: field for field in self._messages[type]}
        if {"after", "source", "op"} <= fields.keys() and fields["source"].type in self._messages:
            doubts.nulls_are_zeros |= not self._marks_nulls  # An envelope always has fields that may be null.
            if isinstance(value["after"], dict):  # It may also be text that a `Reshaper` reads.
                self._note_doubts(value["after"], fields["after"].type, doubts)
        elif type not in _BUILT_IN:
            self._note_doubts(value, type, doubts)
        return msgspec.json.encode(value)

    def require_fit(self, payload: bytes) -> None:
        names_its_type = len(payload) > 2 and payload[1] == 0x0A and payload[0] == payload[2] + 2
        if self._id.kind not in ("guid", "glue") and (self._id.kind != "short" or names_its_type):
            raise UnsupportedFormat("Protobuf from Apicurio's converter")

    def _type_of(self, payload: bytes) -> tuple[str, int]:
        """The message's type, which the payload starts with, and where the message starts."""
        number, at = _varint(payload, 0)
        if self._id.kind == "glue":
            return sorted(self._file.messages)[number], at
        # Confluent gives the length of a path through the nested types, and then its steps. Each is doubled.
        if not number:
            return next(iter(self._file.messages)), at
        type = self._file.package
        for _ in range(number // 2):
            index, at = _varint(payload, at)
            type = self._file.nested_in(type)[index // 2]
        return type, at

    def _value(self, value: Any, type: str) -> Any:
        if to_json := _TO_JSON.get(type):
            return to_json(value)
        if type in _ZEROS:
            return value
        if type in _WRAPPERS:
            return self._value(value.f1, _WRAPPERS[type])
        if type in self._enums:
            return self._enums[type][value]
        present = {field.number: own for field, own in value.ListFields()}
        return {field.name: self._member(present.get(field.number), field) for field in self._messages[type]}

    def _member(self, value: Any, field: ProtoField) -> Any:
        if field.is_repeated:
            items = [self._value(item, field.type) for item in value or ()]
            if not self._is_map_entry(field.type):
                return items
            pairs = [(item["key"], item["value"]) for item in items]
            return dict(pairs) if self._messages[field.type][0].type == "string" else pairs
        if value is not None:
            return self._value(value, field.type)
        if field.is_optional or field.type in self._messages:
            return None
        return self._enums[field.type][0] if field.type in self._enums else _ZEROS[field.type]

    def _is_map_entry(self, type: str) -> bool:
        return type.endswith("Entry") and [field.name for field in self._messages.get(type, ())] == ["key", "value"]

    def _note_doubts(self, row: dict[str, Any], type: str, doubts: Doubts) -> None:
        for field in self._messages[type]:
            if field.type in (_TIME, _TIMESTAMP):
                doubts.in_millis.add(field.name)
            if row[field.name]:
                continue
            if field.is_repeated:
                doubts.null_or_empty.add(field.name)
            elif not self._marks_nulls and field.type in _ZEROS:
                doubts.null_or_zero.add(field.name)

    def _full_type(self, type: str, scope: str) -> str:
        if type in _ZEROS:
            return type
        scopes = [] if type.startswith(".") else scope.split(".")
        names = (".".join([*scopes[:size], type.lstrip(".")]) for size in range(len(scopes), -1, -1))
        found = next((name for name in names if name in self._messages or name in self._enums), type.lstrip("."))
        if found == _GLUES_DECIMAL:  # Its whole part has 64 bits, and its fraction 32.
            raise UnsupportedFormat("Protobuf with AWS Glue's inexact decimals", "Set `decimal.handling.mode=string`.")
        if found not in self._messages and found not in self._enums:
            raise UnsupportedFormat(f"Protobuf with the type {found[:80]}")
        return found

    def _message_classes(self) -> dict[str, Any]:
        """As proto2, which shows whether a field was sent, and with names that cannot clash."""
        file, plain = FileDescriptorProto(name="schema"), {name: f"M{at}" for at, name in enumerate(self._messages)}
        for name, fields in self._messages.items():
            message = file.message_type.add(name=plain[name])
            for field in fields:
                own = message.field.add(name=f"f{field.number}", number=field.number)
                own.label = own.LABEL_REPEATED if field.is_repeated else own.LABEL_OPTIONAL
                if field.type in plain:
                    own.type, own.type_name = own.TYPE_MESSAGE, f".{plain[field.type]}"
                else:
                    scalar = "int32" if field.type in self._enums else field.type.replace("string", "bytes")
                    own.type = FieldDescriptorProto.Type.Value(f"TYPE_{scalar.upper()}")
        types = DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
        return {name: GetMessageClass(types[own]) for name, own in plain.items()}


def _is_built_in(file_name: str) -> bool:
    return file_name.startswith(("google/protobuf/", "confluent/"))


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    number = 0
    for count, byte in enumerate(data[at : at + 5]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise ValueError("no number")
