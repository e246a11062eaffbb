"""The decoding that Spark and Trino share. It is plain SQL, since a view can bring no function of its own."""

from abc import abstractmethod
from decimal import Decimal

from lakefeed.debezium.types import FIRST_MOMENT, LAST_MOMENT, Column, Type
from lakefeed.debezium.wire import (
    DATE_INFINITIES,
    EARLIEST_DAY,
    INFINITE_TICKS,
    NON_FINITE,
    UINT64_RANGE,
    number_pattern,
)
from lakefeed.merge.dialect import Dialect

_LONG_DIGITS = 18  # a decimal of so many digits fits eight bytes
_EXACT_SCALE = 17  # past it, Spark rounds the product of a long and a unit
_CHUNK = 15  # digits that still fit a long when multiplied by 256


class PortableDialect(Dialect):
    """Instants are timestamps in UTC, as in the files; `shown` gives a view's column its proper type."""

    names: dict[str, str]  # of the types that are not spelled as lakefeed spells them
    # How the engine writes each of these, with {0} and {1} for the arguments.
    from_base64: str
    from_hex: str
    to_hex: str
    from_utf8: str
    to_utf8: str
    hex_byte: str  # two hex digits as a number
    signed_long: str  # sixteen hex digits, in two's complement
    quotient: str
    from_days: str
    from_micros: str
    array_of: str
    items: str  # a JSON array as an array of texts

    @abstractmethod
    def moment(self, text: str) -> str:
        """ISO text, which is in UTC unless it has an offset, as a timestamp in UTC."""

    @abstractmethod
    def member(self, json: str, name: str) -> str:
        """A scalar of a JSON object, as text."""

    @abstractmethod
    def shown(self, value: str, type: Type) -> str: ...

    @abstractmethod
    def shown_type(self, type: Type) -> str: ...

    def binary(self, value: bytes) -> str:
        return f"X'{value.hex()}'"

    def latest(self, value: str, order: str) -> str:
        return f"max_by({value}, {order})"

    def decode(self, text: str, column: Column, json: str | None = None) -> str:
        if column.type.item:
            item = self._scalar("item", column.type.item, column, "NOT " + self._matches(text, '"'), "item")
            return f"transform({self.items.format(text)}, item -> {item})"
        if json is None or column.wire != "unscaled":
            return self._scalar(text, column.type, column)
        # With decimal.format=NUMERIC it is a JSON number, whose digits a parser may round.
        number = f"regexp_extract({json}, {self.text(number_pattern(column.name))}, 1)"
        return self._scalar(text, column.type, column, f"{text} IS NOT NULL AND {number} <> ''", number)

    def convert(self, value: str, old: Type, new: Type) -> str:
        if old == new:
            return value
        if old.item and new.item:
            return f"transform({value}, old -> {self.convert('old', old.item, new.item)})"
        if new.kind == "uint64" and old.kind.startswith("int"):
            return self._unsigned(f"CAST({value} AS DECIMAL(20,0))")
        if (old.kind, new.kind) == ("binary", "text"):
            return self.from_utf8.format(value)
        if (old.kind, new.kind) == ("text", "binary"):
            return self.to_utf8.format(value)
        if old.kind in ("text", "numeric") and new.kind in ("date", "datetime", "instant"):
            return self._plain(value, new)
        if old.kind in ("decimal", "float", "double") and new.kind.startswith("int"):
            value = f"round({value})"  # Spark's cast would cut the fraction off
        return f"CAST({value} AS {self.type(new)})"

    def _scalar(self, x: str, type: Type, column: Column, is_number: str = "", number: str = "") -> str:
        wire = column.wire
        if wire == "unscaled":
            value = self._unscaled(x, type, column.wire_scale or 0)
            return f"if({is_number}, {self._plain(number, type)}, {value})" if is_number else value
        if wire == "variable":
            return self._decimal_text(self.member(x, "value"), f"CAST({self.member(x, 'scale')} AS INT)")
        if wire in ("base64", "base64url"):
            value = self.from_base64.format(x if wire == "base64" else f"translate({x}, '-_', '+/')")
            return self.from_utf8.format(value) if type.kind == "text" else value
        if wire == "bits":
            digits = f"regexp_replace(reverse({self._hex(x)}), '(.)(.)', '$2$1')"
            width = ((type.precision or 0) + 7) // 8 * 2
            return self.from_hex.format(f"lpad({digits}, {width}, '0')" if width else digits)
        if wire == "days":
            days = f"CAST({x} AS INT)"
            return (
                f"CASE WHEN {days} IN {DATE_INFINITIES} THEN DATE '{LAST_MOMENT[:10]}' "
                f"WHEN {days} < {EARLIEST_DAY} THEN DATE '{FIRST_MOMENT[:10]}' ELSE {self.from_days.format(days)} END"
            )
        if wire in ("millis", "micros", "nanos"):
            ticks = f"CAST({x} AS BIGINT)"
            micros = {"millis": f"{ticks} * 1000", "micros": ticks, "nanos": self.quotient.format(ticks, 1000)}[wire]
            if type.kind == "time":
                return micros
            ends = self._ends(f"{ticks} >= {INFINITE_TICKS}", f"{ticks} <= -{INFINITE_TICKS}")
            return f"CASE {ends} ELSE {self.from_micros.format(micros)} END"
        if wire == "clock":
            digits = f"rpad(regexp_replace({x}, '[^0-9]', ''), 12, '0')"
            hours, minutes, micros = (f"CAST(substr({digits}, {part}) AS BIGINT)" for part in ("1, 2", "3, 2", "5"))
            return f"({hours} * 60 + {minutes}) * 60000000 + {micros}"
        if wire == "geometry":
            srid = f"coalesce('SRID=' || nullif({self.member(x, 'srid')}, '0') || ';', '')"
            return f"{srid} || lower({self._hex(self.member(x, 'wkb'))})"
        return self._plain(x, type) if wire == "plain" else f"CAST({x} AS {self.type(type)})"

    def _plain(self, x: str, type: Type) -> str:
        if type.kind == "text":
            return x
        if type.kind == "binary":
            return self.from_hex.format(x)
        if type.kind == "int8":  # MySQL's BOOLEAN may arrive as true or false
            return f"CAST(CASE {x} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {x} END AS TINYINT)"
        if type.kind == "uint64":
            return self._unsigned(f"CAST({x} AS DECIMAL(20,0))")
        if type.kind == "numeric":
            spelled = " ".join(f"WHEN {x} = '{sent}' THEN '{word}'" for sent, word in NON_FINITE.items())
            plain = self._let("sent", x, self._without_exponent("sent"))
            return f"CASE {spelled} WHEN {self._matches(x, '[0-9][eE]')} THEN {plain} ELSE {x} END"
        if type.kind in ("date", "datetime", "instant"):
            # Digits past the microsecond are cut, not rounded.
            text = f"regexp_replace(regexp_replace({x}, 'Z$', ''), '([.][0-9]{{6}})[0-9]+', '$1')"
            ends = self._ends(f"{x} = 'infinity'", f"{x} = '-infinity'")
            moment = f"CASE {ends} ELSE {self.moment(text)} END"
            return f"CAST({moment} AS DATE)" if type.kind == "date" else moment
        return f"CAST({x} AS {self.type(type)})"

    def _ends(self, is_last: str, is_first: str) -> str:
        return f"WHEN {is_last} THEN TIMESTAMP '{LAST_MOMENT}' WHEN {is_first} THEN TIMESTAMP '{FIRST_MOMENT}'"

    def _unsigned(self, value: str) -> str:
        wrapped = f"{value} + CAST('{UINT64_RANGE}' AS DECIMAL(20,0))"
        return f"CAST(if({value} < 0, {wrapped}, {value}) AS DECIMAL(20,0))"

    def _unscaled(self, x: str, type: Type, scale: int) -> str:
        general = f"CAST({self._decimal_text(x, str(scale))} AS {self.type(type)})"
        if type.kind == "numeric" or not 0 <= scale <= _EXACT_SCALE:
            return general
        digits = self._hex(x)
        whole = self.signed_long.format(f"lpad({digits}, 16, if({digits} >= '8', 'F', '0'))")
        unit = f"CAST('{Decimal(1).scaleb(-scale):f}' AS DECIMAL({scale + 1},{scale}))"
        quick = f"CAST(CAST({whole} AS DECIMAL(19,0)) * {unit} AS {self.type(type)})"
        if type.kind == "decimal" and (type.precision or 0) <= _LONG_DIGITS and scale <= (type.scale or 0):
            general = self.fail(f"a value is too large for {type}")
        return f"if(length({digits}) > 16, {general}, {quick})"

    def _decimal_text(self, base64: str, scale: str) -> str:
        """Long multiplication on text, a byte at a time: neither engine has integers past 38 digits."""
        byte = self.hex_byte.format("substr(bytes, 2 * b - 1, 2)")
        # A negative value's magnitude is its complement plus one.
        addend = f"if(bytes >= '8', 255 - {byte} + if(2 * b = length(bytes), 1, 0), {byte})"
        chunk = f"CAST(substr('{'0' * _CHUNK}' || total, -{_CHUNK} * i, {_CHUNK}) AS BIGINT)"
        # The first three digits of `done` are the carry.
        step = f"{self._padded(f'{chunk} * 256 + CAST(substr(done, 1, 3) AS BIGINT)', _CHUNK + 3)} || substr(done, 4)"
        chunks = f"sequence(1, {self.quotient.format('length(total)', _CHUNK)} + 1)"
        product = f"reduce({chunks}, {self._padded(addend, 3)}, (done, i) -> {step}, done -> {_trimmed('done')})"
        each_byte = f"sequence(1, {self.quotient.format('length(bytes)', 2)})"
        zero = f"CAST('0' AS {self.names['text']})"
        text = f"reduce({each_byte}, {zero}, (total, b) -> {product}, total -> {self._pointed('total', scale)})"
        return self._let("bytes", self._hex(base64), f"if(bytes >= '8', '-', '') || {text}")

    def _without_exponent(self, x: str) -> str:
        fraction = f"length(coalesce(regexp_extract({x}, '[.]([0-9]*)', 1), ''))"
        scale = f"{fraction} - CAST(regexp_replace({x}, '.*[eE]', '') AS INT)"
        digits = _trimmed(f"regexp_replace({x}, '[eE].*|[^0-9]', '')")
        return f"if({x} LIKE '-%', '-', '') || {self._let('digits', digits, self._pointed('digits', scale))}"

    def _pointed(self, digits: str, scale: str) -> str:
        """Digits with a decimal point `scale` places from the right."""
        padded = f"lpad({digits}, greatest(length({digits}), places + 1), '0')"
        fraction = f"substr({padded}, 1, greatest(length({digits}) - places, 1)) || '.' || substr({padded}, -places)"
        whole = _trimmed(f"rpad({digits}, length({digits}) - places, '0')")
        return self._let("places", scale, f"if(places > 0, {fraction}, {whole})")

    def _let(self, name: str, value: str, body: str) -> str:
        """Names a value, so that it is written and computed once."""
        return f"element_at(transform({self.array_of.format(value)}, {name} -> {body}), 1)"

    def _padded(self, number: str, width: int) -> str:
        return f"lpad(CAST({number} AS {self.names['text']}), {width}, '0')"

    def _hex(self, base64: str) -> str:
        return self.to_hex.format(self.from_base64.format(base64))

    def _matches(self, x: str, pattern: str) -> str:
        return f"regexp_like({x}, {self.text(pattern)})"


def _trimmed(digits: str) -> str:
    return f"regexp_replace({digits}, '^0+(?=.)', '')"
