"""DuckDB's SQL. Instants are TIMESTAMPs in UTC here, as in the files; only `query` gives them their zone."""

import base64
import json
from decimal import Context, Decimal

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.debezium.types import Column, Type
from lakefeed.debezium.wire import (
    UINT64_RANGE,
    number_pattern,
)
from lakefeed.merge.wire_dialect import WireDialect
from lakefeed.sql import pointer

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


class DuckDB(WireDialect):
    from_base64 = "from_base64({0})"
    from_hex = "unhex({0})"
    to_hex = "hex({0})"
    from_utf8 = "decode({0})"
    quotient = "{0} // {1}"
    from_days = "DATE '1970-01-01' + {0}"
    from_micros = "make_timestamp({0})"
    swapped_pairs = r"regexp_replace({0}, '(.)(.)', '\2\1', 'g')"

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

    def member(self, json: str, name: str) -> str:
        return f"({json} ->> {self.text(name)})"

    def _decimal_text(self, base64: str, scale: str) -> str:
        return f"decimal_text({base64}, {scale})"

    def _without_exponent(self, x: str) -> str:
        return f"digits_text({x})"

    def _unsigned(self, x: str) -> str:
        return self.convert(f"CAST({x} AS HUGEINT)", Type("int64"), Type("uint64"))

    def _time_of_day(self, x: str) -> str:
        return f"epoch_us(CAST(rtrim({x}, 'Z') AS TIME))"

    def _moment(self, x: str, type: Type) -> str:
        with_offset = f"CAST(CAST({x} AS {'TIMESTAMPTZ' if type.kind == 'instant' else 'TIMESTAMP'}) AS TIMESTAMP)"
        return f"if(ends_with({x}, 'Z'), CAST(rtrim({x}, 'Z') AS TIMESTAMP), {with_offset})"

    def _matches(self, x: str, pattern: str) -> str:
        return f"regexp_matches({x}, {self.text(pattern)})"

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
