"""Which CQL type a column gets, and how its values become those of the type that the table has."""

import ipaddress
import json
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
from cassandra.util import Duration

from lakefeed.cassandra.cql import scalars
from lakefeed.cassandra.cql.types import CqlDeclared, CqlType
from lakefeed.model import values
from lakefeed.model.types import Column
from lakefeed.model.values import Convert
from lakefeed.replicate.targets.base import UnfitForTarget

DriverType = Any  # a class from cassandra.cqltypes

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
_PLAIN = {
    pa.bool_(): "boolean",
    pa.int8(): "tinyint",
    pa.int16(): "smallint",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.date32(): "date",
}
_EPOCH_DAY = 1 << 31  # the number that CQL gives to 1970-01-01
_MICROS_A_DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1)


class TypeMismatch(Exception):
    """No value of the column can be written as the table's type."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def cql_type(type: pa.DataType, declared: Column | None, name: str, user_types: dict[str, str], rounds: bool) -> str:
    """The CQL type of a new column. With `rounds`, timestamps may lose what is finer than a millisecond.

    `user_types` collects the user types that it needs, innermost first, with `name` as the stem of their names.
    """

    def inner(type: pa.DataType, suffix: str, declared: Column | None = None) -> str:
        return cql_type(type, declared, f"{name}_{suffix}", user_types, rounds)

    if isinstance(declared, CqlDeclared):
        return _as_at_source(declared.cql, user_types)
    # Frozen, since rows are written whole: a collection that is not leaves a tombstone at each write.
    if pa.types.is_map(type):
        return f"frozen<map<{inner(type.key_type, 'key')}, {inner(type.item_type, 'value')}>>"
    if values.is_list(type):
        return f"frozen<list<{inner(type.value_type, 'item', declared)}>>"
    if pa.types.is_struct(type):
        user_types[name] = ", ".join(
            f"{quoted(field.name)} {inner(field.type, str(at))}" for at, field in enumerate(type)
        )
        return f"frozen<{quoted(name)}>"
    if pa.types.is_timestamp(type):  # CQL's timestamp ends at milliseconds.
        fits = declared is not None and declared.digits is not None and declared.digits <= 3
        return "timestamp" if fits or rounds else "text"
    if pa.types.is_decimal(type) or (declared and declared.type.element.kind == "numeric"):
        return "decimal"
    if values.is_text(type):
        return declared.declared if declared and declared.declared in ("uuid", "timeuuid") else "text"
    return "blob" if values.is_binary(type) else _PLAIN.get(type, "text")


def _as_at_source(type: CqlType, user_types: dict[str, str]) -> str:
    items = [_as_at_source(item, user_types) for item in type.items]
    if type.label:
        user_types[type.label] = ", ".join(
            f"{quoted(name)} {item}" for name, item in zip(type.fields, items, strict=True)
        )
    return "bigint" if type.name == "counter" else str(type)  # a counter can be added to, but not set


def _unwrapped(type: DriverType) -> DriverType:
    """Without the wrappers for `frozen` and for a descending clustering order, which change no value."""
    while type.typename in ("frozen", "org.apache.cassandra.db.marshal.ReversedType"):
        type = type.subtypes[0]
    return type


def _has_fields(type: DriverType) -> bool:
    return type.typename == "tuple" or bool(getattr(type, "fieldnames", None))


def converter(type: pa.DataType, target: DriverType, rounds: bool) -> Convert:
    """Turns the lake's values into the driver's for the table's type. Raises TypeMismatch if none could fit."""
    target = _unwrapped(target)
    if _has_fields(target) or target.subtypes:
        return _nested(type, target, rounds)
    if getattr(target, "vector_size", 0) and values.is_list(type):
        element = converter(type.value_type, target.subtype, rounds)
        return lambda elements: [element(_non_null(value)) for value in elements]
    name = target.typename
    if name in ("text", "varchar"):
        return values.as_text(type)
    if pa.types.is_nested(type):
        raise TypeMismatch
    if name == "timestamp" and pa.types.is_timestamp(type):
        return (lambda micros: micros // 1000) if rounds else _whole_millis
    if name == "date" and pa.types.is_date32(type):
        return lambda days: days + _EPOCH_DAY
    if name == "time" and type == pa.int64():
        return _time_of_day
    if name in _INTEGER_BITS and pa.types.is_integer(type) and type.bit_width <= _INTEGER_BITS[name]:
        return values.same
    if name == "bigint" and pa.types.is_timestamp(type):
        return values.same
    if name == _PLAIN.get(type) or (name == "blob" and values.is_binary(type)):
        return values.same
    if name == "double" and type in (pa.float32(), pa.int8(), pa.int16(), pa.int32()):
        return float
    text = values.as_text(type)
    if values.is_number(type) or values.is_text(type):
        if name == "decimal":
            return values.same if pa.types.is_decimal(type) else lambda value: _finite(text(value))
        if name in (*_INTEGER_BITS, "varint"):
            return lambda value: _whole(_finite(text(value)), _INTEGER_BITS.get(name))
    if values.is_text(type) and name in _PARSERS:
        return _PARSERS[name]
    raise TypeMismatch


def _nested(type: pa.DataType, target: DriverType, rounds: bool) -> Convert:
    if _has_fields(target) and pa.types.is_struct(type):
        names = list(target.fieldnames or type.names)
        if set(type.names) - set(names) or len(names) != len(target.subtypes):
            raise TypeMismatch
        fields = [
            (name, converter(type.field(name).type, subtype, rounds) if name in type.names else values.same)
            for name, subtype in zip(names, target.subtypes, strict=True)
        ]
        return lambda row: tuple(None if row.get(name) is None else convert(row[name]) for name, convert in fields)
    if target.typename == "map" and pa.types.is_map(type):
        key = converter(type.key_type, target.subtypes[0], rounds)
        item = converter(type.item_type, target.subtypes[1], rounds)
        return lambda pairs: _Pairs((key(name), item(_non_null(value))) for name, value in pairs)
    if target.typename in ("list", "set") and values.is_list(type):
        element = converter(type.value_type, target.subtypes[0], rounds)
        checked = _distinct if target.typename == "set" else values.same
        return lambda elements: checked([element(_non_null(value)) for value in elements])
    raise TypeMismatch


class _Pairs(list[tuple[Any, Any]]):
    """A map for the driver, whose keys need not be hashable."""

    def items(self) -> "_Pairs":
        return self


def _non_null(value: Any) -> Any:
    if value is None:
        raise UnfitForTarget(
            "CQL collections cannot hold null; set the column to text under `types`, and drop the CQL table"
        )
    return value


def _distinct(elements: list[Any]) -> list[Any]:
    if len(set(map(repr, elements))) < len(elements):
        raise UnfitForTarget("a set cannot hold an element twice; make the column a list")
    return elements


def _whole_millis(micros: int) -> int:
    if micros % 1000:
        raise UnfitForTarget(
            "CQL's timestamp ends at milliseconds; make the column text or bigint, or set `truncate_timestamps`"
        )
    return micros // 1000


def _time_of_day(micros: int) -> int:
    if not 0 <= micros < _MICROS_A_DAY:
        raise UnfitForTarget("CQL's time ends at 24 hours; make the column bigint")
    return micros * 1000


def _finite(text: str) -> Decimal:
    if not (number := Decimal(text)).is_finite():
        raise UnfitForTarget("CQL's exact numbers have no NaN or infinity; make the column text")
    return number


def _whole(number: Decimal, bits: int | None) -> int:
    if number != number.to_integral_value() or (bits and not -(1 << bits - 1) <= number < 1 << bits - 1):
        raise UnfitForTarget("the number does not fit the column's integer type; use a table with a wider one")
    return int(number)


def _ascii(text: str) -> str:
    if not text.isascii():
        raise UnfitForTarget("the text is not ASCII; make the column text")
    return text


_PARSERS: dict[str, Convert] = {
    "uuid": UUID,
    "timeuuid": UUID,
    "ascii": _ascii,
    "time": scalars.parse_time,
    "duration": lambda text: Duration(*scalars.parse_duration(text)),
    "inet": lambda text: str(ipaddress.ip_address(text)),
}


def canonical(type: DriverType, protocol: int) -> Convert:
    """Brings a value that is to be written, and the same one read back, to one form that can be written."""
    type = _unwrapped(type)
    if type.typename == "timestamp":
        return lambda at: round((at - _EPOCH) / timedelta(milliseconds=1)) if isinstance(at, datetime) else at
    inner = [canonical(subtype, protocol) for subtype in type.subtypes]
    if _has_fields(type):
        return lambda fields: tuple(None if v is None else f(v) for f, v in zip(inner, fields, strict=False))

    def as_bytes(element: Any) -> Any:
        return type.subtypes[0].to_binary(element, protocol)

    if type.typename == "map":
        return lambda found: _Pairs(
            sorted(((inner[0](key), inner[1](item)) for key, item in found.items()), key=lambda p: as_bytes(p[0]))
        )
    if type.typename == "set":
        return lambda elements: sorted(map(inner[0], elements), key=as_bytes)
    return (lambda elements: list(map(inner[0], elements))) if inner else values.same


def key_as_json(key: list[Any]) -> str:
    return json.dumps(key, ensure_ascii=False, default=lambda part: part.hex() if type(part) is bytes else str(part))
