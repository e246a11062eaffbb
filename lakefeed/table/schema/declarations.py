"""What the database declares of a table's columns, from the best witness there is.

In order: the types that the connector propagates in its schemas, the schema-change topic, `source`, `ddl`.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors.ddl.declared import declared_column, with_default
from lakefeed.connectors.mysql.alterations import added_defaults, dropped_columns, renamed_columns
from lakefeed.connectors.mysql.masked_defaults import column_with_hashed_default
from lakefeed.debezium.order import Log
from lakefeed.debezium.order.statements import statement_orders
from lakefeed.debezium.schema_changes import Action, DeclaredField, SchemaChange
from lakefeed.debezium.schemas import SourceType
from lakefeed.errors import TableStopped
from lakefeed.lake.declaration_log import DeclarationLog, Declared
from lakefeed.lake.definitions import Defined, from_ddl, from_source, joined
from lakefeed.lake.raw import RawTable
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.model.types import Column, Definition
from lakefeed.table.schema.reading_changes import ReadingChanges
from lakefeed.table.schema.replaced_columns import renumbered_columns
from lakefeed.transforms.mask import DROPPED, Mask

DISPLACED = " (dropped at "  # in the name of a column whose own name has gone to another
_MOMENT = re.compile(r"'(?!0000|1970-01-01 00:00:00)\d{4}-[-\d :.]+'")


@dataclass
class Statement:
    """A schema change at its place in the order."""

    order: bytes
    action: Action
    source_ms: int
    columns: dict[str, Column]  # after it
    renames: dict[str, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)  # of all the columns, those of unknown types too
    dropped: set[str] = field(default_factory=set)  # even if it adds them again
    displaced: dict[str, str] = field(default_factory=dict)  # new names for dropped columns that a rename replaces
    change: SchemaChange | None = None  # the record that it was read from


class Declarations:
    def __init__(self, table: Table, raw: RawTable, cutoff_ms: int | None = None) -> None:
        self._table, self._raw, self._cutoff_ms = table, raw, cutoff_ms
        self._statements: dict[str, list[Statement]] = {}

    def statements(self, shard_name: str) -> list[Statement]:
        if shard_name not in self._statements:
            shard, changes = self._raw.state.shards[shard_name], []
            if topic := shard.schema_topic:
                changes = SchemaHistory(self._raw.store, topic).of(".".join(shard.captured[1:]))
            log = self._raw.state.logs.get(shard.log, Log())
            found = map(_statement, changes, statement_orders(log, changes))
            wanted = (item for item in found if self._cutoff_ms is None or item.source_ms < self._cutoff_ms)
            self._statements[shard_name] = sorted(wanted, key=lambda statement: statement.order)
            exports = (floor.taken_ms or 0 for floor in shard.floors)
            exported_ms = max((ms for ms in exports if self._cutoff_ms is None or ms < self._cutoff_ms), default=0)
            _follow_drops(self._statements[shard_name], exported_ms)
        return self._statements[shard_name]

    def dialect(self) -> str:
        return self.current[1] if self.current else "mysql"

    def is_mysql(self, shard_name: str) -> bool:
        return self._raw.state.shards[shard_name].dialect == "mysql" or bool(self.statements(shard_name))

    def is_postgres(self, shard_name: str) -> bool:
        dialect = self._raw.state.shards[shard_name].dialect
        return dialect == "postgres" or (dialect is None and self.has_catalog())

    def is_flattened(self, shard_name: str) -> bool:
        return self._raw.state.shards[shard_name].flattened

    def is_sent(self, shard_name: str, name: str) -> bool:
        """False for a column that the config keeps out of the lake, by the connector's column lists or by `mask`."""
        from lakefeed.connectors.source import is_sent

        captured = ".".join(self._raw.state.shards[shard_name].captured[-2:])
        return is_sent(self._table, captured, name) and Mask(self._table).how(name) != DROPPED

    @cached_property
    def current(self) -> Defined | None:
        """The table as `source` and `ddl` have it now, and its dialect."""
        return joined(self._source[0], from_ddl(self._table, self._raw))

    def reading_changes(self, shard_name: str) -> ReadingChanges:
        return ReadingChanges(self._table, self._raw, shard_name, self._entries)

    def renumbered(self, shard_name: str) -> dict[str, tuple[bytes, bytes]]:
        streamed = self._raw.state.shards[shard_name].topic is not None
        return renumbered_columns(self._raw, shard_name, self._entries) if streamed and self.has_catalog() else {}

    def left_out(self) -> dict[str, str]:
        """The source's columns that the lake does not publish, each with the reason."""
        return self.current[0].left_out() if self.current else {}

    def column(self, *names: str) -> Column | None:
        known = {column.name: column for column in self.current[0].columns} if self.current else {}
        return next((known[name] for name in names if name in known), None)

    def has_only(self, names: set[str]) -> bool:
        """Whether the database itself says that it has no column but these."""
        return bool(self.current and self._source[1] and {c.name for c in self.current[0].columns} <= names)

    def has_catalog(self) -> bool:
        """Whether `source` is PostgreSQL, which keeps the value that a new column has in older rows."""
        return any(url.startswith("postgres") for url in self._table.source)

    def source_has(self, name: str) -> bool:
        live = self._source[0]
        return live is not None and any(column.name == name for column in live[0].columns)

    def still_has(self, *names: str) -> bool | None:
        """Whether the table has the column, and has not been seen without it since it first had. None if unknown."""
        if self.current is None:
            return None
        if not (any(map(self.source_has, names)) if self._source[0] else self.column(*names)):
            return False
        seen = [entry.column(*names) is not None for entry in self._entries]
        return all(seen[seen.index(True) :])

    def past(self, name: str, shard_name: str, reborn: bytes) -> list[tuple[Definition, Column]]:
        """The definitions that have had a column since it was last added, with the column, today's first."""
        found = [(self.current[0], today)] if self.current and (today := self.column(name)) else []
        for entry in reversed(self._entries[:-1] if found else []):
            column = entry.column(name)
            is_since = entry.seen.generation and entry.seen.orders.get(shard_name, b"") >= reborn
            if column is None or column.number != found[0][1].number or not is_since:
                break
            found.append((entry.definition, column))
        return found

    def added_value(self, name: str, shard_name: str, reborn: bytes) -> Column | None:
        """The column with the value of older rows as its default, if PostgreSQL's catalog or `ddl` ever showed it."""
        for definition, column in self.past(name, shard_name, reborn):
            if value := dict(definition.added_values).get(name):
                # Only the first shard's catalog is read, and it speaks for the others only of a constant.
                is_local = len(self._raw.state.shards) > 1 and (value == "null" or column.computed_default)
                return None if is_local else replace(column, default=value, computed_default=False)
        return None

    @cached_property
    def _source(self) -> tuple[Defined | None, bool]:
        return from_source(self._table, self._raw)

    @cached_property
    def _entries(self) -> list[Declared]:
        return DeclarationLog(self._table, self._raw).ending_with(self.current) if self.current else []


def propagated(name: str, dialect: str, type: SourceType) -> Column | None:
    try:
        return declared_column(name, dialect, type.name, type.length, type.scale)
    except TableStopped:  # an enum or a domain, which the message's own type describes
        return None


def _statement(change: SchemaChange, place: bytes) -> Statement:
    columns, defaults = {}, added_defaults(change.statement)
    for item in change.fields:
        with suppress(TableStopped):
            columns[item.name] = column_with_hashed_default(item) or _column(item, defaults.get(item.name.lower()))
    renames, names = renamed_columns(change.statement), [item.name for item in change.fields]
    dropped = dropped_columns(change.statement)
    return Statement(place, change.action, change.source_ms, columns, renames, names, dropped, change=change)


def _column(item: DeclaredField, default_sql: str | None) -> Column:
    """A constant instant has a `default` and also counts as computed, since it is in the server's unknown zone."""
    column = declared_column(
        item.name, "mysql", item.type, item.length, item.scale, nullable=item.nullable, default_text=item.default
    )
    if column.type.kind == "instant" and _MOMENT.fullmatch(default_sql or f"'{item.default}'"):
        return replace(column, default=json.dumps(item.default), computed_default=True)
    # The record reports CURRENT_TIMESTAMP as the epoch, and other expressions not at all.
    if default_sql is not None:
        return with_default(column, "mysql", default_sql, item.length)
    if column.type.kind in ("datetime", "instant") and item.default == "1970-01-01 00:00:00":
        return replace(column, default=None, computed_default=True)
    return column


def _follow_drops(statements: list[Statement], exported_ms: int) -> None:
    before: list[str] = []
    gone: set[str] = set()
    for item in (statement for statement in statements if statement.names):
        kept = {name.lower() for name in (*item.names, *item.renames)} - {name.lower() for name in item.dropped}
        item.dropped = {name for name in before if name.lower() not in kept} if before else item.dropped
        if item.source_ms < exported_ms:  # the export shows its result, though it may be placed below it
            item.dropped = set()
        gone |= {name.lower() for name in item.dropped}
        replaced = (name for name in item.renames.values() if name.lower() in gone)
        item.displaced = {name: f"{name}{DISPLACED}{item.source_ms})" for name in replaced}
        before = item.names
        gone -= {name.lower() for name in before}
