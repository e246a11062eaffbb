"""Copies a connector's schema-change topic into the lake. It is named like its connector, and need not exist."""

import json
import logging
from collections.abc import Iterable, Sequence

from confluent_kafka import Message

from lakefeed import clock
from lakefeed.config import Table
from lakefeed.connectors import connector_named
from lakefeed.connectors.schema_changes import SchemaChangeReader
from lakefeed.debezium.formats.framing import SchemaLookup, Unframer, Unusable
from lakefeed.debezium.schema_changes import SchemaChange
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.losses import break_in, first_record_ms
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.schema_history import SchemaHistory, SchemaTopicLoss, SchemaTopicProgress
from lakefeed.lake.store import Store

_log = logging.getLogger(__name__)


def schema_topics(state: RawState) -> set[str]:
    return {shard.schema_topic for shard in state.shards.values() if shard.schema_topic}


def copy_schema_changes(
    store: Store, cluster: KafkaCluster, lookup: SchemaLookup, connectors: Iterable[str], tables: Sequence[Table] = ()
) -> None:
    """Copies what is new in these connectors' topics. The defaults of the columns that `tables` mask are left out."""
    topics = cluster.topics()
    for topic in topics.keys() & connectors:
        history, unframer = SchemaHistory(store, topic), Unframer(lookup)
        progress, topic_id = history.progress(), cluster.topic_id(topic)
        partitions = [(topic, number) for number in topics[topic]]
        ends = cluster.ends(partitions)
        epochs = {at[1]: (ends[at] - 1, epoch) for at, epoch in cluster.leader_epochs(partitions).items() if ends[at]}
        reached = SchemaTopicProgress({number: end for (_, number), end in ends.items()}, topic_id, epochs)
        if reached == progress:
            continue
        last_read = {at: progress.leader_epochs[at[1]] for at in partitions if at[1] in progress.leader_epochs}
        truncations = cluster.truncations(last_read) if progress.topic_id == topic_id else {}
        for partition, first in cluster.starts(partitions).items():
            stored, end = progress.offsets.get(partition[1], 0), ends[partition]
            lost = break_in(partition, stored, progress.topic_id, first, end, topic_id, truncations.get(partition))
            if lost and progress.offsets:
                _log.warning("schema changes were lost: %s", lost.cause, extra={"topic": topic})
                resume_ms = first_record_ms(cluster, partition, lost.resume, end)
                history.add_loss(SchemaTopicLoss(lost.cause, resume_ms, clock.now_ms()))
            for message in cluster.read(partition, first if lost else stored, end):
                for change in _changes_in(message, topic, unframer, tables):
                    history.add(change)
        history.save_progress(reached)


def _changes_in(message: Message, topic: str, unframer: Unframer, tables: Sequence[Table]) -> list[SchemaChange]:
    try:
        body = unframer.value_of(message)[0]
        reader = _reader_of(body) if body else None
        if not (body and reader):
            return []
        changes = reader.read(body)
    except (Unusable, AttributeError, KeyError, TypeError, ValueError, RecursionError):
        _log.warning("not a schema change", extra={"topic": topic, "offset": message.offset()})
        return []
    return [reader.masked(change, topic, tables) for change in changes]


def _reader_of(record: bytes) -> SchemaChangeReader | None:
    """That of the connector which the record's `source` block names."""
    source = json.loads(record).get("source") or {}
    return connector_named(source.get("connector")).schema_changes
