"""The rate of `replicate`'s backfill, beside a bare driver loop that writes the same rows to the same server.

The bare loop starts with its rows in memory, in the driver's own form, and has as many requests in flight. Both
connect and make their table inside the measured time. lakefeed also reads the lake and saves its progress.
"""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import boto3
import duckdb
import pyarrow.parquet as pq
from boto3.dynamodb.types import TypeSerializer
from cassandra.concurrent import execute_concurrent_with_args

import lakefeed
from tests.servers.base import HOST, OFFLINE
from tests.servers.cassandra import Cassandra
from tests.servers.s3 import Moto
from tests.support.rig import Rig

# name: its type in MySQL, its type in CQL, and its value in row i
COLUMNS = {
    "id": ("BIGINT", "bigint", "i"),
    "customer_id": ("BIGINT", "bigint", "i * 7919 % 100003"),
    "status": ("VARCHAR(16)", "text", "['new', 'paid', 'shipped'][i % 3 + 1]"),
    "total": ("DECIMAL(12,2)", "decimal", "(i * 31 % 99991 / 100)::DECIMAL(12,2)"),
    "quantity": ("INT", "int", "(i % 9)::INTEGER"),
    "currency": ("CHAR(3)", "text", "'EUR'"),
    "email": ("VARCHAR(80)", "text", "'customer' || i || '@example.com'"),
    "address": ("VARCHAR(120)", "text", "i % 977 || ' ' || md5(i::VARCHAR) || ' Street'"),
    "note": ("TEXT", "text", "sha256(i::VARCHAR)"),
    "priority": ("SMALLINT", "smallint", "(i % 5)::SMALLINT"),
    "created_at": ("DATETIME(3)", "timestamp", "TIMESTAMP '2026-01-01' + to_milliseconds(i * 1001)"),
    "updated_at": ("DATETIME(3)", "timestamp", "TIMESTAMP '2026-02-01' + to_milliseconds(i * 1001)"),
}


class DynamoDB:
    title, server, rows, workers = "DynamoDB (Moto)", Moto, 15_000, 8

    def __init__(self, moto):
        self._moto = moto

    def target(self, name):
        return {"dynamodb": {"table": name, "endpoint_url": self._moto.url}}

    def prepare(self, rows):
        serialize = TypeSerializer().serialize

        def attribute(value):
            return serialize(value.isoformat("T", "microseconds") if isinstance(value, datetime) else value)

        items = [{"PutRequest": {"Item": {name: attribute(value) for name, value in row.items()}}} for row in rows]
        return [items[at : at + 25] for at in range(0, len(items), 25)]

    def write(self, name, batches):
        client = boto3.Session().client("dynamodb", endpoint_url=self._moto.url)
        client.create_table(
            TableName=name,
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "N"}],
            BillingMode="PAY_PER_REQUEST",
        )
        with ThreadPoolExecutor(self.workers) as pool:
            list(pool.map(lambda batch: client.batch_write_item(RequestItems={name: batch}), batches))

    def count_and_drop(self, name):
        return self._moto.client("dynamodb").delete_table(TableName=name)["TableDescription"]["ItemCount"]


class Cql:
    title, server, rows, workers = "Cassandra 5", Cassandra, 100_000, 64

    def __init__(self, cassandra):
        self._cassandra, self._session = cassandra, cassandra.session()
        self._session.execute(
            "CREATE KEYSPACE bench WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
        )

    def target(self, name):
        return {"cql": {"hosts": HOST, "port": self._cassandra.port, "keyspace": "bench", "table": name}}

    def prepare(self, rows):
        return [tuple(row.values()) for row in rows]

    def write(self, name, rows):
        session = self._cassandra.session()
        columns = ", ".join(f"{column} {type}" for column, (_, type, _) in COLUMNS.items())
        session.execute(f"CREATE TABLE bench.{name} ({columns}, PRIMARY KEY (id))")
        insert = session.prepare(
            f"INSERT INTO bench.{name} ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})"
        )
        for _ in execute_concurrent_with_args(session, insert, rows, self.workers, results_generator=True):
            pass
        session.cluster.shutdown()

    def count_and_drop(self, name):
        [(count,)] = self._session.execute(f"SELECT count(*) FROM bench.{name}")
        self._session.execute(f"DROP TABLE bench.{name}")
        return count


def fill_lake(rig, count):
    values = ", ".join(f"{value} AS {name}" for name, (_, _, value) in COLUMNS.items())
    rows = duckdb.sql(f"SELECT {values} FROM range({count}) AS numbers(i)").to_arrow_table()
    pq.write_table(rows, rig.folder / "orders.parquet")
    columns = ", ".join(f"`{name}` {type}" for name, (type, _, _) in COLUMNS.items())
    (rig.folder / "schema.sql").write_text(f"CREATE TABLE orders ({columns}, PRIMARY KEY (id));")
    rig.table("orders", topics=["prod.shop.orders"], ddl="schema.sql")
    pipeline = lakefeed.open(rig.path)
    pipeline.snapshot("orders", from_=rig.folder / "orders.parquet", taken_at=datetime.now(UTC))
    pipeline.merge()
    return rows.to_pylist()


def compare(kind, folder, count, repeat):
    """Rows a second of the bare loop, and of lakefeed."""
    folder.mkdir()
    rig = Rig(folder)
    rows = fill_lake(rig, count)
    with kind.server(folder / "server") as server:
        store, seconds = kind(server), {"bare": [], "lakefeed": []}
        prepared = store.prepare(rows)
        store.write("warm_up", prepared[: len(prepared) // 3 + 1])
        rig.table("orders", targets=[store.target("warm_up") | {"transform": {"where": "id < 100"}}])
        lakefeed.open(rig.path).replicate(drain=True)  # Imports are not part of the measurement.
        store.count_and_drop("warm_up")
        for run in range(repeat):
            for contender in sorted(seconds, reverse=run % 2):  # Each goes first in turn.
                name = f"{contender}{run}"
                rig.table("orders", targets=[store.target(name) | {"workers": kind.workers}])
                began = time.perf_counter()
                if contender == "bare":
                    store.write(name, prepared)
                else:
                    lakefeed.open(rig.path).replicate(drain=True)
                seconds[contender].append(time.perf_counter() - began)
                if (found := store.count_and_drop(name)) != count:
                    raise SystemExit(f"{kind.title}: {contender} left {found:,} of {count:,} rows.")
    return [count / statistics.median(own) for own in seconds.values()]


def main():
    stores = {"dynamodb": DynamoDB, "cql": Cql}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.backfill", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=stores, default=stores)
    parser.add_argument("--scale", type=float, default=1, help="of the number of rows")
    parser.add_argument("--repeat", type=int, default=2)
    options = parser.parse_args()
    os.environ.update(OFFLINE)
    print("| Target | Rows | Bare loop, rows/s | Backfill, rows/s | Ratio |\n|---|--:|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory(prefix="lakefeed-bench-") as folder:
        for name in options.only:
            count = max(1, int(stores[name].rows * options.scale))
            bare, ours = compare(stores[name], Path(folder) / name, count, options.repeat)
            print(f"| {stores[name].title} | {count:,} | {bare:,.0f} | {ours:,.0f} | {ours / bare:.2f} |", flush=True)


if __name__ == "__main__":
    main()
