"""`lakefeed snapshot`."""

import lakefeed

# The API imports a stage when it is first used. Here that belongs to the start-up, which is measured apart.
import lakefeed.api.snapshot
from benchmarks.contenders.ours import digest_of
from benchmarks.measure import timed
from benchmarks.workload import TAKEN_AT


def scan(path: str) -> list[int]:
    """With no limit on the rate, which by default spares the source."""
    pipeline = lakefeed.open(path)
    with timed():
        pipeline.snapshot("orders", rate=0)
    return digest_of(pipeline, "orders")


def load_export(path: str, export: str) -> list[int]:
    pipeline = lakefeed.open(path)
    with timed():
        pipeline.snapshot("orders", from_=export, taken_at=TAKEN_AT, null="")
    return digest_of(pipeline, "orders")
