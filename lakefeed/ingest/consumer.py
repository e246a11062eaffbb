"""The consumer's loop: fetch on this thread, decode and commit on others.

One consumer serves all tables. Each table has a `TableRunner`, and while the table works that has a `Feed`, which
collects its records into a batch. `WorkerThreads` run the feeds' jobs.
"""

import logging
import threading
import time
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass

from lakefeed import clock, metrics, retry
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, TableStopped, Unavailable, explained
from lakefeed.ingest.feed import Dropped, Feed, IngestContext
from lakefeed.ingest.schema_topic import schema_topics
from lakefeed.ingest.source_copier import SourceCopier
from lakefeed.ingest.table_runner import TableRunner
from lakefeed.ingest.worker_process import WorkerProcess
from lakefeed.ingest.workers import WorkerThreads
from lakefeed.kafka.cluster import KafkaCluster, Partition
from lakefeed.kafka.fetcher import Fetched, Fetcher
from lakefeed.kafka.group import ConsumerGroup, group_id
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.kafka.topic_watcher import TopicWatcher
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store

_log = logging.getLogger(__name__)
_SLOW_FAILURE_SECONDS = 5
_DRAIN_SILENCE_SECONDS = 60  # A drain fails after so long with no record.


@dataclass(frozen=True, kw_only=True)
class IngestLimits:
    """Tuning that the config does not offer."""

    decode_bytes: int = 24 << 20  # A table's records are decoded at this size. Each call costs as much as 3 MB of them.
    undecoded_bytes: int = 32 << 20  # All tables' records are decoded once they have this size together.
    # With so many records left to read, a worker process saves more than its start costs. It ends at a hundredth.
    worker_backlog: int = 500_000


class Ingest:
    """Reads the tables' topics into their raw tables. Call `follow` or `drain`, once."""

    def __init__(
        self, config: Config, tables: list[Table], stop: threading.Event, limits: IngestLimits | None = None
    ) -> None:
        self.runners = [TableRunner(table) for table in tables if table.topics]
        self.progress_at = time.monotonic()  # when the loop last moved, for the liveness check
        self.ready = False  # for the readiness check
        self.backlog = 0  # about how many records `follow` has yet to fetch
        self._runner_of = {runner.table.name: runner for runner in self.runners}
        self._worker_process = WorkerProcess()
        self._config, self._stop, self._limits = config, stop, limits or IngestLimits()
        self._cluster = KafkaCluster(config.kafka)
        registry = SchemaRegistry(config.schema_registry)
        store = Store(config.lake)
        self._context = IngestContext(
            config=config,
            store=store,
            cluster=self._cluster,
            registry=registry,
            started_ms=clock.now_ms(),
            source_copier=SourceCopier(store),
            worker_process=self._worker_process,
        )
        store.require_conditional_writes()
        self._group = ConsumerGroup(self._cluster, group_id(config, tables), self._commit_all)
        self._threads = WorkerThreads(config, self._note_progress)
        self._fetcher: Fetcher | None = None
        self._drain_ends: dict[Partition, int] | None = None
        self._known_ends: dict[Partition, int] = {}  # the drain's, or the watcher's latest
        self._owned: set[Partition] = set()
        self._reported_offsets: dict[Partition, int] = {}
        self._topics: dict[str, list[int]] | None = None
        self._batch_being_closed: Future[None] | None = None
        for runner in self.runners:
            metrics.start_at_zero(runner.table.name)

    def progress(self) -> dict[str, int]:
        """The events committed so far, by table. Any thread may ask."""
        return {runner.table.name: runner.events + getattr(runner.feed, "events", 0) for runner in self.runners}

    def is_read_elsewhere(self, table: Table) -> bool:
        """True if the group has given this replica partitions, but none of the table's. Any thread may ask."""
        runner = self._runner_of.get(table.name)
        return bool(runner and runner.has_topic and self._owned and not runner.partitions)

    def follow(self) -> None:
        """Runs in the consumer group until `stop` is set."""
        try:
            with closing(TopicWatcher(self._config.kafka)) as watcher:
                self._follow(watcher)
                self.ready = False
                self._commit_all()
        finally:
            self._close()

    def _follow(self, watcher: TopicWatcher) -> None:
        interval = self._config.ingest.interval.total_seconds()
        next_copy_at = next_look_at = 0.0
        while not self._stop.is_set():
            now = time.monotonic()
            if now >= next_look_at:
                self._apply_watcher(watcher)
                next_look_at = now + (1 if self.ready else 0)
            self._group.poll()
            self._assign(self._group.partitions)
            self._step()
            for feed in self._feeds():
                if now - feed.committed_at >= interval:
                    self._threads.run(feed.commit_job(backlog=False))
            if now >= next_copy_at and self._feeds() and watcher.reachable:
                self._threads.run(lambda _: self._try_copy_schema_changes())
                self._reported_offsets = {}  # the last report may have been lost in a rebalance
                next_copy_at = now + max(interval, 1)

    def drain(self) -> None:
        """Reads every partition up to its present end. A table that fails is left with its `error`."""
        try:
            topics = self._cluster.topics()
            self._assign(
                {partition for runner in self.runners for partition in self._cluster.partitions(runner.table, topics)}
            )
            self._drain_ends = self._known_ends = ends = self._cluster.ends(self._owned)
            self.ready = True
            self._note_missing_topics(topics)
            moved_at = time.monotonic()
            while not self._stop.is_set():
                if all(self._is_drained(runner, ends) for runner in self.runners):
                    self._commit_all()
                    if all(self._is_drained(runner, ends) for runner in self.runners):
                        break
                if self._step():
                    moved_at = time.monotonic()
                elif time.monotonic() - moved_at > _DRAIN_SILENCE_SECONDS:
                    self._commit_all()
                    raise Unavailable(
                        f"Kafka sent no record for {_DRAIN_SILENCE_SECONDS} s.", "Check the brokers and try again."
                    )
            self._commit_all()
            self.copy_schema_changes()
            self._context.source_copier.finish(runner.table for runner in self.runners)
            if self._stop.is_set() and not all(self._is_drained(runner, ends) for runner in self.runners):
                raise LakefeedError("Stopped before the end offsets; what was read is committed.", "Run it again.")
        finally:
            self._close()

    def _is_drained(self, runner: TableRunner, ends: dict[Partition, int]) -> bool:
        if runner.feed:
            return all(offset >= ends[partition] for partition, offset in runner.feed.next_offsets.items())
        return not runner.partitions or self._is_given_up(runner)

    def _is_given_up(self, runner: TableRunner) -> bool:
        lasting = retry.for_ingest(runner.error).is_exhausted(runner.failures)
        return isinstance(runner.error, Dropped) or (self._drain_ends is not None and lasting)

    def _note_missing_topics(self, topics: dict[str, list[int]]) -> None:
        """A table may wait for its first topic, but it stops if the topics that it has read are gone."""
        awaited = []
        for runner in self.runners:
            had_topic, runner.has_topic = runner.has_topic, any(map(runner.table.reads, topics))
            if runner.has_topic and not had_topic:
                runner.forget_failures()
            elif had_topic and not runner.has_topic:
                self._threads.finish()
                try:
                    state = RawTable(self._context.store, runner.table.name).state
                    if not all(map(state.is_retired, state.offsets)):
                        cause = f"The topics of {runner.table.name} no longer exist."
                        raise TableStopped(
                            cause, "Restore them, `lakefeed retire` their shards, or `lakefeed drop` the table."
                        )
                except Exception as error:
                    self._fail(runner, explained(error))
                else:
                    awaited.append(runner.table)
        if awaited:
            names = ", ".join(topic for table in awaited for topic in table.topics)
            _log.warning("no topic yet matches %s", names, extra={"table": ",".join(table.name for table in awaited)})

    def _step(self) -> bool:
        """Fetches once, and returns whether anything came."""
        self.progress_at = time.monotonic()
        self._collect_outcomes()
        self._open_feeds()
        self._report_offsets()
        feeds = self._feeds()
        if not feeds:
            self._stop.wait(0.1)
            return True
        try:
            self._fetcher = self._fetcher or self._new_fetcher(feeds)
        except Unavailable as error:  # no credentials for the new client
            self._commit_all()
            for runner in self.runners:
                if runner.feed:
                    self._fail(runner, error)
            return False
        fetched = self._fetcher.fetch()
        for runner in self.runners:
            if runner.feed:
                self._deliver(fetched, runner, runner.feed)
        self._bound_memory()
        return bool(fetched.portions or fetched.reached)

    def _deliver(self, fetched: Fetched, runner: TableRunner, feed: Feed) -> None:
        topics = {topic for topic, _ in runner.partitions}
        if errors := [error for topic, error in fetched.broken.items() if topic is None or topic in topics]:
            self._threads.run(feed.commit_job(backlog=True))  # What came before the error is sound.
            self._threads.finish()
            self._fail(runner, feed.failure or Unavailable(f"Kafka: {errors[0]}."))
            return
        for topic in topics & fetched.portions.keys():
            portion = fetched.portions[topic]
            feed.accept(portion.records, portion.size)
        for partition, last_read in fetched.last_read.items():
            feed.note_last_read(partition, last_read)
        for partition, offset in fetched.reached.items():
            feed.skip_to(partition, offset)

    def _new_fetcher(self, feeds: list[Feed]) -> Fetcher:
        """It reads each partition from the position of the table that is furthest behind."""
        starts: dict[Partition, int] = {}
        slowest: dict[Partition, Feed] = {}
        for feed in feeds:
            for partition, offset in feed.next_offsets.items():
                if offset <= starts.get(partition, offset):
                    starts[partition], slowest[partition] = offset, feed
        last_read = {at: feed.last_read[at] for at, feed in slowest.items() if at in feed.last_read}
        return Fetcher(self._cluster, starts, self._drain_ends, last_read)

    def _bound_memory(self) -> None:
        """Decodes the records that have piled up, and commits the largest batches once they pass `batch_size`."""
        feeds = self._feeds()
        crowded = sum(feed.undecoded_bytes for feed in feeds) > self._limits.undecoded_bytes
        due = [feed for feed in feeds if feed.undecoded_bytes > (0 if crowded else self._limits.decode_bytes)]
        if due and self._backlog() >= self._limits.worker_backlog:
            self._worker_process.start()
        for feed in due:
            self._threads.decode(feed.decode_job())
        limit, sizes = self._config.ingest.batch_size, {feed: feed.batch_bytes for feed in feeds}
        if (self._batch_being_closed is None or self._batch_being_closed.done()) and sum(sizes.values()) > limit:
            while sum(sizes.values()) > limit // 2:  # With many tables, one batch frees too little.
                largest = max(sizes, key=sizes.__getitem__)
                self._batch_being_closed = self._threads.commit_in_background(
                    *largest.close_and_commit_jobs(backlog=True)
                )
                del sizes[largest]

    def _backlog(self) -> int:
        """About how many records are still to be fetched."""
        offsets = (item for feed in self._feeds() for item in feed.next_offsets.items())
        return sum(max(self._known_ends.get(partition, 0) - offset, 0) for partition, offset in offsets)

    def _feeds(self) -> list[Feed]:
        return [runner.feed for runner in self.runners if runner.feed]

    def _assign(self, partitions: set[Partition]) -> None:
        """A table whose partitions change loses its feed, and starts again from its stored offsets."""
        if partitions == self._owned:
            return
        self._owned = set(partitions)
        for runner in self.runners:
            own = sorted(partition for partition in partitions if runner.table.reads(partition[0]))
            if own != runner.partitions:
                self._threads.finish()
                self._discard(runner)
                runner.partitions, runner.retry_at = own, 0
                if runner.has_topic and not own:
                    runner.forget_failures()

    def _open_feeds(self) -> None:
        for runner in self.runners:
            lacks_feed = runner.feed is None and runner.partitions and runner.has_topic
            is_due = time.monotonic() >= runner.retry_at and not self._is_given_up(runner)
            if lacks_feed and is_due and not self._stop.is_set():
                began = time.monotonic()
                try:
                    runner.feed = Feed(self._context, runner.table, runner.partitions)
                except Exception as error:
                    _log.debug("cannot open the table", exc_info=True)
                    self._fail(runner, explained(error))
                    self._put_off_retries(time.monotonic() - began)
                else:
                    self._drop_fetcher()
                self.progress_at = time.monotonic()

    def _put_off_retries(self, wasted: float) -> None:
        """An attempt that times out blocks this thread, so the tables that work get their turn before the next."""
        if wasted > _SLOW_FAILURE_SECONDS and self._feeds():
            for runner in self.runners:
                if runner.failures:
                    runner.retry_at = max(runner.retry_at, time.monotonic() + 2 * wasted)

    def _collect_outcomes(self) -> None:
        """Notes the failures and the recoveries that the worker threads left in the feeds."""
        for runner in self.runners:
            if runner.feed and runner.feed.failure:
                self._fail(runner, runner.feed.failure)
            elif runner.feed and runner.feed.healthy:
                runner.forget_failures()

    def _fail(self, runner: TableRunner, error: LakefeedError) -> None:
        self._discard(runner)
        # A drain's report has its failures. Its log only shows, once, why it is taking longer.
        others_retry = any(other.error and not isinstance(other.error, TableStopped) for other in self.runners)
        is_first_retry = not isinstance(error, TableStopped) and not others_retry
        runner.fail(error, self._context.store, logs=self._drain_ends is None or is_first_retry)

    def _discard(self, runner: TableRunner) -> None:
        if runner.feed:
            runner.discard_feed()
            self._drop_fetcher()

    def _drop_fetcher(self) -> None:
        if self._fetcher:
            self._fetcher.close()
            self._fetcher = None

    def _note_progress(self) -> None:
        self.progress_at = time.monotonic()

    def _commit_all(self) -> None:
        for feed in self._feeds():
            self._threads.run(feed.commit_job(backlog=False))
        self._threads.finish()
        self._report_offsets()
        self._collect_outcomes()

    def _report_offsets(self) -> None:
        """Tells the consumer group, for lag tools. A partition that several tables read counts by the slowest."""
        offsets: dict[Partition, int] = {}
        for feed in self._feeds():
            offsets |= {at: min(offset, offsets.get(at, offset)) for at, offset in feed.committed.items()}
        if offsets != self._reported_offsets:
            self._group.report(offsets)
            self._reported_offsets = offsets

    def _apply_watcher(self, watcher: TopicWatcher) -> None:
        """Takes over what the watcher has learnt of topics and end offsets."""
        watcher.watched, self._known_ends = self._owned, watcher.ends
        self.backlog = self._backlog()
        if self.backlog <= self._limits.worker_backlog // 100:
            self._worker_process.stop()
        self.ready = bool(watcher.reachable) and not self._group.error
        if (topics := watcher.topics) is not None and topics != self._topics:
            self._topics = topics
            tables = [runner.table for runner in self.runners]
            self._group.subscribe(sorted(name for name in topics if any(table.reads(name) for table in tables)))
            self._note_missing_topics(topics)
        for runner in self.runners:
            metrics.LAG.labels(runner.table.name).set(runner.lag(watcher.ends))

    def copy_schema_changes(self) -> None:
        """Brings the lake's copy of the schema-change topics up to date, also where no row has come since."""
        self._context.copy_schema_changes({name for feed in self._feeds() for name in schema_topics(feed.raw.state)})

    def _try_copy_schema_changes(self) -> None:
        try:
            self.copy_schema_changes()
        except Exception as error:
            _log.warning("schema changes not copied: %s", explained(error))

    def _close(self) -> None:
        self._worker_process.stop()
        self._threads.close()
        self._context.source_copier.finish()
        for runner in self.runners:
            self._discard(runner)
        self._group.close()
        self._cluster.close()
