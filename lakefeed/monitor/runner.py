"""Runs each check and probe when it is due, remembers what they found, and announces it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple, TypeVar

import msgspec

from lakefeed import clock, retry
from lakefeed.config import Config, Table
from lakefeed.connectors import is_relational
from lakefeed.errors import LakefeedError, NotReady, TableStopped, Unavailable, explained
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.connect import list_connectors
from lakefeed.kafka.login import LoginRefused
from lakefeed.lake.store import Store
from lakefeed.monitor.alerts import announce, announce_heals
from lakefeed.monitor.causes import without_consequences
from lakefeed.monitor.findings import Finding, cannot_run
from lakefeed.monitor.memory import (
    MonitorMemory,
    TableMemory,
    catch_up_with_erasure,
    read_monitor_memory,
    write_monitor_memory,
    write_table_memory,
)
from lakefeed.monitor.probes import checks
from lakefeed.monitor.probes.connectors import ConnectorCheck
from lakefeed.monitor.probes.kafka_to_lake import probe_kafka
from lakefeed.monitor.probes.round import Interrupted, Round
from lakefeed.monitor.probes.source_to_lake import probe_counts, probe_greatest_id
from lakefeed.monitor.readings import LakeReader, TableReading, read_offset_ranges
from lakefeed.monitor.stored_findings import STORED, stored_findings
from lakefeed.monitor.verifier import Verifier
from lakefeed.rate_limit import RateLimiter

_log = logging.getLogger(__name__)
_HEARTBEAT_SECONDS = 10  # between rounds, for the health check
_RECHECK = timedelta(minutes=5)

T = TypeVar("T")


class Check(NamedTuple):
    name: str
    run: Callable[[Round, TableReading], list[Finding]]
    needs_kafka: bool = False
    every: timedelta | None = None  # None: each round


class Monitor:
    """Watches some tables, a round at a time. `progress_at` and `ready` are for the health endpoints."""

    def __init__(
        self,
        config: Config,
        tables: Sequence[Table],
        stop: threading.Event,
        kafka_timeout: float = 5,
        rate_limiter: RateLimiter | None = None,
    ) -> None:
        for name in config.monitor.tables:
            config.table(name)
        self.progress_at, self.ready = time.monotonic(), False
        self.findings: list[Finding] = []  # those that were open after the last round
        self._next_round_at = time.monotonic()
        self._config, self._tables, self._stop = config, tables, stop
        self.rate_limiter = rate_limiter or RateLimiter(config.monitor.rows_per_second)
        self._verifier = Verifier(config, self.rate_limiter, stop)
        self._cluster = KafkaCluster(config.kafka, kafka_timeout) if any(table.topics for table in tables) else None
        self._lake: LakeReader | None = None
        # Notes that could not be written. The next round uses them, as the lake's older copy would repeat an alert.
        self._unsaved: dict[str, TableMemory] = {}
        self._memory, self._memory_saved = MonitorMemory(), True

    def run_if_due(self) -> float:
        """The monitor as a job of the scheduler. Returns the seconds until it should be called again."""
        self._progress()
        if time.monotonic() >= self._next_round_at:
            self._next_round_at = time.monotonic() + self._config.monitor.interval.total_seconds()
            try:
                self.run_round(deadline=self._next_round_at)
            except Exception as error:
                _log.debug("the round failed", exc_info=True)
                _log.warning("the monitor's round failed: %s", explained(error))
        return min(max(self._next_round_at - time.monotonic(), 0), self._verifier.start_due(), _HEARTBEAT_SECONDS)

    def run_round(self, deadline: float | None = None) -> list[Finding]:
        """Runs every probe, and then the verifies that are due.

        With a `deadline`, it runs only the probes that are due and can start before it, and no verify.
        """
        findings = self._probe(deadline)
        if deadline is None and self._verifier.run_due() and not self._stop.is_set():
            findings = self._probe(deadline=time.monotonic())  # to announce what they found
        return findings

    def close(self) -> None:
        self._verifier.close()
        if self._cluster:
            self._cluster.close()

    def _probe(self, deadline: float | None) -> list[Finding]:
        try:
            self._lake = self._lake or LakeReader(Store(self._config.lake))
        except OSError as error:
            return self._conclude({}, {table.name: explained(error) for table in self._tables})
        round = Round(self._config, self._lake, self.rate_limiter, self._stop, self._progress, deadline)
        kafka_error = self._ask_kafka(round)
        read = self._lake.read_all(self._tables)
        failures = {name: error for name, error in read.items() if isinstance(error, LakefeedError)}
        tables = {name: reading for name, reading in read.items() if isinstance(reading, TableReading)}
        stored = {name: msgspec.json.encode(reading.memory) for name, reading in tables.items()}
        for name in self._config.tables.keys() - read.keys():  # Other tables show how far a connector has come.
            with suppress(LakefeedError, OSError):
                self._lake.raw_state(name)
        with suppress(Interrupted):
            self._check_all(round, list(tables.values()), kafka_error)
        for name, reading in tables.items():
            try:
                if msgspec.json.encode(reading.memory) == stored[name]:
                    continue
                if catch_up_with_erasure(self._lake.store, name, reading.memory):
                    write_table_memory(self._lake.store, name, reading.memory)
                else:
                    self._unsaved[name] = reading.memory
            except OSError as error:
                self._unsaved[name], failures[name] = reading.memory, explained(error)
        self.ready = True
        self._verifier.plan(tables.values())
        return self._conclude(tables, failures)

    def _progress(self) -> None:
        self.progress_at = time.monotonic()

    def _ask_kafka(self, round: Round) -> LakefeedError | None:
        def ask(cluster: KafkaCluster) -> None:
            topics = cluster.topics()
            round.offset_ranges, round.topics, round.cluster = (
                read_offset_ranges(cluster, self._tables, topics),
                topics,
                cluster,
            )

        try:
            if cluster := self._cluster:
                self._twice(lambda: ask(cluster))
        except Unavailable as error:
            return error
        finally:
            round.started_ms = clock.now_ms()
        return None

    def _ask_connect(self, round: Round) -> None:
        try:
            round.connectors = list_connectors(self._config.connect.url) if self._config.connect else []
        except LakefeedError as error:
            round.connect_error = error

    def _twice(self, attempt: Callable[[], T]) -> T:
        """A leader's election or a dropped connection is no outage."""
        return retry.retried(attempt, self._stop, policy=retry.MONITOR_PROBE)

    def _check_all(self, round: Round, tables: list[TableReading], kafka_error: LakefeedError | None) -> None:
        self._ask_connect(round)
        connectors, due = ConnectorCheck(round), []
        for reading in tables:
            memory = reading.memory = _carried_over(
                self._unsaved.pop(reading.table.name, reading.memory), reading, round
            )
            is_scheduled = self._verifier.schedule.includes(reading.table)
            memory.verify_scheduled_ms = (memory.verify_scheduled_ms or round.started_ms) if is_scheduled else 0
            memory.live_since_ms = (memory.live_since_ms or round.started_ms) if reading.table.live else 0
            wanted = list(self._checks(reading, connectors))
            names = {"kafka", *(name for check in wanted for name in (check.name, _failure_of(check)))}
            memory.findings = {name: found for name, found in memory.findings.items() if name in names}
            silent = [_kafka_down(reading.table, kafka_error)] if kafka_error and reading.table.topics else []
            _remember(memory, "kafka", silent)
            checks.take_sample(round, reading)
            for check in (check for check in wanted if round.cluster or not check.needs_kafka):
                if check.every is None:
                    self._run(round, reading, check)
                    continue
                due_ms = memory.ran_ms.get(check.name, 0) + clock.millis(_pause(check, check.every, memory))
                # Without the slack, a probe would miss its round by a moment and wait for the next.
                if (
                    round.deadline is None
                    or due_ms <= round.started_ms + clock.millis(self._config.monitor.interval) / 2
                ):
                    due.append((due_ms, reading, check))
        for number, (_, reading, check) in enumerate(sorted(due, key=lambda entry: entry[0])):
            if number and round.is_over:
                break
            self._run(round, reading, check)
            if (reading.table.name, check.name) not in round.unfinished:
                reading.memory.ran_ms[check.name] = round.started_ms

    def _checks(self, reading: TableReading, connectors: ConnectorCheck) -> Iterator[Check]:
        table, settings = reading.table, self._config.monitor
        every = [Check(STORED, lambda _, reading: stored_findings(reading))]
        if table.topics:
            every += [
                Check("freshness", checks.check_freshness, needs_kafka=True),
                Check("connector", connectors, needs_kafka=True),
            ]
        if table.live:
            every.append(Check("live", checks.check_live))
        if table.poll:
            every.append(Check("poll", checks.check_polls))
        if table.topics or table.poll:
            every += [Check("merge", checks.check_merge), Check("compaction", checks.check_compaction)]
        if table.topics:
            probes = [Check("kafka_to_lake", probe_kafka, True, settings.kafka_to_lake)]
            if is_relational(table):
                counts = settings.shard_counts if len(reading.raw.shards) > 1 else settings.counts
                probes += [
                    Check("source_to_lake", probe_greatest_id, True, settings.source_to_lake),
                    Check("counts", probe_counts, True, counts),
                ]
            every += (probe for probe in probes if probe.every is not None)
        if self._verifier.schedule.includes(table):
            every.append(Check("verify", self._verifier.check))
        every.append(Check("max_age", checks.check_age))
        return (check for check in every if check.name not in settings.watch(table.name).skip)

    def _run(self, round: Round, reading: TableReading, check: Check) -> None:
        """A check that fails leaves its earlier findings open."""
        round.continue_unless_stopped()
        try:
            _remember(reading.memory, check.name, self._twice(lambda: _findings_of(check, round, reading)))
            _remember(reading.memory, _failure_of(check), [])
        except Exception as error:
            round.continue_unless_stopped()
            _log.debug("%s failed", check.name, exc_info=True)
            failure = explained(error)
            if _failure_of(check) not in reading.memory.findings:
                _log.warning("%s cannot run: %s", check.name, failure, extra={"table": reading.table.name})
            is_stop = isinstance(failure, TableStopped | NotReady)
            finding = cannot_run(reading.table.name, check.name, failure.cause, failure.fix, is_stop=is_stop)
            _remember(reading.memory, _failure_of(check), [finding])

    def _conclude(self, tables: dict[str, TableReading], failures: dict[str, LakefeedError]) -> list[Finding]:
        """Ends a round: announces its findings and saves what was announced."""
        findings = [
            found for reading in tables.values() for found in without_consequences(reading.memory.open_findings)
        ]
        findings += (_lake_down(name, error) for name, error in failures.items())
        if self._lake and self._memory_saved:
            with suppress(LakefeedError, OSError):
                self._memory = read_monitor_memory(self._lake.store)
        unseen = self._config.tables.keys() - tables.keys()
        announce(self._config.monitor.webhooks, self._memory.announced, findings, unseen)
        heals = [entry for reading in tables.values() for entry in reading.heals]
        announce_heals(self._config.monitor.webhooks, self._memory.heals_told_ms, heals)
        self._memory.checked_ms, self._memory_saved = clock.now_ms(), False
        if self._lake:
            with suppress(OSError):
                write_monitor_memory(self._lake.store, self._memory)
                self._memory_saved = True
        self.findings = findings
        return findings


def _findings_of(check: Check, round: Round, reading: TableReading) -> list[Finding]:
    """A probe would take a row that is being erased for lost, so its earlier findings stand until that has ended."""
    if check.every is None:
        return check.run(round, reading)
    store, name, memory = round.lake.store, reading.table.name, reading.memory
    if catch_up_with_erasure(store, name, memory):
        erasure, found = memory.erasure, check.run(round, reading)
        if catch_up_with_erasure(store, name, memory) and memory.erasure == erasure:
            return found
    return memory.findings.get(check.name, [])


def _carried_over(memory: TableMemory, reading: TableReading, round: Round) -> TableMemory:
    """After a reset, what was noted of the rows no longer holds."""
    if memory.generation not in ("", reading.raw.generation):
        memory = TableMemory(memory.first_seen_ms, samples=memory.samples)
    memory.first_seen_ms, memory.generation = memory.first_seen_ms or round.started_ms, reading.raw.generation
    memory.filled_ms = memory.filled_ms or (round.started_ms if reading.raw.shards else 0)
    return memory


def _pause(check: Check, every: timedelta, memory: TableMemory) -> timedelta:
    """A probe that failed or found late rows runs again sooner, so that its alert clears promptly."""
    late = any(finding.kind == "late" for finding in memory.findings.get(check.name, ()))
    return min(every, _RECHECK) if late or _failure_of(check) in memory.findings else every


def _failure_of(check: Check) -> str:
    """The name under which the finding that a check cannot run is kept."""
    return f"{check.name} failed"


def _remember(memory: TableMemory, check: str, findings: list[Finding]) -> None:
    """Replaces a check's findings, and logs those that are new or have cleared."""
    before = {(old.incident, old.shard): old for old in memory.findings.get(check, ())}
    for finding in findings:
        if old := before.pop((finding.incident, finding.shard), None):
            finding.since_ms = old.since_ms
        else:
            finding.since_ms = finding.since_ms or clock.now_ms()
            _log.warning("%s: %s %s", finding.kind, finding.cause, finding.fix, extra=_fields(finding))
    for old in before.values():
        _log.info("cleared: %s", old.title, extra=_fields(old))
    if findings:
        memory.findings[check] = findings
    else:
        memory.findings.pop(check, None)


def _fields(finding: Finding) -> dict[str, str]:
    return {"table": finding.table, "probe": finding.probe}


def _kafka_down(table: Table, error: LakefeedError) -> Finding:
    title = "The login to Kafka fails" if isinstance(error, LoginRefused) else "Kafka does not answer"
    return Finding(table.name, "kafka", "failed", title, error.cause, error.fix, "kafka")


def _lake_down(table: str, error: LakefeedError) -> Finding:
    fix = error.fix or "Check the lake's storage, its free space and the credentials."
    return Finding(
        table, "lake", "failed", "The lake cannot be used", error.cause, fix, "lake", since_ms=clock.now_ms()
    )
