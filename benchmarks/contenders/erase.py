"""`lakefeed erase --keys`, with default settings."""

import lakefeed

# The API imports a stage when it is first used. Here that belongs to the start-up, which is measured apart.
import lakefeed.api.erase
from benchmarks.contenders.live import one_row
from benchmarks.measure import timed
from benchmarks.workload import EVERY_VALUE


def erase(path: str, key_file: str) -> list[int]:
    """Returns how many keys it erased, and digests of what is left."""
    pipeline = lakefeed.open(path)
    with timed():
        report = pipeline.erase("orders", keys=key_file, yes=True)
    tables = ("orders", "merged.orders", "history.orders")
    return [report.keys, *(value for table in tables for value in one_row(path, f"SELECT {EVERY_VALUE} FROM {table}"))]
