"""Casts that never round or truncate, in any engine's SQL.

Each engine's own CAST makes 2 of 1.7, or 0.00 of 0.0049. The private methods here give NULL for a value that would
change, and `_checked` turns that NULL into an error that names the column.
"""

from abc import abstractmethod
from collections.abc import Callable

from lakefeed.debezium.wire import NON_FINITE, UINT64_RANGE
from lakefeed.model.types import DATE_KINDS, FIRST_MOMENT, LAST_MOMENT, Column, Type, common_type
from lakefeed.table.dialects.base import UNFIT_ADVICE, UNFIT_VALUE, Dialect

INTEGERS = ("int8", "int16", "int32", "int64", "uint64", "time")
NUMBERS = (*INTEGERS, "decimal", "numeric", "float", "double")

_TEXT = Type("text")
_EXACT_DOUBLE_DIGITS = 15  # any number with so many digits survives a round trip through a double
# ISO text that a type cannot hold. Spark would take a bare number for a year.
_UNFIT_INSTANT = "^.[^-]*$|[.][0-9]{6}0*[1-9]"
_UNFIT_MOMENT = {
    "instant": _UNFIT_INSTANT,
    "datetime": _UNFIT_INSTANT + "|:.*[+-][0:]*[1-9]",  # an offset from UTC
    "date": "^.[^-]*$|[T ].*[1-9]",  # a time of day
}


class CastDialect(Dialect):
    # How the engine writes each of these, with {0} and {1} for the arguments.
    attempt = "TRY({0})"  # NULL instead of an error
    each: str  # the array {0} with {2} in place of each item {1}
    without: str  # the text {0} without any match of the pattern {1}
    float_text: str  # a float or a double, in digits that give it back
    from_hex: str
    from_utf8: str  # NULL, or an error, for bytes that are not UTF-8
    to_utf8: str

    @abstractmethod
    def _exact(self, x: str, type: Type) -> str:
        """Text as an integer or a decimal."""

    @abstractmethod
    def _is_printed_double(self, x: str) -> str:
        """A quick test that the text was printed from a double. It may say no to some that were."""

    @abstractmethod
    def _without_exponent(self, x: str) -> str: ...

    @abstractmethod
    def _moment(self, x: str, type: Type) -> str:
        """ISO text, which is in UTC unless it has an offset, as a timestamp in UTC."""

    @abstractmethod
    def _matches(self, x: str, pattern: str) -> str: ...

    def convert(self, value: str, old: Type, new: Type, name: str = "") -> str:
        if old == new:
            return value
        if old.item and new.item:
            return self.each.format(value, "old", self.convert("old", old.item, new.item, name))
        if old.kind == "text" and new.item:
            return self.decode(value, Column(name, new))
        if common_type(old, new) == new:
            return self._converted(value, old, new)
        return self._checked(value, [self._converted(value, old, new)], name, unfit_for(new))

    def _checked(self, given: str, attempts: list[str], name: str, unfit: str) -> str:
        """The first of the attempts that gives a value. `unfit` says what kind of value none can read."""
        failure = self.fail(f"{UNFIT_VALUE}{repr(name) if name else 'one'} has {unfit}{UNFIT_ADVICE}")
        tried = ", ".join(map(self.attempt.format, attempts))
        return f"CASE WHEN {given} IS NOT NULL THEN coalesce({tried}, {failure}) END"

    def _converted(self, value: str, old: Type, new: Type) -> str:
        cast = f"CAST({value} AS {self.type(new)})"
        if old == new or (old.kind in ("text", "numeric") and new.kind in ("text", "numeric")):
            return value
        if new.kind == "uint64" and old.kind.startswith("int"):
            return self._computed_once(value, self._as_unsigned)
        if common_type(old, new) == new or old.kind == new.kind == "binary":
            return cast
        if (old.kind, new.kind) == ("text", "binary"):
            return self.to_utf8.format(value)
        if new.kind == "text":
            return self.from_utf8.format(value) if old.kind == "binary" else self._as_text(value, old)
        if old.kind in NUMBERS and new.kind == "boolean":
            return f"CASE {self._converted(value, old, Type('int8'))} WHEN 0 THEN false WHEN 1 THEN true END"
        if old.kind in NUMBERS and new.kind == "uint64":  # only an integer wraps around
            new = Type("decimal", 20, 0)
        if (old.kind == "text" and not new.item) or (old.kind in NUMBERS and new.kind in NUMBERS):
            return self._computed_once(self._as_text(value, old), lambda text: self._from_text(text, new))
        if old.kind in DATE_KINDS and new.kind == "date":
            day = f"CAST({value} AS DATE)"
            return f"CASE WHEN CAST({day} AS {self.type(old)}) = ({value}) THEN {day} END"
        if (old.kind in DATE_KINDS and new.kind in DATE_KINDS) or (old.kind == "boolean" and new.kind in NUMBERS):
            return cast
        return f"CAST(NULL AS {self.type(new)})"

    def _from_text(self, x: str, type: Type) -> str:
        if type.kind == "text":
            return x
        if type.kind == "binary":
            return self.from_hex.format(x)
        if type.kind == "int8":  # MySQL's BOOLEAN may arrive as true or false
            words = "WHEN 'true' THEN 1 WHEN 'false' THEN 0"
            return f"CAST(CASE {x} {words} ELSE {self._exact(x, type)} END AS TINYINT)"
        if type.kind == "uint64":
            wrapped = f"if({self._matches(x, '^-[0-9]+$')}, {self._as_unsigned(f'TRY_CAST({x} AS BIGINT)')}, NULL)"
            return f"if({x} LIKE '-%', {wrapped}, {self._exact(x, Type('decimal', 20, 0))})"
        if type.kind in (*INTEGERS, "decimal"):
            return self._exact(x, type)
        if type.kind == "numeric":
            spelled = " ".join(f"WHEN {x} = '{sent}' THEN '{word}'" for sent, word in NON_FINITE.items())
            return f"CASE {spelled} WHEN {self._matches(x, '[0-9][eE]')} THEN {self._without_exponent(x)} ELSE {x} END"
        if type.kind == "float":
            return self._float(x)
        if type.kind == "double":
            return self._double(x)
        if type.kind in DATE_KINDS:
            ends = self._infinities(f"{x} = 'infinity'", f"{x} = '-infinity'")
            unfit = self._matches(x, _UNFIT_MOMENT[type.kind])
            moment = f"CASE {ends} WHEN NOT {unfit} THEN {self._moment(x, type)} END"
            return f"CAST({moment} AS DATE)" if type.kind == "date" else moment
        return f"TRY_CAST({x} AS {self.type(type)})"

    def _float(self, x: str) -> str:
        """No float is exactly 0.1, yet one prints so. So accept a float that is off by under 1 in the last digit."""
        single, double = f"TRY_CAST({x} AS {self.type(Type('float'))})", f"TRY_CAST({x} AS DOUBLE)"
        error = f"abs(CAST({single} AS DOUBLE) - {double})"
        close = f"{error} = 0 OR {error} * TRY_CAST({self._significant_digits(x)} AS DOUBLE) < abs({double})"
        return f"CASE WHEN {close} OR NOT {self._matches(x, '[0-9]')} THEN {single} END"  # NaN and Infinity

    def _double(self, x: str, printed: str = "false") -> str:
        """`printed` is a quicker test that nothing is lost."""
        value = f"TRY_CAST({x} AS DOUBLE)"
        short = f"length({x}) <= {_EXACT_DOUBLE_DIGITS} AND abs({value}) BETWEEN 1e-300 AND 1e300"
        same_digits = f"{self._significant_digits(self.float_text.format(value))} = {self._significant_digits(x)}"
        return f"CASE WHEN {short} THEN {value} WHEN {printed} THEN {value} WHEN {same_digits} THEN {value} END"

    def _significant_digits(self, x: str) -> str:
        return f"trim(BOTH '0' FROM {self.without.format(x, self.text('[eE].*|[^0-9]'))})"

    def _as_unsigned(self, integer: str) -> str:
        """A BIGINT UNSIGNED above 2^63 arrives as a negative number."""
        value = f"CAST({integer} AS DECIMAL(20,0))"
        return f"CAST(if({integer} < 0, {value} + CAST('{UINT64_RANGE}' AS DECIMAL(20,0)), {value}) AS DECIMAL(20,0))"

    def _as_text(self, value: str, type: Type) -> str:
        if type.kind in ("float", "double"):
            return self.float_text.format(value)
        return f"CAST({value} AS {self.type(_TEXT)})"

    def _infinities(self, is_last: str, is_first: str) -> str:
        return f"WHEN {is_last} THEN TIMESTAMP '{LAST_MOMENT}' WHEN {is_first} THEN TIMESTAMP '{FIRST_MOMENT}'"

    def _computed_once(self, value: str, body: Callable[[str], str]) -> str:
        """For a `body` that uses a long expression several times. A dialect may give the value a name instead."""
        return body(f"({value})")


def unfit_for(type: Type) -> str:
    """The kind of value that a type refuses, for an error. It never quotes the value, which may be a secret."""
    if type.kind in INTEGERS:
        kind = "a fraction or another value"
    elif type.kind in ("decimal", "float", "double"):
        kind = "more digits or another value"
    else:
        kinds = {"date": "a time of day", "boolean": "a number above 1", "text": "bytes that are not UTF-8"}
        kinds |= dict.fromkeys(("datetime", "instant"), "a fraction of a microsecond")
        kind = f"{kinds[type.kind]} or another value" if type.kind in kinds else "a value"
    return f"{kind} that {type} cannot hold exactly"
