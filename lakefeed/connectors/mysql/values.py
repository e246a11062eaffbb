"""MySQL's values in SQL."""

import re

from lakefeed.connectors import digest
from lakefeed.connectors.key_ranges import Expressions
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_SHAPES = re.compile(r"geometry.*|(multi)?(point|linestring|polygon)")


class MySQLExpressions(Expressions):
    compares_rows = False

    def __init__(self, collations: dict[str, tuple[str, str]] | None = None) -> None:
        self.collations = collations or {}  # character set and collation, by column

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def string(self, text: str) -> str:
        return f"_utf8mb4 X'{text.encode().hex()}'"

    def bytewise(self, text_sql: str) -> str:
        return f"CAST({text_sql} AS BINARY)"

    def ordered(self, column: Column) -> bool:
        if column.type.kind == "text":  # an ENUM sorts by its number but compares as text
            return column.declared.endswith(("char", "text", "uuid"))
        return column.declared not in ("bit", "time")

    def literal(self, column: Column, text: str) -> str:
        kind = column.type.kind
        if kind == "binary":
            return f"X'{bytes.fromhex(text).hex()}'"
        if column.name in self.collations:
            charset, collation = map(self.quote, self.collations[column.name])
            return f"CONVERT({self.string(text)} USING {charset}) COLLATE {collation}"
        if _NUMBER.fullmatch(text):  # quoted, it would be compared as a double
            return text
        return self.string(text)

    def text(self, column: Column) -> str:
        name, type = self.quote(column.name), column.type
        if type.kind == "text":
            if _SHAPES.fullmatch(column.declared):
                srid = f"IF(ST_SRID({name}) = 0, '', CONCAT('SRID=', ST_SRID({name}), ';'))"
                return f"CONCAT({srid}, LOWER(HEX(SUBSTRING({name}, 5))))"
            if column.declared == "vector":
                raise TableStopped(
                    f"Column {column.name!r} is a VECTOR, which MySQL cannot print exactly.",
                    "Name it in `column.exclude.list`, in the connector and under the table's `debezium`.",
                )
            return f"CONVERT({name} USING utf8mb4)"
        if type.kind == "binary":
            if type.precision:
                return f"LOWER(LPAD(HEX({name} + 0), {(type.precision + 7) // 8 * 2}, '0'))"
            return f"LOWER(HEX({name}))"
        if type.kind in ("date", "datetime", "instant"):
            layout = "%Y-%m-%d" if type.kind == "date" else "%Y-%m-%d %H:%i:%s.%f"
            real = f"YEAR({name}) > 0 AND DAY({name}) BETWEEN 1 AND DAY(LAST_DAY({name}))"
            return f"IF({real}, DATE_FORMAT({name}, '{layout}'), NULL)"
        if type.kind == "time":
            seconds = f"CAST(HOUR({name}) * 3600 + MINUTE({name}) * 60 + SECOND({name}) AS SIGNED)"
            return f"(({seconds} * 1000000 + MICROSECOND({name})) * IF(LEFT({name}, 1) = '-', -1, 1))"
        # The sum drops ZEROFILL's zeros, and prints a FLOAT in full and not to six digits.
        return f"({name} + 0e0)" if type.kind in ("float", "double") else f"({name} + 0)"

    def piece(self, column: Column) -> str:
        text = self.text(column)
        value = self.quote(column.name) if column.type.kind == "binary" else text
        return digest.piece(digest.MYSQL, column, value, text)
