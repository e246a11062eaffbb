"""Finds the keys of which some stored version meets a condition, or is listed in a file."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed import sql
from lakefeed.erase.base import Keys, Place
from lakefeed.erase.condition import OPTION, read_condition
from lakefeed.erase.key_file import read_key_file
from lakefeed.erase.linked_keys import linked_key_warnings
from lakefeed.erase.masked import MaskedColumns
from lakefeed.erase.stored_table import StoredTable
from lakefeed.errors import UsageError
from lakefeed.lake.merged import merged_schema

_NO_VERSIONS = "erase_no_versions"
_UUID = r"^[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}$"


@dataclass
class Selection:
    keys: Keys  # with those of a file that match nothing, which Kafka or an export may still hold
    matched: pa.Table  # the rows of `keys` that the lake holds
    unmatched: pa.Table = field(default_factory=lambda: pa.table({}))  # a file's entries, as they are written
    warnings: list[str] = field(default_factory=list)


class Selector:
    def __init__(self, stored: StoredTable, places: Sequence[Place]) -> None:
        self._stored, self._places, self._db = stored, places, stored.connection
        self._masked = MaskedColumns(stored)
        self._schema = merged_schema(stored.columns).append(pa.field("_partial", pa.bool_()))
        self._db.register(_NO_VERSIONS, self._schema.empty_table())

    def by_condition(self, text: str) -> Selection:
        condition = read_condition(self._stored, text, _NO_VERSIONS)
        try:
            matched = self._matches(self._stored.key_schema.names, f"WHERE {condition.sql}")
        except duckdb.DataError as error:
            cause = f"{OPTION} fails on a stored row: {str(error).splitlines()[0]}."
            raise UsageError(cause, "Compare each column with a value of its own type, or use TRY_CAST.") from None
        warnings = condition.masked.warnings(condition.columns, has_misses=not len(matched))
        warnings += linked_key_warnings(self._stored, Keys(matched))
        return Selection(Keys(matched), matched, warnings=warnings)

    def by_file(self, path: Path) -> Selection:
        """An entry that matches nothing as it is written is tried again without the slips of typing and pasting."""
        entries, warnings = read_key_file(self._stored, path)
        key_schema, names = self._stored.key_schema, entries.column_names
        if not len(entries):
            return Selection(Keys(key_schema.empty_table()), key_schema.empty_table(), warnings=warnings)
        self._require_known_shards(entries, path)
        tidied = pa.table(list(map(_tidied, entries.columns)), names)
        spellings = [(entries, 0), (self._hashed(entries), 0), (tidied, 1), (self._hashed(tidied), 1)]
        numbers = pa.array(range(len(entries)), pa.int64())
        wanted = (
            rows.append_column("_entry", numbers).append_column("_tidied", pa.repeat(tidy, len(rows)))
            for rows, tidy in spellings
        )
        self._db.register("erase_wanted", pa.concat_tables(wanted))
        same = " AND ".join(map(self._same, names))
        found = self._matches([*dict.fromkeys([*key_schema.names, *names])], f"SEMI JOIN erase_wanted ON {same}")
        best = f"""SELECT stored.*, _entry FROM given AS stored JOIN erase_wanted ON {same}
            QUALIFY _tidied = min(_tidied) OVER (PARTITION BY _entry)"""
        found = sql.over(self._db, found, best)
        matched = self._distinct(found.select(key_schema.names), key_schema)
        is_unmatched = pc.invert(pc.is_in(numbers, found["_entry"]))
        keys = pa.concat_tables([matched, *self._in_each_shard(self._hashed(tidied).filter(is_unmatched))])
        warnings += self._masked.warnings(names, has_misses=pc.any(is_unmatched).as_py())
        warnings += linked_key_warnings(self._stored, Keys(matched))
        return Selection(Keys(self._distinct(keys, key_schema)), matched, entries.filter(is_unmatched), warnings)

    def _matches(self, names: Sequence[str], clause: str) -> pa.Table:
        """These columns of the versions, in all places, that the clause lets through."""
        schema = pa.schema(map(self._schema.field, names))
        columns = ", ".join(f"stored.{sql.identifier(name)}" for name in names)
        found = [schema.empty_table()]
        for place in self._places:
            for versions in place.versions():
                whole = f"(FROM ({versions}) UNION ALL BY NAME FROM {_NO_VERSIONS}) AS stored"
                found.append(self._db.sql(f"SELECT DISTINCT {columns} FROM {whole} {clause}").to_arrow_table())
        return self._distinct(pa.concat_tables(rows.cast(schema) for rows in found), schema)

    def _distinct(self, rows: pa.Table, schema: pa.Schema) -> pa.Table:
        return sql.over(self._db, rows, "SELECT DISTINCT * FROM given ORDER BY ALL").cast(schema)

    def _same(self, name: str) -> str:
        """An empty cell matches only in the key, where it cannot stand for many rows."""
        column = sql.identifier(name)
        stored = f"stored.{column}::VARCHAR" if self._masked.is_hashed(name) else f"stored.{column}"
        if name in self._stored.key:
            return f"{stored} IS NOT DISTINCT FROM erase_wanted.{column}"
        return f"{stored} = erase_wanted.{column}"

    def _hashed(self, entries: pa.Table) -> pa.Table:
        for at, name in enumerate(entries.column_names):
            if self._masked.is_hashed(name):
                hashes = self._masked.hashes(name, entries[name].to_pylist())
                entries = entries.set_column(at, name, pa.array(hashes, pa.string()))
        return entries

    def _in_each_shard(self, entries: pa.Table) -> list[pa.Table]:
        """The keys that entries stand for, if they are keys."""
        schema = self._stored.key_schema
        if not set(schema.names) <= {*entries.column_names, "_shard"}:
            return []
        if "_shard" in entries.column_names:
            by_shard = [entries]
        else:
            shards = self._stored.raw().state.shards
            by_shard = [entries.append_column("_shard", pa.repeat(shard, len(entries))) for shard in shards]
        return [rows.select(schema.names).cast(schema).drop_null() for rows in by_shard]

    def _require_known_shards(self, entries: pa.Table, path: Path) -> None:
        known = self._stored.raw().state.shards
        named = pc.unique(entries["_shard"]).to_pylist() if "_shard" in entries.column_names else []
        for shard in (shard for shard in named if known and (shard or "").strip() not in known):
            raise UsageError(
                f"{path} names the shard {shard!r}, which {self._stored.name} does not have.",
                f"Give one of {', '.join(list(known)[:20])}, or leave the column out for all.",
            )


def _tidied(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if values.type != pa.string():
        return values
    trimmed = pc.utf8_trim_whitespace(pc.utf8_rtrim(pc.utf8_trim_whitespace(values), ",;"))
    trimmed = pa.array([text and unicodedata.normalize("NFC", text) for text in trimmed.to_pylist()], pa.string())
    return pc.if_else(pc.match_substring_regex(trimmed, _UUID), pc.ascii_lower(trimmed), trimmed)
