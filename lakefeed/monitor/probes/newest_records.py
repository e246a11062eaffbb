"""The newest records of partitions."""

import time
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import KafkaError, Message, TopicPartition

from lakefeed.errors import Unavailable
from lakefeed.kafka.cluster import KafkaCluster, Partition
from lakefeed.monitor.readings import OffsetRanges

_LAST_OFFSETS = 8  # the last few may be tombstones and transaction markers
_PATIENCE_SECONDS = 30


def newest_records(cluster: KafkaCluster, offset_range: OffsetRanges) -> Iterator[tuple[Partition, Message]]:
    """Each partition's last record that is not a tombstone, if there is one among its last few offsets."""
    starts = {
        at: max(offset_range.starts[at], end - _LAST_OFFSETS)
        for at, end in offset_range.ends.items()
        if end > offset_range.starts[at]
    }
    if not starts:
        return
    newest: dict[Partition, Message] = {}
    with closing(cluster.consumer()) as consumer:
        consumer.assign([TopicPartition(*at, start) for at, start in starts.items()])
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while starts:
            if time.monotonic() > deadline:
                raise Unavailable(f"Kafka sent no record for {_PATIENCE_SECONDS} s.", "Check the brokers.")
            message = consumer.poll(1)
            if message is None:
                continue
            at, error = (str(message.topic()), message.partition() or 0), message.error()
            if error and error.code() not in (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
                raise Unavailable(f"Kafka: {error.str()}.", "Check the brokers, and the settings under `kafka`.")
            if at not in starts:
                continue
            if not error and message.value() is not None:
                newest[at] = message
            if error or (message.offset() or 0) + 1 >= offset_range.ends[at]:
                del starts[at]
                consumer.pause([TopicPartition(*at)])
                deadline = time.monotonic() + _PATIENCE_SECONDS
                if at in newest:
                    yield at, newest.pop(at)
