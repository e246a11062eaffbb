"""Dates and times, from text or from Parquet's types."""

from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.exports.options import BadValue, ExportOptions
from lakefeed.model.literals import ZERO_DATE, plain_value
from lakefeed.model.types import FIRST_MOMENT, LAST_MOMENT, Type

_LOCAL, _INSTANT = pa.timestamp("us"), pa.timestamp("us", "UTC")
_ISO_FORM = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+]\d\d(:?\d\d)?)?)?$"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
_OFFSET = r":\d\d(\.\d+)?(Z|[-+][\d:]+)$"
_REWRITES_TO_ISO = [
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)($|[ T])", r"\1-0\2\3"),
    (r" (\d:)", r" 0\1"),
    (r"(\.\d{6})0+", r"\1"),
    (r" ?(UTC|GMT|z)$", "Z"),
    (r" ([-+]\d\d)", r"\1"),
]
_FIX = "Write it as 2025-01-31 or 2025-01-31 23:59:59.999999; a spreadsheet may have changed it."


def datetimes_from_text(text: pa.Array, type: Type, options: ExportOptions) -> pa.Array:
    if not _all(pc.match_substring_regex(text, _ISO_FORM)):
        text = _in_iso_form(text, type, options)
    text = pc.if_else(pc.match_substring_regex(text, ZERO_DATE), None, text)
    if type.kind != "date" and not _all(pc.greater(pc.binary_length(text), 10)):
        raise BadValue("has no time of day", _FIX)
    has_offset = pc.match_substring_regex(text, _OFFSET)
    local = datetimes_from_timestamps(pc.if_else(has_offset, None, text).cast(_LOCAL), type, options)
    instants = datetimes_from_timestamps(pc.if_else(has_offset, text, None).cast(_INSTANT), type, options)
    return pc.coalesce(local, instants)


def datetimes_from_timestamps(values: pa.Array, type: Type, options: ExportOptions) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), type.arrow())
    is_instant = values.type.tz is not None
    values = values.cast(_INSTANT if is_instant else _LOCAL)
    if is_instant != (type.kind == "instant"):
        values = _through_zone(values, is_instant, options.timezone)
    first, last = (datetime.fromisoformat(end) for end in (FIRST_MOMENT, LAST_MOMENT))
    clock = values.cast(pa.int64()).cast(_LOCAL)
    if not _all(pc.and_(pc.greater_equal(clock, first), pc.less_equal(clock, last))):
        raise BadValue("is outside the years 1 to 9999", "Correct it in the source.")
    if type.kind == "date" and not _all(pc.equal(values.cast(pa.date32()).cast(_LOCAL), values)):
        raise BadValue("has a time of day, and the column is a date", "Export it as a date, or correct --timezone.")
    return values.cast(type.arrow())


def _through_zone(values: pa.Array, is_instant: bool, zone: str | None) -> pa.Array:
    if zone is None:
        cause = (
            "is an instant, and the column has no zone" if is_instant else "has no offset, and the column is an instant"
        )
        raise BadValue(cause, "Name the zone of the session that exported it, such as --timezone UTC.")
    if is_instant:
        return pc.local_timestamp(values.cast(pa.timestamp("us", zone)))
    try:
        return pc.assume_timezone(values, zone).cast(_INSTANT)
    except pa.ArrowInvalid:
        cause = f"comes twice or never in {zone}, as the clocks change"
        raise BadValue(cause, "Export again in UTC: SET time_zone = '+00:00'.") from None


def _in_iso_form(text: pa.Array, type: Type, options: ExportOptions) -> pa.Array:
    if options.date_order is None:
        text = pc.replace_substring_regex(text, r"^(\d\d?)\.(\d\d?)\.(\d{4})\b", r"\3-\2-\1")
        if pc.any(pc.match_substring_regex(text, _YEAR_LAST)).as_py():
            raise BadValue("may have the day or the month first", "Add --date-order dmy or --date-order mdy.")
    else:
        text = pc.replace_substring_regex(text, _YEAR_LAST, r"\3-\2-\1" if options.date_order == "dmy" else r"\3-\1-\2")
    for pattern, replacement in _REWRITES_TO_ISO:
        text = pc.replace_substring_regex(text, pattern, replacement)
    # PostgreSQL gives the years before time zones an offset with seconds.
    rare = pc.match_substring_regex(text, r"(?i)^-?infinity$|[-+]\d\d:\d\d:\d\d$").fill_null(False)
    spelled = [plain_value(value, type) for value in text.filter(rare).to_pylist()]
    text = pc.replace_with_mask(text, rare, pa.array(spelled, pa.string()))
    if not _all(pc.match_substring_regex(text, _ISO_FORM)):
        raise BadValue("is not a full date" if type.kind == "date" else "is not a date and time with seconds", _FIX)
    return text


def _all(mask: pa.Array) -> bool:
    return bool(pc.all(mask, min_count=0).as_py())
