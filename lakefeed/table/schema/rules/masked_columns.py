"""The published columns of a table whose rows were masked on their way in."""

from dataclasses import replace

from lakefeed.config import Table
from lakefeed.model.types import Column, Type
from lakefeed.table.schema.fields import Field
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.mask_edits import mask_changed
from lakefeed.transforms.mask import DROPPED, Mask, with_hashed_default


def masked_fields(table: Table, fields: list[Field], layouts: list[Layout]) -> list[Field]:
    """Takes `fields` with the source's types. It leaves out the dropped ones, and makes the hashed ones text.

    It also changes the hashed columns of `layouts` to text.
    """
    mask, kept = Mask(table), []
    for layout in layouts:
        for name, done in layout.hidden.items():
            if done == DROPPED and mask.how(name) != DROPPED:
                raise mask_changed(table, name)
    for item in fields:
        how = mask.how(item.source_name)
        if how == DROPPED:
            continue
        having = [layout for layout in layouts if layout.schema_id and item.name in layout.columns]
        if any(layout.hidden.get(layout.columns[item.name].name) != how for layout in having):
            raise mask_changed(table, item.source_name)
        if rule := mask.rule(item.source_name):
            for layout in having:
                mask.require_hashable(layout.columns[item.name])
                layout.columns[item.name] = _as_text(layout.columns[item.name])
            default = item.default and _as_text(with_hashed_default(item.default, rule))
            item = replace(item, type=Type("text"), default=default)
        kept.append(item)
    return kept


def _as_text(column: Column) -> Column:
    declared = column.declared if column.default is not None else ""
    return Column(column.name, Type("text"), nullable=column.nullable, default=column.default, declared=declared)
