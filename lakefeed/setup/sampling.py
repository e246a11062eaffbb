"""The latest records of topics, decoded as ingest would decode them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import duckdb
from confluent_kafka import KafkaError, Message, TopicPartition

from lakefeed.config import Config, Table
from lakefeed.debezium.events import Decoder, Origin
from lakefeed.debezium.framing import Unframer, Unusable, members
from lakefeed.debezium.schemas import SHARD_FIELD, Schema
from lakefeed.errors import LakefeedError, Unavailable
from lakefeed.sources.kafka import Cluster, Partition
from lakefeed.sources.registry import SchemaRegistry
from lakefeed.sql import connect

_TOPICS_AT_ONCE = 25
_BYTES_A_TOPIC = 8 << 20
_PATIENCE = 15
_CONNECT_TIMES = ("org.apache.kafka.connect.data.Time", "org.apache.kafka.connect.data.Timestamp")


@dataclass
class Sample:
    topic: str
    records: int = 0
    avro: bool = False
    origins: list[Origin] = field(default_factory=list)
    schemas: list[Schema] = field(default_factory=list)  # of whole rows, the latest last
    rows: list[dict[str, Any]] = field(default_factory=list)  # as created or updated, under the latest schema
    message_key: tuple[str, ...] = ()
    has_positions: bool = False
    connect_times: bool = False  # Kafka Connect's own types for times, which end at milliseconds
    unusable: Counter[str] = field(default_factory=Counter)
    error: LakefeedError | None = None


class Sampler:
    def __init__(self, config: Config, cluster: Cluster) -> None:
        self.cluster, self.registry = cluster, SchemaRegistry(config.schema_registry)
        self.topics = cluster.topics()
        self._max_size = config.ingest.max_record_size

    def samples(self, tables: Mapping[str, Table | None], count: int) -> Iterator[Sample]:
        """About `count` records of each topic, in the order given. A topic's table says how to decode it."""
        topics = list(tables)
        with connect(256 << 20, threads=1) as connection:
            for start in range(0, len(topics), _TOPICS_AT_ONCE):
                group = topics[start : start + _TOPICS_AT_ONCE]
                tails = self._tails(group, count)
                for topic in group:
                    yield self._decode(connection, topic, tails[topic], tables[topic])

    def _tails(self, topics: Sequence[str], count: int) -> dict[str, list[Message]]:
        partitions = [(topic, number) for topic in topics for number in self.topics[topic]]
        starts, ends = self.cluster.starts(partitions), self.cluster.ends(partitions)
        # A few at least, as a tombstone or a transaction's marker may come last.
        firsts = {p: max(starts[p], ends[p] - max(count // len(self.topics[p[0]]), 8)) for p in partitions}
        unread = {partition for partition in partitions if firsts[partition] < ends[partition]}
        tails: dict[str, list[Message]] = defaultdict(list)
        sizes: Counter[str] = Counter()
        with closing(self.cluster.consumer(**{"auto.offset.reset": "earliest"})) as consumer:
            consumer.assign([TopicPartition(*partition, firsts[partition]) for partition in unread])
            while unread:
                message = consumer.poll(_PATIENCE)
                error = KafkaError(KafkaError._TIMED_OUT) if message is None else message.error()
                if message is None or (error and error.code() != KafkaError._PARTITION_EOF):
                    cause = f"Kafka did not give the records of {min(unread)[0]}: {error and error.str()}."
                    raise Unavailable(cause, "Check that this client may read the topic.")
                place: Partition = (message.topic() or "", message.partition() or 0)
                if error or (message.offset() or 0) >= ends[place] or sizes[place[0]] > _BYTES_A_TOPIC:
                    unread.discard(place)
                else:
                    tails[place[0]].append(message)
                    sizes[place[0]] += len(message)
        return tails

    def _decode(
        self, connection: duckdb.DuckDBPyConnection, topic: str, records: list[Message], table: Table | None
    ) -> Sample:
        values = [value for record in records if (value := record.value())]
        sample = Sample(topic, len(records), avro=bool(values) and values[-1].startswith(b"\0"))
        if not values:
            return sample
        key, settings = (table.primary_key, table.debezium) if table else ([], {})
        try:
            decoded = Decoder(key, settings, self.registry.schema, self._max_size).decode(connection, records, set())
        except LakefeedError as error:
            sample.error = error
            return sample
        self._describe(sample, max((record for record in records if record.value()), key=Message.timestamp))
        sample.unusable.update(decoded.unusable.values())
        events = decoded.events.sort_by("ts_ms").select(["op", "json_record", "shape", "position"]).to_pylist()
        sample.has_positions = any(event["position"] is not None for event in events)
        shapes = [decoded.shapes[event["shape"]] for event in events]
        sample.origins = list(dict.fromkeys(shape.origin for shape in shapes))
        whole = [
            (shape.schema, event)
            for shape, event in zip(shapes, events, strict=True)
            if shape.schema and event["op"] != "d"
        ]
        sample.schemas = list(dict.fromkeys(schema for schema, _ in reversed(whole)))[::-1]
        sample.rows = [json.loads(event["json_record"]) for schema, event in whole if schema == whole[-1][0]]
        return sample

    def _describe(self, sample: Sample, latest: Message) -> None:
        """What the decoder has no use for, and so does not keep."""
        unframer = Unframer(self.registry.schema)
        with suppress(Unusable):
            fields = unframer.fields[unframer.one(latest.value() or b"")[1]]
            sample.connect_times = any(field.get("items", field).get("name") in _CONNECT_TIMES for field in fields)
            key = members(unframer.one(latest.key() or b"")[0] or b"")
            sample.message_key = tuple(name for name in key if name != SHARD_FIELD)
