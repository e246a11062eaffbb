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

from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.shapes import ROUTED, Origin, Shape
from lakefeed.debezium.decoding.tombstones import TopicMemory
from lakefeed.ingest.writing.stored_changes import StoredChanges
from lakefeed.ingest.writing.unclear import Unclear
from lakefeed.lake.raw_state import RawState, Shard

_FOUR_PARTS = ("name", "db", "schema", "table")
_SEVERAL_TABLES = (
    "Have the connector say the table: add.fields=db,schema,table with delete.tombstone.handling.mode=rewrite, or "
    "the key field of ByLogicalTableRouter. Where records in Kafka lack it"
)


@dataclass
class Sharded:
    """A batch's events, with shapes whose origins `RawState.shard_of` cannot mistake."""

    events: pa.Table
    shapes: list[Shape]
    unclear: list[Unclear] = field(default_factory=list)  # the events that were left out or are in doubt


def assign_shards(
    table: Table, state: RawState, events: pa.Table, shapes: list[Shape], stored: StoredChanges
) -> Sharded:
    """Adds new shards to `state`. Leaves out the events whose shard is unclear, and tombstones that delete nothing."""
    result, numbers = Sharded(events, list(shapes)), events["shape"].to_numpy()
    last = np.full(len(shapes), -1)  # each shape's last event
    last[numbers] = np.arange(len(numbers))
    used: list[int] = np.flatnonzero(last >= 0).tolist()
    undecided: dict[int, list[str]] = {}
    # The shapes with the most labels come first, so that the others find every shard that they may belong to.
    for number in sorted(used, key=lambda number: (-len(shapes[number].origin.labels), last[number])):
        origin = shapes[number].origin
        if len(names := _possible_shards(table, state, origin)) > 1:
            undecided[number] = names
            continue
        if names:
            doubt = _has_two_tables(state, names[0], origin)
            origin = _as_known_shard(state, origin, names[0])
        else:
            doubt = _was_mixed(state, origin)
            origin = _as_new_shard(state, origin, shapes)
        if doubt:
            result.unclear.append(Unclear.of_event(origin.topic, events, int(last[number]), *doubt))
        shard = state.shards[state.shard_of(origin)]
        shard.labels = shard.labels | dict(origin.labels)
        result.shapes[number] = replace(shapes[number], origin=origin)
    if undecided:
        _decide_by_key(table, state, result, undecided, stored)
    return result


def _possible_shards(table: Table, state: RawState, origin: Origin) -> list[str]:
    if named := [name for name, shard in state.shards.items() if origin.name and origin.name in (name, shard.source)]:
        return named[:1]
    of_topic = {name: shard for name, shard in state.shards.items() if shard.topic == origin.topic}
    fitting = [name for name, shard in of_topic.items() if not _contradictions(_labels(shard), origin)]
    if table.topics == [origin.topic] and not dict(origin.labels).keys() - {"name"}:
        # The shards that were loaded before their first event can have no other topic.
        loaded = [name for name, shard in state.shards.items() if shard.topic is None]
        if len(fitting) + len(loaded) > 1:
            fitting += loaded
    return [name for name in fitting if name in state.active_shards] or fitting


def _labels(shard: Shard) -> dict[str, str]:
    """Format 1 kept only the shard's name, from which they are then made."""
    if shard.labels or not shard.source:
        return shard.labels
    if not shard.connector or len(shard.captured) < 3:
        return {ROUTED: shard.source}
    container = "schema" if connector_for(shard.dialect).has_schemas else "db"
    return dict(zip(("name", container, "table"), shard.captured, strict=True))


def _contradictions(labels: dict[str, str], origin: Origin) -> list[str]:
    """The labels to which the origin gives another value."""
    return [label for label, value in origin.labels if labels.get(label, value) != value]


def _has_two_tables(state: RawState, shard: str, origin: Origin) -> tuple[str, str] | None:
    """The cause and the remedy, if an origin has a shard's name and yet seems to be of another table."""
    labels = _contradictions(state.shards[shard].labels, origin)
    if ROUTED in labels:
        return (
            f"is of {shard} like those before it, but differs in the last member of its key, which its row lacks",
            "If that is a column, take it out of the connector's column.exclude.list. Either way",
        )
    if labels:
        return (
            f"is of {shard} like those before it, but has another `source.{labels[0]}`, so two tables may share a name",
            "Give each database's connector a `topic.prefix` of its own. If it is one table that has moved",
        )
    return None


def _was_mixed(state: RawState, origin: Origin) -> tuple[str, str] | None:
    """The cause and the remedy, if the rows that a new shard had until now may lie in another."""
    late = state.topic_memory.get(origin.topic, TopicMemory()).late_labels
    for name, shard in state.active_shards.items():
        if shard.topic == origin.topic and set(_contradictions(_labels(shard), origin)) <= set(late):
            return (
                f"shows that its topic holds several tables, whose earlier rows were all stored as the shard {name}",
                "Empty the table with `lakefeed reset`. Unless Kafka holds its whole life with the tables named",
            )
    return None


def _as_known_shard(state: RawState, origin: Origin, name: str) -> Origin:
    """Gives a shard the full name that it lacked, or else gives the origin the shard's."""
    shard = state.shards[name]
    shard.labels = _labels(shard)
    if shard.schemas and shard.topic and (late := dict(origin.labels).keys() - shard.labels.keys()):
        memory = state.topic_memory.setdefault(origin.topic, TopicMemory())
        memory.late_labels = sorted(late.union(memory.late_labels))
    if origin.name and origin.name != dict(origin.labels).get(ROUTED):
        shard.source = origin.name
    return _found_as(state, origin, name)


def _found_as(state: RawState, origin: Origin, name: str) -> Origin:
    """The origin under which `RawState.shard_of` finds that shard. Without a name it finds its topic's only one."""
    is_alone = [own for own, shard in state.shards.items() if shard.topic == origin.topic] == [name]
    return replace(origin, name=state.shards[name].source or (None if is_alone else name))


def _as_new_shard(state: RawState, origin: Origin, shapes: list[Shape]) -> Origin:
    others = {name: shard for name, shard in state.shards.items() if shard.topic == origin.topic}
    for name, shard in others.items():
        if shard.source is None:  # It went by its topic, which now proves to hold several tables.
            former = replace(origin, labels=tuple(shard.labels.items()))
            shard.source = _new_name(state, former, is_routed=True) or name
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
    if len(whole := origin.topic.rsplit(".", 3)) == 4 and _names_database_and_schema(origin):
        yield ".".join(map(labels.get, _FOUR_PARTS, whole))
    elif connector_for(origin.dialect).names_database_and_schema and "db" in labels and len(parts) == 3:
        connector, schema, table = parts  # as Debezium 1.x names a topic, or a router
        yield ".".join(map(labels.get, _FOUR_PARTS, (connector, "", schema, table)))
    elif len(parts) == 3:
        connector, table = labels.get("name", parts[0]), labels.get("table", parts[2])
        # Where a database has schemas, its topics name the schema and not the database.
        if connector_for(origin.dialect).has_schemas is not False and not is_routed:
            yield f"{connector}.{labels.get('schema', parts[1])}.{table}"
        yield f"{connector}.{labels.get('schema') or labels.get('db', parts[1])}.{table}"
    elif "table" in labels and (database := labels.get("schema") or labels.get("db")):
        yield f"{labels.get('name', parts[0])}.{database}.{labels['table']}"
    else:
        yield origin.topic
    yield f"{origin.topic}({','.join(map('='.join, origin.labels))})"


def _names_database_and_schema(origin: Origin) -> bool:
    """For a topic of four parts or more. A flattened record may show that by its connector's name alone."""
    if origin.dialect:
        return connector_for(origin.dialect).names_database_and_schema
    return origin.topic.rsplit(".", 3)[0] == origin.connector


def _decide_by_key(
    table: Table, state: RawState, batch: Sharded, undecided: dict[int, list[str]], stored: StoredChanges
) -> None:
    """A delete that fits several shards is of the one that holds its key. Nothing shows the shard of another event."""
    events, numbers = batch.events, batch.events["shape"].to_numpy().copy()
    decided = set(numbers.tolist()) - undecided.keys()
    shard_of = {number: state.shard_of(batch.shapes[number].origin) for number in decided}
    keys, ops, offsets = (events[name].to_pylist() for name in ("row_key", "op", "offset"))
    has_key: dict[tuple[str, str], bool | None] = {}  # by shard and key; None if that is not known
    deletes: set[tuple[str, int | None]] = set()  # the keys and offsets of those whose shard is known
    for number, names in undecided.items():
        schema = batch.shapes[number].schema
        deleted = {keys[at] for at in np.flatnonzero(numbers == number) if ops[at] == "d"}
        if not (schema and deleted):
            continue
        for name in names:
            erased = stored.ever_erased(name, deleted, schema, table.debezium)
            for key, history in stored.histories(name, deleted, schema.key).items():
                known = bool(history.changes) or (history.searched_all and key not in erased)
                has_key[name, key] = bool(history.changes and history.changes[-1].op != "d") if known else None
                deletes.update((key, change.offset) for change in history.changes if change.op == "d")

    kept = np.isin(numbers, list(decided))
    for at, (number, key, op, offset) in enumerate(zip(numbers.tolist(), keys, ops, offsets, strict=True)):
        shape = batch.shapes[number]
        if number in decided:
            has_key[shard_of[number], key] = op != "d"
            if op == "d":
                deletes.add((key, offset))
            continue
        if shape.origin.tombstone and (key, offset - 1) in deletes:
            continue  # Flattening made the delete itself a tombstone too, whose headers named the table.
        holders = [name for name in undecided[number] if op != "d" or has_key[name, key] is not False]
        if len(holders) == 1 and state.shards[holders[0]].topic:
            has_key[holders[0], key], kept[at] = False, True
            shape = replace(shape, origin=_found_as(state, shape.origin, holders[0]))
            if shape not in batch.shapes:
                batch.shapes.append(shape)
            numbers[at] = batch.shapes.index(shape)
        elif holders:
            cause = f"does not say which table of its topic it is of, such as {' or '.join(sorted(holders)[:3])}"
            batch.unclear.append(Unclear.of_event(shape.origin.topic, events, at, cause, _SEVERAL_TABLES))
    batch.events = events.set_column(events.column_names.index("shape"), "shape", [numbers]).filter(kept)
