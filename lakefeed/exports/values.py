"""Gives an export's values their column's type, exactly or not at all."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.exports.binary import BinaryReader
from lakefeed.exports.datetimes import datetimes_from_text, datetimes_from_timestamps
from lakefeed.exports.files import ExportBatch
from lakefeed.exports.options import BadValue, ExportError, ExportOptions, shown
from lakefeed.model.literals import FALSE, TRUE, array_items, clock_micros, exact_number
from lakefeed.model.types import DATE_KINDS, Column, Type

_FAULTS = (ValueError, OverflowError, pa.ArrowException)
_TRUE, _FALSE = (*TRUE, "\x01", "0x01"), (*FALSE, "\x00", "0x00")
_DIGITS = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,6})?$|^(NaN|-?Infinity)$"
_LARGEST_EXACT_DOUBLE = 2.0**53


class ColumnReader:
    def __init__(self, column: Column, options: ExportOptions) -> None:
        self._column, self._options = column, options
        self._binary = BinaryReader(column, options)

    def read(self, batch: ExportBatch) -> pa.Array:
        values, is_text = batch.values[self._column.name], batch.is_text
        try:
            return self._convert(values, self._column.type, is_text)
        except _FAULTS as first:
            fault: Exception = first
        # Arrow does not say which value it refused, so the first is found by halving.
        good, bad = 0, len(values)
        while bad - good > 1:
            middle = (good + bad) // 2
            try:
                self._convert(values[good:middle], self._column.type, is_text)
                good = middle
            except _FAULTS as error:
                bad, fault = middle, error
        if not isinstance(fault, BadValue):
            fault = BadValue(f"does not fit the type {self._column.type}", "Correct it, or the columns' order.")
        value = values[good : good + 1]
        value = value.cast(pa.string()) if pa.types.is_temporal(value.type) else value
        place = f"{batch.place(good)}, column {self._column.name!r}"
        raise ExportError(f"{place}: {shown(value[0].as_py())} {fault.cause}.", fault.fix)

    def _convert(self, values: pa.Array, type: Type, is_text: bool) -> pa.Array:
        if values.null_count == len(values):
            return pa.nulls(len(values), type.arrow())
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if type.item:
            return self._arrays(values, type, is_text)
        if not is_text and (typed := self._from_parquet(values, type)) is not None:
            return typed
        if values.type != pa.binary():
            values = values.cast(pa.binary()) if _is_bytes(values.type) else values.cast(pa.string()).cast(pa.binary())
        if type.kind == "binary":
            return self._binary.read(values)
        values = self._options.as_streamed(values, self._column)
        try:
            text = values.cast(pa.string())
        except pa.ArrowInvalid:
            raise BadValue("is not UTF-8", "Name the file's encoding, such as --encoding cp1252.") from None
        return text if type.kind == "text" else self._from_text(pc.utf8_trim_whitespace(text), type)

    def _arrays(self, values: pa.Array, type: Type, is_text: bool) -> pa.Array:
        if not pa.types.is_nested(values.type):
            texts = values.cast(pa.string()).to_pylist()
            values = pa.array([None if text is None else array_items(text) for text in texts], pa.list_(pa.string()))
            is_text = True
        lengths = pc.list_value_length(values).fill_null(0).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        items = self._convert(pc.list_flatten(values), type.element, is_text)
        return pa.ListArray.from_arrays(offsets, items, type.arrow(), mask=values.is_null())

    def _from_parquet(self, values: pa.Array, type: Type) -> pa.Array | None:
        """Converts values that already have a type. Returns None for those that are to be read from their text."""
        given = values.type
        if type.kind in DATE_KINDS and pa.types.is_timestamp(given):
            return datetimes_from_timestamps(values, type, self._options)
        if type.kind in ("date", "datetime") and pa.types.is_date(given):
            return datetimes_from_timestamps(values.cast(pa.timestamp("us")), type, self._options)
        if type.kind == "time" and (pa.types.is_time(given) or pa.types.is_duration(given)):
            return values.cast(pa.time64("us") if pa.types.is_time(given) else pa.duration("us")).cast(pa.int64())
        if isinstance(given, pa.UuidType) or (self._column.declared == "uuid" and given == pa.binary(16)):
            digits = pa.array([value and value.hex() for value in values.cast(pa.binary(16)).to_pylist()], pa.string())
            return pc.replace_substring_regex(digits, "(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
        if type.kind == "binary" and _is_bytes(given) and not type.precision:
            return values.cast(pa.binary())
        if pa.types.is_floating(given) and type.kind not in ("float", "double"):
            largest = _LARGEST_EXACT_DOUBLE if given == pa.float64() else 2.0**24
            if type.kind == "text" or pc.max(pc.abs(values)).as_py() * 10 ** (type.scale or 0) >= largest:
                raise BadValue("is a float, which may have lost digits", "Export the column in its own type.")
        return values if given == type.arrow() and type.kind != "numeric" else None

    def _from_text(self, text: pa.Array, type: Type) -> pa.Array:
        match type.kind:
            case "boolean":
                lower = pc.ascii_lower(text)
                is_true = pc.is_in(lower, pa.array(_TRUE))
                is_false = pc.is_in(lower, pa.array(_FALSE))
                if not pc.all(pc.or_(pc.or_(is_true, is_false), text.is_null())).as_py():
                    raise ValueError("not a boolean")
                return pc.if_else(text.is_null(), None, is_true)
            case "date" | "datetime" | "instant":
                return datetimes_from_text(text, type, self._options)
            case "time":
                if any_matches(text, r"^[^:]*:[^:]*$"):
                    raise BadValue("has no seconds", "Export it again; a spreadsheet may have changed it.")
                return pa.array([None if cell is None else clock_micros(cell) for cell in text.to_pylist()], pa.int64())
        return self._numbers(self._plain_digits(text, type), type)

    def _plain_digits(self, text: pa.Array, type: Type) -> pa.Array:
        if self._options.decimal_comma:
            if any_matches(pc.replace_substring_regex(text, r"^[^.\d]*\d{1,3}(\.\d{3})+($|[^.\d])", ""), r"\."):
                raise BadValue("has a decimal point", "Leave out --decimal-comma.")
            text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        elif self._column.declared == "money":
            text = pc.replace_substring_regex(text, r",(\d{3})", r"\1")
        if self._column.declared == "money":
            text = pc.replace_substring_regex(text, r"[\p{Sc}\p{Z}]", "")
        if self._column.declared.startswith("tinyint") or type.kind in ("int8", "int16"):
            # JDBC reads TINYINT(1) as a boolean.
            text = pc.replace_substring_regex(pc.replace_substring_regex(text, "(?i)^true$", "1"), "(?i)^false$", "0")
        if any_matches(text, ","):
            raise BadValue("has a comma", "Add --decimal-comma if that is the decimal mark, or export plain digits.")
        return text

    def _numbers(self, text: pa.Array, type: Type) -> pa.Array:
        if type.kind in ("float", "double"):
            numbers = text.cast(type.arrow())
            if pc.any(pc.and_(pc.is_inf(numbers), pc.match_substring_regex(text, r"\d"))).as_py():
                raise ValueError("too large")
            return numbers
        if type.kind != "numeric" and pc.all(pc.match_substring_regex(text, _plain_number_pattern(type))).as_py():
            return text.cast(type.arrow())
        if not pc.all(pc.match_substring_regex(text, _DIGITS)).as_py():
            raise ValueError("not a number")
        if type.kind != "numeric" and any_matches(text, "NaN|Infinity"):
            raise BadValue(f"has no place in a {type}", "Give the column the type numeric in the table's `types`.")
        if type.kind not in ("decimal", "numeric") and any_matches(text, r"E\+"):
            raise BadValue("was rounded by a spreadsheet", "Load the file as the database wrote it.")
        scale = type.scale if type.kind in ("decimal", "numeric") else 0
        exact = [None if cell is None else exact_number(cell, scale) for cell in text.to_pylist()]
        if type.kind != "numeric" and not all(re.match(_plain_number_pattern(type), cell) for cell in exact if cell):
            raise ValueError("too large")
        return pa.array(exact, pa.string()).cast(type.arrow())


def _plain_number_pattern(type: Type) -> str:
    """Digits that Arrow reads as they are. It would also take hex, and let a decimal overflow."""
    if type.kind != "decimal":
        return r"^\d{1,20}$" if type.kind == "uint64" else r"^-?\d{1,19}$"
    scale = type.scale or 0
    whole = (type.precision or 0) - scale
    return "^-?" + (rf"\d{{1,{whole}}}" if whole else "0") + (rf"(\.\d{{1,{scale}}})?$" if scale else "$")


def any_matches(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _is_bytes(type: pa.DataType) -> bool:
    return type in (pa.binary(), pa.large_binary(), pa.binary_view()) or bool(pa.types.is_fixed_size_binary(type))
