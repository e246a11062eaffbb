"""Finds the columns that have another number in the database's catalog than they had. Those are other columns."""

from itertools import pairwise
from typing import NamedTuple

from lakefeed.lake.definitions import LoggedDefinition
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import Column


class Renumbering(NamedTuple):
    merged: bytes  # the rows up to this order had been merged when the new number was first seen
    seen: bytes  # the last row that may be from before the change


def renumbered_columns(raw: RawTable, shard: str, log: list[LoggedDefinition]) -> dict[str, Renumbering]:
    """By the source's name. A column is left out if the table has been loaded anew since its change."""
    found = {}
    for before, entry in pairwise(log):
        if entry.seen.generation != raw.state.generation or shard not in entry.seen.orders:
            continue
        change = Renumbering(entry.merged.get(shard, b""), entry.seen.orders[shard])
        for column in entry.definition.columns:
            old = before.column(column.name)
            if old and _is_another(old, column) and not _was_loaded(raw, shard, old, change, entry.read_ms):
                found[column.name] = change
    return found


def _is_another(old: Column, new: Column) -> bool:
    """A table that was restored from a dump has another oid, and numbers its columns anew."""
    return bool(old.number and new.number and old.number[0] == new.number[0] and old.number != new.number)


def _was_loaded(raw: RawTable, shard_name: str, old: Column, change: Renumbering, read_ms: int) -> bool:
    shard = raw.state.shards[shard_name]
    if any(floor.order > change.seen for floor in shard.floors):
        return True
    # An export that was loaded ahead of ingest lies below the events that it covers.
    if read_ms and any((floor.taken_ms or 0) > read_ms for floor in shard.floors):
        return True
    # A load that came before the change was noticed has recorded which column it read.
    loads = {floor.order for floor in shard.floors if floor.loaded and floor.order > change.merged}
    schemas = (raw.schema(id) for id, span in shard.schemas.items() if span.last in loads)
    return any(column.name == old.name and column.number != old.number for own in schemas for column in own.columns)
