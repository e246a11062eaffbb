"""What the database declares of a table's columns, from the best witness there is.

In order: the types that the connector propagates in its schemas, the schema-change topic, `source`, `ddl`.
"""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.debezium import order
from lakefeed.debezium.ddl import read_ddl, renamed_columns
from lakefeed.debezium.declared import declared_column
from lakefeed.debezium.order import Log
from lakefeed.debezium.schema_changes import Action, DeclaredField, SchemaChange
from lakefeed.debezium.schemas import SourceType
from lakefeed.debezium.types import Column, Definition
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.lake.schema_history import SchemaHistory

_log = logging.getLogger(__name__)
_COMPUTED = r"[^,]*?\b(DEFAULT\s*\(|DEFAULT\s+\w+\s*\(|AUTO_INCREMENT|AS\s*\(|CURRENT_|LOCALTIME)"


@dataclass
class Statement:
    """A schema change at its place in the order."""

    order: bytes
    action: Action
    source_ms: int
    columns: dict[str, Column]  # after it
    renames: dict[str, str] = field(default_factory=dict)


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
            found = [_statement(change, log) for change in changes]
            wanted = (item for item in found if self._cutoff_ms is None or item.source_ms < self._cutoff_ms)
            self._statements[shard_name] = sorted(wanted, key=lambda statement: statement.order)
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
        known = {column.name for column in live[0].columns}
        dropped = tuple(column for column in written[0].columns if column.name not in known)
        return Definition(live[0].columns + dropped, live[0].key or written[0].key), live[1]

    def column(self, *names: str) -> Column | None:
        known = {column.name: column for column in self.current[0].columns} if self.current else {}
        return next((known[name] for name in names if name in known), None)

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
        if found != kept:
            with suppress(OSError):  # a reader of the lake may not write to it
                store.write_document(path, found)
        return found


def propagated(name: str, dialect: str, type: SourceType) -> Column | None:
    try:
        return declared_column(name, dialect, type.name, type.length, type.scale)
    except TableStopped:  # an enum or a domain, which the message's own type describes
        return None


def _statement(change: SchemaChange, log: Log) -> Statement:
    columns = {}
    for item in change.fields:
        with suppress(TableStopped):
            columns[item.name] = _column(item, change.statement)
    place = order.before(*log.place(change.source_ms, change.position, change.stamped_ms))
    return Statement(place, change.action, change.source_ms, columns, renamed_columns(change.statement))


def _column(item: DeclaredField, statement: str) -> Column:
    column = declared_column(
        item.name, "mysql", item.type, item.length, item.scale, nullable=item.nullable, default_text=item.default
    )
    # The record reports CURRENT_TIMESTAMP as the epoch, and other expressions not at all.
    bare = re.sub(r"'(?:[^'\\]|\\.)*'|\(\s*\d+\s*,\s*\d+\s*\)", "", statement)
    computed = re.search(rf"\bADD\s+(COLUMN\s+)?`?{re.escape(item.name)}`?\s{_COMPUTED}", bare, re.IGNORECASE)
    if computed or (column.type.kind in ("datetime", "instant") and item.default == "1970-01-01 00:00:00"):
        return replace(column, default=None, computed_default=True)
    return column
