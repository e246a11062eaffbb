"""The lake's values in DuckDB's SQL, written as the source writes its own."""

from collections.abc import Sequence

from lakefeed.connectors import digest
from lakefeed.model.types import Column, Type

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
_NUMBERS = ("int8", "int16", "int32", "int64", "uint64", "float", "double", "decimal")
_LONGER_THAN_A_DOUBLE = r"[1-9](?:\.?[0-9]){17,}"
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
            return _moment(value, "")
        case "datetime" | "instant":
            return _moment(f"make_timestamp(epoch_us({value}))", " %H:%M:%S.%f")
        case "decimal" if type.precision == type.scale:
            return rf"regexp_replace({value}::VARCHAR, '^(-?)\.', '\10.')"
    return f"{value}::VARCHAR"


def _moment(value: str, clock: str) -> str:
    before_christ = f"printf('%04d', 1 - year({value})) || strftime({value}, '-%m-%d{clock} BC')"
    return f"CASE WHEN {value} < DATE '0001-01-01' THEN {before_christ} ELSE strftime({value}, '%Y-%m-%d{clock}') END"


def row_digest(dialect: str, columns: Sequence[Column], values: Sequence[str]) -> str:
    return digest.row_digest(digest.DUCKDB, [_piece(dialect, *pair) for pair in zip(columns, values, strict=True)])


def comparable(dialect: str, column: Column, value: str) -> str:
    """Equal for two values exactly when they mean the same."""
    if (dialect, column.declared) == ("mysql", "json"):  # Debezium writes 1.0E10 where MySQL writes 10000000000.0
        # `json` rounds numbers to doubles, so those with more digits are also compared as they are written.
        parsed = f"json({value})::VARCHAR || regexp_extract_all({value}, '{_LONGER_THAN_A_DOUBLE}')::VARCHAR"
        return f"CASE WHEN json_valid({value}) THEN {parsed} ELSE {value} END"
    return _piece(dialect, column, value)


def is_altered(value: str, old: Type, new: Type, chosen: bool) -> str:
    """SQL that is true if a cast to the lake's type alters a value. `chosen` says that `types` names that type."""
    if old.item and new.item:
        return f"list_bool_or(list_transform({value}, lambda item: {is_altered('item', old.item, new.item, chosen)}))"
    is_spelling = old.kind == "text" and chosen  # The user says what the text means, so '07' may become 7.
    if (old.kind in ("decimal", "numeric") or is_spelling) and new.kind in _NUMBERS:
        cast = f"TRY_CAST({value}::VARCHAR AS {sql_type(new)})"
        return f"{_significant_digits(cast)} IS DISTINCT FROM {_significant_digits(value)}"
    if is_spelling:
        return f"TRY_CAST({value} AS TIMESTAMP) <> TRY_CAST({value} AS DATE)" if new.kind == "date" else "false"
    return f"TRY_CAST(TRY_CAST({value} AS {sql_type(new)}) AS {sql_type(old)}) IS DISTINCT FROM {value}"


def _significant_digits(number: str) -> str:
    return f"trim(regexp_replace({number}::VARCHAR, '[eE].*|[^0-9]', '', 'g'), '0')"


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
