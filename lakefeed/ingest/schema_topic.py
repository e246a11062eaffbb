"""Copies MySQL's schema-change topic into the lake. It is named like its connector, and need not exist."""

import logging
from collections.abc import Iterable

from lakefeed import clock
from lakefeed.debezium.framing import SchemaLookup, Unframer, Unusable
from lakefeed.debezium.schema_changes import schema_changes
from lakefeed.lake.raw_state import RawState
from lakefeed.lake.schema_history import Loss, Progress, SchemaHistory
from lakefeed.lake.store import Store
from lakefeed.sources.kafka import Cluster
from lakefeed.sources.losses import first_record_ms, loss_of

_log = logging.getLogger(__name__)


def schema_topics(state: RawState) -> set[str]:
    return {shard.schema_topic for shard in state.shards.values() if shard.schema_topic}


def copy_schema_changes(store: Store, cluster: Cluster, lookup: SchemaLookup, connectors: Iterable[str]) -> None:
    topics = cluster.topics()
    for topic in topics.keys() & connectors:
        history, unframer = SchemaHistory(store, topic), Unframer(lookup)
        progress, topic_id = history.progress(), cluster.topic_id(topic)
        partitions = [(topic, number) for number in topics[topic]]
        ends = cluster.ends(partitions)
        reached = Progress({number: end for (_, number), end in ends.items()}, topic_id)
        if reached == progress:
            continue
        for partition, first in cluster.starts(partitions).items():
            stored, end = progress.offsets.get(partition[1], 0), ends[partition]
            cause = loss_of(partition, stored, progress.topic_id, first, end, topic_id)
            if cause and progress.offsets:
                _log.warning("schema changes were lost: %s", cause, extra={"topic": topic})
                history.add_loss(Loss(cause, first_record_ms(cluster, partition, first, end), clock.now_ms()))
            for message in cluster.read(partition, first if cause else stored, end):
                try:
                    value = message.value()
                    body = unframer.one(value)[0] if value else None
                    changes = schema_changes(body) if body else []
                except (Unusable, AttributeError, KeyError, TypeError, ValueError, RecursionError):
                    _log.warning("not a schema change", extra={"topic": topic, "offset": message.offset()})
                    continue
                for change in changes:
                    history.add(change)
        history.save_progress(reached)
