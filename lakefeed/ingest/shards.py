"""Finds the shard of each event, from whatever the event says of its source table.

An envelope names connector, database and table. A flattened record has only the fields that were added to it, and a
tombstone only its key. So each shard remembers the labels that its events have had, and an event belongs to the one
shard of its topic whose labels it does not contradict.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from lakefeed.debezium.shapes import ROUTED, Origin, Shape
from lakefeed.ingest.stored_changes import StoredChanges
from lakefeed.ingest.unclear import Unclear
from lakefeed.lake.raw_state import RawState, Shard

_SEVERAL_TABLES = (
    "Have the connector say the table: add.fields=db,schema,table with delete.tombstone.handling.mode=rewrite, or "
    "the key field of ByLogicalTableRouter. Where records in Kafka lack it"
)


@dataclass
class Sharded:
    """A batch's events, with shapes whose origins `RawState.shard_of` cannot mistake."""

    events: pa.Table
    shapes: list[Shape]
    unclear: list[Unclear] = field(default_factory=list)


def assign_shards(state: RawState, events: pa.Table, shapes: list[Shape], stored: StoredChanges) -> Sharded:
    """Founds shards in `state`. Leaves out the events whose shard is unclear, and tombstones that delete nothing."""
    result, numbers = Sharded(events, list(shapes)), events["shape"].to_numpy()
    used: list[int] = np.flatnonzero(np.bincount(numbers)).tolist()
    undecided: dict[int, list[str]] = {}
    # Those that say most come first, so that the others find every shard that they may be of.
    first = np.zeros(len(shapes), np.int64)
    first[numbers[::-1]] = np.arange(len(numbers))[::-1]
    for number in sorted(used, key=lambda number: (-len(shapes[number].origin.labels), first[number])):
        origin = shapes[number].origin
        if len(names := _possible_shards(state, origin)) > 1:
            undecided[number] = names
            continue
        if names and (label := _contradicted(state.shards[names[0]], origin)):
            last = int(np.flatnonzero(numbers == number)[-1])
            result.unclear.append(Unclear.of_event(origin.topic, events, last, *_two_tables(names[0], label)))
        origin = _renamed(state, origin, names[0]) if names else _as_new_shard(state, origin, shapes)
        shard = state.shards[state.shard_of(origin)]
        shard.labels = shard.labels | dict(origin.labels)
        result.shapes[number] = replace(shapes[number], origin=origin)
    if undecided:
        _decide_by_key(state, result, undecided, stored)
    return result


def _possible_shards(state: RawState, origin: Origin) -> list[str]:
    if named := [name for name, shard in state.shards.items() if origin.name and origin.name in (name, shard.source)]:
        return named[:1]
    fitting = [
        name for name, own in state.shards.items() if own.topic == origin.topic and not _contradicted(own, origin)
    ]
    return [name for name in fitting if name in state.active_shards] or fitting


def _labels(shard: Shard) -> dict[str, str]:
    """Format 1 kept only the name."""
    if shard.labels or not shard.source:
        return shard.labels
    if not shard.connector or len(shard.captured) < 3:
        return {ROUTED: shard.source}
    return dict(zip(("name", "schema" if shard.dialect == "postgres" else "db", "table"), shard.captured, strict=True))


def _contradicted(shard: Shard, origin: Origin) -> str | None:
    known = _labels(shard)
    return next((label for label, value in origin.labels if known.get(label, value) != value), None)


def _two_tables(shard: str, label: str) -> tuple[str, str]:
    if label == ROUTED:
        return (
            f"is of {shard} like those before it, but differs in the last member of its key, which its row lacks",
            "If that is a column, take it out of the connector's column.exclude.list. Either way",
        )
    return (
        f"is of {shard} like those before it, but has another `source.{label}`, so two tables may share that name",
        "Give each database's connector a `topic.prefix` of its own. If it is one table that has moved",
    )


def _renamed(state: RawState, origin: Origin, name: str) -> Origin:
    """Gives a shard the full name that it lacked, or else gives the origin the shard's."""
    shard = state.shards[name]
    shard.labels = _labels(shard)
    if origin.name and origin.name != dict(origin.labels).get(ROUTED):
        shard.source = origin.name
    return _found_as(state, origin, name)


def _found_as(state: RawState, origin: Origin, name: str) -> Origin:
    """An origin without a name finds the only shard of its topic."""
    is_alone = [own for own, shard in state.shards.items() if shard.topic == origin.topic] == [name]
    return replace(origin, name=state.shards[name].source or (None if is_alone else name))


def _as_new_shard(state: RawState, origin: Origin, shapes: list[Shape]) -> Origin:
    others = {name: shard for name, shard in state.shards.items() if shard.topic == origin.topic}
    for name, shard in others.items():
        if shard.source is None:  # It went by its topic, which now proves to hold several tables.
            shard.source = _new_name(state, replace(origin, labels=tuple(shard.labels.items())), True) or name
    if origin.name:
        return origin
    databases = {dict(own.origin.labels).get("db") for own in shapes if own.origin.topic == origin.topic} - {None}
    return replace(origin, name=_new_name(state, origin, is_routed=bool(others) or len(databases) > 1))


def _new_name(state: RawState, origin: Origin, is_routed: bool) -> str | None:
    """For a shard whose events do not name it in full. None leaves it to be named after its topic."""
    taken = {name for own, shard in state.shards.items() if shard.topic for name in (own, shard.source)}
    names = [name for name in _names_for(origin, is_routed) if name not in taken]
    loaded = [own for own, shard in state.shards.items() if shard.topic is None]
    name = next((name for name in names if any(f".{name}".endswith(f".{own}") for own in loaded)), names[0])
    return None if name == origin.topic and all(own.topic != name for own in state.shards.values()) else name


def _names_for(origin: Origin, is_routed: bool) -> Iterator[str]:
    """The best first. What the labels leave out is taken from a topic that is named connector.database.table."""
    labels, parts = dict(origin.labels), origin.topic.rsplit(".", 2)
    if len(parts) == 3:
        connector, table = labels.get("name", parts[0]), labels.get("table", parts[2])
        if origin.dialect != "mysql" and not is_routed:  # PostgreSQL's topics name the schema, and not the database.
            yield f"{connector}.{labels.get('schema', parts[1])}.{table}"
        yield f"{connector}.{labels.get('schema') or labels.get('db', parts[1])}.{table}"
    elif "table" in labels and (database := labels.get("schema") or labels.get("db")):
        yield f"{labels.get('name', parts[0])}.{database}.{labels['table']}"
    else:
        yield origin.topic
    yield f"{origin.topic}({','.join(map('='.join, origin.labels))})"


def _decide_by_key(state: RawState, batch: Sharded, undecided: dict[int, list[str]], stored: StoredChanges) -> None:
    """A delete that fits several shards is of the one that holds its key. Nothing shows the shard of another event."""
    events, numbers = batch.events, batch.events["shape"].to_numpy().copy()
    shard_of = {
        number: state.shard_of(batch.shapes[number].origin) for number in set(numbers.tolist()) - undecided.keys()
    }
    keys, ops = events["row_key"].to_pylist(), events["op"].to_pylist()
    has_key: dict[tuple[str, str], bool | None] = {}  # by shard and key; None if that is not known
    for number, names in undecided.items():
        schema = batch.shapes[number].schema
        deleted = {keys[at] for at in np.flatnonzero(numbers == number) if ops[at] == "d"}
        if not (schema and deleted):
            continue
        for name in names:
            for key, history in stored.histories(name, deleted, schema.key).items():
                known = bool(history.changes) or history.searched_all
                has_key[name, key] = bool(history.changes and history.changes[-1].op != "d") if known else None

    kept = np.ones(len(events), bool)
    for at, (number, key, op) in enumerate(zip(numbers.tolist(), keys, ops, strict=True)):
        if number not in undecided:
            has_key[shard_of[number], key] = op != "d"
            continue
        shape = batch.shapes[number]
        holders = [name for name in undecided[number] if op != "d" or has_key[name, key] is not False]
        if len(holders) == 1:
            has_key[holders[0], key] = False
            shape = replace(shape, origin=_found_as(state, shape.origin, holders[0]))
            if shape not in batch.shapes:
                batch.shapes.append(shape)
            numbers[at] = batch.shapes.index(shape)
            continue
        kept[at] = False
        if holders:
            cause = f"does not say which of the tables in its topic it is of: {' or '.join(holders[:5])}"
            batch.unclear.append(Unclear.of_event(shape.origin.topic, events, at, cause, _SEVERAL_TABLES))
    batch.events = events.set_column(events.column_names.index("shape"), "shape", [numbers]).filter(kept)
