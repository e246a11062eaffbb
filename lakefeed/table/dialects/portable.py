"""The decoding that Spark and Trino share. It is plain SQL, since a view can bring no function of its own."""

from abc import abstractmethod
from collections.abc import Callable
from decimal import Decimal

from lakefeed.model.types import Type
from lakefeed.table.dialects.wire import WireDialect

_LONG_DIGITS = 18  # a decimal of so many digits fits eight bytes
_EXACT_SCALE = 17  # past it, Spark rounds the product of a long and a unit
_PRINTED_DIGITS = 18  # Java prints no double with more
_CHUNK = 15  # digits that still fit a long when multiplied by 256


class PortableDialect(WireDialect):
    """Instants are timestamps in UTC; `shown` gives a column of a view or a file its proper type."""

    names: dict[str, str]  # of the types that are not spelled as lakefeed spells them
    # How the engine writes each of these, with {0} and {1} for the arguments.
    hex_byte: str  # two hex digits as a number
    signed_long: str  # sixteen hex digits, in two's complement
    array_of: str
    each = "transform({0}, {1} -> {2})"
    without = "regexp_replace({0}, {1}, '')"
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

    def _exact(self, x: str, type: Type) -> str:
        fraction = f"length(coalesce(regexp_extract({x}, '[.]([0-9]*[1-9])', 1), ''))"
        exponent = f"coalesce(TRY_CAST(regexp_extract({x}, '[eE](.+)', 1) AS INT), 0)"
        decimal = self.type(type) if type.kind == "decimal" else "DECIMAL(38,0)"
        value = f"CASE WHEN {fraction} - {exponent} <= {type.scale or 0} THEN TRY_CAST({x} AS {decimal}) END"
        if type.kind == "decimal":
            return value
        # A cast to an integer takes only digits, so it refuses 2.0 as it does 1.7.
        return f"coalesce(TRY_CAST({x} AS {self.type(type)}), TRY_CAST({value} AS {self.type(type)}))"

    def _is_printed_double(self, x: str) -> str:
        # Versions of Java differ in the digits that they print, so printing the double again would prove nothing.
        return f"{self._matches(x, '[.eE]')} AND length({self._significant_digits(x)}) <= {_PRINTED_DIGITS}"

    def _computed_once(self, value: str, body: Callable[[str], str]) -> str:
        return self._let("v", value, body("v"))

    def _time_of_day(self, x: str) -> str:
        digits = f"rpad(regexp_replace({x}, '[^0-9]', ''), 12, '0')"
        hours, minutes, micros = (f"CAST(substr({digits}, {part}) AS BIGINT)" for part in ("1, 2", "3, 2", "5"))
        return f"({hours} * 60 + {minutes}) * 60000000 + {micros}"

    def _moment(self, x: str, type: Type) -> str:
        # Only zeros are left past the microsecond.
        return self.moment(f"regexp_replace(regexp_replace({x}, 'Z$', ''), '([.][0-9]{{6}})[0-9]+', '$1')")

    def _unscaled(self, x: str, type: Type, scale: int) -> str:
        general = f"TRY_CAST({self._decimal_text(x, str(scale))} AS {self.type(type)})"
        if type.kind == "numeric" or not 0 <= scale <= _EXACT_SCALE:
            return general
        digits = self._hex(x)
        whole = self.signed_long.format(f"lpad({digits}, 16, if({digits} >= '8', 'F', '0'))")
        unit = f"CAST('{Decimal(1).scaleb(-scale):f}' AS DECIMAL({scale + 1},{scale}))"
        quick = f"TRY_CAST(CAST({whole} AS DECIMAL(19,0)) * {unit} AS {self.type(type)})"
        if type.kind == "decimal" and (type.precision or 0) <= _LONG_DIGITS and scale <= (type.scale or 0):
            general = "NULL"  # it is too large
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
        finish = _without_leading_zeros("done")
        product = f"reduce({chunks}, {self._padded(addend, 3)}, (done, i) -> {step}, done -> {finish})"
        each_byte = f"sequence(1, {self.quotient.format('length(bytes)', 2)})"
        zero = f"CAST('0' AS {self.names['text']})"
        text = (
            f"reduce({each_byte}, {zero}, (total, b) -> {product}, total -> {self._with_decimal_point('total', scale)})"
        )
        return self._let("bytes", self._hex(base64), f"if(bytes >= '8', '-', '') || {text}")

    def _without_exponent(self, x: str) -> str:
        fraction = "length(coalesce(regexp_extract(sent, '[.]([0-9]*)', 1), ''))"
        scale = f"{fraction} - CAST(regexp_replace(sent, '.*[eE]', '') AS INT)"
        digits = _without_leading_zeros("regexp_replace(sent, '[eE].*|[^0-9]', '')")
        pointed = self._let("digits", digits, self._with_decimal_point("digits", scale))
        return self._let("sent", x, f"if(sent LIKE '-%', '-', '') || {pointed}")

    def _with_decimal_point(self, digits: str, scale: str) -> str:
        """Digits with a decimal point `scale` places from the right."""
        padded = f"lpad({digits}, greatest(length({digits}), places + 1), '0')"
        fraction = f"substr({padded}, 1, greatest(length({digits}) - places, 1)) || '.' || substr({padded}, -places)"
        whole = _without_leading_zeros(f"rpad({digits}, length({digits}) - places, '0')")
        return self._let("places", scale, f"if(places > 0, {fraction}, {whole})")

    def _let(self, name: str, value: str, body: str) -> str:
        """Names a value, so that it is written and computed once."""
        return f"element_at(transform({self.array_of.format(value)}, {name} -> {body}), 1)"

    def _padded(self, number: str, width: int) -> str:
        return f"lpad(CAST({number} AS {self.names['text']}), {width}, '0')"

    def _matches(self, x: str, pattern: str) -> str:
        return f"regexp_like({x}, {self.text(pattern)})"


def _without_leading_zeros(digits: str) -> str:
    return f"regexp_replace({digits}, '^0+(?=.)', '')"
