"""The decoding that Spark and Trino share. It is plain SQL, since a view can bring no function of its own."""

from abc import abstractmethod
from decimal import Decimal

from lakefeed.debezium.types import Column, Type
from lakefeed.debezium.wire import (
    UINT64_RANGE,
    number_pattern,
)
from lakefeed.merge.wire_dialect import WireDialect

_LONG_DIGITS = 18  # a decimal of so many digits fits eight bytes
_EXACT_SCALE = 17  # past it, Spark rounds the product of a long and a unit
_CHUNK = 15  # digits that still fit a long when multiplied by 256


class PortableDialect(WireDialect):
    """Instants are timestamps in UTC, as in the files; `shown` gives a view's column its proper type."""

    names: dict[str, str]  # of the types that are not spelled as lakefeed spells them
    # How the engine writes each of these, with {0} and {1} for the arguments.
    to_utf8: str
    hex_byte: str  # two hex digits as a number
    signed_long: str  # sixteen hex digits, in two's complement
    array_of: str
    items: str  # a JSON array as an array of texts
    swapped_pairs = "regexp_replace({0}, '(.)(.)', '$2$1')"

    @abstractmethod
    def moment(self, text: str) -> str:
        """ISO text, which is in UTC unless it has an offset, as a timestamp in UTC."""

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
            return self._unsigned(value)
        if (old.kind, new.kind) == ("binary", "text"):
            return self.from_utf8.format(value)
        if (old.kind, new.kind) == ("text", "binary"):
            return self.to_utf8.format(value)
        if old.kind in ("text", "numeric") and new.kind in ("date", "datetime", "instant"):
            return self._plain(value, new)
        if old.kind in ("decimal", "float", "double") and new.kind.startswith("int"):
            value = f"round({value})"  # Spark's cast would cut the fraction off
        return f"CAST({value} AS {self.type(new)})"

    def _time_of_day(self, x: str) -> str:
        digits = f"rpad(regexp_replace({x}, '[^0-9]', ''), 12, '0')"
        hours, minutes, micros = (f"CAST(substr({digits}, {part}) AS BIGINT)" for part in ("1, 2", "3, 2", "5"))
        return f"({hours} * 60 + {minutes}) * 60000000 + {micros}"

    def _moment(self, x: str, type: Type) -> str:
        # Digits past the microsecond are cut, not rounded.
        return self.moment(f"regexp_replace(regexp_replace({x}, 'Z$', ''), '([.][0-9]{{6}})[0-9]+', '$1')")

    def _unsigned(self, x: str) -> str:
        value = f"CAST({x} AS DECIMAL(20,0))"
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
        fraction = "length(coalesce(regexp_extract(sent, '[.]([0-9]*)', 1), ''))"
        scale = f"{fraction} - CAST(regexp_replace(sent, '.*[eE]', '') AS INT)"
        digits = _trimmed("regexp_replace(sent, '[eE].*|[^0-9]', '')")
        pointed = self._let("digits", digits, self._pointed("digits", scale))
        return self._let("sent", x, f"if(sent LIKE '-%', '-', '') || {pointed}")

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

    def _matches(self, x: str, pattern: str) -> str:
        return f"regexp_like({x}, {self.text(pattern)})"


def _trimmed(digits: str) -> str:
    return f"regexp_replace({digits}, '^0+(?=.)', '')"
