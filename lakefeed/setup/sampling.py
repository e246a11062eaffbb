"""The latest records of topics, decoded as ingest would decode them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, Message, TopicPartition
from msgspec.structs import replace

from lakefeed.config import Config, Table
from lakefeed.connectors import source_blocks
from lakefeed.connectors.facts import TopicSample
from lakefeed.debezium.decoding.base import Decoded, RecordDecoder
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.debezium.decoding.images import NO_KEY
from lakefeed.debezium.decoding.keyless import KeylessDecoder
from lakefeed.debezium.decoding.rewriting import EnvelopeRewriter
from lakefeed.debezium.formats.framing import Unframer, Unusable, members
from lakefeed.debezium.schemas import SHARD_FIELD
from lakefeed.debezium.source_block import SourceBlocks
from lakefeed.errors import LakefeedError, TableStopped, Unavailable
from lakefeed.kafka.cluster import KafkaCluster, Partition
from lakefeed.kafka.records import KafkaRecords
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.sql import connect

SNAPSHOT_RECORDS = 20_000  # The most that are read of each Kafka partition, to compare two topics' snapshots.
_TOPICS_AT_ONCE = 25
_BYTES_PER_TOPIC, _BYTES_PER_SNAPSHOT = 8 << 20, 64 << 20
_POLL_SECONDS = 15
_CONNECT_TIMES = ("org.apache.kafka.connect.data.Time", "org.apache.kafka.connect.data.Timestamp")


class SnapshotRows(NamedTuple):
    """The rows of the snapshot that a topic starts with."""

    rows: set[int]  # a hash of each
    complete: bool  # whether these are all of its rows


class Sampler:
    def __init__(self, config: Config, cluster: KafkaCluster, snapshot_records: int = SNAPSHOT_RECORDS) -> None:
        self.snapshot_records = snapshot_records
        self.cluster, self.registry = cluster, SchemaRegistry(config.schema_registry)
        self.topics = cluster.topics()
        self._max_size = config.ingest.max_record_size
        self._connection = connect(256 << 20, threads=1)

    def samples(self, topics: Sequence[str], count: int, table: Table | None = None) -> Iterator[TopicSample]:
        """About `count` records of each topic, in the order given. Their table says how to decode them."""
        for start in range(0, len(topics), _TOPICS_AT_ONCE):
            yield from self._decode(self.tails(topics[start : start + _TOPICS_AT_ONCE], count), table)

    def tails(self, topics: Sequence[str], count: int) -> dict[str, list[Message]]:
        """Each topic's last records. Tombstones are left out, as their meaning depends on the records around them."""
        partitions = [(topic, number) for topic in topics for number in self.topics[topic]]
        starts, ends = self.cluster.starts(partitions), self.cluster.ends(partitions)
        # A few at least, as a tombstone or a transaction's marker may come last.
        firsts = {p: max(starts[p], ends[p] - max(count // len(self.topics[p[0]]), 8)) for p in partitions}
        return self._read(firsts, ends, _BYTES_PER_TOPIC)

    def snapshot_rows(self, topic: str, count: int) -> SnapshotRows:
        """From the first `count` records of each of the topic's partitions."""
        partitions = [(topic, number) for number in self.topics[topic]]
        starts, ends = self.cluster.starts(partitions), self.cluster.ends(partitions)
        stops = {partition: min(ends[partition], starts[partition] + count) for partition in partitions}
        records = self._read(starts, stops, _BYTES_PER_SNAPSHOT)[topic]
        rows, ended = set(), {partition for partition in partitions if stops[partition] == ends[partition]}
        if sum(map(len, records)) > _BYTES_PER_SNAPSHOT:
            ended = set()
        if records:
            decoder = self._decoder(None)
            try:
                events = decoder.decode(self._connection, KafkaRecords.of(records), set()).events
            except TableStopped:  # Ingest will say why, for this table alone.
                return SnapshotRows(set(), False)
            for event in events.select(["record", "op", "json_record"]).to_pylist():
                if event["op"] == "r":  # A partition may have its columns in another order.
                    rows.add(hash(json.dumps(json.loads(event["json_record"]), sort_keys=True)))
                else:
                    ended.add((topic, records[event["record"]].partition() or 0))
        return SnapshotRows(rows, len(ended) == len(partitions) and not any(starts.values()))

    def _read(self, firsts: dict[Partition, int], ends: dict[Partition, int], size: int) -> dict[str, list[Message]]:
        """Up to about `size` bytes of each topic."""
        unread = {partition for partition in firsts if firsts[partition] < ends[partition]}
        tails: dict[str, list[Message]] = {topic: [] for topic, _ in firsts}
        sizes: Counter[str] = Counter()
        with closing(self.cluster.consumer(**{"auto.offset.reset": "earliest"})) as consumer:
            consumer.assign([TopicPartition(*partition, firsts[partition]) for partition in unread])
            while unread:
                message = consumer.poll(_POLL_SECONDS)
                error = KafkaError(KafkaError._TIMED_OUT) if message is None else message.error()
                if message is None or (error and error.code() != KafkaError._PARTITION_EOF):
                    cause = f"Kafka did not give the records of {min(unread)[0]}: {error and error.str()}."
                    raise Unavailable(cause, "Check that this client may read the topic.")
                place: Partition = (message.topic() or "", message.partition() or 0)
                if error or (message.offset() or 0) >= ends[place] or sizes[place[0]] > size:
                    unread.discard(place)
                elif message.value():
                    tails[place[0]].append(message)
                    sizes[place[0]] += len(message)
        return tails

    def _decode(self, tails: dict[str, list[Message]], table: Table | None) -> list[TopicSample]:
        """All topics in one batch, since each batch costs as much as thousands of records."""
        samples = {topic: TopicSample(topic, len(tail)) for topic, tail in tails.items()}
        records = [record for tail in tails.values() for record in tail]
        decoder = self._decoder(table)
        try:
            if records:
                _distribute(decoder.decode(self._connection, KafkaRecords.of(records), set()), records, samples)
        except LakefeedError as error:
            if len(tails) > 1:
                return [self._decode({topic: tail}, table)[0] for topic, tail in tails.items()]
            return [TopicSample(topic, len(records), error=error) for topic in tails]
        for topic, tail in tails.items():
            if tail:
                self._describe(samples[topic], max(tail, key=Message.timestamp))
                self._note_doubts(samples[topic], tail)
            if NO_KEY in samples[topic].unusable or (table and table.mode == "append"):
                samples[topic].has_updates = any(self._envelope(record).get("op") in ("u", "d") for record in tail)
        return list(samples.values())

    def _decoder(self, table: Table | None) -> RecordDecoder:
        key, settings = (table.primary_key, table.debezium) if table else ([], {})
        decoder = EnvelopeDecoder(key, settings, self.registry.schema, self._max_size, source_blocks=source_blocks())
        decoder.refuses_doubts = False  # `losses` reports them.
        return KeylessDecoder(decoder) if table and table.mode == "append" else decoder

    def _describe(self, sample: TopicSample, latest: Message) -> None:
        """Notes what the latest record shows beyond what the decoder keeps."""
        unframer = Unframer(self.registry.schema)
        with suppress(Unusable):
            fields = unframer.fields[unframer.value_of(latest)[1]]
            sample.id_kind, sample.encoding = unframer.format_of(latest) or ("", "")
            sample.default_stops = bool(unframer.defaults_for_null)
            sample.connect_times = any(field.get("items", field).get("name") in _CONNECT_TIMES for field in fields)
            key = members(unframer.key_of(latest)[0] or b"")
            sample.message_key = tuple(name for name in key if name != SHARD_FIELD)
        source = self._envelope(latest).get("source") or {}
        sample.source_fields = frozenset(name for name, value in source.items() if value is not None)

    def _note_doubts(self, sample: TopicSample, records: list[Message]) -> None:
        unframer = Unframer(self.registry.schema)
        for record in records if sample.encoding == "Protobuf" else ():
            with suppress(Unusable):
                unframer.value_of(record)
        sample.doubts = unframer.doubts

    def _envelope(self, record: Message) -> dict[str, Any]:
        """Empty if the record stands for none."""
        with suppress(Unusable, TableStopped):
            body = Unframer(self.registry.schema).value_of(record)[0] or b""
            envelope = EnvelopeRewriter(SourceBlocks(source_blocks())).as_envelope(record, None, body, has_schema=True)
            return dict(json.loads(envelope or "{}"))
        return {}


def _distribute(decoded: Decoded, records: list[Message], samples: dict[str, TopicSample]) -> None:
    """Adds each decoded event to the sample of its topic."""
    owners = [samples[record.topic() or ""] for record in records]
    for at, reason in decoded.unusable.items():
        owners[at].unusable[reason] += 1
    events = decoded.events.sort_by("ts_ms").select(["record", "op", "json_record", "shape", "position"])
    for event in reversed(events.to_pylist()):
        sample, shape = owners[event["record"]], decoded.shapes[event["shape"]]
        sample.has_positions |= event["position"] is not None
        sample.has_changes |= event["op"] != "r"
        if (origin := replace(shape.origin, topic=sample.topic)) not in sample.origins:
            sample.origins.append(origin)
        if shape.schema and event["op"] != "d":
            if shape.schema not in sample.schemas:
                sample.schemas.insert(0, shape.schema)
            if shape.schema == sample.schemas[-1]:
                sample.rows.append(json.loads(event["json_record"]))
