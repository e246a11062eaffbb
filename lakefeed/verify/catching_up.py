"""Waits until one side of a comparison has seen what the other has."""

import logging
import time

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.connectors import Source
from lakefeed.errors import NotReady
from lakefeed.kafka.cluster import KafkaCluster, Partition
from lakefeed.lake.notes import Notes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.lake.store import Store
from lakefeed.retry import retried
from lakefeed.table.source_shards import log_of
from lakefeed.verify.report import VerifyOptions

_log = logging.getLogger(__name__)
_TELL_AFTER = 5  # seconds
_MYSQL_TICK_MS = 1000


class Ingestion:
    """Has the lake taken in all that a shard's database had committed at `since_ms`, by the database's clock?

    The connector has sent it once any of its tables has a later event. An idle database gives no such proof, so
    silence for `settle` seconds stands in. The end offsets sampled after that must be ingested.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        table: Table,
        shard: str,
        cluster: KafkaCluster,
        options: VerifyOptions,
        since_ms: int,
    ) -> None:
        self._config, self._store, self._table, self._cluster, self._options = config, store, table, cluster, options
        self._since_ms = since_ms
        self._raw = RawTable(store, table.name)
        self._shard = self._raw.state.shards.get(shard, Shard())
        # Before its first event, only the topic's name tells whose it is.
        self._connector = (self._shard if self._shard.topic else Shard(topic=table.topics[0].lstrip("^"))).captured[0]
        self._witnesses = {table.name: self._raw}
        self._ends: dict[Partition, int] = {}
        self._moved_at = time.monotonic()
        retried(self._sample)
        self.proved = False  # by a later event, and not by silence

    def wait(self) -> None:
        began, sent, told = time.monotonic(), False, False
        while True:
            for raw in self._witnesses.values():
                raw.refresh()
            if not sent:
                self.proved = any(self._is_past(raw.state) for raw in self._witnesses.values())
                retried(self._sample)
                sent = self.proved or time.monotonic() - self._moved_at >= self._options.settle
            behind = self._behind()
            if sent and not behind:
                return
            waited = time.monotonic() - began
            # Silence needs its time, however short the patience.
            patience = self._options.wait + self._options.settle * (not sent and not behind)
            if waited >= patience or (behind and not told and self._is_abandoned(behind[0])):
                raise self._not_ready(behind)
            if waited > _TELL_AFTER and not told:
                _log.info("%s: waiting for ingestion to pass the rows that differ", self._table.name)
                told = True
            time.sleep(min(0.2 + waited / 20, 5))

    def _sample(self) -> None:
        topics = self._cluster.topics()
        readers = {
            topic: [table for table in self._config.tables.values() if table.reads(topic)]
            for topic in topics
            if self._is_own(topic) or topic.startswith(f"{self._connector}.")
        }
        watched = [topic for topic, tables in readers.items() if tables or topic == self._shard.schema_topic]
        ends = self._cluster.ends((topic, number) for topic in watched for number in topics[topic])
        if moved := {topic for (topic, number), end in ends.items() if end != self._ends.get((topic, number))}:
            self._moved_at = time.monotonic()
        for table in (table for topic in moved if self._ends for table in readers[topic]):
            if table.name not in self._witnesses:
                self._witnesses[table.name] = RawTable(self._store, table.name)
        self._ends = ends

    def _is_own(self, topic: str) -> bool:
        if self._shard.topic is None:
            return self._table.reads(topic)
        return topic in (self._shard.topic, self._shard.schema_topic)

    def _is_past(self, state: RawState) -> bool:
        if (
            state is self._raw.state and self._shard.topic is None and len(state.shards) == 1
        ):  # its first event may have come meanwhile
            return state.source_ms > self._since_ms
        logs = (shard.log for shard in state.shards.values() if shard.topic and shard.captured[0] == self._connector)
        return any(name in state.logs and state.logs[name].source_ms > self._since_ms for name in logs)

    def _behind(self) -> list[Partition]:
        state, schema_topic = self._raw.state, self._shard.schema_topic
        reached = state.offsets
        if schema_topic:
            reached = reached | {schema_topic: SchemaHistory(self._store, schema_topic).progress().offsets}
        cursors = state.logs[self._shard.log].cursors if self._shard.log in state.logs else {}
        # A partition with a later event has passed, however far its end has moved on.
        passed = {name for name, cursor in cursors.items() if cursor.streamed and cursor.time > self._since_ms}
        return [
            (topic, number)
            for (topic, number), end in self._ends.items()
            if self._is_own(topic) and reached.get(topic, {}).get(number, 0) < end and f"{topic}/{number}" not in passed
        ]

    def _is_abandoned(self, partition: Partition) -> bool:
        """Whether a record has already lain unread for as long as we would wait, with no batch committed."""
        long_ago, offset = clock.now_ms() - 1000 * self._options.wait, self._raw.state.offset(*partition)
        if offset is None or self._raw.state.ingested_ms > long_ago:
            return False
        first = max(offset, self._cluster.starts([partition])[partition])
        return any(0 < record.timestamp()[1] < long_ago for record in self._cluster.read(partition, first, first + 1))

    def _not_ready(self, behind: list[Partition]) -> NotReady:
        if not behind:
            return NotReady(
                f"Rows of {self._table.name} differ, but no ingested event shows that the connector has come that far.",
                "Check that `lakefeed ingest` runs and that the connector has caught up, then run the command again.",
            )
        stop = Notes(self._store, self._table.name).stop()
        return NotReady(
            f"Rows of {self._table.name} differ, but {behind[0][0]}[{behind[0][1]}] has records that are not ingested.",
            f"Its ingest has stopped: {stop.cause} {stop.fix}"
            if stop
            else "Keep `lakefeed ingest` running, or run `lakefeed ingest --drain`; then run the command again.",
        )


def await_replica(source: Source, state: RawState, shard: str, timeout: float) -> None:
    """A replica that is behind the lake would make the lake's newer rows look wrong."""
    log, deadline = log_of(state, shard), time.monotonic() + timeout
    while True:
        now = source.now()
        if now.lag_ms == 0 or not log.source_ms:
            return
        if log.newest and log.safest(list(now.candidates)) >= log.newest.position:
            return
        if now.lag_ms is not None and now.time_ms - now.lag_ms > log.source_ms + _MYSQL_TICK_MS:
            return
        if time.monotonic() >= deadline:
            raise NotReady(
                f"The replica at {source.address.server} is behind the lake.",
                "Start its replication, or point `source` at the primary.",
            )
        time.sleep(0.5)
