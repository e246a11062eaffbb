"""What the database declares of a table's columns, from the best witness there is.

In order: the types that the connector propagates in its schemas, the schema-change topic, `source`, `ddl`.
"""

import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.debezium.alterations import added_defaults, dropped_columns, renamed_columns
from lakefeed.debezium.ddl import read_ddl
from lakefeed.debezium.declared import declared_column, with_default
from lakefeed.debezium.order import Log
from lakefeed.debezium.schema_changes import Action, DeclaredField, SchemaChange
from lakefeed.debezium.schemas import SourceType
from lakefeed.debezium.statement_order import statement_orders
from lakefeed.debezium.types import Column, Definition
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.lake.schema_history import SchemaHistory

_log = logging.getLogger(__name__)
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
        self._source_answered = False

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

    @cached_property
    def current(self) -> tuple[Definition, str] | None:
        """The table as `source` and `ddl` have it now, and its dialect."""
        live, written = self._from_source(), self._from_ddl()
        if not (live and written):
            return live or written
        known = {*(column.name for column in live[0].columns), *live[0].generated}
        dropped = tuple(column for column in written[0].columns if column.name not in known)
        return replace(live[0], columns=live[0].columns + dropped, key=live[0].key or written[0].key), live[1]

    def left_out(self) -> dict[str, str]:
        """The source's columns that the lake does not publish, each with the reason."""
        return self.current[0].left_out() if self.current else {}

    def column(self, *names: str) -> Column | None:
        known = {column.name: column for column in self.current[0].columns} if self.current else {}
        return next((known[name] for name in names if name in known), None)

    def has_only(self, names: set[str]) -> bool:
        """Whether the database itself says that it has no column but these."""
        return bool(self.current and self._source_answered and {c.name for c in self.current[0].columns} <= names)

    def _from_ddl(self) -> tuple[Definition, str] | None:
        if not self._table.ddl:
            return None
        shards = self._raw.state.shards.values()
        captured = [shard.captured[-1] for shard in shards] + [topic.rpartition(".")[2] for topic in self._table.topics]
        dialect = next((shard.dialect for shard in shards if shard.dialect), None)
        return read_ddl(self._table.ddl, list(dict.fromkeys([*captured, self._table.name])), dialect)

    def _from_source(self) -> tuple[Definition, str] | None:
        from lakefeed.sources import closing_all, is_relational, open_sources

        if not self._table.source or not is_relational(self._table):
            return None
        # A copy is kept, so that a night's merge does not depend on the database being up.
        store, path = self._raw.store, f"state/{self._table.name}/source_definition.json"
        kept = store.read_document(path, tuple[Definition, str])
        try:
            with closing_all(open_sources(self._table)) as sources:
                found = sources[0].definition(), sources[0].dialect
        except LakefeedError as error:
            if kept is None and self._table.ddl is None:
                raise
            _log.warning("using the column types known before: %s", error.cause, extra={"table": self._table.name})
            return kept
        self._source_answered = True
        if found != kept:
            with suppress(OSError):  # a reader of the lake may not write to it
                store.write_document(path, found)
        return found


def propagated(name: str, dialect: str, type: SourceType) -> Column | None:
    try:
        return declared_column(name, dialect, type.name, type.length, type.scale)
    except TableStopped:  # an enum or a domain, which the message's own type describes
        return None


def _statement(change: SchemaChange, place: bytes) -> Statement:
    columns, defaults = {}, added_defaults(change.statement)
    for item in change.fields:
        with suppress(TableStopped):
            columns[item.name] = _column(item, defaults.get(item.name.lower()))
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
