"""Values as Cassandra stores them, and the order in which it sorts them.

The driver has codecs of its own, but they round or refuse some values. Cassandra also compares these bytes to tell
keys apart and to break a tie between two writes, so a merge needs them, with no driver installed.
"""

import ipaddress
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any
from uuid import UUID

from lakefeed.cassandra.cql import scalars
from lakefeed.cassandra.cql.types import CqlType

_FORMATS = {"boolean": "?", "tinyint": "b", "smallint": "h", "int": "i", "bigint": "q", "counter": "q"}
_FIXED = {name: struct.Struct(f">{code}") for name, code in (_FORMATS | {"float": "f", "double": "d"}).items()}
_INT, _LONG = _FIXED["int"], _FIXED["bigint"]
_FIRST_DAY = 1 << 31
# A vector gives the length of its elements unless they have one of these types.
_WIDTHS = {"boolean": 1, "int": 4, "float": 4, "bigint": 8, "double": 8, "timestamp": 8, "uuid": 16, "timeuuid": 16}


def decode(type: CqlType, data: bytes | None) -> Any:
    """Zero bytes, which any type can hold, are null unless the type is text or blob."""
    if data is None or not (data or type.name in ("text", "ascii", "blob")):
        return None
    if type.name in _FIXED:
        return _FIXED[type.name].unpack(data)[0]
    if not type.items:
        return _DECODERS[type.name](data)
    if type.name == "vector":
        return [decode(type.items[0], part) for part in _vector_parts(type, data)]
    if type.fields:
        parts = split(data)  # a value from before a field was added ends early
        return {name: decode(item, next(parts, None)) for name, item in zip(type.fields, type.items, strict=True)}
    values = [decode(type.items[at % len(type.items)], part) for at, part in enumerate(split(data[4:]))]
    if None in values:
        raise scalars.UnfitForLake("a collection holds a value of zero bytes")
    return list(zip(values[::2], values[1::2], strict=True)) if type.name == "map" else values


def encode(type: CqlType, value: Any) -> bytes:
    if type.name in _FIXED:
        return _FIXED[type.name].pack(value)
    if not type.items:
        return _ENCODERS[type.name](value)
    if type.name == "vector":
        parts = [encode(type.items[0], element) for element in value]
        return b"".join(part if _width(type) else _vint(len(part)) + part for part in parts)
    if type.fields:
        fields = zip(type.items, map(value.get, type.fields), strict=True)
        return join(None if field is None else encode(item, field) for item, field in fields)
    elements = (part for pair in value for part in pair) if type.name == "map" else value
    parts = [encode(type.items[at % len(type.items)], element) for at, element in enumerate(elements)]
    return _INT.pack(len(value)) + join(parts)


def join(parts: Iterable[bytes | None]) -> bytes:
    return b"".join(_INT.pack(-1) if part is None else _INT.pack(len(part)) + part for part in parts)


def split(data: bytes) -> Iterator[bytes | None]:
    at = 0
    while at < len(data):
        (size,) = _INT.unpack_from(data, at)
        yield None if size < 0 else data[at + 4 : at + 4 + size]
        at += 4 + max(size, 0)


def sort_key(type: CqlType, value: Any) -> Any:
    if type.fields:
        fields = zip(type.items, map(value.get, type.fields), strict=True)
        return [() if field is None else (sort_key(item, field),) for item, field in fields]
    if type.name == "map":
        return [(sort_key(type.items[0], key), sort_key(type.items[1], item)) for key, item in value]
    if type.items:
        return [sort_key(type.items[0], element) for element in value]
    if type.name in ("decimal", "varint"):
        return Decimal(value)
    if type.name in ("float", "double"):
        return (1,) if math.isnan(value) else (0, value, math.copysign(1, value))
    if type.name in ("uuid", "timeuuid"):
        id = UUID(value)
        version, last = id.bytes[6] >> 4, id.bytes[8:]
        if type.name == "timeuuid":  # compares its last bytes as signed
            return id.time, bytes(byte ^ 0x80 for byte in last)
        return version, id.time if version == 1 else id.int >> 64, last
    return encode(type, value) if type.name == "inet" else value


def _width(type: CqlType) -> int:
    return type.size * _width(type.items[0]) if type.name == "vector" else _WIDTHS.get(type.name, 0)


def _vector_parts(type: CqlType, data: bytes) -> Iterator[bytes]:
    at, width = 0, _width(type.items[0])
    while at < len(data):
        size, at = (width, at) if width else _read_vint(data, at)
        yield data[at : at + size]
        at += size


def _read_vint(data: bytes, at: int) -> tuple[int, int]:
    """The leading ones of the first byte count the bytes that follow."""
    extra = 8 - (data[at] ^ 0xFF).bit_length()
    return int.from_bytes(bytes([data[at] & 0xFF >> extra]) + data[at + 1 : at + 1 + extra]), at + 1 + extra


def _vint(number: int) -> bytes:
    extra = min(max(number.bit_length() - 1, 0) // 7, 8)
    return ((0xFF00 >> extra & 0xFF) << 8 * extra | number).to_bytes(extra + 1)


def _read_duration(data: bytes) -> str:
    parts, at = [], 0
    for _ in range(3):
        zigzag, at = _read_vint(data, at)
        parts.append(zigzag >> 1 ^ -(zigzag & 1))
    return scalars.duration(*parts)


def _varint(number: int) -> bytes:
    return number.to_bytes((~number if number < 0 else number).bit_length() // 8 + 1, signed=True)


def _decimal(text: str) -> bytes:
    sign, digits, exponent = Decimal(text).as_tuple()
    return _INT.pack(-int(exponent)) + _varint(int(Decimal((sign, digits, 0))))


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "text": bytes.decode,
    "ascii": bytes.decode,
    "blob": bytes,
    "uuid": lambda data: str(UUID(bytes=data)),
    "timeuuid": lambda data: str(UUID(bytes=data)),
    "inet": scalars.inet,
    "varint": lambda data: scalars.scaled(int.from_bytes(data, signed=True), 0),
    "decimal": lambda data: scalars.scaled(int.from_bytes(data[4:], signed=True), _INT.unpack_from(data)[0]),
    "timestamp": lambda data: scalars.timestamp(_LONG.unpack(data)[0]),
    "date": lambda data: scalars.days(int.from_bytes(data) - _FIRST_DAY),
    "time": lambda data: scalars.time(_LONG.unpack(data)[0]),
    "duration": _read_duration,
}
_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "text": str.encode,
    "ascii": str.encode,
    "blob": bytes,
    "uuid": lambda text: UUID(text).bytes,
    "timeuuid": lambda text: UUID(text).bytes,
    "inet": lambda text: ipaddress.ip_address(text).packed,
    "varint": lambda text: _varint(int(Decimal(text))),
    "decimal": _decimal,
    "timestamp": lambda micros: _LONG.pack(micros // 1000),
    "date": lambda days: (days + _FIRST_DAY).to_bytes(4),
    "time": lambda text: _LONG.pack(scalars.parse_time(text)),
    "duration": lambda text: b"".join(_vint(part << 1 ^ part >> 63) for part in scalars.parse_duration(text)),
}
