"""Pairs the tables of a `source` with the lake's shards, and places what is read from them in the order."""

from collections.abc import Iterator
from contextlib import closing
from typing import Literal

from lakefeed.config import Table
from lakefeed.connectors import Source, SourcePosition, open_sources
from lakefeed.connectors.source import INTERVAL_MODE, VIA_ROOT
from lakefeed.debezium.order import Log
from lakefeed.debezium.schemas import MICROSECONDS, Schema, unescape
from lakefeed.errors import NotReady, UsageError
from lakefeed.lake.loads import LoadPlace, place_read, shard_named
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState, Shard


def sources_by_shard(table: Table, raw: RawTable, only: str | None = None, retired: bool = False) -> dict[str, Source]:
    """The source table of each shard, with its definition read and its connection closed.

    The tables of retired shards are left out, unless `retired` asks for them or `only` is one's whole name.
    """
    found: dict[str, Source] = {}
    for source in _captured_tables(table, raw):
        shard = shard_named(raw, table, source.name, source.index)
        if former := _retired_as(raw.state, table, shard):
            if not (retired or only == former):
                continue
            shard = former
        known = raw.state.shards.get(shard, Shard())
        if source.reads_absent_as_empty and not _has_existed(source, shard, known):
            raise source.no_such_table()
        source.is_flattened = known.flattened
        if other := found.get(shard):
            raise UsageError(
                f"{source.name} is in {_where(other)} and in {_where(source)}, and nothing tells which shard each is.",
                "List each one's URL in `source` and its topic in `topics`, in the same order.",
            )
        found[shard] = source
    if only is not None:
        chosen = [shard for shard, source in found.items() if f".{only}" in _endings(shard) | _endings(source.name)]
        if len(chosen) != 1:
            raise UsageError(
                f"{only} names {len(chosen)} shards of {table.name}.", f"Give one of {', '.join(list(found)[:20])}."
            )
        found = {chosen[0]: found[chosen[0]]}
    for source in found.values():
        with closing(source):
            _choose_interval_mode(source, raw)
    return found


def _has_existed(source: Source, name: str, shard: Shard) -> bool:
    """True if the source has the table, or the lake has had rows under its name."""
    if shard.schemas and f".{source.name}" in _endings(shard.source or name):
        return True
    with closing(source):
        return not source.lacks(source.address.schema, source.address.table)


def _retired_as(state: RawState, table: Table, shard: str) -> str | None:
    """The retired shard that a source's table was, if `shard_named` has found no active one for it."""
    if shard in state.active_shards or shard in table.topics:
        return None
    return next((name for name in reversed(state.shards) if f".{shard}" in _endings(name)), None)


def log_of(state: RawState, shard: str) -> Log:
    return state.logs.get(state.shards.get(shard, Shard()).log, Log())


def place_at(raw: RawTable, shard: str, kind: Literal["scan", "repair"], position: SourcePosition) -> LoadPlace:
    """Where rows that were read at the server's `position` belong among the shard's events."""
    candidates, newest = position.candidates, log_of(raw.state, shard).newest
    # Both of a replica's logs may be called binlog. Its own is not the connector's if it ends below an event.
    if position.own_log and len(candidates) > 1 and newest and candidates[-1].position < newest.position:
        candidates = candidates[:-1]
    if position.lag_ms is None and raw.state.open_gaps():
        raise NotReady(
            f"{raw.name} lost records, and its `source` is a replica that cannot tell whether it has them.",
            "Start its replication, or point `source` at the primary.",
        )
    return place_read(raw, shard, kind, candidates, position.time_ms - (position.lag_ms or 0), position.replica)


def streamed_schemas(raw: RawTable) -> list[Schema]:
    schemas = (raw.schema(id) for id in {id for shard in raw.state.shards.values() for id in shard.schemas})
    return [schema for schema in schemas if not schema.loaded and not schema.key_only]


def masked_columns(table: Table, raw: RawTable) -> set[str]:
    """The columns whose true values the connector keeps out of its latest messages."""
    masked: set[str] = set()
    for shard in raw.state.shards.values():
        latest_first = (raw.schema(id) for id in sorted(shard.schemas, key=lambda id: shard.schemas[id].last)[::-1])
        masked.update(next((schema.masked for schema in latest_first if not schema.loaded and not schema.key_only), ()))
    return {unescape(name, table.debezium) for name in masked}


def _captured_tables(table: Table, raw: RawTable) -> Iterator[Source]:
    """The tables under the names that the connector gives them."""
    known = {ending for shard in raw.state.active_shards.values() for ending in _endings(shard.source or "")}
    for source in open_sources(table):
        with closing(source):
            source.definition()
            parts = source.partitions()
            whole = not parts or _is_sent_whole(source, parts, known)
        yield from [source] if whole else parts


def _is_sent_whole(source: Source, parts: list[Source], known: set[str]) -> bool:
    """Whether a partitioned table is one shard. If not, each of its partitions is one."""
    stated = source.table.debezium.get(VIA_ROOT, "").lower()
    knows_root, knows_parts = f".{source.name}" in known, any(f".{part.name}" in known for part in parts)
    if stated == "true":
        return True
    if knows_root != knows_parts:
        return knows_root
    if stated == "false":
        return False
    whole = next((tree.is_sent_whole() for tree in source.partition_trees() if tree.root == source.name), None)
    if whole is None:
        raise _unknown_setting(source.table, f"{source.name} is partitioned", VIA_ROOT, "false")
    return whole


def read_intervals_as(source: Source, mode: Literal["string", "numeric"]) -> None:
    source.table = source.table.model_copy(update={"debezium": source.table.debezium | {INTERVAL_MODE: mode}})
    source.definition(fresh=True)


def _choose_interval_mode(source: Source, raw: RawTable) -> None:
    """Reads intervals as the stream has them. Microseconds lose the months, so any sign of the exact form wins."""
    settings = source.table.debezium
    intervals = {column.name for column in source.definition().columns if column.declared in ("interval", MICROSECONDS)}
    if not intervals or settings.get(INTERVAL_MODE, "").lower() == "string":
        return
    columns = (column for schema in streamed_schemas(raw) for column in schema.columns)
    sent = [column for column in columns if unescape(column.name, settings) in intervals]
    if not sent and INTERVAL_MODE not in settings:
        raise _unknown_setting(source.table, f"{source.name} has an interval column", INTERVAL_MODE, "numeric")
    read_intervals_as(source, "numeric" if all(column.declared == MICROSECONDS for column in sent) else "string")


def _unknown_setting(table: Table, fact: str, setting: str, default: str) -> UsageError:
    return UsageError(
        f"{fact}, and no event has shown how the connector sends that.",
        f"Copy its `{setting}` (by default {default}) to the `debezium` settings of {table.name}.",
    )


def _endings(name: str) -> set[str]:
    """For a.b.c, these are .a.b.c, .b.c and .c."""
    parts = name.split(".")
    return {"." + ".".join(parts[start:]) for start in range(len(parts))}


def _where(source: Source) -> str:
    return f"{source.address.server}/{source.address.database}"
