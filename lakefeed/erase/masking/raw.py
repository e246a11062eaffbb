"""Masks raw, its dead letters and its staged loads.

All of raw's rows get their new schemas in one commit. So ingest, which waits while the latest rows lack a hash that the
config has, never compares a masked row with a clear one.
"""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakefeed import sql
from lakefeed.debezium.decoding.keyless import Fingerprint, row_digest
from lakefeed.debezium.decoding.parser import with_quoted_non_finite
from lakefeed.debezium.schemas import Schema
from lakefeed.erase.masking.base import MaskedPlace
from lakefeed.erase.masking.change import MaskChange
from lakefeed.ingest.writing.appended_rows import REPEAT
from lakefeed.lake import paths
from lakefeed.lake.dead_letters import read_letters, write_letters
from lakefeed.lake.fold import rewrite
from lakefeed.lake.raw import FileChanges, RawFile, RawTable
from lakefeed.lake.raw_state import DeadLetterFile, RawState, SchemaSpan
from lakefeed.maintain.purge import purge_raw
from lakefeed.model.types import DOCUMENT_COLUMN, holds_documents
from lakefeed.transforms.hashes import hasher
from lakefeed.transforms.json_mask import Hashers, JsonMask, kept_names
from lakefeed.transforms.mask import DROPPED, as_sent


class Raw(MaskedPlace):
    name = "raw"

    def count(self) -> int:
        raw = self.stored.raw()
        named = {file.path for file in raw.files()}
        others = (entry.path for entry in self.store.list(raw.folder) if entry.path not in named)
        replaced = [path for path in others if paths.is_in_day_folder(path.removesuffix(".tmp"))]
        return sum(self._clear_rows(raw, raw.files()).values()) + sum(map(self._rows_in_unnamed, replaced))

    def fence(self) -> None:
        def record(state: RawState) -> FileChanges | None:
            state.applied_mask = self.change.record.configured
            return FileChanges() if raw.exists else None

        (raw := self.stored.raw()).update(record)

    def apply(self) -> None:
        raw = self.stored.raw()
        rows = _RowMasks(raw, self.change)
        masked: dict[RawFile, RawFile | None] = {}  # None for a file that stays

        def swap(state: RawState) -> FileChanges | None:
            """After another writer's commit, it has only the files of that commit to look at."""
            files = raw.files()
            new = [file for file in files if file not in masked]
            masked.update(dict.fromkeys(new))
            if clear := self._clear_rows(raw, new):
                if self.stored.table.mode == "append":
                    clear |= dict.fromkeys(self._note_repeats(raw, files, rows), 0)
                for file in clear:
                    [masked[file]] = rewrite(raw, [file], {}, rows.masked)
            replaced = {file: written for file in files if (written := masked[file])}
            if not (self._rename_schemas(raw, state) | bool(replaced)):
                return None
            return FileChanges(list(replaced.values()), list(replaced), data_change=False)

        raw.update(swap)
        purge_raw(raw)

    def _clear_rows(self, raw: RawTable, files: list[RawFile]) -> dict[RawFile, int]:
        """The schema of a delete does not say whether its row has more than the key."""
        conditions = ["false"]
        for id in raw.state.schema_ids:
            schema, has_id = raw.schema(id), f"schema_id = {sql.literal(id)}"
            if self.change.schema(schema) != schema:
                conditions.append(has_id)
            elif schema.key_only:
                conditions.append(f"{has_id} AND coalesce(len(try(json_keys(json_record))) > {len(schema.key)}, true)")
        if not files:
            return {}
        connection = self.stored.connection
        query = f"SELECT file_index, count(*) FROM {raw.scan(connection, files)} WHERE {' OR '.join(conditions)}"
        return {files[at]: count for at, count in connection.sql(f"{query} GROUP BY ALL ORDER BY ALL").fetchall()}

    def _rows_in_unnamed(self, path: str) -> int:
        """For a file that was replaced, or is staged. A schema that is gone was one of clear rows."""
        with suppress(FileNotFoundError, pa.ArrowInvalid), self.store.open(path) as source:
            counts = pc.value_counts(pq.read_table(source, columns=["schema_id"])["schema_id"].drop_null()).to_pylist()
            schemas = (
                self.store.read_document(paths.schema(self.stored.name, own["values"]), Schema) for own in counts
            )
            pairs = zip(counts, schemas, strict=True)
            return sum(own["counts"] for own, schema in pairs if schema is None or self.change.edits(schema))
        return 0

    def _note_repeats(self, raw: RawTable, files: list[RawFile], rows: "_RowMasks") -> list[RawFile]:
        """A repeat has only the digest of its row, which is that of the original. Returns the files that have one."""
        connection, digest = self.stored.connection, Fingerprint.sql("digest")
        query = f"""
            WITH stored AS (SELECT *, file_index AS number, {digest} AS digest FROM {raw.scan(connection, files)})
            SELECT DISTINCT repeats.number, digest, stored.schema_id, stored.json_record
            FROM (SELECT number, digest FROM stored WHERE op = '{REPEAT}') AS repeats JOIN stored USING (digest)
            WHERE stored.json_record IS NOT NULL
        """
        found = []
        for number, old, schema_id, row in connection.sql(query).fetchall():
            if (new := row_digest(rows.of(schema_id).row(row, partial=False))) != old and rows.of(schema_id).hashers:
                rows.digests[old] = new
                found.append(files[number])
        return found

    def _rename_schemas(self, raw: RawTable, state: RawState) -> bool:
        """Gives `state` the masked schemas in place of the others. False if it has them already."""
        old = {id: raw.schema(id) for id in state.schema_ids}
        new = {id: masked for id, schema in old.items() if (masked := self.change.schema(schema)) != schema}
        for schema in new.values():
            raw.store_schema(schema)
        ids = {id: new[id].id if id in new else id for id in old}
        for shard in state.shards.values():
            spans, shard.schemas = shard.schemas, {}
            for id, span in spans.items():
                shard.schemas[ids[id]] = _joined(shard.schemas.get(ids[id], span), span)
        if state.written_under:
            state.written_under.unchecked_schemas = [ids.get(id, id) for id in state.written_under.unchecked_schemas]
        for memory in state.topic_memory.values():  # A table with a mask keeps no checksum of a key.
            memory.last_deletes = {number: dict.fromkeys(own, 0) for number, own in memory.last_deletes.items()}
        return bool(new)


class _SchemaMask:
    """For the rows of one schema."""

    def __init__(self, schema: Schema, change: MaskChange) -> None:
        edits, self.id = change.edits(schema), change.schema(schema).id
        self.hashers: Hashers = {
            name: None if how == DROPPED else hasher(change.rule(how)) for name, how in edits.items()
        }
        for column in schema.columns if schema.loaded else ():
            if column.type.kind == "uint64" and (digest := self.hashers.get(column.name)):
                self.hashers[column.name] = lambda text, digest=digest: digest(as_sent(int(text)))  # type: ignore[misc]
        if edits and holds_documents(schema.columns):
            self.hashers[DOCUMENT_COLUMN.name] = change.of_documents(edits).text
        self._json, self._kept = JsonMask(change.table), kept_names(schema)

    def row(self, text: str, *, partial: bool) -> str:
        parts = self._json.members(with_quoted_non_finite(text.encode()), self._kept)
        return self._json.text(parts, self.hashers, partial=partial)


class _RowMasks:
    def __init__(self, raw: RawTable, change: MaskChange) -> None:
        self._raw, self._change, self._appends = raw, change, change.table.mode == "append"
        self._by_schema: dict[str, _SchemaMask] = {}
        self.digests: dict[str, str] = {}  # of the rows that have a repeat: from the clear row's to the masked one's

    def of(self, schema_id: str) -> _SchemaMask:
        if schema_id not in self._by_schema:
            self._by_schema[schema_id] = _SchemaMask(self._raw.schema(schema_id), self._change)
        return self._by_schema[schema_id]

    def masked(self, rows: pa.Table) -> pa.Table:
        columns = zip(*self._masked_values(rows), strict=True)
        for name, values in zip(("row_key", "json_record", "schema_id"), columns, strict=True):
            rows = rows.set_column(rows.column_names.index(name), name, pa.array(values, pa.string()))
        return rows

    def _masked_values(self, rows: pa.Table) -> Iterator[tuple[str | None, str | None, str | None]]:
        columns = (rows[name].to_pylist() for name in ("op", "topic", "row_key", "json_record", "schema_id", "partial"))
        for op, topic, key, row, schema_id, partial in zip(*columns, strict=True):
            if op == REPEAT:
                digest, _, rest = key.partition(" ")
                yield f"{self.digests.get(digest, digest)} {rest}", row, schema_id
            elif schema_id is None:
                yield key, row, None
            else:
                mask = self.of(schema_id)
                row = row and mask.row(row, partial=bool(partial))
                if not self._appends:
                    key = key and mask.row(key, partial=False)
                elif topic is not None:
                    key = " ".join(Fingerprint.of(key)._replace(digest=row_digest(row)))
                yield key, row, mask.id


def _joined(one: SchemaSpan, other: SchemaSpan) -> SchemaSpan:
    ops = "".join(sorted({*one.ops, *other.ops}))
    return SchemaSpan(min(one.first, other.first), max(one.last, other.last), min(one.first_ms, other.first_ms), ops)


class DeadLetters(MaskedPlace):
    """Each keeps only its position and its cause, as under a mask. `Raw` deletes the files that are replaced."""

    name = "dead letters"

    def count(self) -> int:
        count = 0
        for entry in self.store.list(paths.dead_letters(self.stored.name)):
            with suppress(FileNotFoundError, pa.ArrowInvalid), self.store.open(entry.path) as source:
                letters = pq.read_table(source, columns=["key", "value"])
                count += pc.sum(pc.or_(letters["key"].is_valid(), letters["value"].is_valid()), min_count=0).as_py()
        return count

    def apply(self) -> None:
        raw = self.stored.raw()

        def emptied(file: DeadLetterFile) -> DeadLetterFile:
            letters = read_letters(raw, file)
            has_values = any(letter.parts for letter in letters)
            return write_letters(raw, [letter.without_bytes() for letter in letters]) if has_values else file

        def swap(state: RawState) -> FileChanges | None:
            before, state.dead = state.dead, list(map(emptied, state.dead))
            return FileChanges() if state.dead != before else None

        raw.update(swap)


class Loads(MaskedPlace):
    """Those under way are given up, since their savepoints hold keys too. `Raw` counts and deletes their rows."""

    name = "loads"

    def count(self) -> int:
        return 0

    def fence(self) -> None:
        self.apply()

    def apply(self) -> None:
        self.store.delete_folder(paths.loads(self.stored.name))
