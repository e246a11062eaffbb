"""Runs each check and probe when it is due, remembers what they found, and announces it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from typing import NamedTuple, TypeVar

import msgspec

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.connectors import is_relational
from lakefeed.errors import LakefeedError, Unavailable, explained
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.lake.store import Store
from lakefeed.monitor.alerts import announce
from lakefeed.monitor.findings import Finding, without_values
from lakefeed.monitor.memory import (
    MonitorMemory,
    TableMemory,
    read_monitor_memory,
    write_monitor_memory,
    write_table_memory,
)
from lakefeed.monitor.probes import checks
from lakefeed.monitor.probes.connectors import ConnectorCheck
from lakefeed.monitor.probes.kafka_to_lake import probe_kafka
from lakefeed.monitor.probes.round import Interrupted, Round
from lakefeed.monitor.probes.source_to_lake import probe_counts, probe_greatest_id
from lakefeed.monitor.readings import LakeReader, TableReading, read_extents
from lakefeed.monitor.stored_findings import STANDING, standing_findings
from lakefeed.rate_limit import RateLimiter

_log = logging.getLogger(__name__)
_RETRY_SECONDS = 1
_KAFKA_SECONDS = 5
_RECHECK = timedelta(minutes=5)

T = TypeVar("T")


class Check(NamedTuple):
    name: str
    run: Callable[[Round, TableReading], list[Finding]]
    needs_kafka: bool = False
    every: timedelta | None = None  # None: each round


class Monitor:
    """Has `progress_at` and `ready`, for the health endpoints."""

    def __init__(self, config: Config, tables: Sequence[Table], stop: threading.Event) -> None:
        for name in config.monitor.tables:
            config.table(name)
        self.progress_at, self.ready = time.monotonic(), False
        self._config, self._tables, self._stop = config, tables, stop
        self._throttle = RateLimiter(config.monitor.rows_per_second)
        self._cluster = KafkaCluster(config.kafka, _KAFKA_SECONDS) if any(table.topics for table in tables) else None
        self._lake: LakeReader | None = None
        # What could not be saved. Starting from the lake's copy would announce an incident again.
        self._unsaved: dict[str, TableMemory] = {}
        self._memory, self._memory_saved = MonitorMemory(), True

    def follow(self) -> None:
        interval = self._config.monitor.interval.total_seconds()
        while not self._stop.is_set():
            next_at = time.monotonic() + interval
            try:
                self.run_round(deadline=next_at)
            except Exception as error:
                _log.debug("the round failed", exc_info=True)
                _log.warning("the monitor's round failed: %s", explained(error))
            while time.monotonic() < next_at and not self._stop.wait(min(next_at - time.monotonic(), 10)):
                self._progress()

    def run_round(self, deadline: float | None = None) -> list[Finding]:
        """Runs every probe; or with a `deadline` those that are due, as many as start before it."""
        try:
            self._lake = self._lake or LakeReader(Store(self._config.lake))
        except OSError as error:
            return self._conclude({}, {table.name: explained(error) for table in self._tables})
        round = Round(self._config, self._lake, self._throttle, self._stop, self._progress, deadline)
        kafka_error = self._ask_kafka(round)
        read = self._lake.read_all(self._tables)
        failures = {name: error for name, error in read.items() if isinstance(error, LakefeedError)}
        tables = {name: facts for name, facts in read.items() if isinstance(facts, TableReading)}
        stored = {name: msgspec.json.encode(facts.memory) for name, facts in tables.items()}
        for name in self._config.tables.keys() - read.keys():  # they show how far a connector has come
            with suppress(LakefeedError, OSError):
                self._lake.raw_state(name)
        with suppress(Interrupted):
            self._check_all(round, list(tables.values()), kafka_error)
        for name, facts in tables.items():
            try:
                if msgspec.json.encode(facts.memory) != stored[name]:
                    write_table_memory(self._lake.store, name, facts.memory)
            except OSError as error:
                self._unsaved[name], failures[name] = facts.memory, explained(error)
        self.ready = True
        return self._conclude(tables, failures)

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()

    def _progress(self) -> None:
        self.progress_at = time.monotonic()

    def _ask_kafka(self, round: Round) -> LakefeedError | None:
        def ask(cluster: KafkaCluster) -> None:
            topics = cluster.topics()
            round.extents, round.topics, round.cluster = read_extents(cluster, self._tables, topics), topics, cluster

        try:
            if cluster := self._cluster:
                self._twice(lambda: ask(cluster))
        except Unavailable as error:
            return error
        finally:
            round.started_ms = clock.now_ms()
        return None

    def _twice(self, attempt: Callable[[], T]) -> T:
        """A leader's election or a dropped connection is no outage."""
        try:
            return attempt()
        except (Unavailable, OSError):
            if self._stop.wait(_RETRY_SECONDS):
                raise
            return attempt()

    def _check_all(self, round: Round, tables: list[TableReading], kafka_error: LakefeedError | None) -> None:
        connectors, due = ConnectorCheck(round), []
        for facts in tables:
            memory = facts.memory = _carried_over(self._unsaved.pop(facts.table.name, facts.memory), facts, round)
            wanted = list(self._checks(facts, connectors))
            names = {"kafka", *(name for check in wanted for name in (check.name, _failure_of(check)))}
            memory.findings = {name: found for name, found in memory.findings.items() if name in names}
            silent = [_kafka_down(facts.table, kafka_error)] if kafka_error and facts.table.topics else []
            _remember(memory, "kafka", silent)
            checks.take_sample(round, facts)
            for check in (check for check in wanted if round.cluster or not check.needs_kafka):
                if check.every is None:
                    self._run(round, facts, check)
                    continue
                due_ms = memory.ran_ms.get(check.name, 0) + clock.millis(_pause(check, check.every, memory))
                # Without the slack, a probe would miss its round by a moment and wait for the next.
                if (
                    round.deadline is None
                    or due_ms <= round.started_ms + clock.millis(self._config.monitor.interval) / 2
                ):
                    due.append((due_ms, facts, check))
        for number, (_, facts, check) in enumerate(sorted(due, key=lambda entry: entry[0])):
            if number and round.is_over:
                break
            self._run(round, facts, check)
            if (facts.table.name, check.name) not in round.unfinished:
                facts.memory.ran_ms[check.name] = round.started_ms

    def _checks(self, facts: TableReading, connectors: ConnectorCheck) -> Iterator[Check]:
        table, settings = facts.table, self._config.monitor
        every = [Check(STANDING, lambda _, facts: standing_findings(facts))]
        if table.topics:
            every += [
                Check("freshness", checks.check_freshness, needs_kafka=True),
                Check("connector", connectors, needs_kafka=True),
            ]
        if table.cassandra.poll:
            every.append(Check("poll", checks.check_polls))
        if table.topics or table.cassandra.poll:
            every += [Check("merge", checks.check_merge), Check("compaction", checks.check_compaction)]
        if table.topics:
            probes = [Check("kafka_to_lake", probe_kafka, True, settings.kafka_to_lake)]
            if is_relational(table):
                counts = settings.shard_counts if len(facts.raw.shards) > 1 else settings.counts
                probes += [
                    Check("source_to_lake", probe_greatest_id, True, settings.source_to_lake),
                    Check("counts", probe_counts, True, counts),
                ]
            every += (probe for probe in probes if probe.every is not None)
        every.append(Check("max_age", checks.check_age))
        return (check for check in every if check.name not in settings.watch(table.name).skip)

    def _run(self, round: Round, facts: TableReading, check: Check) -> None:
        """A check that fails leaves its earlier findings open."""
        round.pay(0)
        try:
            _remember(facts.memory, check.name, self._twice(lambda: check.run(round, facts)))
            _remember(facts.memory, _failure_of(check), [])
        except Exception as error:
            round.pay(0)
            _log.debug("%s failed", check.name, exc_info=True)
            failure = explained(error)
            if _failure_of(check) not in facts.memory.findings:
                _log.warning("%s cannot run: %s", check.name, failure, extra={"table": facts.table.name})
            fix = failure.fix or "See the monitor's log."
            cause = without_values(failure.cause)
            finding = Finding(facts.table.name, check.name, "failed", "A probe cannot run", cause, fix, "probes")
            _remember(facts.memory, _failure_of(check), [finding])

    def _conclude(self, tables: dict[str, TableReading], failures: dict[str, LakefeedError]) -> list[Finding]:
        findings = [finding for facts in tables.values() for finding in facts.memory.open_findings]
        findings += (_lake_down(name, error) for name, error in failures.items())
        if self._lake and self._memory_saved:
            with suppress(LakefeedError, OSError):
                self._memory = read_monitor_memory(self._lake.store)
        unseen = self._config.tables.keys() - tables.keys()
        announce(self._config.monitor.webhooks, self._memory.announced, findings, unseen)
        self._memory.checked_ms, self._memory_saved = clock.now_ms(), False
        if self._lake:
            with suppress(OSError):
                write_monitor_memory(self._lake.store, self._memory)
                self._memory_saved = True
        return findings


def run_monitor(config: Config, tables: Sequence[Table], stop: threading.Event) -> None:
    """Until `stop` is set."""
    with closing(Monitor(config, tables, stop)) as monitor:
        monitor.follow()


def _carried_over(memory: TableMemory, facts: TableReading, round: Round) -> TableMemory:
    """After a reset, what was noted of the rows no longer holds."""
    if memory.generation not in ("", facts.raw.generation):
        memory = TableMemory(memory.first_seen_ms, samples=memory.samples)
    memory.first_seen_ms, memory.generation = memory.first_seen_ms or round.started_ms, facts.raw.generation
    memory.filled_ms = memory.filled_ms or (round.started_ms if facts.raw.shards else 0)
    return memory


def _pause(check: Check, every: timedelta, memory: TableMemory) -> timedelta:
    """What mends itself is looked at again sooner, so that its alert does not outlast it by much."""
    late = any(finding.kind == "late" for finding in memory.findings.get(check.name, ()))
    return min(every, _RECHECK) if late or _failure_of(check) in memory.findings else every


def _failure_of(check: Check) -> str:
    return f"{check.name} failed"


def _remember(memory: TableMemory, check: str, findings: list[Finding]) -> None:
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
    return Finding(table.name, "kafka", "failed", "Kafka does not answer", error.cause, error.fix, "kafka")


def _lake_down(table: str, error: LakefeedError) -> Finding:
    fix = error.fix or "Check the lake's storage, its free space and the credentials."
    return Finding(
        table, "lake", "failed", "The lake cannot be used", error.cause, fix, "lake", since_ms=clock.now_ms()
    )
