"""DuckDB SQL that writes a value of the lake as the source writes its own, so that both give one digest."""

from collections.abc import Sequence

from lakefeed.connectors import digest
from lakefeed.connectors.key_ranges import Spelling
from lakefeed.model.types import Column, Type

_DUCKDB_TYPES = {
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
_NUMBERS = ("int8", "int16", "int32", "int64", "uint64", "float", "double", "decimal")


def sql_type(type: Type) -> str:
    if type.item:
        return f"{sql_type(type.item)}[]"
    return f"DECIMAL({type.precision},{type.scale})" if type.kind == "decimal" else _DUCKDB_TYPES[type.kind]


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
            return _moment(value, "")
        case "datetime" | "instant":
            return _moment(f"make_timestamp(epoch_us({value}))", " %H:%M:%S.%f")
        case "decimal" if type.precision == type.scale:  # DuckDB leaves out the 0 before the point.
            return rf"regexp_replace({value}::VARCHAR, '^(-?)\.', '\10.')"
    return f"{value}::VARCHAR"


def _moment(value: str, time_format: str) -> str:
    before_christ = f"printf('%04d', 1 - year({value})) || strftime({value}, '-%m-%d{time_format} BC')"
    usual = f"strftime({value}, '%Y-%m-%d{time_format}')"
    return f"CASE WHEN {value} < DATE '0001-01-01' THEN {before_christ} ELSE {usual} END"


def row_digest(spelling: Spelling, columns: Sequence[Column], values: Sequence[str]) -> str:
    """The digest that the source computes for a row with the same values."""
    pieces = [_digest_piece(spelling, column, value) for column, value in zip(columns, values, strict=True)]
    return digest.row_digest(digest.DUCKDB, pieces)


def comparable(spelling: Spelling, column: Column, value: str) -> str:
    """SQL that is equal for two values exactly when they mean the same."""
    return spelling.lake_comparable(column, value) or _digest_piece(spelling, column, value)


def is_altered(value: str, old: Type, new: Type, chosen: bool) -> str:
    """SQL that is true if a cast to the lake's type alters a value. `chosen` says that `types` names that type."""
    if old.item and new.item:
        return f"list_bool_or(list_transform({value}, lambda item: {is_altered('item', old.item, new.item, chosen)}))"
    is_parsed = old.kind == "text" and chosen  # The user says what the text means, so '07' may become 7.
    if (old.kind in ("decimal", "numeric") or is_parsed) and new.kind in _NUMBERS:
        cast = f"TRY_CAST({value}::VARCHAR AS {sql_type(new)})"
        return f"{_significant_digits(cast)} IS DISTINCT FROM {_significant_digits(value)}"
    if is_parsed:
        return f"TRY_CAST({value} AS TIMESTAMP) <> TRY_CAST({value} AS DATE)" if new.kind == "date" else "false"
    return f"TRY_CAST(TRY_CAST({value} AS {sql_type(new)}) AS {sql_type(old)}) IS DISTINCT FROM {value}"


def _significant_digits(number: str) -> str:
    return f"trim(regexp_replace({number}::VARCHAR, '[eE].*|[^0-9]', '', 'g'), '0')"


def _digest_piece(spelling: Spelling, column: Column, value: str) -> str:
    type = column.type
    if type.item:
        item = _digest_piece(spelling, Column("item", type.item, declared=column.declared), "item")
        written = f"array_to_string(list_transform({value}, lambda item: coalesce({item}, '~')), ',')"
    else:
        written = spelling.lake_text(column, value) or text(type, value)
    return digest.piece(digest.DUCKDB, column, f"{value}::DOUBLE" if type.kind == "float" else value, written)
