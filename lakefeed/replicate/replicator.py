"""Keeps one target equal to its table, a pass at a time."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import duckdb

from lakefeed.config import Table
from lakefeed.config.targets import TargetSettings
from lakefeed.errors import LakefeedError, NotReady, UsageError, explained
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.store import Store
from lakefeed.replicate import metrics, requests
from lakefeed.replicate.desired_rows import DesiredRows
from lakefeed.replicate.diff import TargetDiff
from lakefeed.replicate.lease import lease
from lakefeed.replicate.ledger import Ledger
from lakefeed.replicate.pace import Pace, Stopped
from lakefeed.replicate.progress import TargetFolder
from lakefeed.replicate.sender import Sender
from lakefeed.replicate.targets.base import Target, connect
from lakefeed.table.completeness.readiness import has_history
from lakefeed.table.current_table import explaining

_log = logging.getLogger(__name__)
_POLL_SECONDS, _WAIT_SECONDS = 1, 3
_REPLAN_SECONDS = 30  # MySQL's TRUNCATE and ALTER reach the lake without a commit to raw.
_LONGEST_PAUSE = 60


@dataclass
class ReplicationOutcome:
    """Of one run."""

    table: str
    target: str
    written: int = 0
    deleted: int = 0
    pending: int = 0
    dead_letters: int = 0
    error: LakefeedError | None = None


class Replicator:
    def __init__(
        self, lake: Store, table: Table, target: TargetSettings, db: duckdb.DuckDBPyConnection, stop: threading.Event
    ) -> None:
        """`db` is a cursor of its own."""
        self.lake, self.table, self.target, self.db, self.stop = lake, table, target, db, stop
        self.folder, self.outcome = TargetFolder(lake, table, target), ReplicationOutcome(table.name, target.label)
        self.done = 0  # rows of the present pass
        self._labels, self._fields = (table.name, target.label), {"table": table.name, "target": target.label}
        self._opened_for = ""
        self._pause = _POLL_SECONDS

    def wanted(self) -> DesiredRows:
        return DesiredRows(self.lake, self.table, self.target, self.db)

    def pace(self) -> Pace:
        pace = Pace(self.target.rate, self.target.retry_for, self.stop)
        pace.on_retry = metrics.RETRIES.labels(*self._labels).inc
        return pace

    def drain(self) -> None:
        """One pass, up to what the lake holds now. A failure is left in `outcome`."""
        self._session(lambda wanted: False)

    def follow(self) -> None:
        """Until it is stopped, or the config proves wrong."""
        awaited = ""
        while not self.stop.is_set():
            self._session(self._await_change)
            if isinstance(error := self.outcome.error, UsageError):
                return _log.error("replication stopped: %s", error, extra=self._fields)
            if isinstance(error, NotReady):
                if awaited != error.cause:
                    _log.info("waiting: %s", error, extra=self._fields)
                awaited = error.cause
                self.stop.wait(_WAIT_SECONDS)
            elif error and not self.stop.is_set():
                _log.warning("trying again in %d s: %s", self._pause, error, extra=self._fields)
                self.stop.wait(self._pause)
                self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self.outcome.error = None
        return None

    def _session(self, again: Callable[[DesiredRows], bool]) -> None:
        """After a failure nothing is kept: the next session starts from the saved progress."""
        self.outcome.error, self._opened_for = None, ""
        try:
            with ExitStack() as stack:
                pace = self.pace()
                pace.require_lease = stack.enter_context(lease(self.folder, self.stop))
                ledger = Ledger(self.folder, self.db)
                ledger.sweep()
                try:
                    wanted = self.wanted()
                    store = stack.enter_context(closing(connect(self.target, pace)))
                    while True:
                        with explaining(self.table.name):
                            self._pass(store, wanted, ledger, pace)
                        if not again(wanted):
                            break
                        wanted = self.wanted()
                except Exception as error:
                    with suppress(OSError, LakefeedError):
                        pace.require_lease()
                        ledger.progress.error = None if isinstance(error, Stopped | NotReady) else str(explained(error))
                        ledger.save()
                    raise
        except Stopped:
            self.outcome.error = LakefeedError("Stopped before it had caught up.", "Run it again to go on from there.")
        except Exception as error:
            _log.debug("replication failed", exc_info=True)
            self.outcome.error = explained(error)
            metrics.FAILURES.labels(*self._labels).inc(not isinstance(error, NotReady))

    def _pass(self, store: Target, wanted: DesiredRows, ledger: Ledger, pace: Pace) -> None:
        started_ms, signature = wanted.opened_ms, wanted.signature
        pace.require_lease()
        self._require_rebuilt(wanted, ledger)
        if signature != self._opened_for:
            self._open(store, wanted, ledger)
            self._opened_for = signature
        requests.accept(ledger, self.db)
        progress = ledger.progress
        counted = [progress.written, progress.deleted]
        before = tuple(counted)

        def report() -> None:
            written, deleted = progress.written - counted[0], progress.deleted - counted[1]
            counted[:] = progress.written, progress.deleted
            self._count(written, deleted, progress.pending, progress.dead_letters)

        whole = signature != progress.signature or self._missed_changes(wanted, progress.stamp)
        if whole or wanted.stamp > progress.stamp or wanted.live.cells:  # Cells expire with no commit.
            progress.signature, progress.error = "" if whole else signature, None
            with closing(TargetDiff(self.db, wanted, ledger, whole)) as work:
                self.done, self.outcome.pending = 0, work.count
                progress.pending = work.count
                Sender(store, wanted, ledger, pace, report).send(work)
            if work.count:
                done = {"written": progress.written - before[0], "deleted": progress.deleted - before[1]}
                level = logging.WARNING if progress.dead_letters else logging.INFO
                _log.log(level, "replicated", extra=self._fields | done | {"dead_letters": progress.dead_letters})
        progress.signature, progress.stamp, progress.generation = signature, wanted.stamp, wanted.generation
        progress.caught_up_ms, progress.pending, progress.error = started_ms, 0, None
        pace.require_lease()
        ledger.save()
        report()
        metrics.CAUGHT_UP.labels(*self._labels).set(started_ms / 1000)
        self._pause = _POLL_SECONDS

    def _open(self, store: Target, wanted: DesiredRows, ledger: Ledger) -> None:
        identity, created = store.open(wanted.layout(ledger.progress.columns), create=True)
        if created or identity != ledger.progress.identity:
            ledger.start_over(identity, created)
        ledger.progress.columns = list(dict.fromkeys([*ledger.progress.columns, *wanted.layout().schema.names]))
        if not has_history(self.table, wanted.live.raw.state, 1 << 62):
            _log.warning("the table has no snapshot yet, so the target lacks its older rows", extra=self._fields)

    def _require_rebuilt(self, wanted: DesiredRows, ledger: Ledger) -> None:
        """While a topic is read anew, the live table lacks rows and holds old ones."""
        merged = wanted.live.merged.state
        if ledger.progress.generation not in ("", wanted.generation) and (
            merged is None or merged.generation != wanted.generation
        ):
            raise NotReady(
                f"{self.table.name} was reset, and its targets stay as they are until its next merge.",
                "Run `lakefeed merge` once ingest has caught up.",
            )
        ledger.progress.generation = wanted.generation

    def _missed_changes(self, wanted: DesiredRows, stamp: int) -> bool:
        """Whether changes from after `stamp` may have expired from raw. None has that the oldest mark lacks."""
        if wanted.stamp == stamp or not any(shard.expired for shard in wanted.live.raw.state.shards.values()):
            return False
        merged = MergedTable(self.lake, self.table.name).state  # read after raw, as it is written before an expiry
        return not (merged and merged.marks) or merged.marks[0].cursor.stamp > stamp

    def _await_change(self, wanted: DesiredRows) -> bool:
        raw, stamp, since = wanted.live.raw, wanted.stamp, time.monotonic()
        while not self.stop.wait(_POLL_SECONDS):
            raw.refresh()
            if raw.state.stamp != stamp or time.monotonic() - since > _REPLAN_SECONDS or requests.waiting(self.folder):
                return True
        return False

    def _count(self, written: int, deleted: int, pending: int, dead_letters: int) -> None:
        outcome = self.outcome
        self.done += max(outcome.pending - pending, 0)
        outcome.written, outcome.deleted = outcome.written + written, outcome.deleted + deleted
        outcome.pending, outcome.dead_letters = pending, dead_letters
        metrics.WRITTEN.labels(*self._labels).inc(written)
        metrics.DELETED.labels(*self._labels).inc(deleted)
        metrics.PENDING.labels(*self._labels).set(pending)
        metrics.DEAD_LETTERS.labels(*self._labels).set(dead_letters)
