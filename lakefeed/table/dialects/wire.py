"""How each of Debezium's encodings becomes a value, in any engine's SQL."""

from abc import abstractmethod
from datetime import date, timedelta

from msgspec.structs import replace

from lakefeed.debezium.wire import DATE_INFINITIES, EARLIEST_DAY, INFINITE_TICKS, UINT64_RANGE, number_pattern
from lakefeed.model.types import DATE_KINDS, FIRST_MOMENT, LAST_MOMENT, Column, Type, common_type
from lakefeed.table.dialects.casts import NUMBERS, CastDialect, unfit_for

_UNITS = {"millis": "milliseconds", "micros": "microseconds", "nanos": "nanoseconds"}
_LONGEST_TIME = 839 * 3_600_000_000  # microseconds; MySQL's TIME ends just before
_DAY_MS = 86_400_000  # the longest time that is sent in milliseconds, since MySQL's longer ones come in microseconds
# A timestamp is sent as a count of ticks since 1970. If the message's schema names their unit, every count that fits
# 64 bits as microseconds is accepted.
_KNOWN_UNIT = {
    "millis": (-INFINITE_TICKS // 1000, INFINITE_TICKS // 1000),
    "micros": (1 - INFINITE_TICKS, INFINITE_TICKS - 1),
    "nanos": (1 - INFINITE_TICKS, INFINITE_TICKS - 1),
}
# If the unit comes only from the table's definition, a larger count than these is probably in a finer unit, and fails.
# Milliseconds must fall in the years 1 to 9999. Microseconds may be in any of PostgreSQL's years, up to the count at
# which nanoseconds reach the year 2000.
_ASSUMED_UNIT = _KNOWN_UNIT | {
    "millis": (-62_135_596_800_000, 253_402_300_799_999),
    "micros": (EARLIEST_DAY * 86_400_000_000, 946_684_800 * 10**9),
}
# The counts that recent years have in milliseconds or microseconds. As nanoseconds they are in January 1970.
_COARSER_COUNTS = f"{10**11} AND {26 * 10**14}"
_WRAP_STEP_NS = 100
# By century, how many days later a date is if it is taken for one of the Julian calendar.
_JULIAN_LAG = [century - century // 4 - 2 for century in range(16)]
# Each lag, after the first date that is sent without it.
_JULIAN_STRETCHES = [
    *((str(date(100 * at, 3, 1) + timedelta(_JULIAN_LAG[at])), _JULIAN_LAG[at - 1]) for at in range(1, 16) if at % 4),
    ("1582-10-15", _JULIAN_LAG[-1]),
]
_HAS_MILLIS = "[.]0{0,2}[1-9]"
# Texts that even a sender which shifts leaves open. The first is the least date, from a custom converter, or two days
# later. The days that October 1582 skipped arrive as the ten after them. And the lag changes at midnight in UTC.
_AMBIGUOUS_DAYS = (
    "^(0001-01-01|1582-10-(1[5-9]|2[0-4]|25T00:00:00[.])"
    "|(1582-10-(14|25)|(0.|1[0-5])00-0(2-2[6-9]|3-0.|3-1[01]))T.*[+-])"
)
MAY_BE_SHIFTED = "lakefeed: perhaps shifted in column "


class WireDialect(CastDialect):
    # How the engine writes each of these, with {0} and {1} for the arguments.
    from_base64: str
    quotient: str
    from_days: str
    from_micros: str
    swapped_pairs: str  # of characters
    items: str  # a JSON array as an array of texts

    @abstractmethod
    def member(self, json: str, name: str) -> str:
        """A scalar of a JSON object, as text."""

    @abstractmethod
    def _unscaled(self, x: str, type: Type, scale: int) -> str: ...

    @abstractmethod
    def _decimal_text(self, base64: str, scale: str) -> str: ...

    @abstractmethod
    def _time_of_day(self, x: str) -> str: ...

    def decode(self, text: str, column: Column, json: str | None = None, into: Column | None = None) -> str:
        name, target = (into.name, into.type) if into else (column.name, column.type)
        if column.truncated and target.kind == "text":  # which holds every digit
            column = replace(column, truncated=False)
        if column.type.item and not target.item:
            return self._checked(text, [f"CAST(NULL AS {self.type(target)})"], name, f"an array, which is no {target}")
        if target.item and not column.type.item:
            own = self.decode(text, column, json, Column(name, column.type))
            return self.convert(f"({own})", column.type, target, name)
        if column.type.item:
            numbers = ("NOT " + self._matches(text, '"'), "item")
            item = self._read("item", column, name, target.element, numbers)
            items = self.items.format(f"CASE WHEN {text} LIKE '[%' THEN {text} END")
            return self.each.format(self._checked(text, [items], name, "a value that is no array"), "item", item)
        if json is None or column.wire != "unscaled":
            return self._read(text, column, name, target, None)
        # With decimal.format=NUMERIC it is a JSON number, whose digits a parser may round.
        number = f"regexp_extract({json}, {self.text(number_pattern(column.name))}, 1)"
        return self._read(text, column, name, target, (self._is_number(json, column.name, number), number))

    def _is_number(self, json: str, name: str, number: str) -> str:
        return f"{number} <> ''"

    def _unless_fraction(self, x: str, value: str) -> str:
        """`value` casts the text `x` to an integer. An engine whose cast rounds a fraction must give NULL instead."""
        return value

    def _read(self, x: str, column: Column, name: str, target: Type, numbers: tuple[str, str] | None) -> str:
        """`numbers` is a test for a decimal that is sent as a JSON number, and that number's text."""
        sent = column.type.element

        def read_as(type: Type) -> str:
            value = self._scalar(self._cut_to_micros(x) if _is_truncated_text(column) else x, type, column)
            if numbers and column.wire == "unscaled":
                from_number = self._computed_once(numbers[1], lambda number: self._from_text(number, type))
                return f"if({numbers[0]}, {from_number}, {value})"
            return value

        if sent == target and (sent.kind, column.wire) in (("text", "plain"), ("text", "json")):
            return read_as(sent)
        if column.wire == "plain" and (sent.kind, target.kind) == ("decimal", "numeric"):
            attempts = [read_as(target)]  # a NaN can only be read straight as text
        else:
            attempts = [self._converted(read_as(sent), sent, target)]
            if target.kind == "text" and (column.step_ns < 1000 or column.wire == "nanos"):
                attempts.append(self._text_with_nanos(x, column))
            # A declaration may be out of date. A value that it cannot hold may still fit the column's published type.
            attempts += [read_as(target)] if _can_read_directly(column, target) else []
        if column.trims_zeros and target.kind in ("numeric", "text"):
            attempts = [self._computed_once(attempt, self._without_last_zeros) for attempt in attempts]
        value = self._checked(x, attempts, name, _unfit(column, target))
        if column.shifted_before_1970 == "no":
            return value
        return (
            f"CASE WHEN {self._shift_is_open(x, column)} THEN {self.fail(MAY_BE_SHIFTED + repr(name))} ELSE {value} END"
        )

    def _shift_is_open(self, x: str, column: Column) -> str:
        """Whether two stored values may be sent as this text. No stored one is in the year 0, so that shows a shift."""
        moment = self.attempt.format(self._from_text(self.without.format(x, self.text("[.][0-9]+")), column.type))
        if column.shifted_before_1970 == "yes":  # The last second of 1969 arrives as the first of 1970.
            by_day, compared = self._matches(x, _AMBIGUOUS_DAYS), "="
        else:
            by_day, compared = f"{x} < '1582-10-26' AND {x} >= '0001'", "<="
        by_second = (
            f"{x} >= '0001' AND {self._matches(x, _HAS_MILLIS)} AND {moment} {compared} {self.from_micros.format(0)}"
        )
        return f"if({x} < '1971', {by_day} OR {by_second}, false)"

    def _without_last_zeros(self, x: str) -> str:
        return f"if({x} LIKE '%.%', {self.without.format(x, self.text('[.]?0+$'))}, {x})"

    def _scalar(self, x: str, type: Type, column: Column) -> str:
        wire = column.wire
        if wire == "unscaled":
            return self._unscaled(x, type, column.wire_scale or 0)
        if wire == "variable":
            return self._decimal_text(self.member(x, "value"), f"CAST({self.member(x, 'scale')} AS INT)")
        if wire in ("base64", "base64url"):
            value = self.from_base64.format(x if wire == "base64" else f"translate({x}, '-_', '+/')")
            return self.from_utf8.format(value) if type.kind == "text" else value
        if wire == "bits":
            return self._bits(x, type)
        if wire == "days":
            days = f"TRY_CAST({x} AS INT)"
            last = f"WHEN {days} IN {DATE_INFINITIES} THEN DATE '{LAST_MOMENT[:10]}'"
            first = f"WHEN {days} < {EARLIEST_DAY} THEN DATE '{FIRST_MOMENT[:10]}'"
            return self._unless_fraction(x, f"CASE {last} {first} ELSE {self.from_days.format(days)} END")
        if wire in _UNITS:
            return self._unless_fraction(x, self._ticks(x, type, column))
        if wire == "clock":
            fits = self._matches(x, "^[0-9]{2}:[0-9:]+([.][0-9]{1,6}0*)?Z?$")
            return f"CASE WHEN {fits} THEN {self._time_of_day(x)} END"
        if wire == "geometry":
            srid = f"coalesce('SRID=' || nullif({self.member(x, 'srid')}, '0') || ';', '')"
            return f"{srid} || lower({self._hex(self.member(x, 'wkb'))})"
        if _is_sent_as_digits(column) and type == column.type.element:  # a view can hold only so much SQL
            return self._unless_fraction(x, f"TRY_CAST({x} AS {self.type(type)})")
        if wire == "plain" and type.kind == column.type.element.kind == "double":
            return (
                f"TRY_CAST({x} AS DOUBLE)"
                if _type_is_from_message(column)
                else self._double(x, self._is_printed_double(x))
            )
        if column.shifted_before_1970 != "no" and type.kind == "instant":
            return self._unshifted(x, type)
        return self._from_text(x, type)

    def _unshifted(self, x: str, type: Type) -> str:
        """ISO text that was made of a count of milliseconds.

        Before 1970 that count was rounded up to a second, and the fraction added again. Before October 1582 it was also
        made with the Julian calendar, and printed with the Gregorian.
        """

        def seconds_late(text: str) -> str:
            days = " ".join(f"WHEN {text} < '{end}' THEN {lag}" for end, lag in _JULIAN_STRETCHES)
            return f"if({self._matches(text, _HAS_MILLIS)}, 1, 0) + 86400 * CASE {days} ELSE 0 END"

        def corrected(moment: str) -> str:
            late = f"INTERVAL '1' SECOND * ({self._computed_once(x, seconds_late)})"
            return f"if({moment} < {self.from_micros.format(0)}, {moment} - {late}, {moment})"

        sent = self._from_text(x, type)
        return f"if({x} < '1971', {self._computed_once(sent, corrected)}, {sent})"

    def _bits(self, x: str, type: Type) -> str:
        digits = self.swapped_pairs.format(f"reverse({self._hex(x)})")
        width = ((type.precision or 0) + 7) // 8 * 2
        if not width:
            return self.from_hex.format(digits)
        # lpad cuts a longer value short. The zero bytes that fill a wider integer do no harm.
        kept = self.without.format(digits, self.text("^0+"))
        padded = self.from_hex.format(f"lpad({kept}, {width}, '0')")
        return f"CASE WHEN length({kept}) <= {width} THEN {padded} END"

    def _ticks(self, x: str, type: Type, column: Column) -> str:
        unit, ticks = column.wire, f"TRY_CAST({x} AS BIGINT)"
        if unit == "nanos" and (column.step_ns < 1000 or column.truncated):
            return self._from_nanos(ticks, column)[0]
        micros = {"millis": f"{ticks} * 1000", "micros": ticks, "nanos": self.quotient.format(ticks, 1000)}[unit]
        if type.kind == "time":
            most_ms = _DAY_MS if column.assumed else _LONGEST_TIME // 1000
            most = {"millis": most_ms, "micros": _LONGEST_TIME, "nanos": _LONGEST_TIME * 1000}[unit]
            least, value, ends = -most, micros, ""
        else:
            least, most = (_KNOWN_UNIT if _type_is_from_message(column) else _ASSUMED_UNIT)[unit]
            value = self.from_micros.format(micros)
            ends = self._infinities(f"{ticks} >= {INFINITE_TICKS}", f"{ticks} <= -{INFINITE_TICKS}")
        whole_micros = f" AND {ticks} % 1000 = 0" if unit == "nanos" else ""
        return f"CASE WHEN {ticks} BETWEEN {least} AND {most}{whole_micros} THEN {value} {ends} END"

    def _from_nanos(self, ticks: str, column: Column) -> tuple[str, str]:
        """The value to the microsecond, or NULL if it may not be cut to that. And the nanoseconds that are left."""
        wraps = "0"
        if column.step_ns == _WRAP_STEP_NS and column.type.kind != "time":
            # Older connectors let a count outside the years 1677 to 2262 wrap around 2^64. The true count ends in 00,
            # and each wrap takes 16 from those digits, so they tell which of the 18 possible numbers of wraps it was.
            wraps = f"(({self.quotient.format(f'({ticks} % 100 + 100) * 3', 2)} + 3) % 25 - 3)"
        nanos = f"({ticks} % 1000 + {wraps} * {UINT64_RANGE % 1000} + 3000)"  # above zero, so that it rounds down
        micros = f"{self.quotient.format(ticks, 1000)} + {wraps} * {UINT64_RANGE // 1000}"
        micros = f"({micros} + {self.quotient.format(nanos, 1000)} - 3)"
        fits = f"{nanos} % {min(column.step_ns, _WRAP_STEP_NS) if column.truncated else 1000} = 0"
        if column.type.kind == "time":
            return f"CASE WHEN {fits} AND {ticks} BETWEEN 0 AND {_DAY_MS * 10**6} THEN {micros} END", f"{nanos} % 1000"
        least, most = _ASSUMED_UNIT["millis"]
        fits += f" AND {micros} BETWEEN {least * 1000} AND {most * 1000 + 999}"
        if not _type_is_from_message(column):
            fits += f" AND ({ticks} NOT BETWEEN {_COARSER_COUNTS} OR {ticks} % {_DAY_MS * 10**6} = 0)"
        return f"CASE WHEN {fits} THEN {self.from_micros.format(micros)} END", f"{nanos} % 1000"

    def _cut_to_micros(self, x: str) -> str:
        """ISO text without the digits past the sixth."""
        return f"(regexp_extract({x}, '^([^.]*([.][0-9]{{1,6}})?)', 1) || {self._group(x, '[.][0-9]+(.*)')})"

    def _text_with_nanos(self, x: str, column: Column) -> str:
        """For a value with digits past the microsecond: the text that it would have without them, and then those."""
        cut, type = replace(column, truncated=True), column.type
        if column.wire == "nanos":
            value, nanos = self._from_nanos(f"TRY_CAST({x} AS BIGINT)", cut)
            digits = f"lpad({self._as_text(nanos, Type('int64'))}, 3, '0')"
        else:
            value, digits = self._scalar(self._cut_to_micros(x), type, cut), self._group(x, "[.][0-9]{6}([0-9]+)")

        def padded(text: str) -> str:
            return f"substr({text}, 1, 19) || '.' || rpad({self._group(text, '[.]([0-9]+)')}, 6, '0')"

        text = self._as_text(value, type)
        whole = f"{text} || '.'" if type.kind == "time" else self._computed_once(text, padded)
        return f"{whole} || {self.without.format(digits, self.text('0+$'))}"

    def _group(self, x: str, pattern: str) -> str:
        """What the pattern's group matches, or the empty text."""
        return f"coalesce(regexp_extract({x}, {self.text(pattern)}, 1), '')"

    def _hex(self, base64: str) -> str:
        return self.to_hex.format(self.from_base64.format(base64))


def _type_is_from_message(column: Column) -> bool:
    """Whether the message's own schema gave the column's type, and not a declaration with the connector's settings."""
    return not (column.assumed or column.declared)


def _is_truncated_text(column: Column) -> bool:
    return column.truncated and column.wire != "nanos"


def _is_sent_as_digits(column: Column) -> bool:
    return (
        column.wire == "plain"
        and column.type.element.kind in ("int16", "int32", "int64")
        and _type_is_from_message(column)
    )


def _can_read_directly(column: Column, target: Type) -> bool:
    """Whether the text that was sent means the same as a value of `target`, which is not the column's declared type."""
    sent = column.type.element
    if sent == target or sent.kind == "uint64":  # a negative one stands for a large one
        return False
    if _is_sent_as_digits(column) or (column.wire == "unscaled" and _type_is_from_message(column)):
        return False  # the message itself gave the type, so it cannot be out of date
    if column.wire == "unscaled":
        return target.kind in ("decimal", "numeric") and common_type(sent, target) == target
    if column.wire == "plain" and sent.kind in NUMBERS:
        return target.kind in (*NUMBERS, "text") and target.kind != "uint64"
    return column.wire == "plain" and sent.kind in DATE_KINDS and target.kind in (*DATE_KINDS, "text")


def _unfit(column: Column, target: Type) -> str:
    sent = column.type.element
    if column.wire in ("nanos", "clock"):
        return f"a fraction of a microsecond or another value that {target} cannot hold exactly"
    if column.wire in _UNITS and (sent == target or not _type_is_from_message(column)):
        return f"a value that is no likely {sent} in {_UNITS[column.wire]}, so it may be in a finer unit"
    if column.wire == "bits" and sent == target:
        return f"a value that is not {sent.precision or 'a string of'} bits"
    return unfit_for(target)
