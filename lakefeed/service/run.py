"""The whole service in one process: ingest, with compaction, the nightly merge and the monitor beside it.

What is due is read from the lake, so a process that was down catches up, and replicas skip each other's work.
"""

import logging
import threading
import time
from collections.abc import Callable
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from lakefeed import clock, metrics
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, NotReady, explained
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.notes import Notes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.maintain.upkeep import compact_table
from lakefeed.merge.job import AlreadyPassed, Merger
from lakefeed.table.completeness.readiness import Readiness, has_history

_log = logging.getLogger(__name__)
_FIRST_PAUSE_MS = 2000
_LONGEST_WAIT_MS = 300_000  # for a table that is not ready
_LONGEST_PAUSE_MS = 1_800_000  # after a failure, which may have cost a whole merge
_MONITOR_PAUSE_SECONDS = 30


class PeriodicJob:
    """Does a job for each table when it is due. `job` returns when it is due next, and is retried if it raises."""

    def __init__(
        self, name: str, tables: list[Table], job: Callable[[Table], int], tidy: Callable[[], None] = lambda: None
    ) -> None:
        """`tidy` is called after each round of the tables."""
        self._name, self._tables, self._job, self._tidy = name, tables, job, tidy
        self._due_ms = {table.name: 0 for table in tables}
        self._failures: dict[str, tuple[int, str]] = {}  # how many in a row, and the last one's cause

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.do_due(stop)
            stop.wait(1)

    def do_due(self, stop: threading.Event) -> None:
        for table in self._tables:
            if not stop.is_set() and clock.now_ms() >= self._due_ms[table.name]:
                try:
                    self._due_ms[table.name] = self._job(table)
                    self._failures.pop(table.name, None)
                except Exception as error:
                    _log.debug("%s failed", self._name, exc_info=True)
                    self._put_off(table, explained(error))
        self._tidy()

    def _put_off(self, table: Table, error: LakefeedError) -> None:
        count, cause = self._failures.get(table.name, (0, ""))
        self._failures[table.name] = count + 1, error.cause
        waiting = isinstance(error, NotReady)
        pause_ms = min(_FIRST_PAUSE_MS << min(count, 20), _LONGEST_WAIT_MS if waiting else _LONGEST_PAUSE_MS)
        self._due_ms[table.name] = clock.now_ms() + pause_ms
        if not waiting:
            metrics.JOB_FAILURES.labels(table.name, self._name).inc()
            _log.warning("%s failed: %s", self._name, error, extra={"table": table.name})
        elif error.cause != cause:
            _log.info("%s waits: %s", self._name, error, extra={"table": table.name})


class Service:
    def __init__(self, config: Config, tables: list[Table]) -> None:
        self._config, self._tables, self._store = config, tables, Store(config.lake)
        self._started_ms = clock.now_ms()
        self._threads: list[threading.Thread] = []
        # One serves a whole round: for a table that is not ready, it opens all the others.
        self._readiness = Readiness(config, self._store)
        self.compaction = PeriodicJob("compact", tables, self._compact)
        self.merging = PeriodicJob("merge", tables, self._merge, self._renew_readiness)
        self.polling = PeriodicJob("poll", [table for table in tables if table.cassandra.poll], self._poll)

    def start(self, stop: threading.Event) -> None:
        chores = {"compact": self.compaction.run, "merge": self.merging.run, "poll": self.polling.run}
        for name, work in (chores | {"monitor": self._monitor}).items():
            self._threads.append(threading.Thread(target=work, args=[stop], name=f"lakefeed-{name}", daemon=True))
            self._threads[-1].start()

    def join(self, seconds: float) -> bool:
        """Whether all the work ended in that time."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def _monitor(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                from lakefeed.monitor.runner import run_monitor

                run_monitor(self._config, self._tables, stop)
            except Exception as error:
                _log.warning("monitor failed: %s", explained(error))
            stop.wait(_MONITOR_PAUSE_SECONDS)

    def _poll(self, table: Table) -> int:
        from lakefeed.cassandra.poll import poll_if_due

        return poll_if_due(self._config, self._store, table, self._started_ms)

    def _compact(self, table: Table) -> int:
        interval_ms, now = clock.millis(self._config.compact.interval), clock.now_ms()
        due_ms = RawTable(self._store, table.name).state.compacted_ms + interval_ms
        if now < due_ms < now + 2 * interval_ms:  # One that is due later still was done under a clock that was ahead.
            return min(due_ms, now + interval_ms)
        compact_table(self._config, self._store, table)
        return now + interval_ms

    def _merge(self, table: Table) -> int:
        day = clock.day_of(clock.now_ms(), self._config.timezone) - timedelta(1)
        if clock.now_ms() < self._merge_time(day):
            day -= timedelta(1)
        if self._lacks(table, day):
            outcome = Merger(self._config, self._store, self._readiness).merge(table, day)
            for run in outcome.runs:
                if run.state == "succeeded":
                    _log.info("merged", extra={"table": table.name, "day": run.day, "rows": run.rows})
            if isinstance(outcome.error, AlreadyPassed):
                run = outcome.runs[-1]
                run.state = "skipped"
                run.message = f"{outcome.error.cause} A merge without --date before the nightly one costs that day."
                _log.warning("day not published: %s", run.message, extra={"table": table.name, "day": day})
                Notes(self._store, table.name).record_run(run)
            elif outcome.error:
                raise outcome.error
        return self._merge_time(day + timedelta(1))

    def _renew_readiness(self) -> None:
        self._readiness.close()
        self._readiness = Readiness(self._config, self._store)

    def _merge_time(self, day: date) -> int:
        moment = datetime.combine(day + timedelta(1), self._config.merge.at, ZoneInfo(self._config.timezone))
        return int(moment.timestamp()) * 1000

    def _lacks(self, table: Table, day: date) -> bool:
        notes = Notes(self._store, table.name)
        if notes.dropped_ms() >= self._started_ms:
            return False
        merged, raw = MergedTable(self._store, table.name).state, RawTable(self._store, table.name).state
        if merged and merged.generation == raw.generation and merged.last_day and merged.last_day >= day:
            # A merge that stopped right after publishing still owes the history table and the metastore.
            finished = {run.day for run in notes.runs() if run.state in ("succeeded", "unchanged")}
            return merged.last_day == day and day not in finished
        # A history that begins after the day's end will never give that day.
        began_later = not has_history(table, raw, clock.end_of(day, self._config.timezone))
        return not (began_later and has_history(table, raw, clock.now_ms()))
