"""The statistics of a Parquet file as a Delta log holds them, by which readers skip the file.

A bound may be wider than the values, or missing, but never narrower. Each is written so that it stays a bound in every
reader, and is left out where it cannot be.
"""

import decimal
import math
import sys
from collections.abc import Collection, Iterator
from datetime import date, datetime, timedelta
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_INDEXED_COLUMNS = 32  # Delta's default
_TEXT_LENGTH = 64  # characters
_DECIMAL_DIGITS = 15  # Trino reads a JSON number as a double, which keeps no more
_SURROGATES = range(0xD800, 0xE000)

Bounds = tuple[Any, Any]


class FloatSummary:
    """What a file's float columns hold. A footer cannot tell: its bounds ignore NaN, which readers sort last."""

    def __init__(self, schema: pa.Schema) -> None:
        self.nulls = {field.name: 0 for field in schema if pa.types.is_floating(field.type)}
        self.extremes: dict[str, list[float]] = {name: [] for name in self.nulls}

    def add(self, rows: pa.Table) -> None:
        for name, extremes in self.extremes.items():
            self.nulls[name] += rows[name].null_count
            if pc.any(pc.is_nan(rows[name])).as_py():
                extremes.append(math.nan)
            extremes += [value for value in pc.min_max(rows[name]).as_py().values() if value is not None]


def file_statistics(
    footer: pq.FileMetaData, schema: pa.Schema, key: Collection[str], floats: FloatSummary | None = None
) -> str:
    """The JSON for an `Add`. It covers the first 32 columns and the key, except nested and binary columns.

    Without `floats`, those have no bounds.
    """
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    least, greatest, nulls = {}, {}, {}
    for leaf, field in _indexed_fields(schema, key):
        chunks = [group.column(leaf).statistics for group in groups if group.num_rows]
        extremes = []
        if floats and field.name in floats.nulls:
            nulls[field.name], extremes = floats.nulls[field.name], floats.extremes[field.name]
        elif all(chunk is not None and chunk.has_null_count for chunk in chunks):
            nulls[field.name] = sum(chunk.null_count for chunk in chunks)
            filled = [chunk for chunk in chunks if chunk.num_values]
            if all(chunk.has_min_max for chunk in filled) and not pa.types.is_floating(field.type):
                extremes = [value for chunk in filled for value in (chunk.min_raw, chunk.max_raw)]
        if extremes and (bounds := _bounds(field.type, extremes)):
            least[field.name], greatest[field.name] = bounds
    statistics = {"numRecords": footer.num_rows, "minValues": least, "maxValues": greatest, "nullCount": nulls}
    return msgspec.json.encode(statistics).decode()


def has_late_key(schema: pa.Schema, key: Collection[str]) -> bool:
    """True if readers would ignore the key's statistics, unless a property tells them to look past 32 columns."""
    return any(leaf >= _INDEXED_COLUMNS and field.name in key for leaf, field in _indexed_fields(schema, key))


def _leaf_count(type: pa.DataType) -> int:
    """How many columns of a Parquet file hold a value of this type."""
    return sum(_leaf_count(type.field(number).type) for number in range(type.num_fields)) or 1


def _indexed_fields(schema: pa.Schema, key: Collection[str]) -> Iterator[tuple[int, pa.Field]]:
    """Each with its number in the file. Names cannot tell, since a column "a.b" reads like a member of a struct."""
    leaf = 0
    for number, field in enumerate(schema):
        if (number < _INDEXED_COLUMNS or field.name in key) and not (
            pa.types.is_nested(field.type) or pa.types.is_binary(field.type)
        ):
            yield leaf, field
        leaf += _leaf_count(field.type)


def _bounds(type: pa.DataType, stored: list[Any]) -> Bounds | None:
    """`stored` are values in Parquet's physical type."""
    if pa.types.is_decimal(type):
        stored = [int.from_bytes(value, signed=True) if isinstance(value, bytes) else value for value in stored]
    least, greatest = min(stored), max(stored)
    if pa.types.is_integer(type):
        return least, greatest
    if pa.types.is_floating(type):
        # Some readers sort -0.0 below 0.0.
        return (least or -0.0, greatest or 0.0) if all(map(math.isfinite, stored)) else None
    if pa.types.is_string(type):
        return text_bounds(least.decode(), greatest.decode())
    if pa.types.is_decimal(type):
        return _decimal_bounds(type, least, greatest)
    return _time_bounds(type, least, greatest) if pa.types.is_temporal(type) else None


def text_bounds(least: str, greatest: str) -> Bounds | None:
    """A prefix is a lower bound. It becomes an upper bound when its last character is raised."""
    if len(greatest) <= _TEXT_LENGTH:
        return least[:_TEXT_LENGTH], greatest
    prefix = greatest[:_TEXT_LENGTH].rstrip(chr(sys.maxunicode))
    if not prefix:
        return None
    raised = ord(prefix[-1]) + 1
    return least[:_TEXT_LENGTH], prefix[:-1] + chr(_SURROGATES.stop if raised in _SURROGATES else raised)


def _decimal_bounds(type: pa.Decimal128Type, least: int, greatest: int) -> Bounds | None:
    """The arguments are unscaled. None if rounding outwards leaves the type's range."""
    low = decimal.Context(_DECIMAL_DIGITS, decimal.ROUND_FLOOR).create_decimal(least)
    high = decimal.Context(_DECIMAL_DIGITS, decimal.ROUND_CEILING).create_decimal(greatest)
    if max(-int(low), int(high)) >= 10**type.precision:
        return None
    low_text, high_text = (f"{decimal.Decimal(f'{int(bound)}e-{type.scale}'):f}" for bound in (low, high))
    return msgspec.Raw(low_text), msgspec.Raw(high_text)


def _time_bounds(type: pa.DataType, least: int, greatest: int) -> Bounds | None:
    """Delta keeps milliseconds, so timestamps are rounded outwards. None outside the years 1 to 9999."""
    try:
        if pa.types.is_date(type):
            return date(1970, 1, 1) + timedelta(least), date(1970, 1, 1) + timedelta(greatest)
        low, high = (
            (datetime(1970, 1, 1) + timedelta(milliseconds=ms)).isoformat(timespec="milliseconds")
            for ms in (least // 1000, -(-greatest // 1000))
        )
    except OverflowError:
        return None
    return (f"{low}Z", f"{high}Z") if type.tz else (low, high)
