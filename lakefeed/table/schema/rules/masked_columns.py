"""The published columns of a table whose rows were masked on their way in."""

from dataclasses import replace
from itertools import pairwise

from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column, Type, holds_documents
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.fields import Field
from lakefeed.table.schema.layout_history import Timeline
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.mask_edits import mask_changed, require_same_paths
from lakefeed.table.schema.renames import Namer
from lakefeed.transforms.mask import DROPPED, Mask, with_hashed_default


def masked_fields(table: Table, fields: list[Field], layouts: list[Layout]) -> list[Field]:
    """Takes `fields` with the source's types. It leaves out the dropped ones, and makes the hashed ones text.

    It also changes the hashed columns of `layouts` to text.
    """
    mask, kept = Mask(table), []
    for layout in layouts:
        if layout.schema_id and holds_documents(layout.columns.values()):
            require_same_paths(table, layout.hidden)
        for name, done in layout.hidden.items():
            if done == DROPPED and mask.how(name) != DROPPED:
                raise mask_changed(table, name)
    for item in fields:
        how = mask.how(item.source_name)
        if how == DROPPED:
            continue
        having = [layout for layout in layouts if layout.schema_id and item.name in layout.columns]
        if others := {layout.hidden.get(layout.columns[item.name].name) for layout in having} - {how}:
            raise mask_changed(table, item.source_name, is_clear=others == {None})
        if rule := mask.rule(item.source_name):
            for layout in having:
                mask.require_hashable(layout.columns[item.name])
                layout.columns[item.name] = _as_text(layout.columns[item.name])
            default = item.default and _as_text(with_hashed_default(item.default, rule))
            item = replace(item, type=Type("text"), default=default)
        kept.append(item)
    return kept


def require_masks_follow_renames(
    table: Table, shard: str, timeline: Timeline, declarations: Declarations, namer: Namer
) -> None:
    """A new column that may be a masked one under another name has older values which the lake never stored.

    The stop has no remedy, since a load would store those values in the clear.
    """
    mask = Mask(table)
    masked: dict[str, str] = {}  # A repair has only the published columns, so this outlasts a layout.
    for (since, old), (until, new) in pairwise(timeline):
        masked |= old.hidden
        for name in [name for name in masked if old is not new and not _has(new, name, declarations)]:
            how = masked.pop(name)
            added = [new.source_names[own] for own in new.columns if own not in old.columns]
            between = [item for item in declarations.statements(shard) if since < item.order <= until]
            if between and all(statement.action == "alter" for statement in between):
                added = [own for own in added if own == namer.name([name], namer.since(shard, since))[name].in_source]
            elif any(name in entry.names for entry in declarations.log) and declarations.has_column_catalog():
                added = [own for own in added if name in declarations.numbers.former_names(own)]
            unmasked = [own for own in added if mask.how(own) not in (how, DROPPED)]
            if unmasked and table.renames.get(name, name) is not None:
                raise TableStopped(
                    f"The masked column {name!r} of {table.name} disappeared as {unmasked[0]!r} appeared, which may be "
                    "a rename.",
                    "If it is one, mask it under both names and list them in `mask.optional`. If not, set "
                    f"`renames: {{{name}: null}}`, and list {name} in `mask.optional`.",
                )


def _has(layout: Layout, masked_name: str, declarations: Declarations) -> bool:
    """Loaded rows do not show which columns were dropped, and a layout without rows has only the definition."""
    if layout.schema_id:
        return layout.loaded or masked_name in layout.hidden
    stated = [item for item in declarations.statements(layout.shard) if item.names]
    return masked_name in stated[-1].names if stated else declarations.source_has(masked_name)


def _as_text(column: Column) -> Column:
    declared = column.declared if column.default is not None else ""
    return Column(column.name, Type("text"), nullable=column.nullable, default=column.default, declared=declared)
