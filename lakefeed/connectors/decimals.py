"""Chooses a decimal type for a NUMERIC column that has no scale, and would otherwise be published as text."""

import re
from collections.abc import Iterable, Sequence

from lakefeed.config import Table
from lakefeed.connectors.source import Source
from lakefeed.connectors.sql_source import as_sql
from lakefeed.model.digits import MAX_DIGITS
from lakefeed.model.types import Column, Type

SAMPLED_ROWS = 100_000
_SPARE_DIGITS = 4  # on each side of the point
_LEAST_WHOLE_DIGITS, _LEAST_SCALE = 18, 6
_NUMBER = re.compile(r"(?=\d)0*(\d*)(?:\.(\d*?)0*(?!\d))?")  # its digits before and after the point, without padding
_NOT_FINITE = re.compile("NaN|Infinity")


def lacks_scale(column: Column) -> bool:
    return column.type.element.kind == "numeric" and column.type.element.precision is None


def is_left_as_text(table: Table, column: str) -> bool:
    """Whether no setting decides what becomes of a NUMERIC column with no scale."""
    masked = [*table.mask.drop, *(rule.column for rule in table.mask.hash)] if table.mask else []
    is_named = column.lower() in {name.lower() for name in (*masked, *table.types)}
    return not is_named and table.debezium.get("decimal.handling.mode") != "double"


def roomy_decimal(whole_digits: int, scale: int) -> Type | None:
    """A decimal for values with so many digits before and after the point, and some more. None if none holds them."""
    room = MAX_DIGITS - whole_digits - scale
    if room < 0:
        return None
    more_scale = max(_SPARE_DIGITS, _LEAST_SCALE - scale)
    more_whole = min(max(_SPARE_DIGITS, _LEAST_WHOLE_DIGITS - whole_digits), max(room - more_scale, (room + 1) // 2))
    more_scale = min(more_scale, room - more_whole)
    return Type("decimal", whole_digits + more_whole + scale + more_scale, scale + more_scale)


def decimal_holding(texts: Iterable[str]) -> Type | None:
    """A `roomy_decimal` for the numbers in these texts, each of which is one number or an array of them."""
    whole_digits = scale = 0
    for text in texts:
        if _NOT_FINITE.search(text):
            return None
        for whole, fraction in _NUMBER.findall(text):
            whole_digits, scale = max(whole_digits, len(whole)), max(scale, len(fraction))
    return roomy_decimal(whole_digits, scale)


def fitting_decimals(sources: Sequence[Source]) -> dict[str, Type | None]:
    """For each column that `lacks_scale`: a type for its values in the first rows of a table's shards, if any fits."""
    columns: dict[str, Column] = {}
    texts: dict[str, set[str]] = {}
    for source in sources:
        if own := list(filter(lacks_scale, source.definition().columns)):
            columns |= {column.name: column for column in own}
            source = as_sql(source)
            fields, limit = ", ".join(map(source.sql.text, own)), max(SAMPLED_ROWS // len(sources), 1)
            rows = source.query(f"SELECT {fields} FROM {source.quoted_name} LIMIT {limit}")
            for at, column in enumerate(own):
                texts.setdefault(column.name, set()).update(row[at] or "" for row in rows)
        source.close()
    found = {name: decimal_holding(texts[name]) for name in columns}
    return {
        name: Type("array", item=type) if type and columns[name].type.item else type for name, type in found.items()
    }
