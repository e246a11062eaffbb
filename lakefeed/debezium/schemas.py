"""What a message's own schema says of its columns."""

import hashlib
import re
from typing import Any

import msgspec
from msgspec import Struct

from lakefeed.debezium.placeholders import Unmarked, unmarked_by_schema
from lakefeed.model.types import DATE_KINDS, DOCUMENT_COLUMN, Column, Kind, Type, Wire, decimal_type

ConnectSchema = dict[str, Any]

SHARD_FIELD = "__dbz__physicalTableIdentifier"
# The "declared" name of a column whose encoding is unknown starts with this.
UNKNOWN = "?"

_IMAGES = {"before", "after"}  # all that the schema of Flink CDC's envelopes lists
_MASK_PARAMETERS = {"masked", "truncateLength"}
_PRIMITIVES: dict[str, Kind] = {
    "boolean": "boolean",
    "int8": "int8",
    "int16": "int16",
    "int32": "int32",
    "int64": "int64",
    "float": "float",
    "float32": "float",
    "double": "double",
    "float64": "double",
    "string": "text",
}
MICROSECONDS = "interval in microseconds"  # what `declared` says of an interval that is sent as a number
DOCUMENT_SCHEMA = "lakefeed.Document"  # the name of the field's schema, in the rows that are made of documents
_DEBEZIUM, _CONNECT = "io.debezium.", "org.apache.kafka.connect.data."
_NAMED: dict[str, tuple[Kind, Wire]] = {
    _CONNECT + "Date": ("date", "days"),
    _CONNECT + "Time": ("time", "millis"),
    _CONNECT + "Timestamp": ("datetime", "millis"),
    _DEBEZIUM + "time.Date": ("date", "days"),
    _DEBEZIUM + "time.IsoDate": ("date", "plain"),
    _DEBEZIUM + "time.Time": ("time", "millis"),
    _DEBEZIUM + "time.MicroTime": ("time", "micros"),
    _DEBEZIUM + "time.NanoTime": ("time", "nanos"),
    _DEBEZIUM + "time.IsoTime": ("time", "clock"),
    _DEBEZIUM + "time.Timestamp": ("datetime", "millis"),
    _DEBEZIUM + "time.MicroTimestamp": ("datetime", "micros"),
    _DEBEZIUM + "time.NanoTimestamp": ("datetime", "nanos"),
    _DEBEZIUM + "time.IsoTimestamp": ("datetime", "plain"),
    _DEBEZIUM + "time.ZonedTimestamp": ("instant", "plain"),
    _DEBEZIUM + "time.Year": ("int32", "plain"),
    _DEBEZIUM + "time.MicroDuration": ("text", "plain"),
    _DEBEZIUM + "time.NanoDuration": ("text", "plain"),
    _DEBEZIUM + "data.VariableScaleDecimal": ("numeric", "variable"),
    _DEBEZIUM + "data.geometry.Geometry": ("text", "geometry"),
    _DEBEZIUM + "data.geometry.Geography": ("text", "geometry"),
    _DEBEZIUM + "data.geometry.Point": ("text", "geometry"),
}


class SourceType(Struct, frozen=True, array_like=True):
    """A column's type in the database's words, from `column.propagate.source.type`."""

    name: str
    length: int | None
    scale: int | None


class Schema(Struct, frozen=True, omit_defaults=True):
    """The layout of some rows of a raw table. JSON without a schema shows the names and no more."""

    names: tuple[str, ...]
    key: tuple[str, ...]
    columns: tuple[Column, ...] = ()
    source_types: tuple[tuple[str, SourceType], ...] = ()
    key_only: bool = False  # a delete that carried no row
    loaded: bool = False  # written by lakefeed, so the types are final
    hidden: tuple[tuple[str, str], ...] = ()  # what the table's `mask` did to which field
    unproven: bool = False  # of a load without rows, which does not show that `hidden` has its paths spelt right
    masked: tuple[str, ...] = ()  # fields that the connector masks, hashes or truncates
    unmarked: tuple[tuple[str, Unmarked], ...] = ()  # fields whose unchanged TOAST values may arrive as null
    implied_settings: tuple[tuple[str, str], ...] = ()  # by the version of the connector that sent the rows

    @property
    def id(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]


def row_fields(schema: ConnectSchema) -> list[ConnectSchema]:
    """The fields of the row in an envelope's schema, or of a flattened record or key."""
    fields: list[ConnectSchema] = schema.get("fields", [])
    by_name = {field["field"]: field for field in fields}
    if by_name.get("after", {}).get("type") == "struct" and ("op" in by_name or by_name.keys() == _IMAGES):
        return list(by_name["after"]["fields"])
    return fields


def described(names: tuple[str, ...], key: tuple[str, ...], fields: list[ConnectSchema], key_only: bool) -> Schema:
    """The schema of rows with these `names`. Other `fields`, such as those that flattening adds, are left out."""
    fields = [field for field in fields if field["field"] in names]
    source_types = tuple((field["field"], found) for field in fields if (found := _source_type(field)))
    masked = tuple(field["field"] for field in fields if _MASK_PARAMETERS.intersection(field.get("parameters") or ()))
    unmarked = tuple((field["field"], how) for field in fields if (how := unmarked_by_schema(field)))
    return Schema(
        names=names,
        key=key,
        columns=tuple(map(_column, fields)),
        source_types=source_types,
        key_only=key_only,
        masked=masked,
        unmarked=unmarked,
    )


def unescape(name: str, settings: dict[str, str]) -> str:
    """The database's name for a field, where the connector has escaped it for Avro."""
    if settings.get("field.name.adjustment.mode") != "avro_unicode":
        return name
    units = re.sub(r"_u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), name)
    return units.encode("utf-16", "surrogatepass").decode("utf-16")


def _column(field: ConnectSchema) -> Column:
    element = field["items"] if field["type"] == "array" else field
    type, wire = _scalar(element)
    if element is not field:
        type, wire = (Type("text"), "json") if wire == "json" else (Type("array", item=type), wire)
    name = element.get("name") or ""
    known = name in _NAMED or wire != "plain" or type.element.kind == "text" or not name.startswith(_DEBEZIUM)
    declared = "" if known else UNKNOWN + name
    if name.endswith(".MicroDuration"):
        declared = MICROSECONDS
    if name == DOCUMENT_SCHEMA:
        declared = DOCUMENT_COLUMN.declared
    default = field.get("default")
    # Debezium reports now() as the epoch, gen_random_uuid() as zeros.
    computed = default is not None and (
        (type.kind in DATE_KINDS and (default == 0 or str(default).startswith("1970-01-01T00:00:00")))
        or default == "00000000-0000-0000-0000-000000000000"
    )
    return Column(
        field["field"],
        type,
        wire,
        nullable=bool(field.get("optional", True)),
        default=None if default is None or computed else msgspec.json.encode(default).decode(),
        computed_default=computed,
        declared=declared,
        wire_scale=int(element["parameters"]["scale"]) if wire == "unscaled" else None,
    )


def _scalar(field: ConnectSchema) -> tuple[Type, Wire]:
    name, parameters = field.get("name"), field.get("parameters") or {}
    if name in _NAMED:
        kind, wire = _NAMED[name]
        return Type(kind), wire
    if name == _CONNECT + "Decimal":
        scale = int(parameters["scale"])
        # Only PostgreSQL's money and MySQL's unsigned BIGINT come without a precision.
        return decimal_type(int(parameters.get("connect.decimal.precision", 19 if scale else 20)), scale), "unscaled"
    if name == _DEBEZIUM + "data.Bits":
        length = int(parameters["length"])
        return Type("binary", length if length < 1 << 30 else None), "bits"
    if field["type"] == "bytes":
        return Type("binary"), "base64"
    if field["type"] in _PRIMITIVES:
        return Type(_PRIMITIVES[field["type"]]), "plain"
    return Type("text"), "json"


def _source_type(field: ConnectSchema) -> SourceType | None:
    parameters = field.get("parameters") or {}
    name, length, scale = (parameters.get(f"__debezium.source.column.{part}") for part in ("type", "length", "scale"))
    return name and SourceType(name, length and int(length), scale and int(scale))
