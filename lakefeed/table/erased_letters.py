"""Finds the erased keys in dead letters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.salvage import salvage
from lakefeed.debezium.formats.framing import SchemaLookup, Unframer
from lakefeed.debezium.reshaper import Reshaper
from lakefeed.debezium.schemas import Schema
from lakefeed.lake.dead_letters import DeadLetter
from lakefeed.lake.erased.hashing import HashedColumns
from lakefeed.lake.raw_state import RawState
from lakefeed.table.erased_hashes import RowHasher


@dataclass
class LetterKeys:
    hashes: set[bytes] = field(default_factory=set)  # of the keys in its message key, its rows and its headers
    has_readable_value: bool = False

    @property
    def is_sound(self) -> bool:
        """It can hold no other row than those of its keys."""
        return bool(self.hashes) and self.has_readable_value


def reshaper_of(table: Table, state: RawState) -> Reshaper | None:
    """That of the table's connector, if its records hold something else than rows."""
    found = (connector_for(shard.dialect).source_block.reshaper for shard in state.shards.values())
    return next((reshaper(table.debezium) for reshaper in found if reshaper), None)


def keys_in_letters(
    table: Table,
    state: RawState,
    connection: duckdb.DuckDBPyConnection,
    lookup: SchemaLookup,
    secret: str,
    keys: Sequence[HashedColumns],
    letters: Sequence[DeadLetter],
) -> list[LetterKeys]:
    found = [LetterKeys(has_readable_value=letter.value() is None) for letter in letters]
    names = {name for key in keys for column in key.columns for name in column.names}
    unframer, hasher = Unframer(lookup), RowHasher(connection, secret, table.debezium)
    groups: dict[Schema, list[tuple[int, str]]] = defaultdict(list)
    reshaper = reshaper_of(table, state)
    for at, letter in enumerate(letters):
        for own in salvage(letter, unframer, names, table.primary_key, reshaper):
            found[at].has_readable_value |= own.is_whole
            wanted = tuple(name for name in own.schema.names if name in names)
            columns = tuple(column for column in own.schema.columns if column.name in names)
            groups[replace(own.schema, names=wanted, columns=columns)].append((at, own.row))
    dialect = next((shard.dialect for shard in state.shards.values() if shard.dialect), None)
    for schema, group in groups.items():
        rows = pa.table({"json_record": [row for _, row in group]})
        for key in keys:
            if all(column.name_in(schema) for column in key.columns):
                hashes = hasher.hashes(key, schema, dialect, rows)
                for (at, _), hash in zip(group, hashes.to_pylist() if hashes else (), strict=False):
                    found[at].hashes.add(hash)
    return found
