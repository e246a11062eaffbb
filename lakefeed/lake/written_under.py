"""Keeps raw's record of the config that it was written under, so that an edit of the config destroys nothing.

Ingest, compaction and the merge bring the record up to date before they change anything. What a fold may remove is
then decided by the record, and not by the config of whichever process happens to fold.
"""

from collections.abc import Sequence
from datetime import timedelta

import msgspec

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.config.model import model_of_dialect
from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.lake import paths
from lakefeed.lake.fold import find_superseded
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import FileChanges, RawFile, RawTable
from lakefeed.lake.raw_state import RawState, WrittenUnder

_SQL_MEMORY = 256 << 20
_UNKNOWN_ZONE = ""
# By `Table.model`: what such a table holds, and what it is.
_MODEL_WORDS = {"rows": ("rows", "relational"), "cells": ("Cassandra's cells", "a Cassandra table")}


def record_config(
    config: Config, table: Table, raw: RawTable, state: RawState, coming: Sequence[Shape] = ()
) -> WrittenUnder:
    """Amends `state`, which the caller commits. Ingest calls it with a batch's shapes, before it adds the rows."""
    require_same_identity(table, state)
    for shard in state.shards.values():
        shard.shards_when_left_out = state.concurrent_shards(shard) if state.is_left_out(table, shard) else None
    record_snapshots(table, state)
    written = state.written_under = state.written_under or _infer_record(config.timezone, raw, state)
    if written.timezone != config.timezone:
        _leave_zone(written, raw.files())
        written.timezone, written.timezone_stamp = config.timezone, state.stamp
    written.history |= table.mode == "history"
    written.append = table.mode == "append"
    if "retain" in table.model_fields_set:
        written.retain_ms = clock.millis(table.retain)
    _record_key(table, raw, state, written, coming)
    return written


def record_snapshots(table: Table, state: RawState) -> None:
    """Records `resnapshot`. Ingest calls this after a batch's rows too, since they may have begun a snapshot."""
    if table.resnapshot == "auto":
        return
    for shard in state.shards.values():
        for snapshot in shard.snapshots:
            snapshot.partial = table.resnapshot == "partial"


def commit_config(config: Config, table: Table, raw: RawTable) -> None:
    """Commits the record if the config has changed it."""

    def record(state: RawState) -> FileChanges | None:
        before = msgspec.json.encode(state)
        record_config(config, table, raw, state)
        return FileChanges() if raw.exists and msgspec.json.encode(state) != before else None

    raw.update(record)


def require_same_mode(table: Table, state: RawState) -> None:
    if state.written_under and state.written_under.history and table.mode != "history":
        raise TableStopped(
            f"{table.name} keeps a history, but the config does not give it `mode: history`. Nothing was removed.",
            f"Put that setting back, or give the history up with `lakefeed drop {table.name} --history`.",
        )


def require_same_identity(table: Table, state: RawState) -> None:
    """Rows that were stored under a key cannot be read without one, nor the other way round."""
    appended = bool(state.written_under and state.written_under.append)
    if appended != (table.mode == "append") and any(shard.schemas for shard in state.shards.values()):
        stored, now = ("in `mode: append`", "another mode") if appended else ("under a key", "`mode: append`")
        raise TableStopped(
            f"The rows of {table.name} were stored {stored}, and the config now gives it {now}. Nothing was removed.",
            f"Put `mode` back, or start the table anew with `lakefeed reset {table.name}`, and then "
            f"`lakefeed snapshot {table.name}` unless Kafka holds its whole life.",
        )


def require_same_kind(table: Table, state: RawState) -> None:
    """Only `source` or `ddl` says which model a table has, and one model must not read another's events."""
    require_same_identity(table, state)
    stored = {model_of_dialect(shard.dialect) for shard in state.shards.values() if shard.dialect}
    if others := sorted(stored - {table.model}):
        held, configured = _MODEL_WORDS[others[0]][0], _MODEL_WORDS[table.model][1]
        raise TableStopped(
            f"{table.name} holds {held}, but its `source` and `ddl` now make it {configured}.",
            f"Put them back, or start the table anew with `lakefeed reset {table.name}`.",
        )


def with_recorded_retain(table: Table, state: RawState) -> Table:
    """A `retain` that has gone missing from the file does not fall back to a shorter default."""
    recorded = timedelta(milliseconds=state.written_under.retain_ms if state.written_under else 0)
    if "retain" in table.model_fields_set or recorded <= table.retain:
        return table
    return table.model_copy(update={"retain": recorded})


def folded_across(raw: RawTable, cutoff_ms: int) -> LakefeedError | None:
    """Why the rows as of the cutoff are not known, if it lies in the middle of a day that another zone folded."""
    former = raw.state.written_under.former_zones if raw.state.written_under else {}
    for zone, (first_ms, last_ms) in former.items():
        if first_ms < cutoff_ms <= last_ms and _splits_a_day(raw, zone, cutoff_ms) and _has_removed_events(raw):
            which = f" ({zone})" if zone != _UNKNOWN_ZONE else ""
            or_go_back = ", or set `timezone` back" if zone != _UNKNOWN_ZONE else ""
            return LakefeedError(
                f"{raw.name} was written under another `timezone`{which}, and kept only each "
                f"key's last change of those days. So its rows at {clock.iso(cutoff_ms)} are not known.",
                f"Merge a day that ends after {clock.iso(last_ms + 999)}{or_go_back}. If "
                f"Kafka still holds the table's whole life, `lakefeed reset {raw.name}` reads it anew.",
            )
    return None


def _splits_a_day(raw: RawTable, zone: str, cutoff_ms: int) -> bool:
    """True if a change from after the cutoff may have replaced one from before it."""
    if zone == _UNKNOWN_ZONE:
        return True
    day_end_ms = clock.end_of(clock.day_of(cutoff_ms - 1, zone), zone)
    return day_end_ms > cutoff_ms and any(f.first_ms < day_end_ms and f.last_ms >= cutoff_ms for f in raw.files())


def _has_removed_events(raw: RawTable) -> bool:
    """True if a fold or an expiry has removed any event."""
    with sql.connect(_SQL_MEMORY) as connection:
        ((kept,),) = connection.sql(f"SELECT count(topic) FROM {raw.scan(connection, raw.files())}").fetchall()
    return bool(kept < raw.state.events)


def _leave_zone(written: WrittenUnder, files: list[RawFile]) -> None:
    """Notes the source times between which days were folded under the zone that the config no longer has."""
    zone = written.timezone
    if own := [file for file in files if file.stamp > written.timezone_stamp]:
        first_day = clock.day_of(min(file.first_ms for file in own), zone)
        span = clock.end_of(first_day - timedelta(1), zone), max(file.last_ms for file in files)
        known = written.former_zones.get(zone, span)
        written.former_zones[zone] = min(known[0], span[0]), max(known[1], span[1])


def _record_key(table: Table, raw: RawTable, state: RawState, written: WrittenUnder, coming: Sequence[Shape]) -> None:
    """Turns folding off while rows are keyed by a `primary_key` that may prove not to be unique."""
    key = sorted(table.primary_key)
    if key and _is_message_key(key, raw, state, written, coming):
        written.configured_keys, written.unfolded_stamp = [], None
        return
    if key or written.configured_keys:
        schemas = [raw.schema(id) for id in state.schema_ids]
        used = [sorted(schema.key) for schema in schemas]
        written.configured_keys = [own for own in written.configured_keys if own == key or own in used]
        # A key that earlier events have too may be their message key, under which they were folded.
        is_new = all(schema.loaded or sorted(schema.key) != key for schema in schemas)
        if key and is_new and key not in written.configured_keys:
            written.configured_keys.append(key)
    if not (key or written.configured_keys):
        written.unfolded_stamp = None
    elif written.unfolded_stamp is None:
        written.unfolded_stamp = state.stamp


def _is_message_key(
    key: list[str], raw: RawTable, state: RawState, written: WrittenUnder, coming: Sequence[Shape]
) -> bool:
    """Whether `primary_key` only repeats the key of every message so far, which the database vouches for."""
    with_rows = [shape for shape in coming if shape.schema]
    if not all(shape.key_is_object and sorted(shape.message_key) == key for shape in with_rows):
        return False
    if written.unchecked_schemas or any(sorted(raw.schema(id).key) != key for id in state.schema_ids):
        return False
    return written.unfolded_stamp is None if state.events else bool(with_rows)


def _infer_record(zone: str, raw: RawTable, state: RawState) -> WrittenUnder:
    """The record of a new table, or what the files of a format 1 table show of it."""
    written = WrittenUnder(zone, unchecked_schemas=state.schema_ids if state.events else [])
    if not state.events or not (files := raw.files()):
        return written
    merged, history = (MergedTable(raw.store, raw.name, layer).state for layer in paths.VERSIONED_LAYERS)
    if history and history.generation == state.generation:
        # A history table that the merges have left behind was given up, unless raw still has all that it needs.
        written.history = not merged or history.current.cursor == merged.current.cursor or not _has_removed_events(raw)
    elif not merged or merged.generation != state.generation:
        written.history = _was_compacted_without_folding(raw, files)
    other_zone_files = [
        file for file in files if {clock.day_of(file.first_ms, zone), clock.day_of(file.last_ms, zone)} != {file.day}
    ]
    last_day = merged.days[-1] if merged and merged.days else None
    if last_day and last_day.day and last_day.cursor.cutoff_ms != clock.end_of(last_day.day, zone):
        other_zone_files = files
    if other_zone_files:
        last_ms = min(
            max(file.last_ms for file in other_zone_files) + clock.DAY_MS, max(file.last_ms for file in files)
        )
        written.former_zones[_UNKNOWN_ZONE] = min(file.first_ms for file in other_zone_files) - clock.DAY_MS, last_ms
        written.timezone_stamp = state.stamp
    return written


def _was_compacted_without_folding(raw: RawTable, files: list[RawFile]) -> bool:
    """Only `mode: history` leaves superseded rows in the files that a compaction has been through."""
    compacted = [file for file in files if file.stamp <= raw.state.folded_stamp]
    with sql.connect(_SQL_MEMORY) as connection:
        return any(
            find_superseded(raw, connection, [file for file in compacted if file.day == day])
            for day in {file.day for file in compacted}
        )
