"""`--where`: the user's condition, as SQL on the versions of rows that a place gives."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from lakefeed import sql
from lakefeed.config.documents import TypedColumn
from lakefeed.erase.masked import MaskedColumns
from lakefeed.erase.stored_table import StoredTable
from lakefeed.errors import UsageError
from lakefeed.transforms.expressions import as_sql, binding, parse_expression, with_values
from lakefeed.transforms.mask import Mask
from lakefeed.transforms.typed_columns import DOCUMENT, is_unfit, value_or_null

OPTION = "--where"
_EXAMPLE = 'Write it like "id = 7" or "email = \'ann@example.com\'", with text in single quotes.'
_LOGIC = (exp.And, exp.Or, exp.Not, exp.Paren)


class Condition(NamedTuple):
    sql: str
    columns: list[str]
    masked: MaskedColumns  # It knows the `columns` that are members of documents.


def read_condition(stored: StoredTable, text: str, no_rows: str) -> Condition:
    """`no_rows` is a relation with the columns of a row's version."""
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"{OPTION} has no condition.", _EXAMPLE)
    root = exp.Paren(this=_parse(stored, MaskedColumns(stored), text))
    typed = {name.lower(): column for name, column in stored.table.columns.items()} | _masked_members(stored, root)
    masked = MaskedColumns(stored, typed)
    if not (columns := _columns_of(root)):
        raise UsageError(f"{OPTION} names no column, so it would take all rows or none.", _EXAMPLE)
    masked.require_stored(columns)
    for test in list(_tests(root)):
        names = _columns_of(test)
        written = _on_hashes(test, masked) if any(map(masked.is_hashed, names)) else as_sql(test)
        unfit = [is_unfit(typed[name.lower()]) for name in names if name.lower() in typed]
        if unfit:
            values = {name: value_or_null(column) for name, column in typed.items()}
            written = with_values(exp.Paren(this=sqlglot.parse_one(written, "duckdb")), values)
            names = [DOCUMENT if name.lower() in typed else name for name in names]
        with binding(OPTION):
            [kind] = stored.connection.sql(f"SELECT {written} FROM {no_rows}").types
        if str(kind) != "BOOLEAN":  # DuckDB would take any number but 0 as true, as in `id = 7 OR 8`.
            raise UsageError(f"In {OPTION}, {test.sql('duckdb')} is not true or false.", _EXAMPLE)
        # A value that is not known makes the test unknown. Or `email IS NULL` would take every key that has a delete.
        unknown = " OR ".join(f"{sql.identifier(name)} IS NULL" for name in names) or "false"
        unknown = " OR ".join([f"_partial AND ({unknown})", *unfit])
        test.replace(exp.Var(this=f"CASE WHEN {unknown} THEN NULL ELSE {written} END"))
    return Condition(as_sql(root), columns, masked)


def _parse(stored: StoredTable, masked: MaskedColumns, text: str) -> exp.Expression:
    try:
        return parse_expression(
            text, [*(column.name for column in stored.columns), *stored.table.columns, "_shard"], OPTION
        )
    except UsageError as error:
        with suppress(sqlglot.errors.SqlglotError, RecursionError):
            masked.require_stored(own.name for own in sqlglot.parse_one(text, "duckdb").find_all(exp.Column))
        has_quotes_for_text = '"' in text and "is not a column" in error.cause
        fix = f"{error.fix} Text goes in single quotes." if has_quotes_for_text else error.fix or _EXAMPLE
        raise UsageError(error.cause, fix) from None


def _masked_members(stored: StoredTable, root: exp.Expression) -> dict[str, TypedColumn]:
    """Puts a column in place of each `document ->> PATH` that `mask` hides, to treat it as a masked column."""
    found = {}
    for extraction in list(root.find_all(exp.JSONExtractScalar)) if stored.holds_documents else ():
        names = _names_on_the_way(extraction)
        if names and Mask(stored.table).covering(path := ".".join(map(sql.identifier, names))):
            name = f"{DOCUMENT}.{'.'.join(names)}".lower()
            found[name] = TypedColumn(path=path, type="text")
            brackets = extraction.parent
            (brackets if isinstance(brackets, exp.Paren) and brackets is not root else extraction).replace(
                exp.column(name, quoted=True)
            )
    return found


def _names_on_the_way(node: exp.Expression) -> list[str] | None:
    """From the document to the member that `node` extracts. None if it is anything else."""
    if isinstance(node, exp.Paren | exp.Cast):
        return _names_on_the_way(node.this)
    if isinstance(node, exp.Column):
        return [] if node.name.lower() == DOCUMENT else None
    if not (isinstance(node, exp.JSONExtract | exp.JSONExtractScalar) and isinstance(node.expression, exp.JSONPath)):
        return None
    parts = [part.this for part in node.expression.expressions if not isinstance(part, exp.JSONPathRoot)]
    outer = _names_on_the_way(node.this)
    return (
        [*outer, *map(str, parts)] if outer is not None and all(isinstance(own, str | int) for own in parts) else None
    )


def _columns_of(expression: exp.Expression) -> list[str]:
    return list(dict.fromkeys(column.parts[0].name for column in expression.find_all(exp.Column)))


def _tests(root: exp.Expression) -> Iterator[exp.Expression]:
    """The parts that AND, OR and NOT join."""
    for node in root.walk(prune=lambda node: not isinstance(node, _LOGIC)):
        if isinstance(node, exp.Expression) and not isinstance(node, _LOGIC):
            yield node


def _on_hashes(test: exp.Expression, masked: MaskedColumns) -> str:
    """Compares the column with the values' hashes, and with the values, which may be hashes themselves."""
    name = next(filter(masked.is_hashed, _columns_of(test)))
    if isinstance(test, exp.Is) and isinstance(test.this, exp.Column) and isinstance(test.expression, exp.Null):
        return as_sql(test)
    sides = list(test.iter_expressions())
    others = [side for side in sides if not isinstance(side, exp.Column)]
    values = [value for side in others if (value := _value_of(side)) is not None]
    if not (isinstance(test, exp.EQ | exp.NEQ | exp.In) and len(values) == len(others) == len(sides) - 1):
        raise UsageError(
            f"`mask` hashes {name!r}, so the lake can find only whole values of it, spelt as in the source.",
            f"Write {name} = '…' or {name} IN ('…', '…'), or erase by the key.",
        )
    hashes = masked.hashes(name, [value for value in values if isinstance(value, str)])
    hashes += masked.hashes(name, [value for value in values if isinstance(value, int)])
    texts = ", ".join(sql.literal(str(value)) for value in (*hashes, *values))
    return f"({sql.identifier(name)}::VARCHAR {'NOT IN' if isinstance(test, exp.NEQ) else 'IN'} ({texts}))"


def _value_of(side: object) -> str | int | None:
    if isinstance(side, exp.Literal) and side.is_string:
        return side.name
    return int(side.to_py()) if isinstance(side, exp.Literal | exp.Neg) and side.is_int else None
