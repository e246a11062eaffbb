"""lakefeed's live table, merges and readers, with default settings. Each returns digests of what it left or read."""

from pathlib import Path
from threading import Event

import duckdb
import polars
import pyarrow as pa
from deltalake import DeltaTable

import lakefeed

# The API imports a stage when it is first used. Here that belongs to the start-up, which is measured apart.
import lakefeed.api.merge
import lakefeed.api.query
from benchmarks.feed import feed_digests
from benchmarks.measure import timed
from benchmarks.workload import EVERY_VALUE, TOTALS, VALUES
from lakefeed.api.live import update_live
from lakefeed.config import Config, load_config
from lakefeed.lake import paths
from lakefeed.lake.store import Store

pa.array([])  # PyArrow imports pandas at its first call, if that is installed. That too belongs to the start-up.


def bring_up_to_date(config: Config) -> None:
    """What `ingest --drain` does after its last batch."""
    result = update_live(config, [config.table("orders")], Event())["orders"]
    assert result.state == "current", result


def update(path: str, checked: str) -> list[int]:
    config = load_config(Path(path))
    with timed():
        bring_up_to_date(config)
    return _rows(path, "orders", checked) + _last_feed(_url(path, paths.live("orders")))


def merge(path: str, checked: str) -> list[int]:
    pipeline = lakefeed.open(path)
    with timed():
        pipeline.merge()
    return _rows(path, "merged.orders", checked) + _last_feed(_url(path, paths.merged("orders")))


def merge_history(path: str) -> list[int]:
    pipeline = lakefeed.open(path)
    with timed():
        pipeline.merge()
    tables = ("merged.orders", "history.orders WHERE _valid_to IS NULL", "history.orders")
    return [value for table in tables for value in one_row(path, f"SELECT {EVERY_VALUE} FROM {table}")]


def scan_by_duckdb(path: str, table: str) -> list[int]:
    pipeline = lakefeed.open(path)
    with timed():
        [row] = pipeline.query(f"SELECT {EVERY_VALUE} FROM {table}").read_all().to_pylist()
    return [int(value) for value in row.values()]


def scan_by_polars(url: str) -> list[int]:
    with timed():
        rows = polars.scan_delta(url).collect()
    with duckdb.connect() as connection:
        return list(connection.from_arrow(rows.to_arrow()).aggregate(EVERY_VALUE).fetchall()[0])


def one_row(path: str, sql: str) -> list[int]:
    [row] = lakefeed.open(path).query(sql).read_all().to_pylist()
    return [int(value) for value in row.values()]


def _rows(path: str, table: str, checked: str) -> list[int]:
    """The totals are of all rows, and every value counts in those that match `checked`."""
    return one_row(path, f"FROM (SELECT {TOTALS} FROM {table}), (SELECT {VALUES} FROM {table} WHERE {checked})")


def _last_feed(url: str) -> list[int]:
    return feed_digests(url, DeltaTable(url).version())


def _url(path: str, folder: str) -> str:
    return Store(load_config(Path(path)).lake).url(folder)
