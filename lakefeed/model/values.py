"""Arrow values as Python values, as text and as JSON, with every digit kept. Hashes are taken of this text."""

import json
import math
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from lakefeed.model.years import near_epoch, years_later

Convert = Callable[[Any], Any]

_EPOCH, _EPOCH_DAY = datetime(1970, 1, 1), date(1970, 1, 1).toordinal()


def is_list(type: pa.DataType) -> bool:
    return bool(pa.types.is_list(type) or pa.types.is_large_list(type))


def is_text(type: pa.DataType) -> bool:
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type))


def is_binary(type: pa.DataType) -> bool:
    return bool(pa.types.is_binary(type) or pa.types.is_large_binary(type))


def is_number(type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type))


def same(value: Any) -> Any:
    return value


def as_python(array: pa.Array) -> list[Any]:
    """Timestamps come as microseconds, dates as days, maps as lists of pairs and structs as dicts."""
    values: list[Any] = array.cast(_as_counts(array.type)).to_pylist()
    return values


def _as_counts(type: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(type):
        return pa.int64()
    if pa.types.is_date32(type):
        return pa.int32()
    if pa.types.is_map(type):
        return pa.map_(_as_counts(type.key_type), _as_counts(type.item_type))
    if is_list(type):
        return pa.list_(_as_counts(type.value_type))
    if pa.types.is_struct(type):
        return pa.struct([(field.name, _as_counts(field.type)) for field in type])
    return type


def as_text(type: pa.DataType) -> Convert:
    if is_text(type):
        return same
    if pa.types.is_nested(type):
        return _as_json(type)
    if pa.types.is_timestamp(type):
        zone = "Z" if type.tz else ""
        return lambda micros: _timestamp_text(micros) + zone
    if pa.types.is_date32(type):
        return _date_text
    if pa.types.is_decimal(type):
        return lambda number: format(number, "f")
    if pa.types.is_floating(type):
        shortest: Convert = (lambda number: str(np.float32(number))) if type == pa.float32() else repr
        return lambda number: shortest(number) if math.isfinite(number) else json.dumps(number)
    if pa.types.is_boolean(type):
        return json.dumps
    return bytes.hex if is_binary(type) else str


def _timestamp_text(micros: int) -> str:
    """Always six digits, so that the texts sort as the times do."""
    try:
        return (_EPOCH + timedelta(0, 0, micros)).isoformat("T", "microseconds")
    except OverflowError:
        near, years = near_epoch(micros, 86_400_000_000)
        return years_later(_timestamp_text(near), years)


def _date_text(days: int) -> str:
    try:
        return date.fromordinal(_EPOCH_DAY + days).isoformat()
    except (OverflowError, ValueError):
        near, years = near_epoch(days, 1)
        return years_later(_date_text(near), years)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _as_json(type: pa.DataType) -> Convert:
    write = _present_as_json(type)
    return lambda value: "null" if value is None else write(value)


def _present_as_json(type: pa.DataType) -> Convert:
    if pa.types.is_map(type):
        name, item = as_text(type.key_type), _as_json(type.item_type)
        return lambda pairs: "{" + ",".join(f"{_quoted(name(key))}:{item(value)}" for key, value in pairs) + "}"
    if is_list(type):
        element = _as_json(type.value_type)
        return lambda values: "[" + ",".join(map(element, values)) + "]"
    if pa.types.is_struct(type):
        fields = [(field.name, _as_json(field.type)) for field in type]
        return lambda value: "{" + ",".join(f"{_quoted(key)}:{write(value[key])}" for key, write in fields) + "}"
    text = as_text(type)
    if pa.types.is_floating(type):
        return lambda number: text(number) if math.isfinite(number) else _quoted(text(number))
    return text if is_number(type) or pa.types.is_boolean(type) else lambda value: _quoted(text(value))
