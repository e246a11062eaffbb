"""`transform.add`: columns that are computed from the others of their row.

A column's type follows from its expression and the types of the columns in it, and never from their values. DuckDB's
arithmetic differs from a database's in two ways, which are rewritten here: it keeps a product of small decimals within
18 digits, and it divides in floating point.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import duckdb
import pyarrow as pa
import sqlglot
from duckdb.sqltypes import DuckDBPyType
from sqlglot import exp

from lakefeed import sql
from lakefeed.config.targets import Transform
from lakefeed.errors import UsageError
from lakefeed.model.digits import MAX_DIGITS
from lakefeed.model.types import Kind, Type
from lakefeed.transforms.expressions import as_sql, binding, has_decimal_without_scale, parse_expression, with_values

_QUOTIENT_SCALE = 16
_WHOLE_NUMBER = Type("decimal", MAX_DIGITS, 0)
_INTEGERS: dict[str, Kind] = {"tinyint": "int8", "smallint": "int16", "integer": "int32", "bigint": "int64"}
_OTHER_INTEGERS = ("hugeint", "uhugeint", "ubigint", "uinteger", "usmallint", "utinyint")  # which Delta lacks
_KINDS: dict[str, Kind] = _INTEGERS | {
    "boolean": "boolean",
    "float": "float",
    "double": "double",
    "varchar": "text",
    "blob": "binary",
    "date": "date",
    "timestamp": "datetime",
    "timestamp with time zone": "instant",
}


class Computed(NamedTuple):
    value: str  # SQL over the columns as they are before the transform
    type: Type


def computed_columns(
    db: duckdb.DuckDBPyConnection,
    transform: Transform,
    types: Mapping[str, Type],
    is_masked: Callable[[str], object],
    typed: Mapping[str, Computed] = {},
) -> dict[str, Computed]:
    """`types` are those of the columns besides the `typed` ones. `is_masked` says whether `mask` hides a name."""
    if not transform.add:
        return {}
    types = {**types, **{name: column.type for name, column in typed.items()}}
    values = {name: column.value for name, column in typed.items()}
    with db.cursor() as cursor:
        cursor.register("one_row", pa.schema([(name, type.arrow()) for name, type in types.items()]).empty_table())
        return {
            name: _Compiler(cursor, name, types, is_masked).compile(text, values)
            for name, text in transform.add.items()
        }


class _Compiler:
    def __init__(
        self, db: duckdb.DuckDBPyConnection, name: str, types: Mapping[str, Type], is_masked: Callable[[str], object]
    ) -> None:
        self._db, self._name, self._setting = db, name, f"`add.{name}`"
        self._types, self._is_masked = types, is_masked

    def compile(self, text: str, typed_values: Mapping[str, str]) -> Computed:
        self._require_unmasked(self._name)
        root = exp.Paren(this=parse_expression(text, list(self._types), self._setting))
        if has_decimal_without_scale(text):
            raise UsageError(
                f"{self._setting} casts to a decimal without a scale, which would round to three digits.",
                "Give precision and scale, as in decimal(12,2), or leave the cast out.",
            )
        for column in list(root.find_all(exp.Column)):
            self._prepare(column)
        for division in reversed(list(root.find_all(exp.Div))):  # the innermost first
            self._divide_exactly(division)
        found = self._type_of(root)
        if (type := _lake_type(found)) is None:
            raise UsageError(
                f"{self._setting} gives {found}, which a lake table cannot hold.", "Put it in CAST(… AS text)."
            )
        value = with_values(root.this, typed_values)
        return Computed(f"CAST({value} AS {type})" if type.element == _WHOLE_NUMBER else value, type)

    def _require_unmasked(self, name: str) -> None:
        if self._is_masked(name):
            raise UsageError(
                f"{self._setting} names {name!r}, which the table's `mask` hides.",
                "A computed column can neither use a masked column nor take its name.",
            )

    def _prepare(self, column: exp.Column) -> None:
        name = next(name for name in self._types if name.lower() == column.parts[0].name.lower())
        type = self._types[name]
        self._require_unmasked(name)
        if type.kind == "numeric" and not isinstance(column.parent, exp.Cast):
            raise UsageError(
                f"{self._setting} uses {name!r}, a number that the lake holds as text.",
                f"Give it a decimal type in `types`, as in {{{name}: 'decimal(20,4)'}}.",
            )
        if type.kind == "decimal":
            _replace(column, f"CAST({sql.identifier(name)} AS DECIMAL({MAX_DIGITS},{type.scale}))")

    def _divide_exactly(self, division: exp.Div) -> None:
        """The quotient is cut off and not rounded, so that rounding it to fewer digits gives the exact result."""
        sides = division.this, division.expression
        types = [self._type_of(side) for side in sides]
        above, below = map(_scale, types)
        if above is None or below is None:
            return
        if all(type.id != "decimal" for type in types):
            raise UsageError(
                f"{self._setting} divides two integers, which PostgreSQL and MySQL do in different ways.",
                "Write a // b to drop the remainder, or a * 1.0 / b to keep it.",
            )
        scale = max(_QUOTIENT_SCALE, above)
        dividend = f"{_digits(sides[0], above)} * CAST('{10 ** (scale + below - above)}' AS HUGEINT)"
        quotient = f"CAST({dividend} // {_digits(sides[1], below)} AS DECIMAL({MAX_DIGITS},0))"
        _replace(division, f"({quotient} * CAST('1e-{scale}' AS DECIMAL({MAX_DIGITS},{scale})))")

    def _type_of(self, expression: exp.Expression) -> DuckDBPyType:
        value = as_sql(expression)
        with binding(self._setting):  # A WHERE clause also refuses the aggregates that sqlglot does not know.
            return self._db.sql(f"SELECT {value} FROM one_row WHERE {value} IS NULL").types[0]


def _replace(node: exp.Expression, text: str) -> None:
    node.replace(sqlglot.parse_one(text, read="duckdb"))


def _digits(number: exp.Expression, scale: int) -> str:
    """SQL for an exact number without its decimal point."""
    return f"CAST(replace(CAST(CAST({as_sql(number)} AS DECIMAL({MAX_DIGITS},{scale})) AS TEXT), '.', '') AS HUGEINT)"


def _scale(found: DuckDBPyType) -> int | None:
    """None unless it is an exact number."""
    type = _lake_type(found)
    return 0 if found.id in _INTEGERS else type.scale if type else None


def _lake_type(found: DuckDBPyType) -> Type | None:
    if found.id == "decimal":
        precision, scale = (int(str(value)) for _, value in found.children)
        return Type("decimal", precision, scale)
    if found.id == "list":
        item = _lake_type(found.child)
        return Type("array", item=item) if item and not item.item else None
    if found.id in _OTHER_INTEGERS:
        return _WHOLE_NUMBER
    return Type(_KINDS[found.id]) if found.id in _KINDS else None
