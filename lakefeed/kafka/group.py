"""Membership of the consumer group, which only decides who reads what. The records come through another client."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError
from lakefeed.kafka.cluster import KafkaCluster, Partition

_log = logging.getLogger(__name__)
_FETCH_ERRORS = (
    KafkaError._PARTITION_EOF,
    KafkaError._AUTO_OFFSET_RESET,
)  # of no concern to a member that reads nothing


def group_id(config: Config, tables: list[Table]) -> str:
    """Replicas of one job share a group. Another lake or choice of tables must not take partitions from it."""
    job = [config.lake, *sorted(table.name for table in tables if len(tables) < len(config.tables))]
    return config.kafka.get("group.id") or f"lakefeed-{hashlib.sha256(repr(job).encode()).hexdigest()[:8]}"


class ConsumerGroup:
    def __init__(self, cluster: KafkaCluster, name: str, before_revoke: Callable[[], None]) -> None:
        self.partitions: set[Partition] = set()
        self._member = cluster.consumer(**{"group.id": name, "queued.min.messages": 1})
        self.error: str | None = None  # why it cannot join
        self._before_revoke = before_revoke
        self._topics: list[str] = []
        self._paused = True

    def subscribe(self, topics: list[str]) -> None:
        if topics and topics != self._topics:
            self._topics = topics
            self._member.subscribe(topics, self._assigned, self._revoked, self._lost)

    def poll(self) -> None:
        """Keeps the membership alive, and updates `partitions`. Each new assignment is paused, so nothing is read."""
        while self._paused and (message := self._member.poll(0)) is not None:
            if (error := message.error()) and error.code() not in _FETCH_ERRORS:
                self._note_error(error, message.topic())
        if not self._paused:
            self._member.pause(self._member.assignment())
            self._paused = True

    def report(self, offsets: dict[Partition, int]) -> None:
        """For lag tools only: the table's offsets are the ones that count."""
        if offsets:
            with suppress(KafkaException):
                positions = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
                self._member.commit(offsets=positions, asynchronous=True)

    def close(self) -> None:
        self._member.close()

    def _note_error(self, error: KafkaError, topic: str | None) -> None:
        if error.fatal() or error.code() == KafkaError._FATAL:
            raise LakefeedError(f"The consumer group: {error.str()}.", "Check the group settings under `kafka`.")
        if topic is None and error.str() != self.error:
            self.error = error.str()
            _log.warning("consumer group: %s", self.error)

    def _assigned(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.partitions |= {(partition.topic, partition.partition) for partition in partitions}
        self._paused, self.error = False, None
        _log.info("partitions assigned", extra={"partitions": len(self.partitions)})

    def _revoked(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        self._before_revoke()
        self._lost(member, partitions)

    def _lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.partitions -= {(partition.topic, partition.partition) for partition in partitions}
