"""What the Kafka cluster holds: topics, partitions and their offsets."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from lakefeed.config import Table
from lakefeed.errors import Unavailable, UsageError

Partition = tuple[str, int]

_log = logging.getLogger("lakefeed.kafka")
_NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"
_DEFAULTS = {
    "group.id": "lakefeed",
    "client.id": "lakefeed",
    "queued.max.messages.kbytes": "32768",
    "fetch.max.bytes": str(16 << 20),
    "fetch.queue.backoff.ms": "10",
    "fetch.wait.max.ms": "100",
    "topic.metadata.refresh.interval.ms": "15000",
    "enable.metrics.push": "false",
}
# The guarantees rest on these, so the config cannot change them.
_FIXED = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "enable.partition.eof": "true",
    "allow.auto.create.topics": "false",
}


class Cluster:
    def __init__(self, properties: dict[str, str], timeout: float = 15) -> None:
        if not properties.get("bootstrap.servers"):
            raise UsageError("The config names no Kafka broker.", "Set `bootstrap.servers` under `kafka`.")
        self._properties, self._timeout = properties, timeout
        self._last_error = ""

    def consumer(self, **overrides: Any) -> Consumer:
        try:
            return Consumer(_DEFAULTS | self._properties | _FIXED | self._callbacks() | overrides)
        except KafkaException as error:
            raise UsageError(f"kafka: {error.args[0].str()}.", "Use librdkafka's property names and values.") from None

    def _callbacks(self) -> dict[str, Any]:
        def remember(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                self._last_error = error.str()

        return {"logger": _log, "error_cb": remember}

    @cached_property
    def _client(self) -> Consumer:
        return self.consumer()  # fetches nothing, so no question waits behind a long poll

    @cached_property
    def _admin(self) -> AdminClient:
        return AdminClient({"enable.metrics.push": "false"} | self._properties | self._callbacks())

    def topics(self) -> dict[str, list[int]]:
        try:
            found = self._client.list_topics(timeout=self._timeout).topics
        except KafkaException as error:
            raise self._unavailable(error) from None
        self._client.poll(0)
        return {name: sorted(topic.partitions) for name, topic in found.items() if topic.partitions}

    def partitions(self, table: Table, topics: dict[str, list[int]] | None = None) -> list[Partition]:
        topics = self.topics() if topics is None else topics
        return [(topic, number) for topic, numbers in topics.items() if table.reads(topic) for number in numbers]

    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OFFSET_BEGINNING)

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offsets after the last record that is not part of an open transaction."""
        return self._offsets(partitions, OFFSET_END)

    def topic_id(self, topic: str) -> str | None:
        """Changes when a topic is deleted and made again. Brokers before 2.8 have none."""
        try:
            cluster = self._client.list_topics(topic, timeout=self._timeout)
            if cluster.controller_id not in cluster.brokers:  # as in the embedded broker, which takes no admin calls
                return None
            answer = self._admin.describe_topics(TopicCollection([topic]), request_timeout=self._timeout)
            found = str(answer[topic].result().topic_id)
        except KafkaException as error:
            raise self._unavailable(error) from None
        self._admin.poll(0)
        return None if found == _NO_TOPIC_ID else found

    def read(self, partition: Partition, start: int, end: int) -> Iterator[Message]:
        if start >= end:
            return
        with closing(self.consumer()) as consumer:
            consumer.assign([TopicPartition(*partition, start)])
            while True:
                message = consumer.poll(self._timeout)
                error = None if message is None else message.error()
                if error and error.code() == KafkaError._PARTITION_EOF:
                    return
                if message is None or error:
                    raise self._unavailable(KafkaException(error or KafkaError(KafkaError._TIMED_OUT)))
                if (message.offset() or 0) >= end:
                    return
                yield message

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()

    def _offsets(self, partitions: Iterable[Partition], which: int) -> dict[Partition, int]:
        asked = [TopicPartition(topic, number, which) for topic, number in partitions]
        try:
            found = self._client.offsets_for_times(asked, timeout=self._timeout) if asked else []
            for answer in found:
                if answer.error or answer.offset < 0:
                    raise KafkaException(answer.error or KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
        except KafkaException as error:
            raise self._unavailable(error) from None
        return {(answer.topic, answer.partition): answer.offset for answer in found}

    def _unavailable(self, error: KafkaException) -> Unavailable:
        self._client.poll(0)
        reason, self._last_error = self._last_error or error.args[0].str(), ""
        return Unavailable(
            f"Kafka at {self._properties['bootstrap.servers']} did not answer: {reason}.",
            "Check that the broker runs, and the settings under `kafka`.",
        )
