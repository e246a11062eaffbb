"""What the Kafka cluster holds: topics, partitions and their offsets."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import cached_property
from typing import Any, TypeVar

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
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

from lakefeed import retry
from lakefeed.config import Table
from lakefeed.errors import Unavailable, UsageError
from lakefeed.kafka.login import Login

T = TypeVar("T")
Partition = tuple[str, int]
# The last offset that was read of a partition, and the epoch of a leader whose log reached that far.
LastRead = tuple[int, int]

_log = logging.getLogger("lakefeed.librdkafka")
_NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"
# librdkafka lets a request run into its timeout after a refused login, so the first ones are given less time.
_FIRST_TIMEOUTS = (0.5, 1, 2)
# For this long after a timeout, requests fail at once. Otherwise each table would wait for a timeout of its own.
_FAIL_FAST_SECONDS = 2
# What brokers answer while a partition gets its leader.
_ELECTING = (KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.LEADER_NOT_AVAILABLE, KafkaError.OFFSET_NOT_AVAILABLE)
# librdkafka gives a truncation the same code as an offset that is out of range, so only its text tells them apart.
_TRUNCATED = re.compile(r"broker end offset is (-?\d+)")
_DEFAULTS = {
    "group.id": "lakefeed",
    "client.id": "lakefeed",
    "queued.max.messages.kbytes": "32768",
    "fetch.max.bytes": str(2 << 20),  # These are compressed bytes, and envelopes with schemas shrink fifty times.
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


def position_after(partition: Partition, last_read: LastRead) -> TopicPartition:
    """A consumer that starts here reports an error if the partition's log is ever cut before it."""
    offset, epoch = last_read
    return TopicPartition(*partition, offset + 1, leader_epoch=epoch)


class KafkaCluster:
    def __init__(self, properties: dict[str, str], timeout: float = 15) -> None:
        if not properties.get("bootstrap.servers"):
            raise UsageError("The config names no Kafka broker.", "Set `bootstrap.servers` under `kafka`.")
        self._properties, self._timeout = properties, timeout
        self._login = Login(properties)
        self._logged_in = False
        self._last_error: KafkaError | None = None
        self._outage = (0.0, "", "")  # until when, the cause and the fix

    def consumer(self, **overrides: Any) -> Consumer:
        # The default, `range`, would give every topic's first partition to one replica.
        classic = self._properties.get("group.protocol", "classic") == "classic"
        defaults = _DEFAULTS | ({"partition.assignment.strategy": "roundrobin"} if classic else {})
        return self._new_client(Consumer, defaults, _FIXED | overrides)

    def _new_client(self, kind: Callable[[dict[str, Any]], T], defaults: dict[str, str], fixed: dict[str, Any]) -> T:
        def remember(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                self._last_error = error

        try:
            return kind(defaults | self._login.client_settings() | {"logger": _log, "error_cb": remember} | fixed)
        except KafkaException as error:
            raise self._login.bad_settings(error.args[0]) from None

    @cached_property
    def _client(self) -> Consumer:
        return self.consumer()  # fetches nothing, so no question waits behind a long poll

    @cached_property
    def _admin(self) -> AdminClient:
        return self._new_client(AdminClient, {"enable.metrics.push": "false"}, {})

    def topics(self) -> dict[str, list[int]]:
        found = self._metadata().topics
        return {name: sorted(topic.partitions) for name, topic in found.items() if topic.partitions}

    def partitions(self, table: Table, topics: dict[str, list[int]] | None = None) -> list[Partition]:
        topics = self.topics() if topics is None else topics
        return [(topic, number) for topic, numbers in topics.items() if table.reads(topic) for number in numbers]

    def partitions_of(self, topic: str) -> list[int]:
        return sorted(self._metadata(topic).topics[topic].partitions)

    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OFFSET_BEGINNING)

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offsets after the last record that is not part of an open transaction."""
        return self._offsets(partitions, OFFSET_END)

    def offsets_at(self, partitions: list[Partition], moment_ms: int) -> dict[Partition, int]:
        """The offsets of the first records with that timestamp or a later one, or else the ends."""
        ends, found = self.ends(partitions), self._offsets(partitions, moment_ms)
        return {at: min(offset, ends[at]) if offset >= 0 else ends[at] for at, offset in found.items()}

    def leader_epochs(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Each election raises a partition's epoch. Brokers before 2.1 have none."""
        answers = self._ask_offsets(partitions, OFFSET_END)
        return {(one.topic, one.partition): one.leader_epoch for one in answers if one.leader_epoch is not None}

    def truncations(self, last_read: dict[Partition, LastRead]) -> dict[Partition, int]:
        """For each partition whose leader lacks records that were read, the offset at which its log was cut.

        The offset is negative if the leader cannot tell.
        """
        current = self.leader_epochs(last_read)
        waiting = {at for at, (_, epoch) in last_read.items() if current.get(at, 0) != epoch}
        cuts: dict[Partition, int] = {}
        if not waiting:
            return cuts
        with closing(self.consumer()) as consumer:
            # Given an epoch, the client asks the leader where that epoch ends, before it fetches anything.
            consumer.assign([position_after(at, last_read[at]) for at in waiting])
            while waiting:
                message = consumer.poll(self._timeout)
                if message is None:
                    raise self._unavailable(KafkaException(KafkaError(KafkaError._TIMED_OUT)))
                partition, error = (str(message.topic()), message.partition() or 0), message.error()
                if error and error.code() not in (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
                    raise self._unavailable(KafkaException(error))
                if error and (cut := _TRUNCATED.search(error.str())):
                    cuts[partition] = int(cut[1])
                waiting.discard(partition)
                consumer.pause([TopicPartition(*partition)])
        return cuts

    def topic_id(self, topic: str) -> str | None:
        """Changes when a topic is deleted and made again. Brokers before 2.8 have none."""
        cluster = self._metadata(topic)
        if cluster.controller_id not in cluster.brokers:  # as in the embedded broker, which takes no admin calls
            return None
        try:
            answer = self._admin.describe_topics(TopicCollection([topic]), request_timeout=self._timeout)
            found = str(answer[topic].result().topic_id)
        except KafkaException as error:
            raise self._unavailable(error) from None
        self._admin.poll(0)
        return None if found == _NO_TOPIC_ID else found

    def read(self, partition: Partition, start: int, end: int, reader: Consumer | None = None) -> Iterator[Message]:
        """Many reads in a row can share a `reader`, which saves a login for each."""
        if start >= end:
            return
        with closing(self.consumer()) if reader is None else nullcontext(reader) as consumer:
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
        vars(self).pop("_admin", None)  # It has no `close`, and would go on renewing its token.
        if client := vars(self).pop("_client", None):
            client.close()

    def _metadata(self, topic: str | None = None) -> ClusterMetadata:
        if time.monotonic() < self._outage[0]:
            raise Unavailable(*self._outage[1:])
        try:
            found: ClusterMetadata = self._ask(Consumer.list_topics, topic)
        except KafkaException as error:
            failure = self._unavailable(error)
            self._outage = (time.monotonic() + _FAIL_FAST_SECONDS, failure.cause, failure.fix)
            raise failure from None
        return found

    def _ask(self, request: Callable[..., T], subject: object) -> T:
        """Makes a request of `_client`, and gives up as soon as the login is refused."""
        unsure = self._login.can_be_refused and not self._logged_in
        short = [seconds for seconds in _FIRST_TIMEOUTS if unsure and seconds * 4 <= self._timeout]
        timeouts = [*short, self._timeout - sum(short)]
        while True:
            try:
                answer = request(self._client, subject, timeout=timeouts.pop(0))
            except KafkaException:
                refusal, was_logged_in, self._logged_in = self._refusal(), self._logged_in, False
                if refusal and was_logged_in:
                    # The broker only sees a token that has expired. A new client tells why it was not renewed.
                    vars(self).pop("_client", None)
                    self._last_error = None
                    return self._ask(request, subject)
                if refusal or not timeouts:
                    raise
            else:
                self._client.poll(0)
                self._logged_in, self._last_error = True, None
                return answer

    def _offsets(self, partitions: Iterable[Partition], which: int) -> dict[Partition, int]:
        return {(answer.topic, answer.partition): answer.offset for answer in self._ask_offsets(partitions, which)}

    def _ask_offsets(self, partitions: Iterable[Partition], which: int) -> list[TopicPartition]:
        asked = [TopicPartition(topic, number, which) for topic, number in partitions]
        backoff = retry.Backoff(retry.LEADER_ELECTION, time_limit=self._timeout)
        while True:
            try:
                found = self._ask(Consumer.offsets_for_times, asked) if asked else []
                for answer in found:
                    if answer.error or (answer.offset < 0 and which < 0):
                        raise KafkaException(answer.error or KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
                return found
            except KafkaException as error:
                if error.args[0].code() not in _ELECTING or not backoff.wait():
                    raise self._unavailable(error) from None

    def _refusal(self) -> Unavailable | None:
        self._client.poll(0)
        return None if self._last_error is None else self._login.refusal(self._last_error)

    def _unavailable(self, error: KafkaException) -> Unavailable:
        if refusal := self._refusal():  # It stays until another error or an answer: librdkafka does not repeat it.
            return refusal
        reason, self._last_error = (self._last_error or error.args[0]).str(), None
        brokers = self._properties["bootstrap.servers"]
        return Unavailable(f"Kafka at {brokers} did not answer: {reason}.", self._login.outage_fix())
