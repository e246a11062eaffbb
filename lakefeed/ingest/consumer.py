"""The consumer's loop: fetch on this thread, decode and commit on another."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import duckdb

from lakefeed import clock, metrics, sql
from lakefeed.config import Config, Table
from lakefeed.errors import Conflict, LakefeedError, TableStopped, Unavailable, explained
from lakefeed.ingest.feed import Context, Dropped, Feed
from lakefeed.ingest.fetcher import Fetcher
from lakefeed.ingest.group import Group, group_id
from lakefeed.ingest.schema_topic import schema_topics
from lakefeed.lake.notes import Notes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.sources.kafka import Cluster, Partition
from lakefeed.sources.registry import SchemaRegistry

_log = logging.getLogger(__name__)
_DECODE_BYTES = 4 << 20
_UNDECODED_BYTES = 32 << 20
_QUEUED_JOBS = 4
_SQL_MEMORY = 256 << 20
_DISCOVERY_SECONDS = 5
_LONGEST_BACKOFF = 30
_DRAIN_ATTEMPTS = 5
_DRAIN_PATIENCE = 60  # seconds with no record


@dataclass
class Slot:
    """A table, with or without a working feed."""

    table: Table
    feed: Feed | None = None
    partitions: list[Partition] = field(default_factory=list)
    error: LakefeedError | None = None
    failures: int = 0
    retry_at: float = 0
    events: int = 0
    dead_letters: int = 0


class Ingest:
    def __init__(self, config: Config, tables: list[Table], stop: threading.Event) -> None:
        self.slots = [Slot(table) for table in tables if table.topics]
        self.progress_at = time.monotonic()
        self.ready = False
        self._config, self._stop = config, stop
        self._cluster = Cluster(config.kafka)
        registry = SchemaRegistry(config.schema_registry)
        self._context = Context(config, Store(config.lake), self._cluster, registry, clock.now_ms())
        self._group = Group(self._cluster, group_id(config, tables), self._flush_all)
        self._connection = sql.connect(_SQL_MEMORY, 1, config.merge.temp_dir)
        self._worker = ThreadPoolExecutor(1, "lakefeed-writer")
        self._jobs: deque[Future[None]] = deque()
        self._fetcher: Fetcher | None = None
        self._ends: dict[Partition, int] | None = None
        self._owned: set[Partition] = set()
        self._reported: dict[Partition, int] = {}
        self._closing: Future[None] | None = None
        for slot in self.slots:
            metrics.start_at_zero(slot.table.name)

    def follow(self) -> None:
        """Runs in the consumer group until `stop` is set."""
        interval = self._config.ingest.interval.total_seconds()
        discover_at = copy_at = 0.0
        try:
            while not self._stop.is_set():
                now = time.monotonic()
                if now >= discover_at:
                    self._discover()
                    discover_at = time.monotonic() + _DISCOVERY_SECONDS
                self._group.poll()
                self._own(self._group.partitions)
                self._step()
                for feed in self._feeds():
                    if now - feed.flushed_at >= interval:
                        self._submit(feed.take_commit(backlog=False))
                if now >= copy_at:
                    self._submit(lambda _: self._try_copy_schema_changes())
                    copy_at = now + max(interval, 1)
            self._flush_all()
        finally:
            self._close()

    def drain(self) -> None:
        """Reads every partition up to its present end. A table that fails is left with its `error`."""
        try:
            topics = self._cluster.topics()
            self._own({partition for slot in self.slots for partition in self._cluster.partitions(slot.table, topics)})
            self._ends = ends = self._cluster.ends(self._owned)
            self.ready = True
            self._note_missing_topics()
            moved_at = time.monotonic()
            while not self._stop.is_set():
                if all(self._drained(slot, ends) for slot in self.slots):
                    self._flush_all()
                    if all(self._drained(slot, ends) for slot in self.slots):
                        break
                if self._step():
                    moved_at = time.monotonic()
                elif time.monotonic() - moved_at > _DRAIN_PATIENCE:
                    self._flush_all()
                    raise Unavailable(
                        f"Kafka sent no record for {_DRAIN_PATIENCE} s.", "Check the brokers and try again."
                    )
            self._flush_all()
            self._copy_schema_changes()
        finally:
            self._close()

    def _drained(self, slot: Slot, ends: dict[Partition, int]) -> bool:
        if slot.feed:
            return all(offset >= ends[partition] for partition, offset in slot.feed.next.items())
        return not slot.partitions or self._given_up(slot)

    def _given_up(self, slot: Slot) -> bool:
        lasting = isinstance(slot.error, TableStopped) or slot.failures >= _DRAIN_ATTEMPTS
        return isinstance(slot.error, Dropped) or (self._ends is not None and lasting)

    def _note_missing_topics(self) -> None:
        for slot in self.slots:
            if not slot.partitions:
                if RawTable(self._context.store, slot.table.name).state.offsets:
                    cause = f"The topics of {slot.table.name} no longer exist."
                    self._fail(slot, TableStopped(cause, "Restore them, or `lakefeed drop` the table."))
                else:
                    _log.warning(
                        "no topic yet matches %s", ", ".join(slot.table.topics), extra={"table": slot.table.name}
                    )

    def _step(self) -> bool:
        """Fetches once, and returns whether anything came."""
        self.progress_at = time.monotonic()
        self._reap()
        self._open_feeds()
        self._report()
        feeds = self._feeds()
        if not feeds:
            self._stop.wait(0.1)
            return True
        if self._fetcher is None:
            starts: dict[Partition, int] = {}
            for feed in feeds:
                starts |= {at: min(offset, starts.get(at, offset)) for at, offset in feed.next.items()}
            self._fetcher = Fetcher(self._cluster, starts, self._ends)
        fetched = self._fetcher.fetch()
        for slot in self.slots:
            if feed := slot.feed:
                topics = {topic for topic, _ in slot.partitions}
                if broken := [why for topic, why in fetched.broken.items() if topic is None or topic in topics]:
                    self._submit(feed.take_commit(backlog=True))
                    self._wait()
                    self._fail(slot, feed.failure or Unavailable(f"Kafka: {broken[0]}."))
                    continue
                for topic in topics & fetched.portions.keys():
                    portion = fetched.portions[topic]
                    feed.accept(portion.messages, portion.partitions, portion.offsets, portion.size)
                for partition, offset in fetched.reached.items():
                    feed.reach(partition, offset)
        self._bound_memory()
        return bool(fetched.portions or fetched.reached)

    def _bound_memory(self) -> None:
        feeds = self._feeds()
        crowded = sum(feed.undecoded_bytes for feed in feeds) > _UNDECODED_BYTES
        for feed in feeds:
            if feed.undecoded_bytes > (0 if crowded else _DECODE_BYTES):
                self._submit(feed.take_decoding())
        settled = self._closing is None or self._closing.done()
        if settled and sum(feed.batch_bytes for feed in feeds) > self._config.ingest.batch_size:
            self._closing = self._submit(max(feeds, key=lambda feed: feed.batch_bytes).take_commit(backlog=True))

    def _feeds(self) -> list[Feed]:
        return [slot.feed for slot in self.slots if slot.feed]

    def _own(self, partitions: set[Partition]) -> None:
        if partitions == self._owned:
            return
        self._owned = set(partitions)
        for slot in self.slots:
            own = sorted(partition for partition in partitions if slot.table.reads(partition[0]))
            if own != slot.partitions:
                self._wait()
                self._discard(slot)
                slot.partitions, slot.retry_at = own, 0

    def _open_feeds(self) -> None:
        for slot in self.slots:
            due = slot.partitions and time.monotonic() >= slot.retry_at and not self._given_up(slot)
            if slot.feed is None and due and not self._stop.is_set():
                try:
                    slot.feed = Feed(self._context, slot.table, slot.partitions)
                except Exception as error:
                    _log.debug("cannot open the table", exc_info=True)
                    self._fail(slot, explained(error))
                else:
                    self._drop_fetcher()
                self.progress_at = time.monotonic()

    def _reap(self) -> None:
        for slot in self.slots:
            if slot.feed and slot.feed.failure:
                self._fail(slot, slot.feed.failure)
            elif slot.feed and slot.feed.healthy:
                slot.error, slot.failures = None, 0

    def _fail(self, slot: Slot, error: LakefeedError) -> None:
        self._discard(slot)
        repeated = slot.error is not None and slot.error.cause == error.cause
        slot.error = error
        slot.failures += 1
        slot.retry_at = time.monotonic() + min(0.25 * 2 ** min(slot.failures, 10), _LONGEST_BACKOFF)
        metrics.INGEST_FAILURES.labels(slot.table.name).inc()
        if isinstance(error, TableStopped):
            with suppress(OSError):
                Notes(self._context.store, slot.table.name).record_stop(error)
        if not repeated:
            level = logging.INFO if isinstance(error, Conflict) else logging.WARNING
            outcome = "table stopped" if isinstance(error, TableStopped | Dropped) else "reading again"
            _log.log(level, "%s: %s", outcome, error, extra={"table": slot.table.name})

    def _discard(self, slot: Slot) -> None:
        if slot.feed:
            slot.events += slot.feed.events
            slot.dead_letters += slot.feed.dead_letters
            slot.feed = None
            self._drop_fetcher()

    def _drop_fetcher(self) -> None:
        if self._fetcher:
            self._fetcher.close()
            self._fetcher = None

    def _submit(self, job: Callable[[duckdb.DuckDBPyConnection], None]) -> Future[None]:
        self._wait(_QUEUED_JOBS)
        self._jobs.append(self._worker.submit(job, self._connection))
        return self._jobs[-1]

    def _wait(self, leaving: int = 0) -> None:
        while len(self._jobs) > leaving:
            self._jobs.popleft().result()
            self.progress_at = time.monotonic()

    def _flush_all(self) -> None:
        for feed in self._feeds():
            self._submit(feed.take_commit(backlog=False))
        self._wait()
        self._report()
        self._reap()

    def _report(self) -> None:
        offsets: dict[Partition, int] = {}
        for feed in self._feeds():
            offsets |= {at: min(offset, offsets.get(at, offset)) for at, offset in feed.committed.items()}
        if offsets != self._reported:
            self._group.report(offsets)
            self._reported = offsets

    def _discover(self) -> None:
        try:
            topics = self._cluster.topics()
            self._group.subscribe(sorted(name for name in topics if any(s.table.reads(name) for s in self.slots)))
            ends = self._cluster.ends(partition for partition in self._owned if partition[0] in topics)
        except Unavailable as error:
            _log.log(logging.WARNING if self.ready or not self._reported else logging.DEBUG, "%s", error)
            self.ready = False
            return
        self.ready = True
        for slot in self.slots:
            if slot.feed:
                lag = sum(max(ends.get(at, 0) - offset, 0) for at, offset in slot.feed.committed.items())
                metrics.LAG.labels(slot.table.name).set(lag)
            elif not slot.partitions:
                metrics.LAG.labels(slot.table.name).set(0)

    def _copy_schema_changes(self) -> None:
        self._context.copy_schema_changes({name for feed in self._feeds() for name in schema_topics(feed.raw.state)})

    def _try_copy_schema_changes(self) -> None:
        try:
            self._copy_schema_changes()
        except Exception as error:
            _log.warning("schema changes not copied: %s", explained(error))

    def _close(self) -> None:
        self._worker.shutdown()
        for slot in self.slots:
            self._discard(slot)
        self._group.close()
        self._cluster.close()
        self._connection.close()
