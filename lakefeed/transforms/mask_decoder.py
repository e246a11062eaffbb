"""Decodes the records of a table that has a `mask`."""

from collections.abc import Iterable, Sequence
from typing import Any

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.debezium.decoding.base import Decoded
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.formats.framing import SchemaLookup, Unusable
from lakefeed.debezium.formats.screening import MALFORMED
from lakefeed.debezium.schemas import Schema
from lakefeed.debezium.source_block import SourceBlock
from lakefeed.kafka.records import KafkaRecords
from lakefeed.model.types import DOCUMENT_COLUMN, holds_documents
from lakefeed.transforms.document_mask import DocumentMask
from lakefeed.transforms.hashes import hasher
from lakefeed.transforms.json_mask import Hashers, JsonMask, kept_names
from lakefeed.transforms.mask import DROPPED, Mask

_MOST_SEEN_NAMES = 10_000  # bounds the memory if rows keep bringing new field names


class MaskDecoder(EnvelopeDecoder):
    """Drops and hashes fields in each row and key, before anything is stored."""

    hides_values = True

    def __init__(
        self,
        table: Table,
        lookup: SchemaLookup,
        max_size: int,
        keys: set[str],
        stored: Sequence[Schema],
        source_blocks: Iterable[type[SourceBlock]],
    ) -> None:
        """`keys` names the columns that have been in the table's key, and `stored` are the schemas of its rows."""
        super().__init__(table.primary_key, table.debezium, lookup, max_size, source_blocks)
        self._mask, self._key_columns = Mask(table), keys
        self._columns = {name for schema in stored for name in (*schema.names, *dict(schema.hidden))}
        self._json, self._stored = JsonMask(table), stored
        self._documents: DocumentMask | None = None  # once the records have shown documents
        # The rules are found by the names that the rows have, which need not be those of their schema.
        self._hashers: Hashers = {}
        self._seen_names: set[str] = set()

    def decode(self, connection: duckdb.DuckDBPyConnection, batch: KafkaRecords, after_gap: set[int]) -> Decoded:
        decoded = super().decode(connection, batch, after_gap)
        self._key_columns.update(name for shape in decoded.shapes if shape.schema for name in shape.schema.key)
        self._columns.update(name for shape in decoded.shapes if shape.schema for name in shape.schema.names)
        has_documents = any(shape.schema and holds_documents(shape.schema.columns) for shape in decoded.shapes)
        if has_documents and not self._documents:
            self._documents = self._mask.of_documents(self._stored)
            self._hashers[DOCUMENT_COLUMN.name] = self._documents.text
        if self._documents:
            self._documents.flattened = any(shape.origin.flattened for shape in decoded.shapes)
        events = decoded.events
        keys, rows, usable = [], [], []
        columns = (events[name].to_pylist() for name in ("record", "row_key", "json_record", "partial", "shape"))
        kept = [kept_names(shape.schema) for shape in decoded.shapes]
        for at, key, row, partial, shape in zip(*columns, strict=True):
            try:
                key, row = self._masked(key), self._masked(row, partial=partial, kept=kept[shape])
            except (Unusable, ValueError):
                key, row, decoded.unusable[at] = None, None, MALFORMED
            keys.append(key)
            rows.append(row)
            usable.append(at not in decoded.unusable)
        if has_documents and self._documents:
            self._mask.require_seen(self._documents)
            self._columns.update(self._documents.seen)
        shapes = list(map(self._masked_shape, decoded.shapes))
        for name, texts in (("row_key", keys), ("json_record", rows)):
            events = events.set_column(events.column_names.index(name), name, pa.array(texts, pa.string()))
        return Decoded(events.filter(pa.array(usable, pa.bool_())), shapes, decoded.unusable)

    def _is_stored(self, field: str) -> bool:
        return self._mask.how(field) != DROPPED

    def _masked_shape(self, shape: Shape) -> Shape:
        if shape.schema is None:
            return shape
        schema = shape.schema
        if (kept := kept_names(shape.schema)) is None:
            if not holds_documents(schema.columns):
                self._mask.require_present(schema.names)
        else:
            self._mask.require_present(schema.key, among=self._key_columns)
            self._mask.require_spelt_right(schema.key, self._columns)
            schema = replace(schema, names=tuple(name for name in schema.names if name.lower() in kept))
        return replace(shape, schema=self._mask.schema(schema))

    def _masked(self, text: str | None, *, partial: bool = False, kept: set[str] | None = None) -> str | None:
        if text is None:
            return None
        parts = self._json.members(text.encode(), kept)
        if not self._seen_names.issuperset(parts):
            self._find_rules(parts)
        return self._json.text(parts, self._hashers, partial=partial)

    def _find_rules(self, parts: dict[str, Any]) -> None:
        self._seen_names = set(parts) if len(self._seen_names) > _MOST_SEEN_NAMES else self._seen_names | parts.keys()
        for name in parts:
            if rule := self._mask.rule(name):
                self._hashers[name] = hasher(rule)
            elif self._mask.how(name) == DROPPED:
                self._hashers[name] = None
