"""Finds the columns that have another number in the database's catalog than they had. Those are other columns."""

from typing import NamedTuple

from lakefeed.lake.raw import RawTable
from lakefeed.model.types import Column
from lakefeed.table.schema.column_numbers import ColumnNumbers


class Renumbering(NamedTuple):
    merged: bytes  # the rows up to this order had been merged when the new number was first seen
    seen: bytes  # the last row that may be from before the change


def renumbered_columns(raw: RawTable, shard: str, numbers: ColumnNumbers) -> dict[str, Renumbering]:
    """By the source's name now. A column is left out if the table has been loaded anew since its change."""
    found, log = {}, numbers.log
    last_with: dict[str, tuple[int, Column]] = {}  # by name: the index of the last entry that had it, and its column
    for at, entry in enumerate(log):
        present = numbers.present_names([column.name for column in entry.definition.columns], numbers.of_entry(at))
        for column in entry.definition.columns:
            was_at, old = last_with.get(column.name, (at, column))
            last_with[column.name] = at, column
            if (
                _is_another(old, column)
                and entry.seen.generation == raw.state.generation
                and shard in entry.seen.orders
            ):
                change = Renumbering(log[was_at + 1].merged.get(shard, b""), entry.seen.orders[shard])
                if not _was_loaded(raw, shard, old, change, entry.read_ms):
                    found[present[column.name]] = change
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
