"""The types and the DDL of SQL Server."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from lakefeed.connectors.ddl.dialect import DdlDialect, TypeName
from lakefeed.connectors.ddl.sqltext import Token
from lakefeed.connectors.sqlserver.tsql import TSQL_TOKENS, standard_statements
from lakefeed.model.types import DATE_KINDS, Column, Kind, Type, decimal_type

_MONEY_DIGITS = {"money": 19, "smallmoney": 10}
_FIXED_FRACTION_DIGITS = {"datetime": 3, "smalldatetime": 0}
# As Entity Framework writes defaults: (CONVERT([bit],(0)))
_CONVERTED_INTEGER = re.compile(r"(?i)\( ?CONVERT ?\( ?\[?(?:bit|\w*int)\]? ?, ?(\( ?-? ?\d+ ?\)) ?\) ?\)")
_FRACTION = re.compile(r":\d\d[.:]\d*[1-9]")


class SqlServerDdl(DdlDialect):
    name = "sqlserver"
    title = "SQL Server"
    type_names = {
        "boolean": "bit",
        "int16": "tinyint, smallint",  # TINYINT is 0 to 255.
        "int32": "int=integer",
        "int64": "bigint",
        "float": "real",
        "double": "float=double precision",
        "decimal": "decimal=numeric=dec, money, smallmoney",
        "binary": "binary, varbinary=binary varying, image, rowversion=timestamp, hierarchyid, geography, geometry",
        "date": "date",
        "datetime": "datetime, smalldatetime, datetime2",
        "instant": "datetimeoffset",
        "time": "time",
        "text": "char=character=nchar, varchar=nvarchar=char varying=character varying=sysname, text=ntext, xml, "
        "uniqueidentifier, sql_variant, json, vector",
    }
    default_decimal_precision = 18
    default_fraction_digits = 7

    token_pattern = TSQL_TOKENS
    constraint_starts = (*DdlDialect.constraint_starts, "INDEX", "PERIOD FOR")
    certain_signs = (
        r"(?m:^\s*GO\s*$)|\b(TABLE|USE)\s+\[|\bIDENTITY\s*\(\s*\d|\(\s*max\s*\)"
        r"|\w\]?\s+\[?(datetime2|datetimeoffset|smalldatetime|smallmoney|uniqueidentifier|rowversion)\b"
    )

    def column_key(self, name: str) -> str:
        return name.lower()

    def statements(self, sql: str) -> Iterator[list[Token]]:
        return standard_statements(sql)

    def stored_text(self, column: Column, value: str, length: int) -> str:
        return (
            value.ljust(2 * length, "0") if column.declared == "binary" else super().stored_text(column, value, length)
        )

    def sized_type(self, declared: str, kind: Kind, spelled: TypeName) -> tuple[str, Type]:
        if declared in _MONEY_DIGITS:
            return declared, decimal_type(_MONEY_DIGITS[declared], 4)
        return super().sized_type(declared, kind, spelled)

    def fraction_digits(self, spelled: TypeName) -> int:
        return _FIXED_FRACTION_DIGITS.get(spelled.base, super().fraction_digits(spelled))

    def with_default(self, column: Column, sql: str, length: int | None = None) -> Column:
        if converted := _CONVERTED_INTEGER.fullmatch(sql):
            sql = converted[1]
        is_number = "'" not in sql and "NULL" not in sql.upper()
        if column.type.kind in (*DATE_KINDS, "time") and (is_number or _FRACTION.search(sql)):
            # A number counts days from 1900, and each type rounds a fraction in its own way.
            return replace(column, default=None, computed_default=True)
        column = super().with_default(column, sql, length)
        if column.declared == "uniqueidentifier" and column.default:
            return replace(column, default=re.sub("[{}]", "", column.default.upper()))  # as the driver prints it
        return column


SQLSERVER_DDL = SqlServerDdl()
