"""The consumer's loop: fetch on this thread, decode and commit on others."""

import gc
import logging
import threading
import time
from concurrent.futures import Future
from contextlib import closing

from lakefeed import clock, metrics, retry
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, TableStopped, Unavailable, explained
from lakefeed.ingest.feed import Dropped, Feed, IngestContext
from lakefeed.ingest.schema_topic import schema_topics
from lakefeed.ingest.table_runner import TableRunner
from lakefeed.ingest.workers import Workers
from lakefeed.kafka.cluster import KafkaCluster, Partition
from lakefeed.kafka.fetcher import Fetcher
from lakefeed.kafka.group import ConsumerGroup, group_id
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.kafka.topic_watcher import TopicWatcher
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store

_log = logging.getLogger(__name__)
_DECODE_BYTES = 24 << 20  # planning the query costs as much as decoding 3 MB
_UNDECODED_BYTES = 32 << 20
_SLOW_FAILURE = 5  # seconds
_DRAIN_PATIENCE = 60  # seconds with no record


class Ingest:
    def __init__(self, config: Config, tables: list[Table], stop: threading.Event) -> None:
        self.slots = [TableRunner(table) for table in tables if table.topics]
        self.progress_at = time.monotonic()
        self.ready = False
        self._config, self._stop = config, stop
        self._cluster = KafkaCluster(config.kafka)
        registry = SchemaRegistry(config.schema_registry)
        self._context = IngestContext(config, Store(config.lake), self._cluster, registry, clock.now_ms())
        self._context.store.require_conditional_writes()
        self._group = ConsumerGroup(self._cluster, group_id(config, tables), self._flush_all)
        self._workers = Workers(config, self._note_progress)
        self._fetcher: Fetcher | None = None
        self._ends: dict[Partition, int] | None = None
        self._owned: set[Partition] = set()
        self._reported: dict[Partition, int] = {}
        self._topics: dict[str, list[int]] | None = None
        self._closing: Future[None] | None = None
        # By default the collector runs for every few hundred messages, and walks all that waits.
        gc.set_threshold(100_000)
        for slot in self.slots:
            metrics.start_at_zero(slot.table.name)

    def progress(self) -> dict[str, int]:
        """The events committed so far, by table. Any thread may ask."""
        return {slot.table.name: slot.events + getattr(slot.feed, "events", 0) for slot in self.slots}

    def follow(self) -> None:
        """Runs in the consumer group until `stop` is set."""
        try:
            with closing(TopicWatcher(self._config.kafka)) as survey:
                self._follow(survey)
                self.ready = False
                self._flush_all()
        finally:
            self._close()

    def _follow(self, survey: TopicWatcher) -> None:
        interval = self._config.ingest.interval.total_seconds()
        copy_at = look_at = 0.0
        while not self._stop.is_set():
            now = time.monotonic()
            if now >= look_at:
                self._take_in(survey)
                look_at = now + (1 if self.ready else 0)
            self._group.poll()
            self._own(self._group.partitions)
            self._step()
            for feed in self._feeds():
                if now - feed.flushed_at >= interval:
                    self._workers.run(feed.take_commit(backlog=False))
            if now >= copy_at and self._feeds() and survey.reachable:
                self._workers.run(lambda _: self._try_copy_schema_changes())
                self._reported = {}  # the last report may have been lost in a rebalance
                copy_at = now + max(interval, 1)

    def drain(self) -> None:
        """Reads every partition up to its present end. A table that fails is left with its `error`."""
        try:
            topics = self._cluster.topics()
            self._own({partition for slot in self.slots for partition in self._cluster.partitions(slot.table, topics)})
            self._ends = ends = self._cluster.ends(self._owned)
            self.ready = True
            self._note_missing_topics(topics)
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
            if self._stop.is_set() and not all(self._drained(slot, ends) for slot in self.slots):
                raise LakefeedError("Stopped before the end offsets; what was read is committed.", "Run it again.")
        finally:
            self._close()

    def _drained(self, slot: TableRunner, ends: dict[Partition, int]) -> bool:
        if slot.feed:
            return all(offset >= ends[partition] for partition, offset in slot.feed.next.items())
        return not slot.partitions or self._given_up(slot)

    def _given_up(self, slot: TableRunner) -> bool:
        lasting = retry.for_ingest(slot.error).is_exhausted(slot.failures)
        return isinstance(slot.error, Dropped) or (self._ends is not None and lasting)

    def _note_missing_topics(self, topics: dict[str, list[int]]) -> None:
        for slot in self.slots:
            had_topic, slot.has_topic = slot.has_topic, any(map(slot.table.reads, topics))
            if slot.has_topic and not had_topic:
                slot.forget_failures()
            elif had_topic and not slot.has_topic:
                self._workers.finish()
                try:
                    state = RawTable(self._context.store, slot.table.name).state
                    if not all(map(state.is_retired, state.offsets)):
                        cause = f"The topics of {slot.table.name} no longer exist."
                        raise TableStopped(
                            cause, "Restore them, `lakefeed retire` their shards, or `lakefeed drop` the table."
                        )
                except Exception as error:
                    self._fail(slot, explained(error))
                else:
                    names = ", ".join(slot.table.topics)
                    _log.warning("no topic yet matches %s", names, extra={"table": slot.table.name})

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
        self._fetcher = self._fetcher or self._new_fetcher(feeds)
        fetched = self._fetcher.fetch()
        for slot in self.slots:
            if feed := slot.feed:
                topics = {topic for topic, _ in slot.partitions}
                if broken := [why for topic, why in fetched.broken.items() if topic is None or topic in topics]:
                    self._workers.run(feed.take_commit(backlog=True))
                    self._workers.finish()
                    self._fail(slot, feed.failure or Unavailable(f"Kafka: {broken[0]}."))
                    continue
                for topic in topics & fetched.portions.keys():
                    portion = fetched.portions[topic]
                    feed.accept(portion.records, portion.size)
                for partition, last_read in fetched.last_read.items():
                    feed.note_last_read(partition, last_read)
                for partition, offset in fetched.reached.items():
                    feed.reach(partition, offset)
        self._bound_memory()
        return bool(fetched.portions or fetched.reached)

    def _new_fetcher(self, feeds: list[Feed]) -> Fetcher:
        """It reads each partition from the position of the table that is furthest behind."""
        behind: dict[Partition, Feed] = {}
        for feed in feeds:
            behind |= {at: feed for at, offset in feed.next.items() if offset <= behind.get(at, feed).next[at]}
        starts = {at: feed.next[at] for at, feed in behind.items()}
        last_read = {at: feed.last_read[at] for at, feed in behind.items() if at in feed.last_read}
        return Fetcher(self._cluster, starts, self._ends, last_read)

    def _bound_memory(self) -> None:
        feeds = self._feeds()
        crowded = sum(feed.undecoded_bytes for feed in feeds) > _UNDECODED_BYTES
        for feed in feeds:
            if feed.undecoded_bytes > (0 if crowded else _DECODE_BYTES):
                self._workers.decode(feed.take_decoding())
        limit, sizes = self._config.ingest.batch_size, {feed: feed.batch_bytes for feed in feeds}
        if (self._closing is None or self._closing.done()) and sum(sizes.values()) > limit:
            while sum(sizes.values()) > limit // 2:  # of many tables, one batch frees too little
                largest = max(sizes, key=sizes.__getitem__)
                self._closing = self._workers.commit_aside(*largest.take_commit_in_steps(backlog=True))
                del sizes[largest]

    def _feeds(self) -> list[Feed]:
        return [slot.feed for slot in self.slots if slot.feed]

    def _own(self, partitions: set[Partition]) -> None:
        if partitions == self._owned:
            return
        self._owned = set(partitions)
        for slot in self.slots:
            own = sorted(partition for partition in partitions if slot.table.reads(partition[0]))
            if own != slot.partitions:
                self._workers.finish()
                self._discard(slot)
                slot.partitions, slot.retry_at = own, 0
                if slot.has_topic and not own:
                    slot.forget_failures()

    def _open_feeds(self) -> None:
        for slot in self.slots:
            due = slot.partitions and slot.has_topic and time.monotonic() >= slot.retry_at and not self._given_up(slot)
            if slot.feed is None and due and not self._stop.is_set():
                began = time.monotonic()
                try:
                    slot.feed = Feed(self._context, slot.table, slot.partitions)
                except Exception as error:
                    _log.debug("cannot open the table", exc_info=True)
                    self._fail(slot, explained(error))
                    self._put_off_retries(time.monotonic() - began)
                else:
                    self._drop_fetcher()
                self.progress_at = time.monotonic()

    def _put_off_retries(self, wasted: float) -> None:
        """An attempt that times out blocks this thread, so the tables that work get their turn before the next."""
        if wasted > _SLOW_FAILURE and self._feeds():
            for slot in self.slots:
                if slot.failures:
                    slot.retry_at = max(slot.retry_at, time.monotonic() + 2 * wasted)

    def _reap(self) -> None:
        for slot in self.slots:
            if slot.feed and slot.feed.failure:
                self._fail(slot, slot.feed.failure)
            elif slot.feed and slot.feed.healthy:
                slot.forget_failures()

    def _fail(self, slot: TableRunner, error: LakefeedError) -> None:
        self._discard(slot)
        slot.fail(error, self._context.store)

    def _discard(self, slot: TableRunner) -> None:
        if slot.feed:
            slot.discard_feed()
            self._drop_fetcher()

    def _drop_fetcher(self) -> None:
        if self._fetcher:
            self._fetcher.close()
            self._fetcher = None

    def _note_progress(self) -> None:
        self.progress_at = time.monotonic()

    def _flush_all(self) -> None:
        for feed in self._feeds():
            self._workers.run(feed.take_commit(backlog=False))
        self._workers.finish()
        self._report()
        self._reap()

    def _report(self) -> None:
        offsets: dict[Partition, int] = {}
        for feed in self._feeds():
            offsets |= {at: min(offset, offsets.get(at, offset)) for at, offset in feed.committed.items()}
        if offsets != self._reported:
            self._group.report(offsets)
            self._reported = offsets

    def _take_in(self, survey: TopicWatcher) -> None:
        survey.watched = self._owned
        self.ready = bool(survey.reachable) and not self._group.error
        if (topics := survey.topics) is not None and topics != self._topics:
            self._topics = topics
            self._group.subscribe(sorted(name for name in topics if any(s.table.reads(name) for s in self.slots)))
            self._note_missing_topics(topics)
        for slot in self.slots:
            metrics.LAG.labels(slot.table.name).set(slot.lag(survey.ends))

    def _copy_schema_changes(self) -> None:
        self._context.copy_schema_changes({name for feed in self._feeds() for name in schema_topics(feed.raw.state)})

    def _try_copy_schema_changes(self) -> None:
        try:
            self._copy_schema_changes()
        except Exception as error:
            _log.warning("schema changes not copied: %s", explained(error))

    def _close(self) -> None:
        self._workers.close()
        for slot in self.slots:
            self._discard(slot)
        self._group.close()
        self._cluster.close()
