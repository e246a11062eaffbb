"""Dead letters.

One that shows only erased keys is removed. One that may hold an erased row, but cannot be shown to be of it alone,
loses its bytes and keeps its place in Kafka, from where `dlq replay` reads it again.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from lakefeed import sql
from lakefeed.debezium.decoding.salvage import salvage
from lakefeed.debezium.formats.framing import Unframer, is_binary
from lakefeed.debezium.schemas import Schema
from lakefeed.erase.base import Erasure, Keys, Place
from lakefeed.erase.erased_record import hashes_of, merged_rows
from lakefeed.erase.raw_layouts import RawLayouts
from lakefeed.erase.raw_rows import RawRows, same_key
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.lake import paths
from lakefeed.lake.dead_letters import DeadLetter, path_of, read_letters, write_letters
from lakefeed.lake.erased.record import Index
from lakefeed.lake.raw import FileChanges, RawTable
from lakefeed.lake.raw_state import DeadLetterFile, RawState
from lakefeed.maintain.purge import purge_raw
from lakefeed.table.erased_letters import LetterKeys, keys_in_letters, reshaper_of
from lakefeed.transforms.typed_columns import DOCUMENT

_SHORTEST_VALUE = 4  # Shorter text is in nearly every record.
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"(:?)')  # with a colon, it is a member's name

# For each letter of a file, what stays of it.
Outcomes = dict[str, list[tuple[DeadLetter, DeadLetter | None]]]


class DeadLettersPlace(Place):
    name = "dead letters"

    def versions(self) -> Iterable[str]:
        raw, stored = self.stored.raw(), self.stored
        if not (raw.state.dead and stored.key):
            return
        rows, unframer = RawRows(stored, raw), Unframer(SchemaRegistry(stored.config.schema_registry).schema)
        names = {column.source_name for column in stored.columns}
        key_names = {column.source_name for column in stored.columns if column.name in stored.key}
        groups: dict[tuple[str, Schema], list[str]] = defaultdict(list)
        reshaper = reshaper_of(stored.table, raw.state)
        for letter in (letter for file in raw.state.dead for letter in read_letters(raw, file)):
            for own in salvage(letter, unframer, names, stored.table.primary_key, reshaper):
                for shard in _shards_of(raw.state, letter) if key_names <= set(own.schema.names) else ():
                    groups[shard, own.schema].append(own.row)
        for (shard, schema), texts in groups.items():
            stored.connection.register("letters", pa.table({"json_record": texts}))
            yield rows.versions_in("(SELECT 'r' AS op, json_record FROM letters)", schema, shard)

    def count(self, keys: Keys) -> int:
        outcomes = self._outcomes(self.stored.raw(), keys)
        return sum(old is not new for own in outcomes.values() for old, new in own)

    def notes(self, keys: Keys) -> list[str]:
        outcomes = self._outcomes(self.stored.raw(), keys)
        if not (count := sum(new is not None and old is not new for own in outcomes.values() for old, new in own)):
            return []
        return [
            f"Dead letters that may have held an erased row, and now keep only their place in Kafka: {count}. "
            "`lakefeed dlq replay` reads them from there."
        ]

    def remove(self, erasure: Erasure) -> None:
        raw = self.stored.raw()
        for name, own in self._outcomes(raw, erasure.keys).items():
            if any(old is not new for old, new in own):
                raw.update(_replacing(raw, name, [new for _, new in own if new]))
        if raw.store.list(paths.dead_letters(raw.name)):
            purge_raw(raw)

    def _outcomes(self, raw: RawTable, keys: Keys) -> Outcomes:
        stored = self.stored
        if not raw.state.dead:
            return {}
        key, secret = RawLayouts(stored, raw).hashed_columns(), Index().secret
        hashes, lookup = hashes_of(stored, raw, keys, secret, key), SchemaRegistry(stored.config.schema_registry).schema
        values: set[bytes] | None = None
        found: Outcomes = {}

        def outcome(letter: DeadLetter, shown: LetterKeys) -> DeadLetter | None:
            nonlocal values
            erased = [shown.hashes & hashes.get(shard, set()) for shard in _shards_of(raw.state, letter)]
            if shown.hashes and all(own == shown.hashes for own in erased):
                return None
            if not letter.has_bytes or (shown.is_sound and not any(erased)):
                return letter
            if not any(erased) and is_text(letter):
                values = set(self._values(raw, keys)) if values is None else values
                if not any(value in part for part in letter.parts for value in values):
                    return letter
            elif shown.hashes and not any(erased):
                return letter  # Its value cannot be searched, but its key is another row's.
            return letter.without_bytes()

        for file in raw.state.dead:
            letters = read_letters(raw, file)
            shown = keys_in_letters(stored.table, raw.state, stored.connection, lookup, secret, [key], letters)
            found[file.name] = [(letter, outcome(letter, own)) for letter, own in zip(letters, shown, strict=True)]
        return found

    def _values(self, raw: RawTable, keys: Keys) -> Iterator[bytes]:
        tables = [keys.rows, *merged_rows(self.stored, keys)]
        if versions := RawRows(self.stored, raw).versions(raw.files()):
            query = f"FROM ({versions}) AS stored SEMI JOIN given ON {same_key(keys)}"
            tables.append(sql.over(self.stored.connection, keys.rows, query))
        return spellings_in([*tables, *(map(_strings_in_documents, tables) if self.stored.holds_documents else ())])


def _strings_in_documents(rows: pa.Table) -> pa.Table:
    """A record spells a document in its own way, so only its strings can be found there. They are JSON within JSON."""
    documents = rows[DOCUMENT].drop_null().to_pylist() if DOCUMENT in rows.column_names else []
    strings = {found[1] for text in documents for found in _STRING.finditer(text) if not found[2]}
    return pa.table({"string": pa.array(strings, pa.string())})


def spellings_in(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    """The texts in some rows, as a record may spell them."""
    for rows in tables:
        for name in (own.name for own in rows.schema if pa.types.is_string(own.type) and own.name != "_shard"):
            for text in rows[name].drop_null().unique().to_pylist():
                if len(text) >= _SHORTEST_VALUE:
                    spellings = (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
                    yield from (own.encode() for own in spellings)


def _replacing(raw: RawTable, name: str, letters: list[DeadLetter]) -> Callable[[RawState], FileChanges | None]:
    new: list[DeadLetterFile] = [write_letters(raw, letters)] if letters else []

    def swap(state: RawState) -> FileChanges | None:
        at = next((at for at, file in enumerate(state.dead) if file.name == name), None)
        if at is None:
            return None
        state.dead[at : at + 1] = new
        return FileChanges(new_paths=[path_of(raw, file) for file in new])

    return swap


def _shards_of(state: RawState, letter: DeadLetter) -> list[str]:
    """Those that a letter may be of."""
    own = [name for name, shard in state.shards.items() if shard.topic == letter.topic()]
    return own or [name for name, shard in state.shards.items() if shard.topic is None] or [letter.topic()]


def is_text(letter: DeadLetter) -> bool:
    """In Avro or Protobuf, neither a number nor a short text can be found without the schema."""
    return not is_binary(letter)
