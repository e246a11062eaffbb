"""The types and the DDL of Oracle."""

import json
import re
from collections.abc import Iterator

from msgspec.structs import replace

from lakefeed.connectors.ddl.dialect import DdlDialect, TypeName
from lakefeed.connectors.ddl.sqltext import Token
from lakefeed.connectors.oracle.sqltext import CONSTRAINT_STARTS, TOKENS, oracle_statements, stored_name
from lakefeed.model.digits import MAX_DIGITS
from lakefeed.model.types import DATE_KINDS, Column, Kind, Type, decimal_type

LOB_TYPES = ("clob", "blob", "xmltype")

_NUMBER = re.compile(r"(?i)(number|numeric|decimal|dec|integer|int|smallint) *(?:\( *(\*|\d+) *(?:, *(-?\d+) *)?\))?")
_FLOAT = re.compile(r"(?i)float\b.*")  # its length counts bits
_LENGTH_UNIT = re.compile(r"(?i)(?<=\d) +(byte|char)\b")
_NO_SCALE = -127  # as the JDBC driver reports it
# The connector sends a whole number of up to so many digits as an integer.
_INTEGERS: dict[int, Kind] = {2: "int8", 4: "int16", 9: "int32", 18: "int64"}
_NATIONAL_TEXT = re.compile(r"(?i)^n *(?=')")
_MOMENT = re.compile(r"(?i)(?:date|timestamp) *('[^']*')")
_RAW = re.compile(r"(?i)(?:hextoraw *\( *)?'((?:[0-9a-f]{2})+)'(?: *\))?")
_WHOLE_TEXT = re.compile(r"(?si)[( ]*('.*'|null|0|[1-9][0-9]*)[) ]*")


class OracleDdl(DdlDialect):
    name = "oracle"
    title = "Oracle"
    type_names = {
        "boolean": "boolean=bool",
        "decimal": "number=numeric=decimal=dec=integer=int=smallint",
        "numeric": "float=real=double precision",
        "float": "binary_float",
        "double": "binary_double",
        "binary": "raw=long raw, blob",
        "datetime": "date, timestamp",
        "instant": "timestamp with time zone, timestamp with local time zone",
        "text": "char=character=nchar, varchar2=varchar=nvarchar2=character varying=char varying, clob=nclob, long, "
        "xmltype, json, rowid=urowid, interval, sdo_geometry",
    }

    token_pattern = TOKENS
    constraint_starts = CONSTRAINT_STARTS
    certain_signs = (
        r"\bN?VARCHAR2\b|\bSEGMENT CREATION\b|\bPCTFREE\b"
        r"|[(,]\s*[\w\"]+\s+NUMBER\s*(\(\s*[\d*]|[,)]|NOT\b|PRIMARY\b)"
    )

    def statements(self, sql: str) -> Iterator[list[Token]]:
        return oracle_statements(sql)

    def identifier(self, token: Token) -> str:
        return stored_name(token)

    def fraction_digits(self, spelled: TypeName) -> int:
        if spelled.base == "date":
            return 0
        # With a zone, the driver reports the size in bytes as the length.
        given = (count for count in (spelled.length, spelled.scale) if count is not None and 0 <= count <= 9)
        return next(given, self.default_fraction_digits)

    def sized_type(self, declared: str, kind: Kind, spelled: TypeName) -> tuple[str, Type]:
        if declared != "number":
            return declared, Type(kind)
        if spelled.scale is None:
            return declared, Type("numeric")
        type = decimal_type(spelled.length, spelled.scale)
        fitting = (kind for digits, kind in _INTEGERS.items() if not type.scale and (type.precision or 0) <= digits)
        return declared, next(map(Type, fitting), type)

    def column(
        self,
        name: str,
        type_name: str,
        length: int | None = None,
        scale: int | None = None,
        *,
        nullable: bool = True,
        default_sql: str | None = None,
        default_text: str | None = None,
    ) -> Column:
        if number := _NUMBER.fullmatch(type_name):
            type_name, (length, scale) = "number", _precision_and_scale(number, length, scale)
        elif _FLOAT.fullmatch(type_name):
            type_name, length, scale = "float", None, None
        elif type_name.lower() in ("char", "character", "nchar"):
            length = length or 1
        type_name = _LENGTH_UNIT.sub("", type_name)
        column = super().column(
            name, type_name, length, scale, nullable=nullable, default_sql=default_sql, default_text=default_text
        )
        wire_scale = scale if number and scale and scale < 0 else None
        return replace(column, wire_scale=wire_scale, trims_zeros=column.type == Type("numeric"))

    def with_default(self, column: Column, sql: str, length: int | None = None) -> Column:
        """Oracle converts a default of another type by the settings of a session, so that counts as computed."""
        sql, kind = _NATIONAL_TEXT.sub("", sql.strip()), column.type.kind
        computed = replace(column, default=None, computed_default=True)
        if sql.upper() in ("NULL", "''"):  # Oracle has no empty text.
            return replace(column, default=None, computed_default=False)
        if kind == "binary":
            digits = _RAW.fullmatch(sql)
            return replace(column, default=json.dumps(digits[1].lower())) if digits else computed
        if kind in DATE_KINDS:
            moment = _MOMENT.fullmatch(sql)
            is_rounded = moment and len(moment[1].partition(".")[2].rstrip("'0")) > (column.digits or 0)
            return super().with_default(column, moment[1]) if moment and not is_rounded else computed
        if kind == "text" and (column.declared in ("interval", "xmltype", "json") or not _WHOLE_TEXT.fullmatch(sql)):
            return computed
        if column.declared == "char" and not sql.isascii():  # Its padding may count bytes.
            return computed
        return super().with_default(column, sql, length)


def _precision_and_scale(number: re.Match[str], length: int | None, scale: int | None) -> tuple[int | None, int | None]:
    """A NUMBER without a scale has none for both. `length` and `scale` are those that the connector reports."""
    word, precision, written_scale = number.groups()
    if precision is None and word.lower() == "number":
        return (None, None) if scale in (None, _NO_SCALE) else (length or MAX_DIGITS, scale)
    if precision == "*" and written_scale is None:
        return None, None
    return MAX_DIGITS if precision in (None, "*") else int(precision), int(written_scale or 0)


ORACLE_DDL = OracleDdl()
