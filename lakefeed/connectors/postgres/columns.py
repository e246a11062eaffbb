"""What PostgreSQL's catalog knows of a table's columns that no change event shows."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from lakefeed.model.literals import array_items, plain_value
from lakefeed.model.types import Column

Query = Callable[[str], list[tuple[str | None, ...]]]

_GENERATED = """
SELECT attname FROM pg_attribute WHERE attrelid = {table} AND NOT attisdropped AND attgenerated <> '' ORDER BY attnum
"""
_NUMBERS = "SELECT attname, attrelid, attnum FROM pg_attribute WHERE attrelid = {table} AND attnum > 0"
# ADD COLUMN does not touch the rows that are there: the catalog keeps their value, whatever becomes of the default.
# It forgets that value when the table is rewritten, which also gives the table a file that is not named by its oid.
# A partitioned table has all this in its partitions.
_ADDED_VALUES = """
SELECT DISTINCT attname, atthasmissing, attmissingval::text, relfilenode <> c.oid
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
WHERE c.oid IN (SELECT {table} UNION SELECT relid FROM pg_partition_tree({table}))
  AND relkind = 'r' AND attnum > 0 AND NOT attisdropped
"""
_SENT_IN_ANOTHER_FORM = ("timetz", "hstore", "point", "geometry", "geography", "vector", "halfvec", "sparsevec")


def generated_columns(query: Query, table: str) -> tuple[str, ...]:
    """`table` is SQL for the table's oid."""
    return tuple(str(name) for (name,) in query(_GENERATED.format(table=table)))


def with_numbers(query: Query, table: str, columns: Sequence[Column]) -> tuple[Column, ...]:
    """A column keeps its number for life, and no other gets it. `table` is SQL for the table's oid."""
    numbers = {name: (int(oid or 0), int(at or 0)) for name, oid, at in query(_NUMBERS.format(table=table))}
    return tuple(replace(column, number=numbers.get(column.name)) for column in columns)


def added_values(query: Query, table: str, columns: Sequence[Column]) -> tuple[tuple[str, str], ...]:
    """As `Definition.added_values` holds them. `table` is SQL for the table's oid."""
    kept: dict[str | None, set[str]] = {}
    rewritten = False
    for name, has_value, value, was_rewritten in query(_ADDED_VALUES.format(table=table)):
        rewritten |= was_rewritten == "t"
        if has_value == "t":
            kept.setdefault(name, set()).add(str(value))
    found = []
    for column in columns:
        values = kept.get(column.name, set())
        if not values and not rewritten:
            found.append((column.name, "null"))
        elif len(values) == 1:
            with suppress(ValueError):  # A value that cannot be read is not known.
                found.append((column.name, _plain_json(values.pop(), column)))
    return tuple(found)


def _plain_json(array: str, column: Column) -> str:
    """The catalog holds the value as an array of one item."""
    [text] = array_items(array)
    if text is None:
        return "null"
    if column.declared in _SENT_IN_ANOTHER_FORM or column.declared.startswith("interval"):
        raise ValueError("the connector sends another text than the database prints")
    text = re.sub("[$,]", "", text) if column.declared == "money" else text
    return json.dumps(plain_value(text, column.type), ensure_ascii=False)
