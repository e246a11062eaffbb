"""The lake's values in DuckDB's SQL, written as the source writes its own."""

from collections.abc import Sequence

from lakefeed.debezium.types import Column, Type
from lakefeed.sources import digest

_DUCKDB = {
    "boolean": "BOOLEAN",
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "uint64": "DECIMAL(20,0)",
    "float": "FLOAT",
    "double": "DOUBLE",
    "numeric": "VARCHAR",
    "text": "VARCHAR",
    "binary": "BLOB",
    "date": "DATE",
    "datetime": "TIMESTAMP",
    "instant": "TIMESTAMPTZ",
    "time": "BIGINT",
}
_UP_TO_A_SEPARATOR = r'((?:"(?:[^"\\]|\\.)*"|[^",:])*)(?:([,:]) ?|$)'


def sql_type(type: Type) -> str:
    if type.item:
        return f"{sql_type(type.item)}[]"
    return f"DECIMAL({type.precision},{type.scale})" if type.kind == "decimal" else _DUCKDB[type.kind]


def text(type: Type, value: str) -> str:
    """The plain text of a value."""
    if type.item:
        return f"to_json(list_transform({value}, lambda item: {text(type.item, 'item')}))::VARCHAR"
    match type.kind:
        case "boolean":
            return f"{value}::INTEGER::VARCHAR"
        case "float":
            return f"{value}::DOUBLE::VARCHAR"
        case "binary":
            return f"lower(hex({value}))"
        case "date":
            return f"strftime({value}, '%Y-%m-%d')"
        case "datetime" | "instant":
            return f"strftime(make_timestamp(epoch_us({value})), '%Y-%m-%d %H:%M:%S.%f')"
        case "decimal" if type.precision == type.scale:
            return rf"regexp_replace({value}::VARCHAR, '^(-?)\.', '\10.')"
    return f"{value}::VARCHAR"


def row_digest(dialect: str, columns: Sequence[Column], values: Sequence[str]) -> str:
    return digest.row_digest(digest.DUCKDB, [_piece(dialect, *pair) for pair in zip(columns, values, strict=True)])


def comparable(dialect: str, column: Column, value: str) -> str:
    """Equal for two values exactly when they mean the same."""
    if (dialect, column.declared) == ("mysql", "json"):  # Debezium writes 1.0E10 where MySQL writes 10000000000.0
        return f"CASE WHEN json_valid({value}) THEN json({value})::VARCHAR ELSE {value} END"
    return _piece(dialect, column, value)


def _piece(dialect: str, column: Column, value: str) -> str:
    type = column.type
    written = text(type, value)
    if type.item:
        item = _piece(dialect, Column("item", type.item, declared=column.declared), "item")
        written = f"array_to_string(list_transform({value}, lambda item: coalesce({item}, '~')), ',')"
    elif type.kind == "numeric" and dialect == "postgres":
        written = rf"regexp_replace({value}, '{digest.TRAILING_ZEROS}', '\1')"
    elif (dialect, column.declared) == ("mysql", "json"):  # spaced, as MySQL prints it
        written = rf"rtrim(regexp_replace({value}, '{_UP_TO_A_SEPARATOR}', '\1\2 ', 'g'))"
    elif column.declared == "hstore":
        pairs = f"list_sort(map_entries(TRY_CAST(TRY_CAST({value} AS JSON) AS MAP(VARCHAR, VARCHAR))))"
        pair = "to_json(pair.key)::VARCHAR || coalesce(to_json(pair.value)::VARCHAR, 'null')"
        written = f"coalesce(array_to_string(list_transform({pairs}, lambda pair: {pair}), ','), {value})"
    return digest.piece(digest.DUCKDB, column, f"{value}::DOUBLE" if type.kind == "float" else value, written)
