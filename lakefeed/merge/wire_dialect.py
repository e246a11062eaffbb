"""How each of Debezium's encodings becomes a value, in any engine's SQL."""

from abc import abstractmethod

from lakefeed.debezium.types import FIRST_MOMENT, LAST_MOMENT, Column, Type
from lakefeed.debezium.wire import DATE_INFINITIES, EARLIEST_DAY, INFINITE_TICKS, NON_FINITE
from lakefeed.merge.dialect import Dialect


class WireDialect(Dialect):
    # How the engine writes each of these, with {0} and {1} for the arguments.
    from_base64: str
    from_hex: str
    to_hex: str
    from_utf8: str
    quotient: str
    from_days: str
    from_micros: str
    swapped_pairs: str  # of characters

    @abstractmethod
    def member(self, json: str, name: str) -> str:
        """A scalar of a JSON object, as text."""

    @abstractmethod
    def _unscaled(self, x: str, type: Type, scale: int) -> str: ...

    @abstractmethod
    def _decimal_text(self, base64: str, scale: str) -> str: ...

    @abstractmethod
    def _without_exponent(self, x: str) -> str: ...

    @abstractmethod
    def _unsigned(self, x: str) -> str: ...

    @abstractmethod
    def _time_of_day(self, x: str) -> str: ...

    @abstractmethod
    def _moment(self, x: str, type: Type) -> str: ...

    @abstractmethod
    def _matches(self, x: str, pattern: str) -> str: ...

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
            digits = self.swapped_pairs.format(f"reverse({self._hex(x)})")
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
            return self._time_of_day(x)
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
            return self._unsigned(x)
        if type.kind == "numeric":
            spelled = " ".join(f"WHEN {x} = '{sent}' THEN '{word}'" for sent, word in NON_FINITE.items())
            return f"CASE {spelled} WHEN {self._matches(x, '[0-9][eE]')} THEN {self._without_exponent(x)} ELSE {x} END"
        if type.kind in ("date", "datetime", "instant"):
            ends = self._ends(f"{x} = 'infinity'", f"{x} = '-infinity'")
            moment = f"CASE {ends} ELSE {self._moment(x, type)} END"
            return f"CAST({moment} AS DATE)" if type.kind == "date" else moment
        return f"CAST({x} AS {self.type(type)})"

    def _ends(self, is_last: str, is_first: str) -> str:
        return f"WHEN {is_last} THEN TIMESTAMP '{LAST_MOMENT}' WHEN {is_first} THEN TIMESTAMP '{FIRST_MOMENT}'"

    def _hex(self, base64: str) -> str:
        return self.to_hex.format(self.from_base64.format(base64))
