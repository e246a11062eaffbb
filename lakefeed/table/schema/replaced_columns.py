"""Notices a PostgreSQL column that gave way to another of its name, which no event says.

A migration may drop a column and add it again, or fill a new one and rename that. The older rows in the lake then
hold the values of a column that is gone.
"""

from itertools import pairwise

from lakefeed.lake.declaration_log import Declared
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import Column


def moved_columns(old: list[str], new: list[str]) -> list[str]:
    """PostgreSQL cannot move a column, so one that now comes after a column which followed it is another."""
    kept = [name for name in new if name in old]
    if kept == [name for name in old if name in kept]:
        return []
    return [name for at, name in enumerate(kept) if any(old.index(other) > old.index(name) for other in kept[:at])]


def renumbered_columns(raw: RawTable, shard: str, entries: list[Declared]) -> dict[str, tuple[bytes, bytes]]:
    """The columns that have another number in the catalog than they had, unless the table was loaded anew since.

    Each comes with two orders: that up to which the rows had been merged, and that of the last row that may be older.
    """
    found = {}
    for before, entry in pairwise(entries):
        if entry.seen.generation != raw.state.generation or shard not in entry.seen.orders:
            continue
        merged, seen = entry.merged.get(shard, b""), entry.seen.orders[shard]
        for column in entry.definition.columns:
            old = before.column(column.name)
            if old and _is_another(old, column) and not _was_loaded(raw, shard, old, merged, seen):
                found[column.name] = merged, seen
    return found


def _is_another(old: Column, new: Column) -> bool:
    """A table that was restored from a dump has another oid, and numbers its columns anew."""
    return bool(old.number and new.number and old.number[0] == new.number[0] and old.number != new.number)


def _was_loaded(raw: RawTable, shard_name: str, old: Column, merged: bytes, seen: bytes) -> bool:
    shard = raw.state.shards[shard_name]
    if any(floor.order > seen for floor in shard.floors):
        return True
    # A load that came before the change was noticed has recorded which column it read.
    loads = {floor.order for floor in shard.floors if floor.loaded and floor.order > merged}
    schemas = (raw.schema(id) for id, span in shard.schemas.items() if span.last in loads)
    return any(column.name == old.name and column.number != old.number for own in schemas for column in own.columns)
