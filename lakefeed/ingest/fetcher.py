"""Reads given partitions from given offsets, in portions of bounded size."""

import logging
from dataclasses import dataclass, field

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from lakefeed.sources.kafka import Cluster, Partition

_log = logging.getLogger(__name__)
_PORTION_BYTES = 8 << 20
_MOST_MESSAGES = 20_000
_GONE = (KafkaError._AUTO_OFFSET_RESET, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION)


@dataclass
class Portion:
    """Messages of one topic."""

    messages: list[Message]
    partitions: np.ndarray
    offsets: np.ndarray
    size: int


@dataclass
class Fetched:
    portions: dict[str, Portion] = field(default_factory=dict)
    reached: dict[Partition, int] = field(default_factory=dict)
    broken: dict[str | None, str] = field(default_factory=dict)  # by topic: why its position no longer holds


class Fetcher:
    """It never seeks. A new fetcher takes its place, so no message from before the move can come after it."""

    def __init__(self, cluster: Cluster, starts: dict[Partition, int], ends: dict[Partition, int] | None) -> None:
        self._consumer = cluster.consumer()
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in starts.items()])
        self._ends = ends
        self._count = 100

    def fetch(self) -> Fetched:
        messages = self._consumer.consume(self._count, 0.1)
        fetched = Fetched()
        if any(map(Message.error, messages)):
            for message in filter(Message.error, messages):
                self._note(message, fetched)
            messages = [message for message in messages if not message.error()]
        topics = set(map(Message.topic, messages))
        by_topic: dict[str, list[Message]] = {str(topic): messages if len(topics) == 1 else [] for topic in topics}
        for message in messages if len(topics) > 1 else ():
            by_topic[str(message.topic())].append(message)
        for topic, own in by_topic.items():
            if portion := self._portion(topic, own, fetched):
                fetched.portions[topic] = portion
        if size := sum(portion.size for portion in fetched.portions.values()):
            self._count = max(1, min(self._count * 4, _MOST_MESSAGES, _PORTION_BYTES * len(messages) // size))
        return fetched

    def close(self) -> None:
        self._consumer.close()

    def _portion(self, topic: str, messages: list[Message], fetched: Fetched) -> Portion | None:
        partitions = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
        offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
        if self._ends is not None:
            wanted = np.ones(len(messages), bool)
            for number in np.unique(partitions).tolist():
                past = (partitions == number) & (offsets >= self._ends[topic, number])
                if past.any():
                    wanted &= ~past
                    fetched.reached[topic, number] = self._ends[topic, number]
                    self._consumer.pause([TopicPartition(topic, number)])
            if not wanted.all():
                messages = [messages[at] for at in np.flatnonzero(wanted)]
                partitions, offsets = partitions[wanted], offsets[wanted]
        # A message costs some 400 bytes beside its value.
        return (
            Portion(messages, partitions, offsets, sum(map(len, messages)) + 400 * len(messages)) if messages else None
        )

    def _note(self, message: Message, fetched: Fetched) -> None:
        error, topic = message.error(), message.topic()
        assert error
        if error.code() == KafkaError._PARTITION_EOF:
            partition, offset = (str(topic), message.partition() or 0), message.offset() or 0
            fetched.reached[partition] = offset if self._ends is None else min(offset, self._ends[partition])
        else:
            # After a corrupt or undecodable message set, librdkafka would go on behind it.
            fetched.broken[topic] = error.str()
            _log.log(logging.INFO if error.code() in _GONE else logging.WARNING, "fetch failed: %s", error.str())
