"""Tells a column that was dropped from one that some messages merely lack, whose values the lake then cannot know."""

from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.renames import Namer
from lakefeed.table.schema.statements import DISPLACED


def require_none_absent(
    table: Table, shard: str, layouts: list[Layout], declarations: Declarations, namer: Namer
) -> None:
    """`layouts` are those of the shard's whole rows."""
    source_names = {name: own for layout in layouts for name, own in layout.source_names.items()}
    for name, source_name in source_names.items():
        having = [layout for layout in layouts if name in layout.columns and name not in layout.absent]
        if not having or DISPLACED in name or table.renames.get(source_name, name) is None:
            continue
        since = min(layout.first for layout in having)
        streamed = (layout for layout in layouts if layout.schema_id and not layout.loaded)
        lacking = [layout for layout in streamed if name not in layout.columns and layout.last > since]
        if not lacking or not declarations.is_sent(shard, source_name) or source_name in declarations.renumbered(shard):
            continue
        is_declared = _in_statements(shard, name, lacking, declarations, namer)
        if is_declared is None:
            if not table.source and _connector_shows_drop(shard, having, lacking, declarations):
                continue  # and `ddl`, if there is one, is out of date
            is_declared = declarations.still_has(source_name, name)
        if is_declared:
            raise _error(table, declarations, source_name, "the table still declares it")
        if is_declared is None and (doubt := _doubt_from_events(shard, having, lacking, declarations)):
            raise _error(table, declarations, source_name, doubt)


def _in_statements(
    shard: str, name: str, lacking: list[Layout], declarations: Declarations, namer: Namer
) -> bool | None:
    """Whether the schema-change topic has had the column ever since, or None if it does not reach back that far."""
    statements = [item for item in declarations.statements(shard) if item.columns]
    if any(name in namer.dropped_by(shard, item) for item in statements):
        return False
    if not statements or statements[0].order > max(layout.last for layout in lacking):
        return None
    return name in namer.declared_by(shard, statements[-1])


def _connector_shows_drop(shard: str, having: list[Layout], lacking: list[Layout], declarations: Declarations) -> bool:
    """An envelope's schema lists all the columns that the connector captures. This one has left it for good."""
    if declarations.is_flattened(shard) or not all(layout.described for layout in lacking):
        return False
    was_streamed = any(set(layout.ops) - {"r"} for layout in having if not layout.loaded)
    if not (was_streamed or declarations.connector(shard).streams_generated_columns):
        return False  # a column that only snapshots had may be a generated one
    has_left = max(layout.last for layout in having) < min(layout.first for layout in lacking)
    return has_left and any("c" in layout.ops for layout in lacking)


def _doubt_from_events(
    shard: str, having: list[Layout], lacking: list[Layout], declarations: Declarations
) -> str | None:
    """With nothing that declares the table, the kinds of event that lack the column are the only evidence."""
    if declarations.is_flattened(shard) and not {"c", "r"} & {op for layout in lacking for op in layout.ops}:
        return "no insert shows that it was dropped"
    came_back = max(layout.last for layout in having) > min(layout.last for layout in lacking)
    if came_back and all(layout.ops == "r" for layout in having):
        return "only snapshots have it, as with a generated column"
    return None


def _error(table: Table, declarations: Declarations, name: str, reason: str) -> TableStopped:
    in_ddl = "take it out of `ddl`, or " if table.ddl else ""
    return TableStopped(
        f"Column {name!r} of {table.name} is missing from messages that follow others with it, and {reason}.",
        declarations.with_copy_advice(
            f"If it was dropped, {in_ddl}set `renames: {{{name}: null}}`. If it is generated, give the table a "
            "`source` or `ddl` that says so, and compute it with `transform.add`. If the connector excludes it, copy "
            "its `column.exclude.list` to `debezium`. Otherwise have the connector send whole rows (no "
            f"`drop.fields.header.name`), then run `lakefeed snapshot {table.name}`."
        ),
    )
