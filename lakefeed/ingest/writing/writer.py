"""Commits a batch to its raw table: rows, dead letters and whatever else the caller changes, all or nothing."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError
from lakefeed.ingest.writing.appended_rows import AppendedRows
from lakefeed.ingest.writing.batch import Batch
from lakefeed.ingest.writing.erased_events import erased_changes
from lakefeed.ingest.writing.lone_tombstones import with_positions
from lakefeed.ingest.writing.moved_rows import with_real_nulls
from lakefeed.ingest.writing.moved_values import with_moved_values
from lakefeed.ingest.writing.placement import UnreadStatements, place
from lakefeed.ingest.writing.shards import assign_shards
from lakefeed.ingest.writing.shared_keys import SharedKeys
from lakefeed.ingest.writing.statement_feed import statement_feed
from lakefeed.ingest.writing.stored_changes import StoredChanges
from lakefeed.ingest.writing.unclear import (
    require_keys_read,
    require_settled,
    under_wrong_key,
    without_loaded_tombstones,
)
from lakefeed.lake.applied_mask import is_being_masked, require_applied_mask
from lakefeed.lake.dead_letters import DeadLetter, path_of, write_letters
from lakefeed.lake.definitions import StreamPlace
from lakefeed.lake.fold import fold, superseded
from lakefeed.lake.raw import FILE_SCHEMA, FileChanges, RawFile, RawTable
from lakefeed.lake.raw_state import DeadLetterFile, RawState
from lakefeed.lake.written_under import record_config, record_snapshots
from lakefeed.table.erased_changes import ErasedChanges
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table_models import model_of

TOO_OLD = "older than the deletes that are remembered"
_QUARTER_HOUR_MS = 900_000  # every zone's midnight is a multiple of it
# Another replica's commit changes a batch's rows only if it showed a new epoch, shard or row, and then in these.
_OUTCOME = ["shard", "log_order", "op", "source_ts_ms"]


@dataclass
class _Written:
    """The files of one attempt to commit. The next attempt uses them again, unless its rows turn out otherwise."""

    dead_letters: list[DeadLetter]
    purges: int = -1  # as in raw's state
    rows: pa.Table | None = None  # only the columns in _OUTCOME
    files: list[RawFile] = field(default_factory=list)
    dead_files: list[DeadLetterFile] = field(default_factory=list)

    def delete(self, raw: RawTable) -> None:
        raw.discard([*(file.path for file in self.files), *(path_of(raw, file) for file in self.dead_files)])


class BatchWriter:
    def __init__(self, config: Config, table: Table, raw: RawTable, connection: duckdb.DuckDBPyConnection) -> None:
        self._config, self._table, self._raw, self._connection = config, table, raw, connection

    def commit(
        self,
        batch: Batch,
        amend: Callable[[RawState], None],
        before_rows: Callable[[RawState], None],
        in_stream: bool = True,
        backlog: bool = False,
    ) -> tuple[list[RawFile], list[DeadLetter]]:
        """Returns the new raw files and the dead letters. It tries again if another writer was faster.

        `amend` is given the latest state before every attempt, and raises if the batch no longer follows it.
        `before_rows` copies the schema-change topics, so that a statement is in the lake before the rows after it.
        Replayed dead letters are not `in_stream`. Under a `backlog`, the batch's own superseded rows wait for a fold.
        """
        events, written = batch.events(), _Written([])

        def build(state: RawState) -> FileChanges:
            try:
                return attempt(state)
            except BaseException:
                written.delete(self._raw)
                raise

        def attempt(state: RawState) -> FileChanges:
            nonlocal written
            amend(state)
            require_applied_mask(self._table, state)
            erased = erased_changes(self._table, self._raw, state, self._connection)
            if in_stream:
                batch.store_memory(state)
            rows, too_old, folds = FILE_SCHEMA.empty_table(), FILE_SCHEMA.empty_table(), False
            if events is None:
                require_settled(self._table.name, state, batch.unclear)
            else:
                folds = record_config(self._config, self._table, self._raw, state, batch.shapes).folds
                unread = statement_feed(self._raw.store, state, before_rows)
                rows, too_old = self._rows(state, batch, events, in_stream, unread, erased)
                rows = erased.with_remainders(rows)
                record_snapshots(self._table, state)
                state.events += len(rows)
            outcome = None if events is None else rows.select(_OUTCOME)
            if written.purges != state.purges or written.rows != outcome:
                written.delete(self._raw)
                letters = erased.safe_letters(batch.dead, self._config) + _too_old(batch, too_old)
                written = _Written(letters, state.purges, outcome, self._write(rows, fold_now=folds and not backlog))
            if written.dead_letters and not written.dead_files:
                written.dead_files = [write_letters(self._raw, written.dead_letters)]
            state.dead += written.dead_files
            dead_paths = [path_of(self._raw, file) for file in written.dead_files]
            return FileChanges(written.files, new_paths=dead_paths + erased.store_entries())

        before = StreamPlace.of(self._raw.state)
        self._update(build)
        if model_of(self._table).has_declarations:
            with suppress(LakefeedError, OSError):  # A definition that cannot be read is for the merge to report.
                Declarations(self._table, self._raw).record_batch(before, written.rows)
        return written.files, written.dead_letters

    def fold_if_cheap(self, days: set[date]) -> None:
        """Removes the superseded rows of those days that have few rows. `compact` does the others."""
        if not ((written := self._raw.state.written_under) and written.folds) or is_being_masked(self._raw):
            return
        files = self._raw.files()
        for day in days:
            own = [file for file in files if file.day == day]
            if 0 < sum(file.rows for file in own) <= self._config.ingest.fold_limit:
                fold(self._raw, self._connection, own)

    def _update(self, build: Callable[[RawState], FileChanges]) -> None:
        """Starts again if an erasure has deleted a file in which the batch was looking something up."""
        while True:
            try:
                self._raw.update(build)
                return
            except (OSError, duckdb.Error):
                purges = self._raw.state.purges
                self._raw.refresh()
                if self._raw.state.purges == purges:
                    raise

    def _rows(
        self,
        state: RawState,
        batch: Batch,
        events: pa.Table,
        in_stream: bool,
        unread: UnreadStatements,
        erased: ErasedChanges,
    ) -> tuple[pa.Table, pa.Table]:
        """The events as raw stores them, and those that are too old for it. Notes in `state` what they showed."""
        stored = StoredChanges(self._raw, state, self._connection)
        unclear = [*batch.unclear, *under_wrong_key(self._table.primary_key, events, batch.shapes)]
        sharded = assign_shards(self._table, state, events, batch.shapes, stored)
        require_settled(self._table.name, state, unclear + sharded.unclear)
        events = without_loaded_tombstones(state, sharded.events, sharded.shapes)
        if not len(events):
            return FILE_SCHEMA.empty_table(), FILE_SCHEMA.empty_table()
        events, shapes = with_positions(state, events, sharded.shapes)
        placed = place(state, events, shapes, in_stream, unread, stored)
        for schema in set(placed.new_schemas):
            self._raw.store_schema(schema)
        rows, is_erased = placed.rows, erased.find(placed.rows, events, shapes)
        too_old = rows.filter(placed.too_old & ~is_erased)
        if (left_out := placed.too_old | is_erased).any():
            rows, events = rows.filter(~left_out), events.filter(~left_out)
        if not len(rows):
            return rows, too_old
        if self._table.mode == "append":
            appended = AppendedRows(self._raw, state, self._connection, rows, events["read"])
            return appended.resolve(), too_old
        has_dead_letters = bool(batch.dead or state.dead)
        if not has_dead_letters:  # One of them may have given a moved row a value where it had null.
            rows = with_real_nulls(rows, events, shapes, stored, batch.fields_without_placeholder)
            rows = with_moved_values(rows, events, shapes, state, stored, self._table.debezium)
        if model_of(self._table).events_replace_rows:
            shared_keys = SharedKeys(self._table, state, stored, self._connection)
            rows, in_doubt = shared_keys.resolve(rows, events, shapes, has_dead_letters)
            require_keys_read(self._raw, state, in_doubt)
        return rows, too_old

    def _write(self, rows: pa.Table, fold_now: bool) -> list[RawFile]:
        """One file for each day."""
        return [
            self._raw.write(day, [self._without_superseded(part) if fold_now else part])
            for day, part in self._by_day(rows)
        ]

    def _by_day(self, rows: pa.Table) -> Iterator[tuple[date, pa.Table]]:
        if not len(times := rows["source_ts_ms"]):
            return
        first, last = (clock.day_of(ms, self._config.timezone) for ms in pc.min_max(times).as_py().values())
        if first == last:
            yield first, rows
            return
        quarters, quarter = np.unique(times.to_numpy() // _QUARTER_HOUR_MS, return_inverse=True)
        starts_ms = (quarters * _QUARTER_HOUR_MS).tolist()
        days = np.array([clock.day_of(ms, self._config.timezone).toordinal() for ms in starts_ms])
        for day in np.unique(days).tolist():
            yield date.fromordinal(day), rows.filter(days[quarter] == day)

    def _without_superseded(self, rows: pa.Table) -> pa.Table:
        codes = pc.dictionary_encode(rows["row_key"].combine_chunks(), "encode").indices.to_numpy()
        repeated = np.flatnonzero(np.bincount(codes)[codes] > 1)
        if not len(repeated):
            return rows
        keys = rows.select(["shard", "row_key", "log_order", "partial"]).take(repeated)
        keys = keys.append_column("number", [repeated])
        dropped = sql.over(self._connection, keys, superseded("given", "number"))["number"].to_numpy()
        keep = np.ones(len(rows), bool)
        keep[dropped] = False
        return rows.filter(keep) if len(dropped) else rows


def _too_old(batch: Batch, rows: pa.Table) -> list[DeadLetter]:
    """The dead letters for rows that could undo a change which has expired from raw."""
    letters = []
    for row in rows.to_pylist():
        position = {name: row[name] for name in ("topic", "partition", "offset")}
        if (record := batch.suspects.get((row["topic"], row["partition"], row["offset"]))) is not None:
            letters.append(DeadLetter.of(record, TOO_OLD))
        else:  # It became too old while it waited in the batch, so its record was not kept.
            parts = {"key": row["row_key"].encode(), "value": row["json_record"].encode(), "headers": []}
            letters.append(DeadLetter(position | parts | {"timestamp_ms": row["ts_ms"], "cause": TOO_OLD}))
    return letters
