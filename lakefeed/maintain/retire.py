"""Retiring a shard: the table stops waiting for it, and its rows stay as they are or go."""

from lakefeed import clock
from lakefeed.errors import Conflict, UsageError
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw import FileChanges, RawTable
from lakefeed.lake.raw_state import Floor, RawState, Retirement, Shard


def shards_named(raw: RawTable, name: str) -> list[str]:
    """`name` is a shard's full name, its last parts such as database.table, or a topic, for all the shards in it."""
    shards = raw.state.shards
    if name in shards:
        return [name]
    if in_topic := [own for own, shard in shards.items() if shard.topic == name]:
        return in_topic
    if name in raw.state.offsets:
        return [name]  # a topic that has had no event, and so has no shard yet
    found = [own for own in shards if f".{own}".endswith(f".{name}")]
    if len(found) != 1:
        known = ", ".join(list(found or shards)[:20]) or "none yet"
        raise UsageError(f"{name} names {len(found)} shards of {raw.name}.", f"Give one of these: {known}.")
    return found


def retire(raw: RawTable, names: list[str], remove_from_ms: int | None) -> None:
    """With `remove_from_ms` their rows go, as by a truncate at that source time. Earlier days keep them."""
    generation = raw.state.generation

    def mark(state: RawState) -> FileChanges:
        if state.generation != generation:
            raise Conflict(f"{raw.name} was reset meanwhile.", "Try again.")
        for shard in (state.shards.setdefault(name, Shard(topic=name)) for name in names):
            removed = shard.is_removed()
            if remove_from_ms is not None and shard.schemas and not removed:
                last = max([shard.last_order, *(max(floor.order, floor.last_covered_order) for floor in shard.floors)])
                just_above = (int.from_bytes(last) + 1).to_bytes(len(last))
                shard.floors.append(Floor(just_above, remove_from_ms))
                removed = True
            shard.retirement, shard.compared = Retirement(shard.last_order, clock.now_ms(), removed), False
        return FileChanges()

    raw.update(mark)
    TableNotes(raw.store, raw.name).clear_stop()
