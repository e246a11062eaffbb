"""The types and the DDL of MySQL and MariaDB."""

import re

from lakefeed.connectors.ddl.dialect import DdlDialect, TypeName
from lakefeed.connectors.ddl.sqltext import TEXT_WITH_ESCAPES, token_pattern
from lakefeed.model.types import Column, Kind, Type

# An unsigned MEDIUMINT still fits the kind of the signed one.
_UNSIGNED_KINDS: dict[str, Kind] = {"tinyint": "int16", "smallint": "int32", "int": "int64", "bigint": "uint64"}
_UNSIGNED = re.compile(r"\b(unsigned|zerofill|serial)\b")
_BINARY_CHARACTER_SET = re.compile("(character set|charset) binary")
_VERSIONED_COMMENT = re.compile(r"/\*M?!\d*([^*]*+)\*/")


class MySQLDdl(DdlDialect):
    name = "mysql"
    title = "MySQL"
    type_names = {
        "int8": "tinyint=int1=bool=boolean",
        "int16": "smallint=int2",
        "int32": "mediumint=int3=middleint, int=integer=int4, year",
        "int64": "bigint=int8=serial",
        "float": "float=float4",
        "double": "double=double precision=real=float8",
        "decimal": "decimal=numeric=dec=fixed",
        "binary": "bit, binary=char byte, varbinary, tinyblob, blob, mediumblob=long varbinary, longblob",
        "date": "date",
        "datetime": "datetime",
        "instant": "timestamp",
        "time": "time",
        "text": "char=character=nchar, varchar=character varying=char varying=nvarchar=nchar varying=nchar varchar, "
        "tinytext, text, mediumtext=long=long varchar, longtext, enum, set, json, uuid, inet4, inet6, vector, "
        "geometry, point, linestring, polygon, multipoint, multilinestring, multipolygon, "
        "geometrycollection=geomcollection",
    }
    default_decimal_precision = 10
    default_fraction_digits = 0
    streams_generated_columns = True

    token_pattern = token_pattern(
        skip=r"(?:--|\#)[^\n]*",
        name=r"`(?:[^`]++|``)*+`",
        escaped=rf'"(?:[^"\\]++|\\.|"")*+"|[nN]?{TEXT_WITH_ESCAPES}',
    )
    constraint_starts = (
        *DdlDialect.constraint_starts,
        *("KEY", "INDEX", "FULLTEXT", "SPATIAL", "PARTITION"),
        *("PERIOD FOR", "VECTOR KEY", "VECTOR INDEX", "SYSTEM VERSIONING"),  # MariaDB's
    )
    certain_signs = r"(?:TABLE|EXISTS|[(,])\s*`|\)\s*ENGINE\s*=|/\*M?!\d"
    likely_signs = (
        r"\w[`\"]?\s+((tiny|medium)int|(tiny|medium|long)(text|blob)|datetime|blob|varbinary|unsigned|auto_increment"
        r"|double(?!\s+precision))\b|\s(enum|set|int|bigint)\s*\(|\bON UPDATE CURRENT_|\bCHARSET\b|\bUSE\s+\w+;"
    )

    def column_key(self, name: str) -> str:
        return name.lower()

    def text_literal(self, text: str) -> str:
        return super().text_literal(text.replace("\\", "\\\\"))

    def stored_text(self, column: Column, value: str, length: int) -> str:
        if column.declared == "binary":
            return value.ljust(2 * length, "0")
        return value.rstrip(" ") if column.declared == "char" else value

    def sized_type(self, declared: str, kind: Kind, spelled: TypeName) -> tuple[str, Type]:
        if kind.startswith("int") and declared != "year" and _UNSIGNED.search(spelled.with_modifiers):
            return f"{declared} unsigned", Type(_UNSIGNED_KINDS.get(declared, kind))
        if declared.endswith(("char", "text")) and _BINARY_CHARACTER_SET.search(spelled.with_modifiers):
            return declared.replace("char", "binary").replace("text", "blob"), Type("binary")
        return super().sized_type(declared, kind, spelled)


MYSQL_DDL = MySQLDdl()


def without_versioned_comments(sql: str) -> str:
    """The server runs what a comment such as /*!80000 … */ holds, so its text is kept and its marks are dropped."""
    return _VERSIONED_COMMENT.sub(r" \1 ", sql)
