"""Keeps the defaults of masked columns out of the table definitions that the lake stores.

A default is the value of many rows, so it is as secret as they are. A stored definition shows it as not known. Where
`mask` hashes the column, the hash is stored beside the definition, since older rows may have to take it.
"""

from msgspec import Struct
from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.model.types import Column, Definition
from lakefeed.transforms.mask import HASHED_DEFAULT, Mask, is_hashable, with_hashed_default


class HashedValues(Struct, frozen=True, omit_defaults=True):
    """The hashes of one column's values in a definition, as JSON text."""

    how: str  # which hash, as `Mask.how` gives it
    default: str | None = None
    added: str | None = None  # of its entry in `Definition.added_values`


def without_masked_values(table: Table, definition: Definition) -> Definition:
    if not table.mask:
        return definition
    mask = Mask(table)
    columns = tuple(
        replace(column, default=None, computed_default=True) if column.default and mask.how(column.name) else column
        for column in definition.columns
    )
    added = tuple((name, value) for name, value in definition.added_values if value == "null" or not mask.how(name))
    return replace(definition, columns=columns, added_values=added)


def hashed_values(table: Table, definition: Definition, known: dict[str, HashedValues]) -> dict[str, HashedValues]:
    """By column, the hashes of the values that `without_masked_values` takes out.

    `known` has the hashes of values that were taken out before. They count only if the column still has that hash.
    """
    if not table.mask:
        return {}
    mask, added, found = Mask(table), dict(definition.added_values), {}
    for column in filter(is_hashable, definition.columns):
        rule, how = mask.rule(column.name), mask.how(column.name)
        if rule is None or how is None:
            continue
        earlier = known.get(column.name)
        if earlier is None or earlier.how != how:
            earlier = HashedValues(how)
        default = earlier.default or with_hashed_default(column, rule).default
        added_value = (
            earlier.added or with_hashed_default(replace(column, default=added.get(column.name)), rule).default
        )
        if default or added_value not in (None, "null"):
            found[column.name] = HashedValues(how, default, added_value)
    return found


def with_hashed_values(definition: Definition, hashed: dict[str, HashedValues]) -> Definition:
    """Takes a definition from `without_masked_values`, and puts the hashes where the values were."""

    def restored(column: Column) -> Column:
        if column.name not in hashed:
            return column
        if default := hashed[column.name].default:
            column = replace(column, default=default, computed_default=False)
        return replace(column, declared=HASHED_DEFAULT)

    added = dict(definition.added_values) | {name: values.added for name, values in hashed.items() if values.added}
    return replace(definition, columns=tuple(map(restored, definition.columns)), added_values=tuple(added.items()))
