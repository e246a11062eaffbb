"""The same MERGE per batch without a JVM: confluent-kafka, DuckDB to parse, and delta-rs."""

import duckdb
import pyarrow as pa
from confluent_kafka import Consumer, TopicPartition
from deltalake import DeltaTable

from benchmarks.measure import timed
from benchmarks.workload import VERSIONS

_LATEST = """
    SELECT row_key, part[1] AS op, part[2]::BIGINT AS ts_ms, coalesce(part[4], part[3]) AS json_record
    FROM (SELECT row_key, json_extract_string(arg_max(value, "offset"), ['op', 'ts_ms', 'before', 'after']) AS part
        FROM batch WHERE value IS NOT NULL GROUP BY row_key)"""


def batches(folder: str, address: str, topic: str, sizes: list[int], partitions: int) -> list[int]:
    table, connection = DeltaTable(f"{folder}/raw"), duckdb.connect()
    with timed():
        consumer = Consumer({"bootstrap.servers": address, "group.id": "delta-rs", "fetch.queue.backoff.ms": 10})
        consumer.assign([TopicPartition(topic, partition, 0) for partition in range(partitions)])
        for size in sizes:
            messages = consumer.consume(size, 60)
            columns = {
                "row_key": pa.array([message.key() for message in messages], pa.string()),
                "value": pa.array([message.value() for message in messages], pa.string()),
                "offset": [message.offset() for message in messages],
            }
            connection.register("batch", pa.table(columns))
            merger = table.merge(connection.sql(_LATEST).to_arrow_table(), "raw.row_key = new.row_key", "new", "raw")
            merger.when_matched_update_all().when_not_matched_insert_all().execute()
    consumer.close()
    connection.read_parquet(table.file_uris()).create_view("raw")
    rows = (
        """SELECT unnest(from_json(json_record, '{"id": "BIGINT", "revision": "BIGINT"}')) FROM raw WHERE op <> 'd'"""
    )
    return list(connection.sql(f"SELECT {VERSIONS} FROM ({rows})").fetchall()[0])
