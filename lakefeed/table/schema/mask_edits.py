"""An edit of `mask` stops ingest before it stores a row, so that putting the setting back undoes the edit."""

from collections.abc import Iterator, Mapping

from lakefeed.config import Table
from lakefeed.debezium.schemas import Schema
from lakefeed.errors import TableStopped
from lakefeed.lake.applied_mask import require_applied_mask
from lakefeed.lake.merged import Manifest, MergeCursor
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.model.types import holds_documents
from lakefeed.table.schema.layouts import Layout
from lakefeed.transforms.mask import DROPPED, Mask


def require_same_mask(table: Table, raw: RawTable) -> None:
    """Compares `mask` with what the latest rows were stored under.

    Dropping one more column is safe, since merges leave it out of the older rows too.
    """
    require_applied_mask(table, raw.state)
    mask = Mask(table)
    for shard in raw.state.shards.values():
        if shard.is_retired or raw.state.is_left_out(table, shard):
            continue
        for schema in latest_schemas(raw, shard):
            hidden = dict(schema.hidden)
            if holds_documents(schema.columns):
                require_same_paths(table, hidden)
            for name in dict.fromkeys([*schema.names, *hidden]):
                if mask.how(name) not in (hidden.get(name), DROPPED):
                    raise mask_changed(table, name, is_clear=name not in hidden)


def require_same_paths(table: Table, hidden: Mapping[str, str]) -> None:
    """For stored documents. A merge publishes them whole, so one more dropped path stops the table too."""
    mask = Mask(table)
    for path in mask.edited_paths(hidden):
        raise mask_changed(table, path, is_clear=path not in hidden or mask.how(path) == DROPPED)


def require_never_dropped(
    table: Table, state: RawState, name: str, layouts: list[Layout], merged: Manifest, held: MergeCursor
) -> None:
    """For a column that the merged table lacks. If its rows came with one, a mask has dropped it, and they are null."""
    for layout in layouts:
        span = state.shards[layout.shard].schemas.get(layout.schema_id or "")
        if span and name in layout.columns and name not in layout.absent and not layout.key_only:
            in_time = held.cutoff_ms is None or span.first_ms < held.cutoff_ms
            if in_time and layout.first <= merged.through.get(layout.shard, b""):
                raise mask_changed(table, name)


def mask_changed(table: Table, name: str, *, is_clear: bool = False) -> TableStopped:
    """`is_clear` says that the lake has the values which the config masks."""
    apply = f"`lakefeed erase {table.name} --apply-mask`"
    return TableStopped(
        f"Some rows of {table.name} were stored under another `mask` of {name!r} than the config has now.",
        f"Mask the stored values too, for good, with {apply}, or put the setting back."
        if is_clear
        else f"Put it back, or load the table anew with `lakefeed snapshot {table.name}`. If another process has a "
        "newer config, restart this one.",
    )


def latest_schemas(raw: RawTable, shard: Shard) -> Iterator[Schema]:
    """Those of the newest whole event that no load has replaced, and of any later load or repair."""
    load = max((floor for floor in shard.floors if floor.loaded), key=lambda floor: floor.order, default=None)
    for id, span in sorted(shard.schemas.items(), key=lambda item: item[1].last, reverse=True):
        replaced = (
            load is not None and span.last != load.order and span.last <= max(load.order, load.last_covered_order)
        )
        if not replaced and not (schema := raw.schema(id)).key_only:
            yield schema
            if not schema.loaded:
                return
