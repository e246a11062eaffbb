"""lakefeed, with its default settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import lakefeed

# The API imports a stage when it is first used. Here that belongs to the start-up, which is measured apart.
import lakefeed.api.compact
import lakefeed.api.ingest
import lakefeed.api.merge
import lakefeed.api.query
from benchmarks.measure import timed
from benchmarks.workload import EVERY_VALUE
from lakefeed import Pipeline
from lakefeed.kafka.cluster import KafkaCluster

BATCHES_AN_HOUR = 12


def drain(path: str, fold: bool) -> list[int]:
    pipeline = lakefeed.open(path)
    with timed():
        pipeline.ingest(drain=True)
        if fold:
            pipeline.compact()
    return digest_of(pipeline, "orders")


def drain_and_merge(path: str) -> list[int]:
    pipeline = lakefeed.open(path)
    with timed():
        pipeline.ingest(drain=True)
        pipeline.merge()
    return digest_of(pipeline, "merged.orders")


def drain_to_live(path: str) -> list[int]:
    pipeline = lakefeed.open(path)
    with timed():
        drain_until_current(pipeline)
    return digest_of(pipeline, "orders")


def drain_until_current(pipeline: Pipeline) -> None:
    [result] = pipeline.ingest(drain=True).results
    assert result.live and result.live.state == "current", result


def batches(path: str, ends: list[list[int]]) -> list[int]:
    pipeline = lakefeed.open(path)
    with timed():
        for number, offsets in enumerate(ends, 1):
            with ending_at(offsets):
                pipeline.ingest(drain=True)
            if number % BATCHES_AN_HOUR == 0 or number == len(ends):
                pipeline.compact()
    return digest_of(pipeline, "orders")


def merge(path: str, columns: str = "*") -> list[int]:
    """`columns` gives the order in which they are digested."""
    pipeline = lakefeed.open(path)
    with timed():
        pipeline.merge()
    return digest_of(pipeline, f"(SELECT {columns} FROM merged.orders)")


def query(path: str, sql: str) -> list[object]:
    pipeline = lakefeed.open(path)
    with timed():
        rows = pipeline.query(sql).read_all().to_pylist()
    return [int(value) for row in rows for value in row.values() if not isinstance(value, str)]


@contextmanager
def ending_at(offsets: list[int]) -> Iterator[None]:
    """The topic is full already, so each batch is shown the end offsets of its own time."""
    with patch.object(KafkaCluster, "ends", lambda _, partitions: {at: offsets[at[1]] for at in partitions}):
        yield


def digest_of(pipeline: Pipeline, table: str) -> list[int]:
    [row] = pipeline.query(f"SELECT {EVERY_VALUE} FROM {table}").read_all().to_pylist()
    return [int(value) for value in row.values()]
