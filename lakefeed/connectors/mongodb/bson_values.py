"""From BSON to the values of `documents.py`.

The driver's decoder would alter some: it reads a symbol as a string and `undefined` as null, and reorders a DBRef.
"""

import base64
import math
import struct
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

_int32, _int64 = struct.Struct("<i").unpack_from, struct.Struct("<q").unpack_from
_double, _timestamp = struct.Struct("<d").unpack_from, struct.Struct("<II").unpack_from
_OLD_BINARY = 2  # This subtype repeats its length.
_DECIMAL_BIAS, _DECIMAL_DIGITS = 6176, 34


def values_of(data: bytes) -> Iterator[dict[str, Any]]:
    """Of documents that follow one another. Raises ValueError if they are not BSON."""
    at = 0
    while at < len(data):
        try:
            document, at = _document(data, at)
        except (struct.error, IndexError, RecursionError):
            raise ValueError("not BSON") from None
        yield document


def _document(data: bytes, at: int) -> tuple[dict[str, Any], int]:
    members, end = _members(data, at)
    return dict(members), end


def _members(data: bytes, at: int) -> tuple[list[tuple[str, Any]], int]:
    last, members = at + _int32(data, at)[0] - 1, []
    at += 4
    while at < last:
        name_end = data.index(0, at + 1)
        name = data[at + 1 : name_end].decode(errors="replace")
        value, at = _value(data, data[at], name_end + 1)
        members.append((name, value))
    if at != last or data[last]:
        raise ValueError("not BSON")
    return members, last + 1


def _value(data: bytes, kind: int, at: int) -> tuple[Any, int]:
    """The value that starts at `at`, and where it ends. The usual types come first."""
    match kind:
        case 0x02:
            return _string(data, at)
        case 0x10:
            return _int32(data, at)[0], at + 4
        case 0x07:
            return _object_id(data, at), at + 12
        case 0x09:
            return {"$date": _int64(data, at)[0]}, at + 8
        case 0x01:
            (number,) = _double(data, at)
            return number if math.isfinite(number) else {"$numberDouble": str(Decimal(number))}, at + 8
        case 0x03:
            return _document(data, at)
        case 0x04:
            items, end = _members(data, at)
            return [item for _, item in items], end
        case 0x08:
            return data[at] != 0, at + 1
        case 0x0A:
            return None, at
        case 0x12:
            return {"$numberLong": str(_int64(data, at)[0])}, at + 8
        case 0x13:
            return {"$numberDecimal": _decimal(int.from_bytes(data[at : at + 16], "little"))}, at + 16
        case 0x05:
            subtype, end = data[at + 4], at + 5 + _length(data, at)
            content = data[at + (9 if subtype == _OLD_BINARY else 5) : end]
            return {"$binary": base64.b64encode(content).decode(), "$type": f"{subtype:02X}"}, end
        case 0x11:
            increment, seconds = _timestamp(data, at)
            return {"$timestamp": {"t": seconds, "i": increment}}, at + 8
        case 0x0B:
            end = data.index(0, data.index(0, at) + 1)
            pattern, options = data[at:end].decode(errors="replace").split("\0")
            return {"$regex": pattern, "$options": "".join(sorted(options))}, end + 1
        case 0x0C:
            namespace, end = _string(data, at)
            return {"$ref": namespace, "$id": _object_id(data, end)}, end + 12
        case 0x0D | 0x0E:
            text, end = _string(data, at)
            return {"$code" if kind == 0x0D else "$symbol": text}, end
        case 0x0F:
            code, end = _string(data, at + 4)
            scope, end = _document(data, end)
            return {"$code": code, "$scope": scope}, end
        case 0x06:
            return {"$undefined": True}, at
        case 0x7F | 0xFF:
            return {"$maxKey" if kind == 0x7F else "$minKey": 1}, at
    raise ValueError("not BSON")


def _length(data: bytes, at: int) -> int:
    length: int = _int32(data, at)[0]
    if length < 0:
        raise ValueError("not BSON")
    return length


def _string(data: bytes, at: int) -> tuple[str, int]:
    end = at + 4 + _length(data, at)
    return data[at + 4 : end - 1].decode(errors="replace"), end


def _object_id(data: bytes, at: int) -> dict[str, str]:
    return {"$oid": data[at : at + 12].hex()}


def _decimal(bits: int) -> str:
    """IEEE 754's decimal128 with a binary coefficient. One with too many digits stands for zero."""
    sign, kind = "-" * (bits >> 127), bits >> 122 & 0b11111
    if kind >= 0b11110:
        return "NaN" if kind == 0b11111 else f"{sign}Infinity"
    exponent, coefficient = (bits >> 111, 0) if kind >= 0b11000 else (bits >> 113, bits & (1 << 113) - 1)
    if coefficient >= 10**_DECIMAL_DIGITS:
        coefficient = 0
    return str(Decimal(f"{sign}{coefficient}E{(exponent & 0x3FFF) - _DECIMAL_BIAS}"))
