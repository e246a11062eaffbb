"""lakefeed, with its default settings."""

import threading
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import timed
from benchmarks.workload import DIGEST
from lakefeed.config import Config, load_config
from lakefeed.ingest.consumer import Ingest
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.lake.store import Store
from lakefeed.maintain.upkeep import compact_table
from lakefeed.merge.job import Merger
from lakefeed.query.session import run_query
from lakefeed.table.completeness.readiness import Readiness
from lakefeed.table.current_table import open_duckdb

BATCHES_AN_HOUR = 12


def drain(path: str, fold: bool) -> list[int]:
    config = load_config(Path(path))
    with timed():
        ingest(config)
        if fold:
            compact_table(config, Store(config.lake), config.table("orders"))
    return _digest(config, "orders")


def batches(path: str, ends: list[list[int]]) -> list[int]:
    """The topic is full already, so each batch is shown the end offsets of its own time."""
    config = load_config(Path(path))
    with timed():
        for number, offsets in enumerate(ends, 1):
            ingest(config, offsets)
            if number % BATCHES_AN_HOUR == 0 or number == len(ends):
                compact_table(config, Store(config.lake), config.table("orders"))
    return _digest(config, "orders")


def merge(path: str) -> list[int]:
    config = load_config(Path(path))
    with timed():
        publish(config)
    return _digest(config, "merged.orders")


def query(path: str, sql: str) -> list[object]:
    config = load_config(Path(path))
    store = Store(config.lake)
    with timed(), open_duckdb(config, store) as connection:
        rows = run_query(config, store, connection, sql).read_all().to_pylist()
    return [int(value) for row in rows for value in row.values() if not isinstance(value, str)]


def ingest(config: Config, ends: list[int] | None = None) -> None:
    consumer = Ingest(config, config.select(None), threading.Event())
    shown = KafkaCluster.ends if ends is None else lambda _, partitions: {at: ends[at[1]] for at in partitions}
    with patch.object(KafkaCluster, "ends", shown):
        consumer.drain()
    if error := consumer.slots[0].error:
        raise error


def publish(config: Config) -> None:
    store = Store(config.lake)
    if error := Merger(config, store, Readiness(config, store)).merge(config.table("orders"), None).error:
        raise error


def _digest(config: Config, table: str) -> list[int]:
    store = Store(config.lake)
    with open_duckdb(config, store) as connection:
        [row] = run_query(config, store, connection, f"SELECT {DIGEST} FROM {table}").read_all().to_pylist()
    return [int(value) for value in row.values()]
