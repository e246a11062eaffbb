"""From a database's name for a type, and its SQL for a default, to a column."""

import json
import re

from msgspec.structs import replace

from lakefeed.connectors.ddl.sqltext import Tokens, bracketed, find, split_commas, starts, statements, without
from lakefeed.errors import TableStopped
from lakefeed.model.literals import Plain, bits_value, plain_value
from lakefeed.model.types import Column, Kind, Type, decimal_type

# Per kind, the canonical names; each is followed by its aliases, after "=".
_NAMES: dict[str, dict[Kind, str]] = {
    "mysql": {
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
    },
    "postgres": {
        "boolean": "boolean=bool",
        "int16": "smallint=int2=smallserial=serial2",
        "int32": "integer=int=int4=serial=serial4",
        "int64": "bigint=int8=bigserial=serial8, oid",
        "float": "real=float4",
        "double": "double precision=float8=float",
        "decimal": "numeric=decimal=dec, money",
        "binary": "bit, varbit=bit varying, bytea",
        "date": "date",
        "datetime": "timestamp=timestamp without time zone",
        "instant": "timestamptz=timestamp with time zone",
        "time": "time=time without time zone",
        "text": "char=character=bpchar=nchar, varchar=character varying=char varying, text, citext, name, enum, "
        "timetz=time with time zone, interval, uuid, json, jsonb, jsonpath, xml, inet, cidr, macaddr, macaddr8, "
        "int4range, int8range, numrange, tsrange, tstzrange, daterange, int4multirange, int8multirange, "
        "nummultirange, tsmultirange, tstzmultirange, datemultirange, range, geometry, geography, point, line, lseg, "
        "box, path, polygon, circle, hstore, ltree, tsvector, tsquery, pg_lsn, vector, halfvec, sparsevec",
    },
}
_TYPES = {
    (dialect, alias): (names.split("=")[0], kind)
    for dialect, kinds in _NAMES.items()
    for kind, listed in kinds.items()
    for names in listed.split(", ")
    for alias in names.split("=")
}
_UNSIGNED: dict[str, Kind] = {"tinyint": "int16", "smallint": "int32", "int": "int64", "bigint": "uint64"}
_MAX_PRECISION = 1000
_ARGUMENTS = re.compile(r"(?s)\((.*)\)")
_NOISE = re.compile(r"\b(character set|charset|collate) .*|\b(unsigned|signed|zerofill|national)\b|(?<=.) binary$")


def declared_column(
    name: str,
    dialect: str,
    type_name: str,
    length: int | None = None,
    scale: int | None = None,
    *,
    nullable: bool = True,
    default_sql: str | None = None,
    default_text: str | None = None,
) -> Column:
    """`default_sql` is SQL, such as `'a'::text` or `now()`. `default_text` is a constant without its quotes."""
    spelled = type_name.lower()
    if arguments := _ARGUMENTS.search(spelled):
        spelled = spelled.replace(arguments[0], " ")
        if numbers := re.fullmatch(r"\s*(\d{1,10})\s*(?:,\s*(-?\d{1,10})\s*)?", arguments[1]):
            length, scale = int(numbers[1]), int(numbers[2]) if numbers[2] else None
    spelled = " ".join(spelled.replace('"', "").rpartition(".")[2].split())
    element = re.sub(r"^_| ?\[.*| array\b.*", "", spelled)
    base = " ".join(_NOISE.sub("", element).split())
    base = "interval" if base.startswith("interval ") else base
    if (dialect, base) not in _TYPES:
        raise TableStopped(
            f"Column {name!r} has the type {type_name}, which lakefeed does not know.",
            "Declare it as a type that holds its values, such as text, in the table's `ddl` file.",
        )
    declared, kind = _TYPES[dialect, base]
    if base == "float" and length is not None and scale is None:
        declared, kind = _TYPES[dialect, "float8" if length > 24 else "float4"]
    type = _sized(dialect, declared, kind, length, scale)
    if dialect == "mysql":
        if re.search(r"\b(unsigned|zerofill|serial)\b", element) and declared != "year":
            type = Type(_UNSIGNED[declared]) if declared in _UNSIGNED else type
            declared += " unsigned" * kind.startswith("int")
        if re.search("(character set|charset) binary", element) and declared.endswith(("char", "text")):
            type, declared = Type("binary"), declared.replace("char", "binary").replace("text", "blob")
    digits = None
    if kind in ("datetime", "instant", "time"):
        # Debezium reports PostgreSQL's fractional digits as the scale, and MySQL's as the length.
        given = [count for count in (length, scale) if count is not None and 0 <= count <= 6]
        digits = given[0] if given else 0 if dialect == "mysql" else 6
    column = Column(
        name,
        Type("array", item=type) if element != spelled else type,
        nullable=nullable,
        computed_default="serial" in base,
        declared=declared,
        digits=digits,
    )
    if default_text is not None and default_text.upper() in ("TRUE", "FALSE") and kind not in ("text", "binary"):
        default_sql = default_text
    elif default_text is not None:
        default_sql = "'" + default_text.replace("'", "''").replace("\\", "\\" * (1 + (dialect == "mysql"))) + "'"
    return column if default_sql is None else with_default(column, dialect, default_sql, length)


def _sized(dialect: str, declared: str, kind: Kind, length: int | None, scale: int | None) -> Type:
    if declared == "money":
        return decimal_type(19, 2)
    if kind == "decimal" and (length or 0) > _MAX_PRECISION:  # as Debezium's snapshots describe a bare NUMERIC
        return decimal_type(None, None)
    if kind == "decimal":
        return decimal_type(length or (10 if dialect == "mysql" else None), scale)
    if declared == "bit" or (declared == "varbit" and length and length < 2**31 - 1):
        return Type("binary", precision=length) if length and length > 1 else Type("boolean")
    return Type(kind)


def with_default(column: Column, dialect: str, sql: str, length: int | None = None) -> Column:
    """A default that is not one known constant counts as computed, so that it is never filled in wrongly."""
    try:
        value = _constant(next(statements(sql, dialect), []), column)
    except (ValueError, OverflowError):
        return replace(column, default=None, computed_default=True)
    if isinstance(value, str) and length and not column.type.item:
        if column.declared == "binary":
            value = value.ljust(2 * length, "0")
        elif column.declared == "char":
            value = value.ljust(length) if dialect == "postgres" else value.rstrip(" ")
    default = None if value is None else json.dumps(value, ensure_ascii=False)
    return replace(column, default=default, computed_default=False)


def _constant(tokens: Tokens, column: Column) -> Plain:
    type, tokens = column.type, _bare(tokens)
    if starts(tokens, "ARRAY [") and type.item and tokens[-1].keyword == "]":
        return [_constant(item, replace(column, type=type.item)) for item in split_commas(tokens[2:-1])]
    sign = "-" * starts(tokens, "-")
    (token,) = without(tokens, "-", "+")
    if token.keyword == "NULL":
        return None
    if token.keyword in ("TRUE", "FALSE"):
        return plain_value(str(int(token.keyword == "TRUE")), type)
    if token.kind == "bits":
        digits, in_hex = token.value[2:].strip("'") or "0", "x" in token.value[:2].lower()
        if type.kind == "text":
            raise ValueError("bytes in an unknown character set")
        if type == Type("binary") and in_hex:
            return bytes.fromhex(token.value[2:].strip("'")).hex()
        number = int(digits, 16 if in_hex else 2)
        return bits_value(number, type).hex() if type.kind == "binary" else plain_value(str(number), type)
    if token.kind == "number" and type.kind == "binary" and type.precision:
        return bits_value(int(token.value), type).hex()
    if token.kind == "number" and token.value == "0" and type.kind in ("date", "datetime", "instant"):
        return None
    if token.kind not in ("text", "number") or (token.kind == "number" and column.declared in ("enum", "set")):
        raise ValueError("not a constant")
    text = sign + token.value
    return plain_value(re.sub("[$,]", "", text) if column.declared == "money" else text, type)


def _bare(tokens: Tokens) -> Tokens:
    """Without the casts, brackets and character set that databases put around a constant."""
    for _ in range(8):
        if (cast := find(tokens, "::")) is not None:
            rest = tokens[cast:]
            if any(token.kind == "text" or token.keyword in tuple("+-*/|%^<>=") for token in rest):
                break
            tokens = tokens[:cast]
        elif starts(tokens, "(") and not bracketed(tokens)[1]:
            tokens = bracketed(tokens)[0]
        elif len(tokens) == 2 and tokens[0].keyword.startswith("_"):
            tokens = tokens[1:]
    return tokens
