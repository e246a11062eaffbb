"""The least that the same work could cost."""

import gc
from typing import Any

import duckdb
from confluent_kafka import Consumer, TopicPartition

from benchmarks.measure import timed
from benchmarks.workload import Workload, digest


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
    with timed(), duckdb.connect() as connection:
        connection.execute("SET preserve_insertion_order = false")
        connection.read_parquet(files).write_parquet(target)
    with duckdb.connect() as connection:
        connection.read_parquet(target).create_view("copied")
        return digest(connection, "copied")


def csv_to_parquet(source: str, target: str) -> list[int]:
    with timed(), duckdb.connect() as connection:
        connection.execute("SET preserve_insertion_order = false")
        connection.read_csv(source, header=True, columns=_column_types()).write_parquet(target)
    with duckdb.connect() as connection:
        connection.read_parquet(target).create_view("copied")
        return digest(connection, "copied")


def export_postgres(url: str, target: str) -> list[int]:
    import psycopg

    with timed(), psycopg.connect(url) as connection:
        connection.execute(f"COPY orders TO '{target}'")
    return _digest_of_export(target)


def export_mysql(login: dict[str, Any], target: str) -> list[int]:
    import pymysql

    with timed(), pymysql.connect(**login) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM orders INTO OUTFILE %s", [target])
    return _digest_of_export(target)


def _digest_of_export(path: str) -> list[int]:
    """Both servers write tabs between values, and the same mark for null."""
    with duckdb.connect() as connection:
        rows = connection.read_csv(path, header=False, delimiter="\t", na_values="\\N", columns=_column_types())
        rows.create_view("exported")
        return digest(connection, "exported")


def _column_types() -> dict[str, str]:
    return {column.name: column.declared for column in Workload(0, 0).columns}
