"""The two texts of a collection's row, `_id` and `document`. Every reader of MongoDB's data writes them through here.

`document` is Extended JSON in the spelling that Debezium uses by default, without white space:

    int32, double    1, 1.0, 1e16; {"$numberDouble":"NaN"}, and likewise Infinity and -Infinity
    int64, decimal   {"$numberLong":"1"}, {"$numberDecimal":"1.10"}
    ObjectId, date   {"$oid":"65f1c0ffee0123456789abcd"}, {"$date":1700000000120}
    binary, regex    {"$binary":"AP/+","$type":"00"}, {"$regex":"^a","$options":"i"}

A "value" below is the parsed form of that text: dicts, lists and scalars, with those wrappers as dicts.
"""

import base64
import json
import math
import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Context, Decimal
from typing import Any

import msgspec

ID, DOCUMENT = "_id", "document"

_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_DECIMAL128 = Context(prec=34)
_UUID_SUBTYPE = "04"
# In JSON without white space, this text cannot be part of a string, where its quotes would be escaped.
_OTHER_SPELLING = re.compile(rb'\{"\$(?:numberInt|numberDouble|date":["{]|binary":\{|regularExpression|dbPointer)')
_OBJECT_ID = re.compile(r"[0-9a-f]{24}")
# What `id_text` writes as JSON. It leaves any other string as it is.
_JSON_ID = re.compile(r'["{\[].*|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e-?[0-9]+)?|true|false|null', re.DOTALL)

_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


def document_text(extended_json: str | bytes) -> str:
    """From Extended JSON of any version and mode. Raises ValueError if it is not JSON, or is nested too deeply."""
    try:
        text = _encode(_decode(extended_json))
    except (msgspec.DecodeError, RecursionError):  # The connector writes NaN and Infinity bare, which is not JSON.
        return text_of(parse(extended_json))
    return text_of(parse(text)) if _OTHER_SPELLING.search(text) else text.decode()


def parse(extended_json: str | bytes) -> Any:
    """The value of any Extended JSON. Raises ValueError, as `document_text` does."""
    try:
        return _PARSER.decode(extended_json if isinstance(extended_json, str) else extended_json.decode())
    except RecursionError:
        raise ValueError("nested too deeply") from None


def text_of(value: Any) -> str:
    return _encode(value).decode()


def id_text(value: Any) -> str:
    """The text of `_id`. Two ids have the same text exactly if MongoDB holds them equal, as it does 1 and 1.0.

    An ObjectId is its 24 hex digits, an integer its digits, and a string itself. A string that could be taken for an
    id of another type is in JSON's quotes, and any other id is JSON.
    """
    value = _comparable(value)
    if isinstance(value, str):
        is_plain = value and not (_OBJECT_ID.fullmatch(value) or _JSON_ID.fullmatch(value))
        return value if is_plain else text_of(value)
    if isinstance(value, dict) and len(value) == 1 and is_object_id(value.get("$oid")):
        return str(value["$oid"])
    if isinstance(value, dict) and value.get("$type") == _UUID_SUBTYPE and len(value) == 2:
        with suppress(KeyError, TypeError, ValueError):
            return text_of({"$uuid": str(uuid.UUID(bytes=base64.b64decode(value["$binary"])))})
    return text_of(value)


def is_respelled(id: Any) -> bool:
    """Whether the id is not in the one spelling that `id_text` gives all equal ids."""
    return text_of(id) != text_of(_comparable(id))


def id_value(text: str) -> Any:
    """A value that MongoDB holds equal to the id that has this text. Raises ValueError if no id has it."""
    if is_object_id(text):
        return {"$oid": text}
    value = parse(text) if _JSON_ID.fullmatch(text) else text
    if isinstance(value, dict) and list(value) == ["$uuid"]:
        return {"$binary": base64.b64encode(uuid.UUID(value["$uuid"]).bytes).decode(), "$type": _UUID_SUBTYPE}
    return value


def is_object_id(text: object) -> bool:
    return isinstance(text, str) and bool(_OBJECT_ID.fullmatch(text))


def _respelled(members: dict[str, Any]) -> Any:
    """Turns a wrapper of Extended JSON 2 into ours. What only resembles one is an ordinary document, and stays."""
    if len(members) != 1:
        return members
    try:
        match members:
            case {"$numberInt": str(digits)} if str(int(digits)) == digits:
                return int(digits)
            case {"$numberDouble": str(digits)} if math.isfinite(float(digits)):
                return float(digits)
            case {"$date": {"$numberLong": str(digits), **others}} if not others:
                return {"$date": int(digits)}
            case {"$date": str(iso)}:
                return {"$date": (datetime.fromisoformat(iso) - _EPOCH) // _MILLISECOND}
            case {"$binary": {"base64": str(data), "subType": str(subtype), **others}} if not others:
                return {"$binary": data, "$type": f"{int(subtype, 16):02X}"}
            case {"$regularExpression": {"pattern": str(pattern), "options": str(options), **others}} if not others:
                return {"$regex": pattern, "$options": options}
            case {"$dbPointer": {"$ref": _, "$id": _} as pointer}:
                return pointer
    except (TypeError, ValueError):
        pass
    return members


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise ValueError("a number is too large for a double")
    return number


_PARSER = json.JSONDecoder(
    object_hook=_respelled, parse_float=_finite, parse_constant=lambda name: {"$numberDouble": name}
)


def _comparable(value: Any) -> Any:
    """With one spelling for all the values that MongoDB holds equal."""
    if isinstance(value, list):
        return list(map(_comparable, value))
    if isinstance(value, float):
        return _number(Decimal(value))
    if not isinstance(value, dict):
        return value
    if len(value) == 1:
        match value:
            case {"$symbol": str(text)}:
                return text
            case {"$numberDecimal": str(name)} if name in _NON_FINITE:
                return {"$numberDouble": name}
            case {"$numberLong": str(digits)} | {"$numberDecimal": str(digits)}:
                with suppress(ArithmeticError):
                    return _number(Decimal(digits))
    return {name: _comparable(member) for name, member in value.items()}


def _number(exact: Decimal) -> Any:
    """As the first of int64, double and decimal that holds it."""
    if -(1 << 63) <= exact < 1 << 63 and exact == exact.to_integral_value():
        return int(exact)
    if Decimal(float(exact)) == exact and exact.is_finite():
        return float(exact)
    return {"$numberDecimal": str(exact.normalize(_DECIMAL128))}
