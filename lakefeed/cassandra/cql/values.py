"""Values as the connectors write them in JSON, and as Cassandra and cqlsh print them."""

import base64
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

from lakefeed.cassandra.cql import scalars
from lakefeed.cassandra.cql.binary import sort_key
from lakefeed.cassandra.cql.types import CqlType

_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64, "counter": 64}


def from_text(type: CqlType, text: str) -> Any:
    """Reads a scalar. Raises ValueError or ArithmeticError if the text is not one."""
    if type.name in _BITS:
        return _integer(type, int(text))
    if type.items:
        raise scalars.UnfitForLake("a range of rows ends at a collection, a tuple or a user type")
    return _FROM_TEXT[type.name](text)


def from_json(type: CqlType, value: Any, binary_varints: bool) -> Any:
    """Numbers with a fraction are given as Decimal."""
    if value is None:
        return None
    if type.items:
        return _nested(type, value, lambda item, part: from_json(item, part, binary_varints))
    if isinstance(value, str):
        if type.name == "blob":
            return base64.b64decode(value, validate=True)
        if type.name == "varint" and binary_varints:
            return scalars.scaled(_unscaled(value), 0)
        return from_text(type, value)
    if isinstance(value, dict):
        if type.name == "decimal":
            return scalars.scaled(_unscaled(value["value"]), value["scale"])
    elif isinstance(value, bool):
        if type.name == "boolean":
            return value
    elif type.name in ("float", "double", "decimal", "varint"):
        return from_text(type, str(value))
    elif isinstance(value, int):
        return _integer(type, value) if type.name in _BITS else _FROM_COUNT[type.name](value)
    raise ValueError(type.name)


def collection(type: CqlType, elements: list[Any]) -> list[Any]:
    """Sorts a set or a map into Cassandra's order, which neither the connectors nor cqlsh keep."""
    if any(element is None or (type.name == "map" and None in element) for element in elements):
        raise ValueError(type.name)
    if type.name == "map":
        return sorted(elements, key=lambda pair: sort_key(type.items[0], pair[0]))
    return sorted(elements, key=lambda element: sort_key(type.items[0], element)) if type.name == "set" else elements


def _nested(type: CqlType, value: Any, read: Callable[[CqlType, Any], Any]) -> Any:
    if type.name == "tuple":  # Debezium counts its fields from 1, and ScyllaDB from 0
        parts = [value[name] for name in sorted(value, key=lambda name: int(re.sub(r"\D", "", name)))]
        return {name: read(item, part) for name, item, part in zip(type.fields, type.items, parts, strict=True)}
    if type.fields:
        if value.keys() - type.fields:
            raise scalars.UnfitForLake("a user type has a field that is not known")
        return {name: read(item, value.get(name)) for name, item in zip(type.fields, type.items, strict=True)}
    if type.name == "map":
        pairs = value.items() if isinstance(value, dict) else map(_pair, value)
        return collection(type, [(read(type.items[0], key), read(type.items[1], item)) for key, item in pairs])
    if not isinstance(value, list):
        raise ValueError(type.name)
    return collection(type, [read(type.items[0], element) for element in value])


def _pair(entry: Any) -> tuple[Any, Any]:
    return (entry["key"], entry["value"]) if isinstance(entry, dict) else tuple(entry)


def _integer(type: CqlType, number: int) -> int:
    if (~number if number < 0 else number).bit_length() >= _BITS[type.name]:
        raise ValueError(type.name)
    return number


def _unscaled(text: str) -> int:
    return int.from_bytes(base64.b64decode(text, validate=True), signed=True)


def _varint(text: str) -> str:
    if not re.fullmatch(r"-?[0-9]+", text):
        raise ValueError("varint")
    return scalars.decimal(Decimal(text))


def _boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "text": str,
    "ascii": str,
    "blob": lambda text: bytes.fromhex(text.removeprefix("0x")),
    "boolean": _boolean,
    "float": lambda text: scalars.single(float(text)),
    "double": float,
    "decimal": lambda text: scalars.decimal(Decimal(text)),
    "varint": _varint,
    "uuid": lambda text: str(UUID(text)),
    "timeuuid": lambda text: str(UUID(text)),
    "inet": scalars.inet,
    "date": scalars.parse_date,
    "timestamp": scalars.parse_timestamp,
    "time": lambda text: scalars.time(scalars.parse_time(text)),
    "duration": lambda text: scalars.duration(*scalars.parse_duration(text)),
}
_FROM_COUNT: dict[str, Callable[[int], Any]] = {
    "date": scalars.days,
    "timestamp": scalars.timestamp,
    "time": scalars.time,
    "duration": lambda nanos: scalars.duration(0, 0, nanos),  # Debezium's sum, with 30 days to a month
}
