"""What the lake holds of a few keys, for the rare event that cannot be read without knowing the rows before it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed import sql
from lakefeed.debezium.schemas import Schema
from lakefeed.lake.erased.reach import ShardName
from lakefeed.lake.erased.record import ErasedKeys
from lakefeed.lake.merged import MergedTable, StoredColumn
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.model.types import Type
from lakefeed.table.erased_hashes import RowHasher

# Values of these kinds are written alike in an event, in a loaded row and in the merged table.
_PLAIN_KINDS = ("int8", "int16", "int32", "int64", "text")
_TAG_LETTERS = " abcdefghijklmnopqrstuvwxyz0123456789-"  # of what raw appends to a key whose unit may change


@dataclass
class RowChange:
    """A row of raw, or a merged row in the same form."""

    op: str
    log_order: bytes
    source_ts_ms: int
    json_record: str
    schema_id: str | None = None  # a merged row has none
    partial: bool | None = False  # None: a whole row, but no fold removes the rows before it
    offset: int | None = None  # a loaded or merged row has none
    partition: int | None = None


@dataclass
class KeyHistory:
    """Of one key in one shard, since the shard was last truncated or loaded. Folds have left only some changes."""

    changes: list[RowChange] = field(default_factory=list)  # in order
    searched_all: bool = True  # False if loaded or merged rows spell the key in another way

    def before(self, order: bytes) -> RowChange | None:
        return next((change for change in reversed(self.changes) if change.log_order < order), None)

    def is_known_before(self, order: bytes) -> bool:
        """Whether `before` can be trusted. It cannot if a later merged row has replaced the one that was there."""
        replaced = any(change.schema_id is None and change.log_order >= order for change in self.changes)
        return self.before(order) is not None or (self.searched_all and not replaced)


def untagged(row_key: str) -> str:
    """The key's JSON, without the scale or unit that `placement` may have appended."""
    return row_key.rstrip(_TAG_LETTERS)


class StoredChanges:
    def __init__(self, raw: RawTable, state: RawState, connection: duckdb.DuckDBPyConnection) -> None:
        self._raw, self._state, self._connection = raw, state, connection

    @cached_property
    def _files(self) -> list[RawFile]:
        return self._raw.files()

    @property
    def raw_rows(self) -> int:
        return sum(file.rows for file in self._files)

    def in_same_transactions(self, shard: str, rows: pa.Table) -> dict[str, list[RowChange]]:
        """The events that have the `row_key` and source time of one of `rows`. Few files reach into those times."""
        first, last = pc.min_max(rows["source_ts_ms"]).as_py().values()
        files = [file for file in self._files if file.first_ms <= last and file.last_ms >= first]
        same = f"given.key = row_key AND given.time = source_ts_ms AND source_ts_ms BETWEEN {first} AND {last}"
        wanted = rows.select(["row_key", "source_ts_ms"]).rename_columns(["key", "time"])
        return self._in_raw(shard, wanted.group_by(wanted.column_names).aggregate([]), files, same)

    def histories(self, shard_name: str, keys: Collection[str], columns: Sequence[str]) -> dict[str, KeyHistory]:
        """By key. `keys` are untagged, and have these `columns`.

        This is slow: it reads the keys of all of raw, and the merged rows too once some have expired from raw.
        """
        shard = self._state.shards[shard_name]
        as_loaded = {key: _as_loaded(key, columns) for key in keys}
        loads = [schema for schema in map(self._raw.schema, shard.schemas) if schema.loaded]
        searched_all = all(
            _are_plain(columns, schema.key, {column.name: column.type for column in schema.columns}) for schema in loads
        )
        wanted = pa.table({"key": list({*keys, *as_loaded.values()})})
        in_raw = self._in_raw(shard_name, wanted, self._files, f"rtrim(row_key, '{_TAG_LETTERS}') = key")
        merged = self._in_merged(shard_name, set(as_loaded.values()), columns) if shard.expired else {}
        histories = {}
        for key, loaded_key in as_loaded.items():
            changes = [change for text in {key, loaded_key} for change in in_raw.get(text, ())]
            changes = [merged[loaded_key], *changes] if merged and loaded_key in merged else changes
            histories[key] = KeyHistory(self.above_floors(shard_name, changes), searched_all and merged is not None)
        return histories

    def ever_erased(self, shard: str, keys: Collection[str], schema: Schema, settings: dict[str, str]) -> set[str]:
        """Those of the keys that the shard may have in the source, though not in the lake."""
        if not (erased := ErasedKeys(self._raw, self._state)):
            return set()
        texts, name = list(keys), ShardName.of(shard, self._state)
        found: set[str] = set()
        hasher, dialect = RowHasher(self._connection, erased.index.secret, settings), self._state.shards[shard].dialect
        for key in erased.index.keys:
            if hashes := hasher.hashes(key, schema, dialect, pa.table({"row_key": texts, "json_record": texts})):
                stories = erased.stories(hashes)
                pairs = zip(texts, hashes.to_pylist(), strict=True)
                found.update(text for text, hash in pairs for own in stories.get(hash, ()) if own.shard.is_same(name))
        return found

    def above_floors(self, shard: str, changes: Iterable[RowChange]) -> list[RowChange]:
        """In order, and without those that a truncate or a load has replaced."""
        floors = self._state.shards[shard].floors
        least = max((floor.order for floor in floors), default=b"")
        covered = max((floor.last_covered_order for floor in floors), default=b"")
        kept = (own for own in changes if own.log_order >= least and (own.offset is None or own.log_order > covered))
        return sorted(kept, key=lambda change: change.log_order)

    def _in_raw(self, shard: str, wanted: pa.Table, files: Sequence[RawFile], same: str) -> dict[str, list[RowChange]]:
        """By the `key` of the row of `wanted` that they match."""
        found = defaultdict(list)
        if files:
            query = f"""
                SELECT key, op, log_order, source_ts_ms, json_record, schema_id, partial, "offset", partition
                FROM {self._raw.scan(self._connection, files)} JOIN given ON {same} WHERE shard = {sql.literal(shard)}
            """
            for row in sql.over(self._connection, wanted, query).to_pylist():
                found[row.pop("key")].append(RowChange(**row))
        return found

    def _in_merged(self, shard: str, keys: Collection[str], columns: Sequence[str]) -> dict[str, RowChange] | None:
        """None if the keys cannot be looked for."""
        merged = MergedTable(self._raw.store, self._raw.name).whole()
        if not merged.state or merged.state.generation != self._state.generation:
            return None
        version = merged.state.current
        manifest = merged.manifest(version)
        stored = {column.name: column for column in manifest.columns}
        types = {column.source_name: column.type for column in manifest.columns}
        if not _are_plain(columns, [stored[name].source_name for name in manifest.key], types):
            return None
        if not manifest.files:
            return {}
        same_key = " AND ".join(_equals_given_key(stored[name]) for name in manifest.key)
        row = ", ".join(
            f"{sql.literal(own.source_name)}, stored.{sql.identifier(name)}" for name, own in stored.items()
        )
        rows = self._raw.store.scan(merged.paths_of(manifest.files))
        self._raw.store.attach(self._connection)
        query = f"""
            SELECT given.key, stored._order AS log_order, json_object({row})::VARCHAR AS json_record
            FROM {rows} AS stored JOIN given ON {same_key} WHERE stored._shard = {sql.literal(shard)}
        """
        found = sql.over(self._connection, pa.table({"key": list(keys)}), query).to_pylist()
        return {own.pop("key"): RowChange("r", source_ts_ms=0, **own) for own in found}


def _equals_given_key(column: StoredColumn) -> str:
    value = f"json_extract_string(given.key, {sql.pointer(column.source_name)})"
    return f"stored.{sql.identifier(column.name)} = " + (
        value if column.type.kind == "text" else f"try_cast({value} AS BIGINT)"
    )


def _as_loaded(key: str, columns: Sequence[str]) -> str:
    """A load writes a key without spaces, and without the router's member."""
    values = msgspec.json.decode(key)
    return msgspec.json.encode({name: values.get(name) for name in columns}).decode()


def _are_plain(columns: Sequence[str], stored_key: Sequence[str], types: dict[str, Type]) -> bool:
    """Whether stored rows have the events' key, and spell it as the events do."""
    return list(columns) == list(stored_key) and all(types[name].kind in _PLAIN_KINDS for name in columns)
