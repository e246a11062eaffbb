"""Keeps the lake's copies of the definitions in `source` as new as the rows that ingest commits.

The database is asked on threads of their own, so one that is down or slow neither stops nor delays a batch.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from lakefeed import clock, retry
from lakefeed.config import Table
from lakefeed.connectors import parse_address
from lakefeed.errors import LakefeedError, explained
from lakefeed.lake.definitions import KnownRows, StoredDefinitions
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.table.schema.copy_age import known_rows
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.source_copy import DefinitionReader, ask_source, read_copy, store_copy, warn_not_copied
from lakefeed.table.source_identities import note_first_identities
from lakefeed.table_models import model_of

_log = logging.getLogger(__name__)
_IDLE_PERIOD = 600  # seconds between the copies of a table that has no new rows; an ALTER sends none
_NEEDED_PATIENCE = 60  # seconds, in place of `patience` for a table that cannot be read without a new copy


@dataclass(eq=False)
class _CopyState:
    table: Table
    wanted: KnownRows | None = None  # the rows that the next copy is to speak for
    copied: KnownRows | None = None  # those that the last copy speaks for
    copied_at: float = 0
    failures: int = 0  # in a row
    retry_at: float = 0


class SourceCopier:
    """Any thread may call it. Each database server has one thread, which holds at most one connection."""

    def __init__(
        self,
        store: Store,
        ask: DefinitionReader = ask_source,
        patience: float = 5,
        identify: Callable[[Store, Table], None] = note_first_identities,
    ) -> None:
        """`patience` is how many seconds `finish` waits for the next answer. `identify` follows a first copy."""
        self._identify = identify
        self._store, self._ask, self._patience = store, ask, patience
        self._started_ms = clock.now_ms()
        self._changed = threading.Condition()  # guards the members below
        self._states: dict[str, _CopyState] = {}
        self._queues: dict[str, list[_CopyState]] = {}  # by server; the first of each is being copied
        self._answered_at = 0.0
        self._is_finished = False

    def note(self, table: Table, raw: RawTable, *, despite_failures: bool = False) -> None:
        """Has the table's definition copied if that is due. It does not wait for the database, and does not raise.

        Call it when a table is opened and after each of its batches, empty ones too.
        """
        if not table.source:
            return
        try:
            known, server = known_rows(raw), _server_of(table)
        except (LakefeedError, OSError) as error:
            warn_not_copied(table, explained(error).cause)
            return
        with self._changed:
            state, now = self._states.setdefault(table.name, _CopyState(table)), time.monotonic()
            is_up_to_date = known == state.copied and now < state.copied_at + _IDLE_PERIOD
            if is_up_to_date or self._is_finished or (now < state.retry_at and not despite_failures):
                return
            state.wanted = known
            if server not in self._queues:
                self._queues[server] = []
                threading.Thread(target=self._work, args=(server,), name="lakefeed-source", daemon=True).start()
            if state not in self._queues[server]:
                self._queues[server].append(state)

    def finish(self, tables: Iterable[Table] = ()) -> None:
        """Has `tables` copied if that is due, and waits for all copies for as long as answers keep coming.

        Call it after the last commit. No copy is begun or stored afterwards, and another call does nothing. A drain
        gives its tables, and waits longer for those that cannot be read yet. A service that is told to stop gives none.
        """
        if self._is_finished:
            return
        tables = list(tables)
        for table in tables:
            with suppress(Exception):  # ingest has reported a table that cannot be opened
                if table.source and (raw := RawTable(self._store, table.name)).exists:
                    self.note(table, raw, despite_failures=True)
        began = time.monotonic()
        unanswered = self._wait(began, self._patience)
        if any(table in tables and self._cannot_be_read(table) for table in unanswered):
            unanswered = self._wait(began, _NEEDED_PATIENCE)
        with self._changed:
            self._is_finished = True
        for table in unanswered:
            self._record_outage(table, "It did not answer in time.", is_new=True)

    def _wait(self, began: float, patience: float) -> list[Table]:
        """Returns the tables that are still waiting."""
        with self._changed:
            while self._queues and (left := max(began, self._answered_at) + patience - time.monotonic()) > 0:
                self._changed.wait(left)
            return [state.table for queue in self._queues.values() for state in queue]

    def _cannot_be_read(self, table: Table) -> bool:
        if not model_of(table).has_declarations:
            return True  # such a model asks only for a definition that it needs
        with suppress(Exception):  # whatever is wrong with the table is for a merge to report
            return Declarations(table, RawTable(self._store, table.name)).why_copy_is_too_old() is not None
        return False

    def _work(self, server: str) -> None:
        while True:
            with self._changed:
                queue = self._queues[server]
                if not queue or self._is_finished:
                    del self._queues[server]
                    self._changed.notify_all()
                    return
                state = queue[0]
                known = state.wanted
            assert known is not None
            self._copy(state, known)
            with self._changed:
                queue.pop(0)
                if state.wanted != known:  # another batch came meanwhile
                    queue.append(state)

    def _copy(self, state: _CopyState, known: KnownRows) -> None:
        try:
            self._ask_and_store(state.table, known)
        except Exception as error:  # whatever a driver raises must not end the thread
            _log.debug("copy failed", exc_info=True)
            with self._changed:
                state.failures += 1
                state.retry_at = time.monotonic() + retry.SOURCE_COPY.pause(state.failures)
            if not self._is_finished:
                self._record_outage(state.table, explained(error).cause, is_new=state.failures == 1)
        else:
            with self._changed:
                state.copied, state.failures, state.retry_at = known, 0, 0
                state.copied_at = self._answered_at = time.monotonic()

    def _ask_and_store(self, table: Table, known: KnownRows) -> None:
        if not (model := model_of(table)).has_declarations:
            model.copy_definition(table, RawTable(self._store, table.name))
            return
        copy = read_copy(table, known, self._ask)
        if not (self._is_finished or self._is_dropped(table)):
            store_copy(self._store, table, copy)
            if self._states[table.name].copied is None:
                self._identify(self._store, table)

    def _record_outage(self, table: Table, cause: str, is_new: bool) -> None:
        """So that a merge or a query does not wait for a copy that is not coming, and can say why."""
        if is_new:
            warn_not_copied(table, cause)
        with suppress(Exception):  # the storage may be what failed
            if model_of(table).has_declarations and not self._is_dropped(table):
                StoredDefinitions(self._store, table).record_source_outage(cause)

    def _is_dropped(self, table: Table) -> bool:
        return TableNotes(self._store, table.name).dropped_ms() >= self._started_ms


def _server_of(table: Table) -> str:
    """The tables of a model with copies of its own share one thread."""
    model = model_of(table)
    return parse_address(table.source[0]).server if model.has_declarations else model.name
