"""Reads given partitions from given offsets, in portions of bounded size."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from lakefeed.kafka.cluster import KafkaCluster, LastRead, Partition, position_after
from lakefeed.kafka.records import KafkaRecords, RecordCollector

_log = logging.getLogger(__name__)
_PORTION_BYTES = 8 << 20
_FETCH_SECONDS = 0.1
# A poll is kept small, so that its values stay in the processor's cache until they are copied into one array.
_POLL_BYTES, _POLL_MESSAGES = 5 << 20, 4096
# With 700 new objects alive, Python's garbage collector would run, and now and then walk every object of the process.
_CONSUME_MESSAGES = 512
# Estimates of the memory that is used beside keys and values.
_RECORD_BYTES, _HEADER_BYTES, _POLL_OVERHEAD_BYTES = 300, 200, 2000
# The offset or the topic is gone. Ingest explains that itself, so the log does not warn.
_EXPECTED_ERRORS = (KafkaError._AUTO_OFFSET_RESET, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION)


@dataclass
class Portion:
    records: KafkaRecords
    size: int  # about its bytes in memory


@dataclass
class Fetched:
    portions: dict[str, Portion] = field(default_factory=dict)  # by topic
    reached: dict[Partition, int] = field(default_factory=dict)  # the end offsets of those read to their end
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
        self._poll_count = 100  # grows once the size of the messages is known
        self._pending_error: Fetched | None = None

    def fetch(self) -> Fetched:
        """Returns within about a tenth of a second, perhaps with nothing."""
        if broken := self._pending_error:
            self._pending_error = None
            return broken
        fetched, parts = Fetched(), defaultdict[str, list[Portion]](list)
        size, deadline = 0, time.monotonic() + _FETCH_SECONDS
        while size < _PORTION_BYTES and time.monotonic() < deadline:
            polled = self._poll(deadline)
            if polled.broken:  # The next call reports it, so that what came before it is committed.
                self._pending_error = polled
                break
            fetched.reached |= polled.reached
            fetched.last_read |= polled.last_read
            for topic, portion in polled.portions.items():
                parts[topic].append(portion)
                size += portion.size
        for topic, own in parts.items():
            records = KafkaRecords.joined([portion.records for portion in own])
            fetched.portions[topic] = Portion(records, sum(portion.size for portion in own))
        return fetched

    def close(self) -> None:
        self._consumer.close()

    def _poll(self, deadline: float) -> Fetched:
        polled, count = Fetched(), 0
        collectors: dict[str, RecordCollector] = {}
        epochs = defaultdict[str, list[int | None]](list)  # of the leader, for each record
        while count < self._poll_count and not polled.broken and (wait := deadline - time.monotonic()) > 0:
            for topic, messages in self._consume(min(self._poll_count - count, _CONSUME_MESSAGES), wait, polled):
                collectors.setdefault(topic, RecordCollector(topic)).add(messages)
                epochs[topic] += map(Message.leader_epoch, messages)
                count += len(messages)
                messages.clear()  # frees them before the next ones are made
        for topic, collector in collectors.items():
            records = collector.records()
            wanted = self._before_ends(records, polled)
            polled.last_read |= _last_read(records, epochs[topic], wanted)
            if records := records.filter(wanted):
                polled.portions[topic] = Portion(records, _size(records))
        if size := sum(portion.size for portion in polled.portions.values()):
            fitting = _POLL_BYTES * count // size
            self._poll_count = max(1, min(self._poll_count * 4, _POLL_MESSAGES, fitting))
        return polled

    def _consume(self, count: int, wait: float, polled: Fetched) -> Iterable[tuple[str, list[Message]]]:
        """The records, by topic. Errors and the ends of partitions are noted in `polled`."""
        messages = self._consumer.consume(count, wait)
        if any(map(Message.error, messages)):
            for message in filter(Message.error, messages):
                self._note_event(message, polled)
            messages = [message for message in messages if not message.error()]
        if len(set(map(Message.topic, messages))) == 1:
            return [(str(messages[0].topic()), messages)]
        by_topic = defaultdict(list)
        for message in messages:
            by_topic[str(message.topic())].append(message)
        return by_topic.items()

    def _before_ends(self, records: KafkaRecords, fetched: Fetched) -> np.ndarray:
        """Which records lie before the end offsets. A partition that has passed its end is paused."""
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

    def _note_event(self, message: Message, fetched: Fetched) -> None:
        error, topic = message.error(), message.topic()
        assert error
        if error.code() == KafkaError._PARTITION_EOF:
            partition, offset = (str(topic), message.partition() or 0), message.offset() or 0
            fetched.reached[partition] = offset if self._ends is None else min(offset, self._ends[partition])
        else:
            # After a corrupt or undecodable message set, librdkafka would go on behind it.
            fetched.broken[topic] = error.str()
            _log.log(
                logging.INFO if error.code() in _EXPECTED_ERRORS else logging.WARNING, "fetch failed: %s", error.str()
            )


def _last_read(records: KafkaRecords, epochs: list[int | None], wanted: np.ndarray) -> dict[Partition, LastRead]:
    found, partitions = {}, records.partitions
    for number in np.flatnonzero(np.bincount(partitions[wanted])).tolist():
        last = int(np.flatnonzero(wanted & (partitions == number))[-1])
        if (epoch := epochs[last]) is not None:
            found[records.topic, number] = (int(records.offsets[last]), epoch)
    return found


def _size(records: KafkaRecords) -> int:
    beside = _RECORD_BYTES * len(records) + _HEADER_BYTES * sum(map(len, filter(None, records.headers)))
    return int(records.table.get_total_buffer_size()) + beside + _POLL_OVERHEAD_BYTES
