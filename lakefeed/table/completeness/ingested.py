"""Whether ingest has read a table's topics as far as a merge needs. This is where a merge asks Kafka."""

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from datetime import date

from msgspec import Struct

from lakefeed.config import Config, Table
from lakefeed.errors import NotReady, Unavailable
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.losses import break_in
from lakefeed.lake import paths
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.schema_history import SchemaHistory, SchemaTopicProgress
from lakefeed.lake.store import Store

Offsets = dict[str, dict[int, int]]  # by topic and partition


class _AwaitedOffsets(Struct):
    """The end offsets that a merge waits for. They are taken anew if what they were taken for, `basis`, changes."""

    basis: list[str]
    ends: Offsets


class IngestProgress:
    def __init__(self, config: Config, store: Store, cluster: KafkaCluster | None = None) -> None:
        """Without a `cluster`, it connects when it first has to, and `close` ends that connection."""
        self._config, self._store = config, store
        self._cluster, self._owns_cluster = cluster, cluster is None

    def close(self) -> None:
        if self._owns_cluster and self._cluster is not None:
            self._cluster.close()

    @contextmanager
    def kafka(self, table: Table) -> Iterator[KafkaCluster]:
        """Within it, an outage of Kafka makes the merge wait instead of fail."""
        try:
            if self._cluster is None:
                self._cluster = KafkaCluster(self._config.kafka)
            yield self._cluster
        except Unavailable as error:
            raise NotReady(f"{table.name} waits for Kafka. {error.cause}", error.fix) from None

    def require_ingested(
        self,
        table: Table,
        raw: RawTable,
        occasion: str,
        *,
        evidence: Sequence[str] = (),
        schema_topics: Set[str] = frozenset(),
    ) -> Offsets:
        """Raises NotReady until ingest has reached the end offsets of the first call for `occasion`, and returns them.

        The offsets are stored, because under steady writes ingest never reaches those of the present moment.
        `evidence` says what had been seen before they were taken. If it changes, they are taken again.
        """
        path = paths.awaited_offsets(table.name, occasion)
        basis = [*evidence, *table.topics, *sorted(schema_topics)]
        read = {
            topic: SchemaTopicProgress(offsets, raw.state.topic_ids.get(topic), raw.state.leader_epochs.get(topic, {}))
            for topic, offsets in raw.state.offsets.items()
            if table.reads(topic)
        } | {name: SchemaHistory(self._store, name).progress() for name in schema_topics}
        reached = {topic: progress.offsets for topic, progress in read.items()}
        stored = self._store.read_document(path, _AwaitedOffsets)
        if stored and stored.basis == basis and not _behind(reached, stored.ends):
            return stored.ends
        with self.kafka(table) as cluster:
            ends = _end_offsets(cluster, table, schema_topics)
            # Ingest goes on reading a retired shard's topic for as long as that is there, and may find new rows in it.
            gone = {topic for topic in read.keys() - ends.keys() if raw.state.is_retired(topic)}
            self._require_same_topics(cluster, table, {topic: read[topic] for topic in read if topic not in gone}, ends)
        if stored and stored.basis == basis:
            # A topic that was recreated may end earlier now. One that is not listed may only be out of reach.
            ends = {
                topic: {number: min(end, ends.get(topic, {}).get(number, end)) for number, end in offsets.items()}
                for topic, offsets in stored.ends.items()
                if topic not in gone
            }
        if stored != _AwaitedOffsets(basis, ends):
            self._store.write_document(path, _AwaitedOffsets(basis, ends))
        if behind := _behind(reached, ends):
            raise NotReady(
                f"{table.name} waits for ingest to reach {', '.join(behind[:3])}.",
                self.why_stopped(table) or "Keep `lakefeed ingest` running, or run `lakefeed ingest --drain`.",
            )
        return ends

    def forget_before(self, table: Table, day: date) -> None:
        """Deletes the offsets that the merges of earlier days waited for."""
        stored = self._store.list(paths.awaited_offsets_folder(table.name))
        self._store.delete(entry.path for entry in stored if paths.name_of(entry.path) < f"day-{day}")

    def why_stopped(self, table: Table) -> str:
        """Empty unless the table's ingest has stopped."""
        stop = TableNotes(self._store, table.name).stop()
        return f"Its ingest has stopped: {stop.cause} {stop.fix}" if stop else ""

    def _require_same_topics(
        self, cluster: KafkaCluster, table: Table, read: dict[str, SchemaTopicProgress], ends: Offsets
    ) -> None:
        """If a topic was deleted, recreated or cut back since it was read, its end offsets prove nothing."""
        for topic, progress in read.items():
            if progress.offsets and topic not in ends:
                retire = f"If it is gone for good, see `lakefeed retire {table.name} --shard {topic}`."
                raise NotReady(
                    f"{table.name} waits for the topic {topic}, which Kafka no longer lists.",
                    f"Restore the topic, or the right to describe it. {retire}",
                )
            topic_id = cluster.topic_id(topic) if progress.topic_id else None
            last_read = {(topic, number): last for number, last in progress.leader_epochs.items()}
            cuts = cluster.truncations(last_read) if topic_id == progress.topic_id else {}
            for number, offset in progress.offsets.items():
                end, cut = ends[topic].get(number, 0), cuts.get((topic, number))
                if lost := break_in((topic, number), offset, progress.topic_id, 0, end, topic_id, cut):
                    raise NotReady(
                        f"{table.name} waits for ingest. {lost.cause}",
                        self.why_stopped(table) or "Run `lakefeed ingest`, which says how to recover.",
                    )


def _end_offsets(cluster: KafkaCluster, table: Table, schema_topics: Set[str]) -> Offsets:
    topics = cluster.topics()
    partitions = cluster.partitions(table, topics)
    partitions += [(topic, number) for topic in schema_topics for number in topics.get(topic, ())]
    ends: Offsets = {}
    for (topic, number), end in cluster.ends(partitions).items():
        ends.setdefault(topic, {})[number] = end
    return ends


def _behind(reached: Offsets, ends: Offsets) -> list[str]:
    return [
        f"offset {end} of {topic}[{number}]"
        for topic, offsets in ends.items()
        for number, end in offsets.items()
        if reached.get(topic, {}).get(number, 0) < end
    ]
