"""Decides whether the lake's copy of the definition in `source` is new enough for the rows in raw.

A copy speaks for the rows that raw held when the database was asked. Ingest makes one after each batch, so other rows
are newer than the copy only for a moment, or while the database cannot be reached. Such rows are read with the older
copy if they show no change of the table and could not hide one. Otherwise the table waits.
"""

from functools import cached_property

from lakefeed.config import Table
from lakefeed.connectors import connector_of_url
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.lake.definitions import KnownRows, SourceCopy, StreamPlace, find_column
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Shard
from lakefeed.table.schema.definition_readers import TableDefinition
from lakefeed.table.schema.orders import merged_orders
from lakefeed.table.schema.readings import read_as

_CLOCK_SKEW_MS = 60_000  # between lakefeed and the database
# A value in one of these forms does not show its scale or unit.
_SCALED_WIRES = ("unscaled", "days", "millis", "micros", "nanos")


def known_rows(raw: RawTable) -> KnownRows:
    """Take this before the database is asked."""
    schema_ids = {name: _whole_row_schemas(raw, shard) for name, shard in raw.state.shards.items()}
    return KnownRows(StreamPlace.of(raw.state), schema_ids)


class CopyAge:
    """Compares a copy, or the lack of one, with the rows up to `cutoff_ms`."""

    def __init__(self, table: Table, raw: RawTable, copy: SourceCopy | None, cutoff_ms: int | None) -> None:
        self._table, self._raw, self._copy, self._cutoff_ms = table, raw, copy, cutoff_ms
        self._known = KnownRows()
        if copy and copy.known_rows.place.generation == raw.state.generation:
            self._known = copy.known_rows

    @cached_property
    def newer_rows(self) -> dict[str, list[Schema]]:
        """By shard, the schemas of the streamed rows that are newer than the copy and not merged yet."""
        if self._copy and self._cutoff_ms is not None and self._copy.read_ms >= self._cutoff_ms + _CLOCK_SKEW_MS:
            return {}
        shards = self._raw.state.active_shards
        found = {name: [id for id in shard.schemas if self._is_newer(name, id)] for name, shard in shards.items()}
        return {name: [self._raw.schema(id) for id in ids] for name, ids in found.items() if ids}

    def is_later_than(self, shard: str, order: bytes) -> bool:
        """True if the copy was made after the row at that order was written."""
        return order <= self._known.place.orders.get(shard, b"")

    def why_too_old(self, shard: str, current: TableDefinition | None) -> str | None:
        """Why the shard's newer rows need a newer copy, or None if they do not. It continues "rows that ..."."""
        schemas, settings = self.newer_rows.get(shard, []), self._table.debezium
        if self._shows_change(shard, [schema for schema in schemas if not schema.key_only]):
            return "show a schema change"
        untyped = [unescape(name, settings) for schema in schemas if not schema.columns for name in schema.names]
        if current is None:
            if untyped:
                return "have no schemas"
            name = next((name for schema in schemas for name in self._columns_of_unclear_type(schema)), None)
            return f"do not show the database's type of {name!r}" if name else None
        if self._copy is None:
            return None  # `ddl` declares the types, as it does for a table without `source`
        for name in untyped:
            declared = find_column(current.definition, name)
            if declared and read_as(name, None, declared, current.dialect, settings).wire in _SCALED_WIRES:
                return f"do not show the scale or unit of {name!r}"
        return None

    def _columns_of_unclear_type(self, schema: Schema) -> list[str]:
        """Those that would be published with other values, or with a type that their declared one cannot replace."""
        settings = self._table.debezium
        kinds = {"double", "binary"}  # A decimal may be sent as a double, and a type unknown to Debezium as bytes.
        sends_unsigned_as_signed = settings.get("bigint.unsigned.handling.mode") != "precise"
        if sends_unsigned_as_signed and connector_of_url(self._table.source[0]).has_unsigned_integers:
            kinds.add("int64")
        propagated = dict(schema.source_types)
        unclear = (column for column in schema.columns if column.type.element.kind in kinds)
        return [unescape(column.name, settings) for column in unclear if column.name not in propagated]

    def _is_newer(self, shard: str, schema_id: str) -> bool:
        span, schema = self._raw.state.shards[shard].schemas[schema_id], self._raw.schema(schema_id)
        if schema.loaded or (self._cutoff_ms is not None and span.first_ms >= self._cutoff_ms):
            return False  # a load records the types that it read
        known_ids = self._known.schema_ids.get(shard)
        if known_ids and schema_id not in known_ids and not schema.key_only:
            return True  # even if its rows lie low in the order, as those of an incremental snapshot may
        return not self.is_later_than(shard, span.last) and span.last > self._merged.get(shard, b"")

    def _shows_change(self, shard_name: str, whole_rows: list[Schema]) -> bool:
        if len(whole_rows) != 1:
            return len(whole_rows) > 1
        [schema] = whole_rows
        if known_ids := self._known.schema_ids.get(shard_name):
            return schema.id != known_ids[-1]
        # No copy has a record of the shard's messages. It is from before the first, or from format 1, or there is none.
        shard = self._raw.state.shards[shard_name]
        first = shard.schemas[schema.id].first
        others = [shard.schemas[id] for id in _whole_row_schemas(self._raw, shard) if id != schema.id]
        if others and (first > self._merged.get(shard_name, b"") or any(other.last > first for other in others)):
            return True
        if self._copy is None:
            return False
        definition = self._copy.definition
        sent = {unescape(name, self._table.debezium) for name in (*schema.names, *dict(schema.hidden))}
        return sent - set(definition.generated) != {column.name for column in definition.columns}

    @cached_property
    def _merged(self) -> dict[str, bytes]:
        return merged_orders(self._raw)


def _whole_row_schemas(raw: RawTable, shard: Shard) -> list[str]:
    """The ids of the streamed ones, in the order of their last rows."""
    in_order = sorted(shard.schemas, key=lambda id: shard.schemas[id].last)
    return [id for id in in_order if not (raw.schema(id).loaded or raw.schema(id).key_only)]
