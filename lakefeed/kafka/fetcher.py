"""Reads given partitions from given offsets, in portions of bounded size."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from lakefeed.kafka.cluster import KafkaCluster, LastRead, Partition, position_after
from lakefeed.kafka.records import KafkaRecords

_log = logging.getLogger(__name__)
_PORTION_BYTES = 8 << 20
_WAIT = 0.1  # seconds
# So few messages stay in the processor's cache until they are columns, and their memory serves the next.
_SIP_BYTES, _SIP_MESSAGES = 5 << 20, 4096
_RECORD_BYTES, _HEADER_BYTES, _SIP_OVERHEAD = 300, 200, 2000  # in memory, beside the key and the value
_GONE = (KafkaError._AUTO_OFFSET_RESET, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION)


@dataclass
class Portion:
    records: KafkaRecords
    size: int


@dataclass
class Fetched:
    portions: dict[str, Portion] = field(default_factory=dict)
    reached: dict[Partition, int] = field(default_factory=dict)
    last_read: dict[Partition, LastRead] = field(default_factory=dict)
    broken: dict[str | None, str] = field(default_factory=dict)  # by topic: why its position no longer holds


class Fetcher:
    """It never seeks. A new fetcher takes its place, so no message from before the move can come after it."""

    def __init__(
        self,
        cluster: KafkaCluster,
        starts: dict[Partition, int],
        ends: dict[Partition, int] | None,
        last_read: dict[Partition, LastRead] | None = None,
    ) -> None:
        """Where `last_read` knows a partition, reading starts after that record, and a truncation is reported."""
        positions = {partition: TopicPartition(*partition, offset) for partition, offset in starts.items()}
        positions |= {partition: position_after(partition, last) for partition, last in (last_read or {}).items()}
        self._consumer = cluster.consumer()
        self._consumer.assign(list(positions.values()))
        self._ends = ends
        self._count = 100
        self._broken: Fetched | None = None

    def fetch(self) -> Fetched:
        if broken := self._broken:
            self._broken = None
            return broken
        fetched, sips = Fetched(), defaultdict[str, list[Portion]](list)
        size, deadline = 0, time.monotonic() + _WAIT
        while size < _PORTION_BYTES and (wait := deadline - time.monotonic()) > 0:
            sip = self._sip(wait)
            if sip.broken:  # It waits, so that what came before it is committed.
                self._broken = sip
                break
            fetched.reached |= sip.reached
            fetched.last_read |= sip.last_read
            for topic, portion in sip.portions.items():
                sips[topic].append(portion)
                size += portion.size
        for topic, own in sips.items():
            fetched.portions[topic] = Portion(KafkaRecords.joined([p.records for p in own]), sum(p.size for p in own))
        return fetched

    def close(self) -> None:
        self._consumer.close()

    def _sip(self, wait: float) -> Fetched:
        messages, sip = self._consumer.consume(self._count, wait), Fetched()
        if any(map(Message.error, messages)):
            for message in filter(Message.error, messages):
                self._note(message, sip)
            messages = [message for message in messages if not message.error()]
        for own in _by_topic(messages):
            records = KafkaRecords.of(own)
            wanted = self._before_ends(records, sip)
            sip.last_read |= _last_read(own, records, wanted)
            if records := records.filter(wanted):
                sip.portions[records.topic] = Portion(records, _size(records))
        if size := sum(portion.size for portion in sip.portions.values()):
            self._count = max(1, min(self._count * 4, _SIP_MESSAGES, _SIP_BYTES * len(messages) // size))
        return sip

    def _before_ends(self, records: KafkaRecords, fetched: Fetched) -> np.ndarray:
        wanted = np.ones(len(records), bool)
        if self._ends is None:
            return wanted
        topic, partitions, offsets = records.topic, records.partitions, records.offsets
        for number in np.flatnonzero(np.bincount(partitions)).tolist():
            past = (partitions == number) & (offsets >= self._ends[topic, number])
            if past.any():
                wanted &= ~past
                fetched.reached[topic, number] = self._ends[topic, number]
                self._consumer.pause([TopicPartition(topic, number)])
        return wanted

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


def _by_topic(messages: list[Message]) -> Iterable[list[Message]]:
    if len(set(map(Message.topic, messages))) == 1:
        return [messages]
    by_topic = defaultdict(list)
    for message in messages:
        by_topic[message.topic()].append(message)
    return by_topic.values()


def _last_read(messages: list[Message], records: KafkaRecords, wanted: np.ndarray) -> dict[Partition, LastRead]:
    found, partitions = {}, records.partitions
    for number in np.flatnonzero(np.bincount(partitions[wanted])).tolist():
        last = messages[np.flatnonzero(wanted & (partitions == number))[-1]]
        if (epoch := last.leader_epoch()) is not None:
            found[records.topic, number] = (last.offset() or 0, epoch)
    return found


def _size(records: KafkaRecords) -> int:
    beside = _RECORD_BYTES * len(records) + _HEADER_BYTES * sum(map(len, filter(None, records.headers)))
    return int(records.table.get_total_buffer_size()) + beside + _SIP_OVERHEAD
