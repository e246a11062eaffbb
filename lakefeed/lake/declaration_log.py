"""Each definition that `source` and `ddl` have given a table, with the place in the stream where it was first seen.

Only `ingest` and `merge` write it. Other commands see a definition that is not in it yet as its last entry.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.errors import LakefeedError
from lakefeed.lake import paths
from lakefeed.lake.definitions import Defined, from_source, last_answer, stored_definition, without_masked_values
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState
from lakefeed.model.types import Column, Definition

_SQL_MEMORY = 256 << 20
# The connector's settings that decide how a value without a schema is read.
_SETTINGS = ("decimal.handling.mode", "time.precision.mode", "binary.handling.mode", "bigint.unsigned.handling.mode")
_asked: set[str] = set()  # the raw tables whose `source` this process has asked for a first definition


class StreamPlace(Struct, frozen=True):
    """How far a raw table had come."""

    generation: str
    orders: dict[str, bytes]  # by shard, of its last row
    source_ms: int

    @classmethod
    def of(cls, state: RawState) -> "StreamPlace":
        spans = {name: shard.schemas.values() for name, shard in state.shards.items() if shard.schemas}
        orders = {name: max(span.last for span in own) for name, own in spans.items()}
        times = [state.source_ms, *(span.first_ms for own in spans.values() for span in own)]
        return cls(state.generation, orders, max(times))


class Declared(Struct, frozen=True, omit_defaults=True):
    definition: Definition
    dialect: str
    settings: dict[str, str]
    seen: StreamPlace
    merged: dict[str, bytes] = {}  # by shard: the rows up to here had been merged when it was first seen
    confirmed: tuple[str, ...] = ()  # the columns for which `types` has said that they changed just there

    @property
    def names(self) -> set[str]:
        return {column.name for column in self.definition.columns}

    def column(self, *names: str) -> Column | None:
        known = {column.name: column for column in self.definition.columns}
        return next((known[name] for name in names if name in known), None)

    def says_the_same(self, other: "Declared") -> bool:
        return (self.definition, self.dialect, self.settings) == (other.definition, other.dialect, other.settings)


class DeclarationLog:
    def __init__(self, table: Table, raw: RawTable) -> None:
        self._table, self._raw, self._path = table, raw, paths.declarations(table.name)
        self._stored = raw.store.read_document(self._path, list[Declared]) or []

    def ending_with(self, defined: Defined, seen: StreamPlace | None = None) -> list[Declared]:
        """The entries, oldest first. If `defined` is new, it counts as first seen at `seen`, or else now."""
        settings = {name: value for name, value in self._table.debezium.items() if name in _SETTINGS}
        definition, dialect = without_masked_values(self._table, defined)
        present = Declared(definition, dialect, settings, seen or StreamPlace.of(self._raw.state))
        entries = self._stored or self._from_load(present)
        if entries and entries[-1].says_the_same(present):
            return list(entries)
        if not entries:
            return [present]
        present = replace(present, merged=_merged_orders(self._raw))
        last = entries[-1]
        is_unused = last.merged == present.merged and last.names == present.names and not self._table.source
        if is_unused and len(entries) > 1 and entries[-2].says_the_same(present):
            return entries[:-1]  # an edit of the file's types that was taken back before any merge
        return [*entries, present]

    def save(self, entries: list[Declared]) -> None:
        # A mask that was set later covers the earlier entries too.
        entries = [
            replace(entry, definition=without_masked_values(self._table, (entry.definition, entry.dialect))[0])
            for entry in entries
        ]
        if entries != self._stored:
            self._raw.store.write_document(self._path, entries)

    def _from_load(self, present: Declared) -> list[Declared]:
        """A load that came before the first entry has recorded the columns of its time."""
        for shard in self._raw.state.shards.values():
            orders = {floor.order for floor in shard.floors if floor.loaded}
            for id, span in sorted(shard.schemas.items(), key=lambda item: item[1].last, reverse=True):
                if span.last in orders and (schema := self._raw.schema(id)).loaded:
                    # Its defaults may be hashed or in another wire form. Only its types are wanted.
                    types = (replace(c, default=None, computed_default=False) for c in schema.columns)
                    return [replace(present, definition=Definition(tuple(types)), seen=StreamPlace("", {}, 0))]
        return []


@contextmanager
def noting_declaration(table: Table, raw: RawTable) -> Iterator[None]:
    """Around the commit of a batch. A definition that cannot be had is for the merge to report: ingest goes on."""
    before = StreamPlace.of(raw.state)
    yield
    if table.is_wide_column or not (table.ddl or table.source):
        return
    with suppress(LakefeedError, OSError):
        _ask_source_once(table, raw)
        if defined := stored_definition(table, raw):
            log = DeclarationLog(table, raw)
            log.save(log.ending_with(defined, replace(before, generation=raw.state.generation)))


def _ask_source_once(table: Table, raw: RawTable) -> None:
    """Messages without schemas need a witness from before the first merge, or a change until then would not show."""
    if not table.source or (name := raw.store.url(raw.folder)) in _asked:
        return
    schemas = (raw.schema(id) for shard in raw.state.shards.values() for id in shard.schemas)
    if any(not schema.columns for schema in schemas):
        _asked.add(name)
        if last_answer(table, raw) is None:
            from_source(table, raw)


def _merged_orders(raw: RawTable) -> dict[str, bytes]:
    """By shard, the order up to which the published version holds the rows."""
    merged = MergedTable(raw.store, raw.name)
    if not merged.state or merged.state.generation != raw.state.generation:
        return {}
    orders, cutoff_ms = dict(merged.manifest(merged.state.current).through), merged.state.current.cursor.cutoff_ms
    # A view's raw table shows no files, and these are needed all the same.
    if later := [file for file in RawTable.files(raw) if cutoff_ms is not None and file.last_ms >= cutoff_ms]:
        with sql.connect(_SQL_MEMORY) as connection:
            rows = f"{raw.scan(connection, later)} WHERE source_ts_ms >= {cutoff_ms}"
            for shard, first in connection.sql(f"SELECT shard, min(log_order) FROM {rows} GROUP BY shard").fetchall():
                if shard in orders:
                    orders[shard] = min(orders[shard], just_below(first))
    return orders


def just_below(order: bytes) -> bytes:
    return (int.from_bytes(order) - 1).to_bytes(len(order))
