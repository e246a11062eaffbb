"""Waits until the lake has every change that a shard's database had committed by a given time."""

import logging
import threading
import time

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.errors import NotReady
from lakefeed.kafka.cluster import KafkaCluster, Partition
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.lake.store import Store
from lakefeed.retry import retried
from lakefeed.table.access.comparison import VerifyOptions
from lakefeed.table.access.progress import require_not_stopped

_log = logging.getLogger(__name__)
_LOG_AFTER_SECONDS = 5


class IngestWait:
    """Two things must happen, in this order.

    1. The connector has sent those changes. A later event in any of its tables proves that. An idle database gives no
       such proof, so silence on the connector's topics for `settle` seconds stands in for it.
    2. Ingest has reached the end offsets that the shard's topics had by then.

    The silence counts from the moment at which the object is made, so the waits of several shards overlap.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        table: Table,
        *,
        shard: str,
        kafka: KafkaCluster,
        options: VerifyOptions,
        until_ms: int,
        stop: threading.Event,
    ) -> None:
        """`until_ms` is by the database's clock."""
        self.saw_later_event = False  # False after a wait that silence ended
        self._config, self._store, self._table = config, store, table
        self._kafka, self._options, self._until_ms, self._stop = kafka, options, until_ms, stop
        self._raw = RawTable(store, table.name)
        self._shard = self._raw.state.shards.get(shard, Shard())
        # Before the shard's first event, only its topic's name tells which connector it has.
        named_shard = self._shard if self._shard.topic else Shard(topic=table.topics[0].lstrip("^"))
        self._connector = named_shard.captured[0]
        self._active_tables = {table.name: self._raw}  # the connector's tables in which a later event may show
        self._end_offsets: dict[Partition, int] = {}
        self._silent_since = time.monotonic()
        retried(self._read_end_offsets)

    def wait(self) -> None:
        """Raises NotReady once `options.wait` has passed, no ingest seems to run, or `stop` is set."""
        began, all_sent, logged = time.monotonic(), False, False
        while True:
            require_not_stopped(self._stop, self._table.name)
            for raw in self._active_tables.values():
                raw.refresh()
            if not all_sent:
                self.saw_later_event = any(self._has_later_event(raw.state) for raw in self._active_tables.values())
                retried(self._read_end_offsets)
                all_sent = self.saw_later_event or time.monotonic() - self._silent_since >= self._options.settle
            behind = self._partitions_behind()
            if all_sent and not behind:
                return
            waited, time_limit = time.monotonic() - began, self._options.wait
            if not behind:  # Only the silence is awaited, and that needs its time however short the limit.
                time_limit += self._options.settle
            if waited >= time_limit or (behind and not logged and self._has_no_consumer(behind[0])):
                raise self._not_ready(behind)
            if waited > _LOG_AFTER_SECONDS and not logged:
                _log.info("%s: waiting for ingestion to pass the rows that differ", self._table.name)
                logged = True
            self._stop.wait(min(0.2 + waited / 20, 5))

    def _read_end_offsets(self) -> None:
        """Of all the connector's topics that the lake reads. Any that has grown ends the silence."""
        topics = self._kafka.topics()
        tables_by_topic = {
            topic: [table for table in self._config.tables.values() if table.reads(topic)]
            for topic in topics
            if self._is_own_topic(topic) or topic.startswith(f"{self._connector}.")
        }
        watched = [topic for topic, tables in tables_by_topic.items() if tables or topic == self._shard.schema_topic]
        ends = self._kafka.ends((topic, number) for topic in watched for number in topics[topic])
        grown = {topic for (topic, number), end in ends.items() if end != self._end_offsets.get((topic, number))}
        if grown:
            self._silent_since = time.monotonic()
        if self._end_offsets:  # At the first reading, every topic seems to have grown.
            for name in {table.name for topic in grown for table in tables_by_topic[topic]}:
                if name not in self._active_tables:
                    self._active_tables[name] = RawTable(self._store, name)
        self._end_offsets = ends

    def _is_own_topic(self, topic: str) -> bool:
        if self._shard.topic is None:
            return self._table.reads(topic)
        return topic in (self._shard.topic, self._shard.schema_topic)

    def _has_later_event(self, state: RawState) -> bool:
        # The shard had no event when the wait began, and its first may have come meanwhile.
        if state is self._raw.state and self._shard.topic is None and len(state.shards) == 1:
            return state.source_ms > self._until_ms
        logs = (shard.log for shard in state.shards.values() if shard.topic and shard.captured[0] == self._connector)
        return any(name in state.logs and state.logs[name].source_ms > self._until_ms for name in logs)

    def _partitions_behind(self) -> list[Partition]:
        state, schema_topic = self._raw.state, self._shard.schema_topic
        reached = state.offsets
        if schema_topic:
            reached = reached | {schema_topic: SchemaHistory(self._store, schema_topic).progress().offsets}
        cursors = state.logs[self._shard.log].cursors if self._shard.log in state.logs else {}
        # A partition from which a later event is ingested has come far enough, however far its end has moved on.
        passed = {name for name, cursor in cursors.items() if cursor.streamed and cursor.time > self._until_ms}
        return [
            (topic, number)
            for (topic, number), end in self._end_offsets.items()
            if self._is_own_topic(topic)
            and reached.get(topic, {}).get(number, 0) < end
            and f"{topic}/{number}" not in passed
        ]

    def _has_no_consumer(self, partition: Partition) -> bool:
        """True if a record has already lain unread for as long as we would wait, and no batch was committed since."""
        long_ago, offset = clock.now_ms() - 1000 * self._options.wait, self._raw.state.offset(*partition)
        if offset is None or self._raw.state.ingested_ms > long_ago:
            return False
        first = max(offset, self._kafka.starts([partition])[partition])
        return any(0 < record.timestamp()[1] < long_ago for record in self._kafka.read(partition, first, first + 1))

    def _not_ready(self, behind: list[Partition]) -> NotReady:
        name = self._table.name
        if not behind:
            return NotReady(
                f"Rows of {name} differ, but no ingested event shows that the connector has come that far.",
                "Check that `lakefeed ingest` runs and that the connector has caught up, then run the command again.",
            )
        topic, number = behind[0]
        if stopped := TableNotes(self._store, name).stop():
            fix = f"Its ingest has stopped: {stopped.cause} {stopped.fix}"
        else:
            fix = "Keep `lakefeed ingest` running, or run `lakefeed ingest --drain`; then run the command again."
        return NotReady(f"Rows of {name} differ, but {topic}[{number}] has records that are not ingested.", fix)
