"""The least that the same work could cost."""

import gc

from confluent_kafka import Consumer, TopicPartition

from benchmarks.measure import timed
from benchmarks.workload import digest


def bare_loop(address: str, topic: str, ends: list[int], at_a_time: int) -> list[int]:
    """Reads each record's key, value and position, and does nothing with them."""
    count = 0
    gc.set_threshold(100_000)  # as lakefeed does
    with timed():
        # By default librdkafka pauses for a second whenever its queue is full, which would flatter the rest.
        consumer = Consumer({"bootstrap.servers": address, "group.id": "bare", "fetch.queue.backoff.ms": 10})
        consumer.assign([TopicPartition(topic, partition, 0) for partition in range(len(ends))])
        while count < sum(ends):
            for message in consumer.consume(at_a_time, 0.1):
                message.key(), message.value(), message.partition(), message.offset()
                count += 1
    consumer.close()
    return [count]


def rewrite(files: list[str], target: str) -> list[int]:
    import duckdb

    with timed(), duckdb.connect() as connection:
        connection.execute("SET preserve_insertion_order = false")
        connection.read_parquet(files).write_parquet(target)
    with duckdb.connect() as connection:
        connection.read_parquet(target).create_view("copied")
        return digest(connection, "copied")
