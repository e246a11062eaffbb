"""The published design: Structured Streaming with a MERGE per batch, then UNION ALL and row_number at night.

Tuned with deletion vectors, a broadcast of the batch, as many shuffle partitions as suit the cores, and no UI.
"""

import os
import re
from typing import Any

import duckdb

from benchmarks.measure import timed
from benchmarks.workload import VERSIONS, digest
from tests.servers import packages
from tests.servers.spark import delta_jars, own_jars

_HEAP = "2g"
_TYPED = {
    "total": "CAST(CAST(conv(hex(unbase64(row.total)), 16, 10) AS DECIMAL(12,0)) / 100 AS DECIMAL(12,2))",
    "placed_at": "CAST(timestamp_micros(row.placed_at) AS TIMESTAMP_NTZ)",
    "ship_date": "date_from_unix_date(row.ship_date)",
}
_ROW = (
    "id BIGINT, revision BIGINT, customer_id INT, status STRING, total STRING, currency STRING, quantity INT, "
    "coupon STRING, note STRING, is_gift SMALLINT, placed_at BIGINT, ship_date INT"
)
_LATEST = """
    SELECT row_key, last.* FROM (
        SELECT row_key,
            max_by(struct(op, CAST(ts_ms AS BIGINT) AS ts_ms, coalesce(after, before) AS json_record), offset) AS last
        FROM (SELECT CAST(key AS STRING) AS row_key, offset,
                json_tuple(CAST(value AS STRING), 'op', 'ts_ms', 'before', 'after') AS (op, ts_ms, before, after)
            FROM batch WHERE value IS NOT NULL)
        GROUP BY row_key)"""


def jars() -> list[str]:
    present = {re.split(r"-\d", jar.name)[0] for jar in own_jars().iterdir()}
    kafka = [str(jar) for jar in packages.jars("spark-kafka").iterdir() if re.split(r"-\d", jar.name)[0] not in present]
    return delta_jars() + kafka


def _session(folder: str) -> Any:
    from pyspark.sql import SparkSession

    cores = os.cpu_count() or 1
    settings = {
        "spark.master": f"local[{cores}]",
        "spark.driver.memory": _HEAP,
        "spark.driver.extraClassPath": ":".join(jars()),
        "spark.local.dir": f"{folder}/scratch",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.warehouse.dir": f"{folder}/warehouse",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": 4 * cores,
        "spark.sql.autoBroadcastJoinThreshold": "128m",
        "spark.databricks.delta.snapshotPartitions": cores,
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def batches(folder: str, address: str, topic: str, records_a_batch: int) -> list[int]:
    """`folder`/raw is a Delta table that holds the keys already. A first MERGE, into a copy, warms the JVM up."""
    spark, raw, scratch = _session(folder), f"delta.`{folder}/raw`", f"delta.`{folder}/warm-up`"
    spark.sql(f"CREATE TABLE {scratch} USING delta AS SELECT * FROM {raw} LIMIT 500000")
    for table in (raw, scratch):
        spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES (delta.enableDeletionVectors = true)")

    def upsert(batch: Any, table: str) -> None:
        batch.createOrReplaceTempView("batch")
        changes = batch.sparkSession.sql(_LATEST).persist()
        changes.createOrReplaceTempView("changes")
        batch.sparkSession.sql(f"""
            MERGE INTO {table} AS raw USING (SELECT /*+ BROADCAST(changes) */ * FROM changes) AS changes
            ON raw.row_key = changes.row_key WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
        changes.unpersist()

    options = {"kafka.bootstrap.servers": address, "subscribe": topic, "startingOffsets": "earliest"}
    upsert(spark.read.format("kafka").options(**options).load().limit(records_a_batch), scratch)
    with timed():
        stream = spark.readStream.format("kafka").options(maxOffsetsPerTrigger=records_a_batch, **options).load()
        writer = stream.writeStream.foreachBatch(lambda batch, _: upsert(batch, raw)).option(
            "checkpointLocation", f"{folder}/checkpoint"
        )
        writer.trigger(availableNow=True).start().awaitTermination()
    rows = f"SELECT inline(array(from_json(json_record, 'id BIGINT, revision BIGINT'))) FROM {raw} WHERE op <> 'd'"
    return list(spark.sql(f"SELECT {VERSIONS} FROM ({rows})").first())


def night(folder: str, history: str, changes: list[str]) -> list[int]:
    """`history` has the source's columns alone. A first run, on a tenth of the keys, warms the JVM up."""
    spark = _session(folder)
    spark.read.parquet(history).createOrReplaceTempView("history")
    spark.read.parquet(*changes).createOrReplaceTempView("changes")
    names = [column.split()[0] for column in _ROW.split(", ")]
    typed = ", ".join(f"{_TYPED.get(name, 'row.' + name)} AS {name}" for name in names)
    merged = spark.sql(f"""
        SELECT {", ".join(names)} FROM (
            SELECT *, row_number() OVER (PARTITION BY id ORDER BY ts_ms DESC) AS rank FROM (
                SELECT *, 'r' AS op, 0L AS ts_ms FROM history UNION ALL
                SELECT {typed}, op, ts_ms
                FROM (SELECT from_json(json_record, '{_ROW}') AS row, op, ts_ms FROM changes)))
        WHERE rank = 1 AND op <> 'd'""")
    merged.where("id % 10 = 0").write.parquet(f"{folder}/warm-up")
    with timed():
        merged.write.parquet(f"{folder}/merged")
    with duckdb.connect() as connection:
        connection.read_parquet(f"{folder}/merged/*.parquet").create_view("merged")
        return digest(connection, "merged")
