from contextlib import closing

from confluent_kafka import KafkaError, Message

from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.fetcher import Fetcher

SOUND = 2100


class Damaged:
    """A real consumer, for which the log cannot be decompressed from some offset on."""

    def __init__(self, cluster):
        self._real = cluster.consumer()
        self.assign, self.close = self._real.assign, self._real.close

    def consumer(self):
        return self

    def consume(self, count, wait):
        error = KafkaError(KafkaError._BAD_COMPRESSION)
        found = self._real.consume(count, 10)
        return [m if m.offset() < SOUND else Message(topic=m.topic(), partition=0, error=error) for m in found]


def test_what_comes_before_a_damaged_part_of_the_log_is_delivered(rig, items):
    rig.send(items.insert(id=id, name="x")._replace(partition=0) for id in range(3 * SOUND))
    delivered = []
    with closing(Fetcher(Damaged(KafkaCluster(rig.config.kafka)), {(items.topic, 0): 0}, None)) as fetcher:
        while not (fetched := fetcher.fetch()).broken:
            delivered += [offset for portion in fetched.portions.values() for offset in portion.records.offsets]
    assert len(delivered) >= 500
    assert delivered == list(range(len(delivered)))
