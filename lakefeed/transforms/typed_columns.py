"""`columns`: members of a MongoDB document as typed columns, in DuckDB's SQL.

They are computed with the table's `transform`, from the stored text, whose spelling connectors/mongodb/documents.py
describes. Each reading below takes the member's JSON as `_json`, and gives null unless its type holds that exactly.
"""

import re
from collections.abc import Iterator

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.config.documents import TypedColumn, names_in
from lakefeed.errors import TableStopped
from lakefeed.model.types import DOCUMENT_COLUMN, Type
from lakefeed.transforms.computed import Computed

DOCUMENT = DOCUMENT_COLUMN.name
UNFIT_MEMBER = "lakefeed: typed column: "  # starts the message with which a query fails; the cause and the fix follow

_BEFORE_FIX = " | fix: "
_EXACT_DOUBLES = 1 << 53  # From here on, a double's shortest digits are not those of the integer that it is.
_FIRST_MS, _LAST_MS = -62_135_596_800_000, 253_402_300_799_999  # the years 1 to 9999
_DAY_MS = 86_400_000
# By the start of a member's JSON, what messages call it. They never quote a value.
_KINDS = {
    '"': "a string",
    "true|false": "a boolean",
    r'[-0-9]|\{"\$number(Long|Double|Decimal)"': "a number",
    r'\{"\$oid"': "an ObjectId",
    r'\{"\$date"': "a date",
    r'\{"\$binary"': "binary data",
    r"\[": "an array",
}


def typed_columns(table: Table) -> dict[str, Computed]:
    """Their SQL fails on a value that does not fit, with a message for `unfit_member`."""
    found = {}
    for name, column in table.columns.items():
        subject = f"The column {name!r} of {table.name} is {column.type}, and a document has"
        kinds = " ".join(f"WHEN regexp_matches(_json, '^({start})') THEN '{kind}'" for start, kind in _KINDS.items())
        unfit = _failure(
            f"{sql.literal(subject)} || ' ' || CASE {kinds} ELSE 'a value' END || "
            + sql.literal(f" at {column.path!r} that this type cannot hold exactly."),
            "In `columns`, give it a type that holds every value, as json does, or correct those documents.",
        )
        no_index = _failure(
            sql.literal(f"{subject} an array on the way to {column.path!r}."),
            "In `columns`, name an element, as in items.0.sku, or take the whole array as json.",
        )
        value, type = _reading(column.type)
        checked = f"""CASE WHEN _json <> 'null' THEN coalesce({value}, {unfit})
            WHEN _json IS NULL AND ({_meets_array(column)}) THEN {no_index} END"""
        found[name] = Computed(_let("_json", _member(column), checked), type)
    return found


def value_or_null(column: TypedColumn) -> str:
    """SQL that never fails, for rows that may be older than the column."""
    return _let("_json", _member(column), f"CASE WHEN _json <> 'null' THEN {_reading(column.type)[0]} END")


def is_unfit(column: TypedColumn) -> str:
    """SQL for whether `value_or_null` is null although the document may have a value there."""
    has_value = f"coalesce({_member(column)} <> 'null', {_meets_array(column)})"
    return f"({has_value} AND {value_or_null(column)} IS NULL)"


def unfit_member(message: str) -> TableStopped:
    """From an error of DuckDB's that has `UNFIT_MEMBER`."""
    cause, _, fix = message.partition(UNFIT_MEMBER)[2].splitlines()[0].rpartition(_BEFORE_FIX)
    return TableStopped(cause, fix)


def _failure(cause: str, fix: str) -> str:
    return f"error('{UNFIT_MEMBER}' || {cause} || {sql.literal(_BEFORE_FIX + fix)})"


def _member(column: TypedColumn) -> str:
    return f"json_extract({DOCUMENT}, {sql.pointer(*names_in(column.path))})::VARCHAR"


def _meets_array(column: TypedColumn) -> str:
    """For MongoDB such a path names a member of each element, and one column cannot hold them all."""

    def tests(names: tuple[str, ...]) -> Iterator[str]:
        for at in range(1, len(names)):
            if not re.fullmatch("0|[1-9][0-9]*", names[at]):
                yield f"json_array_length({DOCUMENT}, {sql.pointer(*names[:at])}) > 0"

    return " OR ".join(tests(names_in(column.path))) or "false"


def _reading(type: str) -> tuple[str, Type]:
    match re.findall(r"\w+", type):
        case ["text"]:
            return "CASE WHEN starts_with(_json, '\"') THEN json_extract_string(_json, '$') END", Type("text")
        case ["boolean"]:
            return "CASE _json WHEN 'true' THEN true WHEN 'false' THEN false END", Type("boolean")
        case ["int32"]:
            return _exact_number("INTEGER"), Type("int32")
        case ["int64"]:
            return _exact_number("BIGINT"), Type("int64")
        case ["decimal", precision, scale]:
            return _exact_number(type), Type("decimal", int(precision), int(scale))
        case ["double"]:
            return _double(), Type("double")
        case ["instant"]:
            return _moment("true", "make_timestamptz(_ms * 1000)"), Type("instant")
        case ["date"]:
            return _moment(f"_ms % {_DAY_MS} = 0", "make_timestamp(_ms * 1000)::DATE"), Type("date")
        case ["binary"]:
            return _binary("[0-9A-F]{2}"), Type("binary")
        case ["objectid"]:
            return _wrapped(r'"\$oid":"([0-9a-f]{24})"'), Type("text")
        case ["uuid"]:  # The bytes of the older subtype 3 are in an order that depends on the driver.
            as_text = "CASE WHEN octet_length(_bytes) = 16 THEN hex(_bytes)::UUID::VARCHAR END"
            return _let("_bytes", _binary("04"), as_text), Type("text")
        case _:
            return "_json", Type("text")


def _exact_number(sql_type: str) -> str:
    """A cast rounds, so its result counts only if it has the same digits."""
    number = f"""CASE WHEN regexp_full_match(_json, '-?[0-9]+') THEN _json
        WHEN TRY_CAST(_json AS DOUBLE) IS NOT NULL THEN {_text_of_double("_json::DOUBLE")}
        ELSE {_wrapped_number()} END"""
    exact = f"""CASE WHEN _cast::VARCHAR = _number THEN _cast WHEN {_digits("_number")} = '' THEN 0::{sql_type}
        WHEN {_digits("_cast::VARCHAR")} = {_digits("_number")} THEN _cast END"""
    return _let("_number", number, _let("_cast", f"TRY_CAST(_number AS {sql_type})", exact))


def _double() -> str:
    not_finite = _wrapped(r'"\$number(?:Double|Decimal)":"(NaN|-?Infinity)"')
    exact = f"CASE WHEN {_digits(_text_of_double('_cast'))} = {_digits('_number')} THEN _cast END"
    converted = _let("_number", _wrapped_number(), _let("_cast", "TRY_CAST(_number AS DOUBLE)", exact))
    return f"coalesce(TRY_CAST(_json AS DOUBLE), {not_finite}::DOUBLE, {converted})"


def _text_of_double(double: str) -> str:
    return f"CASE WHEN abs({double}) < {_EXACT_DOUBLES} THEN {double}::VARCHAR ELSE printf('%.0f', {double}) END"


def _digits(number: str) -> str:
    """The significant digits of a number's text."""
    return f"trim(regexp_replace({number}, '[eE].*|[-.]', '', 'g'), '0')"


def _wrapped_number() -> str:
    return _wrapped(r'"\$number(?:Long|Decimal)":"(-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)"')


def _moment(condition: str, value: str) -> str:
    millis = _wrapped(r'"\$date":(-?[0-9]+)')
    in_range = f"CASE WHEN _ms BETWEEN {_FIRST_MS} AND {_LAST_MS} AND {condition} THEN {value} END"
    return _let("_ms", f"TRY_CAST({millis} AS BIGINT)", in_range)


def _binary(subtype: str) -> str:
    data = _wrapped(rf'"\$binary":"([A-Za-z0-9+/=]*)","\$type":"{subtype}"')
    return f"try(from_base64({data}))"


def _wrapped(members: str) -> str:
    """The first group of this pattern of an object's members, or null if `_json` is no such object."""
    pattern = sql.literal(rf"^\{{{members}\}}$")
    return f"CASE WHEN regexp_matches(_json, {pattern}) THEN regexp_extract(_json, {pattern}, 1) END"


def _let(name: str, value: str, result: str) -> str:
    """DuckDB would work out `value` again in each branch of a CASE."""
    return f"list_transform([{value}], lambda {name}: {result})[1]"
