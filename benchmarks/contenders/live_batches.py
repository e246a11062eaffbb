"""lakefeed from Kafka to a live table and its feed, batch by batch."""

from pathlib import Path

from deltalake import DeltaTable

import lakefeed
from benchmarks.contenders.ours import BATCHES_AN_HOUR, digest_of, drain_until_current, ending_at
from benchmarks.feed import feed_digests
from benchmarks.measure import timed
from lakefeed.lake import paths


def take_batches(path: str, ends: list[list[int]]) -> list[int]:
    """The first batch is not timed. Returns digests of the rows, and of the feed of the other batches."""
    pipeline, live = lakefeed.open(path), str(Path(path).with_name("lake") / paths.live("orders"))
    with ending_at(ends[0]):
        drain_until_current(pipeline)
    warmed_up = DeltaTable(live).version()
    with timed():
        for number, offsets in enumerate(ends[1:], 1):
            with ending_at(offsets):
                drain_until_current(pipeline)
            if number % BATCHES_AN_HOUR == 0:
                pipeline.compact()
    return digest_of(pipeline, "orders") + feed_digests(live, warmed_up + 1)
