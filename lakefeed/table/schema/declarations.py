"""`Declarations`: what the database declares of a table and its columns."""

import time
from functools import cached_property

import pyarrow as pa
from msgspec.structs import replace

from lakefeed import clock
from lakefeed.config import Table
from lakefeed.connectors import Connector, connector_for, connector_of_url
from lakefeed.connectors.catalog import CatalogColumn, UnsentChange
from lakefeed.connectors.source import is_sent
from lakefeed.errors import Conflict, NotReady
from lakefeed.lake.definitions import LOG_LOCK, LoggedDefinition, StoredDefinitions, StreamPlace, find_column
from lakefeed.lake.merged import Manifest
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import NOT_STREAMED, Column, Definition
from lakefeed.table.schema.column_numbers import ColumnNumbers
from lakefeed.table.schema.copy_age import CopyAge
from lakefeed.table.schema.definition_log import after_older_rows, ending_with, new_entry
from lakefeed.table.schema.definition_readers import TableDefinition, ddl_definition, joined
from lakefeed.table.schema.reading_changes import ReadingChanges, with_confirmations
from lakefeed.table.schema.renumbering import Renumbering, renumbered_columns
from lakefeed.table.schema.statements import Statement, read_statements
from lakefeed.transforms.mask import DROPPED, Mask
from lakefeed.transforms.masked_definitions import with_hashed_values

_COPY_DELAY_MS = 10_000  # for how long after a batch a plan waits for the copy that ingest is making
_POLL_SECONDS = 0.05
_RENEW = "run `lakefeed ingest --drain`, which copies it"


class Declarations:
    """The one place to ask what the database declares of a table.

    Of these, the first that knows a column gives its type:

    1. the types that the connector propagates in its messages' schemas,
    2. the statements of the schema-change topic, which ingest has copied into the lake,
    3. the lake's copy of the definition in `source`,
    4. the `ddl` file.

    The first two belong to a place in the stream, so `layouts` applies them run by run. The last two, joined, are
    `current`, and each value that they have had is in the log of definitions.

    It never calls a database. It reads the lake once and keeps the answers, so make a new one for each plan. Only the
    `record` methods write. A plan calls `wait_for_source_copy` before it asks anything, and `require_source_copy`
    before it relies on the answers.
    """

    def __init__(
        self, table: Table, raw: RawTable, cutoff_ms: int | None = None, merged: Manifest | None = None
    ) -> None:
        """Rows and statements from the source time `cutoff_ms` on do not count. `merged` is what a plan builds on."""
        self._table, self._raw, self._cutoff_ms, self._merged = table, raw, cutoff_ms, merged
        self._statements: dict[str, list[Statement]] = {}
        self._has_waited = False

    # The stream

    def statements(self, shard: str) -> list[Statement]:
        if shard not in self._statements:
            self._statements[shard] = read_statements(self._raw, shard, self._cutoff_ms)
        return self._statements[shard]

    def connector(self, shard: str) -> Connector:
        """A flattened record need not name its connector. Then its statements or the table's `source` may."""
        connector = connector_for(self._raw.state.shards[shard].dialect)
        if connector.dialect:
            return connector
        if connector.schema_changes and self.statements(shard):
            return connector_for(connector.schema_changes.dialect)
        return connector_of_url(self._table.source[0]) if self._table.source else connector

    def is_flattened(self, shard: str) -> bool:
        return self._raw.state.shards[shard].flattened

    def is_sent(self, shard: str, name: str) -> bool:
        """False for a column that the config keeps out of the lake, by the connector's column lists or by `mask`."""
        return (
            is_sent(self._table, self._raw.state.shards[shard].listed_name, name)
            and Mask(self._table).how(name) != DROPPED
        )

    # The table as `source` and `ddl` have it now

    @cached_property
    def current(self) -> TableDefinition | None:
        copy = self._stored.source_copy
        in_source = TableDefinition(copy.definition, copy.dialect) if copy else None
        return joined(in_source, ddl_definition(self._table, self._raw.state))

    def column(self, *names: str) -> Column | None:
        """The column with the first of these names that is declared."""
        return find_column(self.current.definition, *names) if self.current else None

    def left_out(self) -> dict[str, str]:
        """The source's columns that the lake does not publish, each with the reason."""
        described = ([item for item in self.statements(shard) if item.names] for shard in self._raw.state.shards)
        stated = {name: NOT_STREAMED for own in described if own for name in own[-1].generated}
        return stated | (self.current.definition.left_out() if self.current else {})

    def knows_computed(self) -> bool:
        """Whether a definition or a statement lists the table's columns, and so shows which of them are computed."""
        shards = list(self._raw.state.shards)
        return self.current is not None or any(item.names for shard in shards for item in self.statements(shard))

    def left_out_note(self) -> str:
        computed = self._table.transform.add if self._table.transform else {}
        left_out = [item for item in self.left_out().items() if item[0] not in computed]
        return " ".join(
            f"Column {name!r} is left out: {why}. `transform.add` can compute it." for name, why in left_out
        )

    def has_column_catalog(self) -> bool:
        """Whether `source` numbers its columns, and keeps the value that a new one has in older rows."""
        return any(connector_of_url(url).has_column_catalog for url in self._table.source)

    def source_has(self, name: str) -> bool:
        copy = self._stored.source_copy
        return copy is not None and find_column(copy.definition, name) is not None

    def has_only(self, names: set[str], shard: str, order: bytes) -> bool:
        """Whether the database itself said, after the row at that order, that it has no column but these."""
        if not (self.current and self._copy_age.is_later_than(shard, order)):
            return False
        return {column.name for column in self.current.definition.columns} <= names

    # The definitions that it has had

    @cached_property
    def log(self) -> list[LoggedDefinition]:
        """Oldest first. The last is `current`, whether or not that has been recorded yet."""
        return self._log_with_current(StreamPlace.of(self._raw.state))

    @cached_property
    def numbers(self) -> ColumnNumbers:
        copy = self._stored.source_copy
        return ColumnNumbers(
            self._table,
            self._raw,
            self.log if copy else [],
            cutoff_ms=self._cutoff_ms,
            merged=self._merged,
            speaks_for_all=copy is not None and len(copy.catalogs or self._raw.state.active_shards) <= 1,
        )

    def reading_changes(self, shard: str) -> ReadingChanges:
        return ReadingChanges(self._table, self._raw, shard, self.log)

    def renumbered(self, shard: str) -> dict[str, Renumbering]:
        is_streamed = self._raw.state.shards[shard].topic is not None
        return renumbered_columns(self._raw, shard, self.numbers) if is_streamed and self.has_column_catalog() else {}

    def still_has(self, *names: str) -> bool | None:
        """Whether the table has the column, and has not been seen without it since it first had. None if unknown."""
        if self.current is None:
            return None
        has_it = any(map(self.source_has, names)) if self._stored.source_copy else self.column(*names) is not None
        if not has_it:
            return False
        had_it = [entry.column(*names) is not None for entry in self.log]
        return all(had_it[had_it.index(True) :])

    def column_with_default(self, *names: str) -> Column | None:
        """As `column`, but the default of a column that `mask` hashes is that hash."""
        return find_column(_with_hashes(self.log[-1]), *names) if self.log else None

    def column_history(self, name: str, shard: str, readded_at: bytes) -> list[tuple[Definition, Column]]:
        """The definitions that have had a column since it was last added, each with the column. The latest is first."""
        found: list[tuple[Definition, Column]] = []
        number = self.numbers.number_of(name)
        for entry in reversed(self.log):
            definition = _with_hashes(entry)
            column = next((own for own in definition.columns if number and own.number == number), None)
            column = column or find_column(definition, name)
            if column is None:
                break
            is_since = bool(entry.seen.generation) and entry.seen.orders.get(shard, b"") >= readded_at
            if found and not (is_since and column.number == found[0][1].number):
                break
            found.append((definition, column))
        return found

    def added_value(self, name: str, shard: str, readded_at: bytes) -> Column | None:
        """The column with the value of older rows as its default, if the database's catalog or `ddl` ever showed it."""
        for definition, column in self.column_history(name, shard, readded_at):
            if value := dict(definition.added_values).get(column.name):
                # Only the first shard's catalog is read, and it speaks for the others only of a constant.
                may_differ = len(self._raw.state.shards) > 1 and (value == "null" or column.computed_default)
                return None if may_differ else replace(column, default=value, computed_default=False)
        return None

    # What the catalog has shown of its rows

    def unsent_changes(self) -> list[UnsentChange]:
        return self._stored.source_copy.unsent if self._stored.source_copy else []

    def changed_column(self, change: UnsentChange) -> CatalogColumn | None:
        """The column that a change names, as the catalog has it now. None if it is gone."""
        catalogs = self._stored.source_copy.catalogs.values() if self._stored.source_copy else ()
        own = (catalog for catalog in catalogs if (catalog.name, catalog.index) == (change.table, change.index))
        return next((catalog.columns.get(change.column) for catalog in own), None)

    # Whether the copy from `source` is new enough

    def wait_for_source_copy(self) -> None:
        """Ingest makes a copy just after each batch. This waits a few seconds if one is on its way."""
        if self._has_waited or not self._table.source:
            return
        self._has_waited = True
        deadline_ms = min(self._raw.state.ingested_ms, clock.now_ms()) + _COPY_DELAY_MS
        while clock.now_ms() < deadline_ms and self._copy_age.newer_rows and not self._stored.source_outage():
            time.sleep(_POLL_SECONDS)
            for name in (
                "_stored",
                "_copy_age",
                "current",
                "log",
                "numbers",
            ):  # forget these, so that they are read again
                vars(self).pop(name, None)

    def why_copy_is_too_old(self) -> str | None:
        """It continues "rows that ...". A shard whose statements declare its columns does not rely on the copy."""
        for shard in self._copy_age.newer_rows if self._table.source else ():
            is_declared = any(statement.columns for statement in self.statements(shard))
            if not is_declared and (reason := self._copy_age.why_too_old(shard, self.current)):
                return reason
        return None

    def require_source_copy(self) -> None:
        """Raises NotReady if there are rows that cannot be read without a newer copy."""
        if reason := self.why_copy_is_too_old():
            raise self._waiting_for_copy(reason)

    def require_copy_later_than(self, shard: str, order: bytes) -> None:
        """For a rule that needs `source` even where statements declare the columns."""
        is_behind = bool(self._table.source) and shard in self._copy_age.newer_rows
        if is_behind and not self._copy_age.is_later_than(shard, order):
            raise self._waiting_for_copy("show a schema change")

    def require_source_asked(self) -> None:
        """Only the catalog shows a column that was replaced, so it must be asked before rows are published.

        A database that was asked and did not answer holds up neither a merge nor a live table.
        """
        copy = self._stored.source_copy
        has_numbers = copy is not None and any(column.number for column in copy.definition.columns)
        if has_numbers and self._copy_age.newer_rows and not self._stored.source_outage():
            raise self._waiting_for_copy("may follow a schema change")

    def with_copy_advice(self, fix: str) -> str:
        """For a stop that a newer definition from `source` might end."""
        if not self._table.source:
            return fix
        return f"{fix} {self._copy_status()} If the definition in `source` is newer, {_RENEW}."

    # Writing the log

    def record(self) -> None:
        """Stores `current`, if it is new. Hold `LOG_LOCK`."""
        if self.log:
            self._stored.write_log(self.log)

    def record_batch(self, before: StreamPlace, rows: pa.Table | None) -> None:
        """After the commit of `rows`. `before` is where raw stood until then."""
        generation = self._raw.state.generation
        with LOG_LOCK:
            if entries := self._log_with_current(replace(before, generation=generation)):
                if rows is not None:
                    entries[1:] = [after_older_rows(entry, rows, generation) for entry in entries[1:]]
                self._stored.write_log(entries)

    def record_merge(self) -> None:
        """Stores the definition that a merge is about to publish under, and the changes that `types` has confirmed."""
        if not self.log:
            return
        with LOG_LOCK:
            latest = Declarations(self._table, self._raw)
            if not (latest.log and latest.log[-1].says_the_same(self.log[-1])):
                raise Conflict(f"The definition of {self._table.name} changed during the merge.", "Run it again.")
            latest._stored.write_log(with_confirmations(self._table, self._raw, latest.log))

    @cached_property
    def _stored(self) -> StoredDefinitions:
        return StoredDefinitions(self._raw.store, self._table)

    @cached_property
    def _copy_age(self) -> CopyAge:
        return CopyAge(self._table, self._raw, self._stored.source_copy, self._cutoff_ms)

    def _log_with_current(self, seen: StreamPlace) -> list[LoggedDefinition]:
        """If `current` is new, it counts as first seen at `seen`."""
        if self.current is None:
            return []
        present = new_entry(self._table, self.current, self._stored.source_copy, seen)
        return ending_with(self._table, self._raw, self._stored.log, present)

    def _waiting_for_copy(self, reason: str) -> NotReady:
        return NotReady(
            f"{self._table.name} waits for its definition from `source`: it has new rows that {reason}. "
            f"{self._copy_status()}",
            f"With the database up, {_RENEW}. If the database is gone for good, give the table `ddl` in place of "
            "`source`.",
        )

    def _copy_status(self) -> str:
        copy, outage = self._stored.source_copy, self._stored.source_outage()
        if copy is None:
            status = "The lake has no copy of the definition yet."
        elif copy.read_ms:
            status = f"The lake's copy of the definition is from {clock.iso(copy.read_ms)}."
        else:
            status = "The lake's copy of the definition is from an earlier version of lakefeed."
        return f"{status} The last attempt to renew it failed: {outage.cause}" if outage else status


def _with_hashes(entry: LoggedDefinition) -> Definition:
    return with_hashed_values(entry.definition, entry.hashed)
