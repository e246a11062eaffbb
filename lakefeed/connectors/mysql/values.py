"""MySQL's values in SQL."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.connectors import digest
from lakefeed.connectors.export_text import GEOMETRY_TYPES
from lakefeed.connectors.key_ranges import Expressions
from lakefeed.errors import TableStopped
from lakefeed.model.types import DATE_KINDS, Column

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_LONGER_THAN_A_DOUBLE = r"[1-9](?:\.?[0-9]){17,}"
_JSON_UP_TO_A_SEPARATOR = r'((?:"(?:[^"\\]|\\.)*"|[^",:])*)(?:([,:]) ?|$)'
_DIGEST_SQL = digest.DigestSql(
    join="CONCAT_WS('|', {0})",
    nonnull="IFNULL({0}, '~')",
    sha_text="SHA2({0}, 256)",
    sha_bytes="SHA2({0}, 256)",
    hex="LOWER(HEX({0}))",
    characters="CHAR_LENGTH({0})",
    first_60_bits="CAST(CONV(LEFT({0}, 15), 16, 10) AS SIGNED)",
    log2="LOG2({0})",
    integer="CAST({0} AS SIGNED)",
    concat="CONCAT({0}, ':', {1})",
)


def compact_json(texts: pa.Array) -> pa.Array:
    """Debezium writes JSON from the binlog without the spaces that a SELECT puts in."""
    return pc.replace_substring_regex(texts, r'("(?:[^"\\]|\\.)*")| ', r"\1")


class MySQLExpressions(Expressions):
    compares_rows = False
    digest_sql = _DIGEST_SQL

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
            if column.declared in GEOMETRY_TYPES:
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
        if type.kind in DATE_KINDS:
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
        return digest.piece(self.digest_sql, column, value, text)

    def may_lack_text(self, column: Column) -> bool:
        return column.type.kind in DATE_KINDS

    def lake_text(self, column: Column, value: str) -> str | None:
        if column.declared != "json":
            return None
        # MySQL prints a space after each comma and colon.
        return rf"rtrim(regexp_replace({value}, '{_JSON_UP_TO_A_SEPARATOR}', '\1\2 ', 'g'))"

    def lake_comparable(self, column: Column, value: str) -> str | None:
        if column.declared != "json":
            return None
        # Debezium writes 1.0E10 where MySQL writes 10000000000.0, so the JSON is parsed. That rounds numbers to
        # doubles, so those with more digits are also compared as they are written.
        parsed = f"json({value})::VARCHAR || regexp_extract_all({value}, '{_LONGER_THAN_A_DOUBLE}')::VARCHAR"
        return f"CASE WHEN json_valid({value}) THEN {parsed} ELSE {value} END"
