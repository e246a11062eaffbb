"""DuckDB's SQL. Instants are TIMESTAMPs in UTC here, as in the files; only `query` gives them their zone."""

import base64
import json
from decimal import Context, Decimal

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.debezium.envelopes import pointer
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

_NAMES = {
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "uint64": "DECIMAL(20,0)",
    "numeric": "VARCHAR",
    "text": "VARCHAR",
    "binary": "BLOB",
    "datetime": "TIMESTAMP",
    "instant": "TIMESTAMP",
    "time": "BIGINT",
}
_UNBOUNDED = Context(prec=200_000)


class DuckDB(Dialect):
    def identifier(self, name: str) -> str:
        return sql.identifier(name)

    def text(self, value: str) -> str:
        return sql.literal(value)

    def binary(self, value: bytes) -> str:
        return f"unhex('{value.hex()}')"

    def type(self, type: Type) -> str:
        if type.item:
            return f"{self.type(type.item)}[]"
        return _NAMES.get(type.kind, str(type).upper())

    def members(self, json: str, names: list[str]) -> tuple[str, list[str]]:
        paths = ", ".join(map(pointer, names))
        return f"json_extract_string({json}, [{paths}])", [f"members[{at + 1}]" for at in range(len(names))]

    def decode(self, text: str, column: Column, json: str | None = None) -> str:
        if column.type.item:
            item = self._scalar("item", column.type.item, column, f"""NOT contains({text}, '"')""", "item")
            return f"list_transform(json_extract_string({text}, '$[*]'), lambda item: {item})"
        if json is None or column.wire != "unscaled":
            return self._scalar(text, column.type, column)
        # With decimal.format=NUMERIC it is a JSON number, whose digits DuckDB's parser would round.
        number = f"regexp_extract({json}, {self.text(number_pattern(column.name))}, 1)"
        quoted = self.text(_member_start(column.name) + '"')
        is_number = f"CASE WHEN {text} IS NULL OR contains({json}, {quoted}) THEN false ELSE {number} <> '' END"
        return self._scalar(text, column.type, column, is_number, number)

    def convert(self, value: str, old: Type, new: Type) -> str:
        if old.item and new.item and old != new:
            return f"list_transform({value}, lambda old: {self.convert('old', old.item, new.item)})"
        if new.kind == "uint64" and old.kind.startswith("int"):
            return f"CAST(CASE WHEN {value} < 0 THEN {value} + {UINT64_RANGE} ELSE {value} END AS DECIMAL(20,0))"
        return value if old == new else f"CAST({value} AS {self.type(new)})"

    def latest(self, value: str, order: str) -> str:
        return f"arg_max_null({value}, {order})"

    def fail(self, message: str) -> str:
        return f"error({self.text(message)})"

    def _scalar(self, x: str, type: Type, column: Column, is_number: str = "", number: str = "") -> str:
        wire, name = column.wire, self.type(type)
        if wire == "unscaled":
            value = self._unscaled(x, type, column.wire_scale or 0)
            if not is_number:
                return value
            return f"CASE WHEN {is_number} THEN {self._plain(number, type)} ELSE {value} END"
        if wire == "variable":
            return f"decimal_text({x} ->> 'value', CAST({x} ->> 'scale' AS INTEGER))"
        if wire in ("base64", "base64url"):
            value = f"from_base64({x})" if wire == "base64" else f"from_base64(translate({x}, '-_', '+/'))"
            return f"decode({value})" if type.kind == "text" else value
        if wire == "bits":
            digits = f"regexp_replace(reverse(hex(from_base64({x}))), '(.)(.)', '\\2\\1', 'g')"
            return (
                f"unhex(lpad({digits}, {(type.precision + 7) // 8 * 2}, '0'))" if type.precision else f"unhex({digits})"
            )
        if wire == "days":
            return f"""CASE WHEN CAST({x} AS INTEGER) IN {DATE_INFINITIES} THEN DATE '{LAST_MOMENT[:10]}'
                WHEN CAST({x} AS INTEGER) < {EARLIEST_DAY} THEN DATE '{FIRST_MOMENT[:10]}'
                ELSE DATE '1970-01-01' + CAST({x} AS INTEGER) END"""
        if wire in ("millis", "micros", "nanos"):
            ticks = f"CAST({x} AS BIGINT)"
            micros = {"millis": f"{ticks} * 1000", "micros": ticks, "nanos": f"{ticks} // 1000"}[wire]
            if type.kind == "time":
                return micros
            return f"""CASE WHEN {ticks} >= {INFINITE_TICKS} THEN TIMESTAMP '{LAST_MOMENT}'
                WHEN {ticks} <= -{INFINITE_TICKS} THEN TIMESTAMP '{FIRST_MOMENT}' ELSE make_timestamp({micros}) END"""
        if wire == "clock":
            return f"epoch_us(CAST(rtrim({x}, 'Z') AS TIME))"
        if wire == "geometry":
            srid = f"coalesce('SRID=' || nullif({x} ->> 'srid', '0') || ';', '')"
            return f"{srid} || lower(hex(from_base64({x} ->> 'wkb')))"
        return self._plain(x, type) if wire == "plain" else f"CAST({x} AS {name})"

    def _plain(self, x: str, type: Type) -> str:
        if type.kind == "text":
            return x
        if type.kind == "binary":
            return f"unhex({x})"
        if type.kind == "int8":  # MySQL's BOOLEAN may arrive as true or false
            return f"CAST(CASE {x} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {x} END AS TINYINT)"
        if type.kind == "uint64":
            return self.convert(f"CAST({x} AS HUGEINT)", Type("int64"), type)
        if type.kind == "numeric":
            spelled = " ".join(f"WHEN {x} = '{sent}' THEN '{word}'" for sent, word in NON_FINITE.items())
            return f"CASE {spelled} WHEN regexp_matches({x}, '[0-9][eE]') THEN digits_text({x}) ELSE {x} END"
        if type.kind in ("date", "datetime", "instant"):
            moment = f"""CASE WHEN ends_with({x}, 'Z') THEN CAST(rtrim({x}, 'Z') AS TIMESTAMP)
                WHEN {x} = 'infinity' THEN TIMESTAMP '{LAST_MOMENT}'
                WHEN {x} = '-infinity' THEN TIMESTAMP '{FIRST_MOMENT}'
                ELSE CAST(CAST({x} AS {"TIMESTAMPTZ" if type.kind == "instant" else "TIMESTAMP"}) AS TIMESTAMP) END"""
            return f"CAST({moment} AS DATE)" if type.kind == "date" else moment
        return f"CAST({x} AS {self.type(type)})"

    def _unscaled(self, x: str, type: Type, scale: int) -> str:
        if type.kind == "numeric" or scale < 0:
            return f"CAST(decimal_text({x}, {scale}) AS {self.type(type)})"
        # A cast from BIT fills with zeros, so the sign is put back unless the value has the full width.
        # Base64 starts with g or later exactly when the top bit is set.
        small = (type.precision or 20) <= 16
        integer, width, digits = ("BIGINT", 8, 18) if small else ("HUGEINT", 16, 38)
        data = f"from_base64({x})"
        negative = f"ascii({x}) NOT BETWEEN 65 AND 102 AND octet_length({data}) < {width}"
        sign = f"CASE WHEN {negative} THEN 1::{integer} << (8 * octet_length({data})) ELSE 0 END"
        unit = f"CAST('{Decimal(1).scaleb(-scale):f}' AS DECIMAL({min(scale + 1, 38)},{scale}))"
        whole = f"CAST(CAST(CAST({data} AS BIT) AS {integer}) - {sign} AS DECIMAL({digits},0))"
        return f"CAST({whole} * {unit} AS {self.type(type)})"


def _member_start(name: str) -> str:
    return json.dumps(name, ensure_ascii=False) + ":"


def _decimal_text(values: pa.Array, scales: pa.Array) -> pa.Array:
    def text(value: str, scale: int) -> str:
        whole = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
        return f"{Decimal(whole).scaleb(-scale, _UNBOUNDED):f}"

    return pa.array([text(*pair) for pair in zip(values.to_pylist(), scales.to_pylist(), strict=True)], pa.string())


def _digits_text(values: pa.Array) -> pa.Array:
    return pa.array([f"{Decimal(value):f}" for value in values.to_pylist()], pa.string())


def add_functions(connection: duckdb.DuckDBPyConnection) -> None:
    """DuckDB has no arithmetic past 38 digits."""
    connection.create_function("decimal_text", _decimal_text, ["VARCHAR", "INTEGER"], "VARCHAR", type="arrow")  # type: ignore[call-overload]
    connection.create_function("digits_text", _digits_text, ["VARCHAR"], "VARCHAR", type="arrow")  # type: ignore[call-overload]
