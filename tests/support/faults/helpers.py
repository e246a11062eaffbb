"""What the tests of faults share."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from lakefeed.ingest.consumer import Ingest
from tests.support.events import ms
from tests.support.rig import eventually

HOUR, DAY = 3_600_000, 86_400_000
GO_ON = threading.Event()  # a stop that never comes


class Clock:
    def __init__(self):
        self.ms = ms("2026-03-01T13:00Z")
        self._given = set()

    def __call__(self):
        self.ms += 1
        return self.ms

    def advance(self, span_ms, rig):
        """Files that were written since the last call get the time that is left, as a file system would give them."""
        left_ns = self.ms * 1_000_000
        self._given.add(left_ns)
        for path in (rig.folder / "lake").rglob("*"):
            if path.stat().st_mtime_ns not in self._given:
                os.utime(path, ns=(left_ns, left_ns))
        self.ms += span_ms


@contextmanager
def following(rig, interval="100ms", limits=None):
    """The long-running consumer, on a thread."""
    rig.configure(ingest=rig.settings.get("ingest", {}) | {"interval": interval})
    stop, config = threading.Event(), rig.config
    consumer = Ingest(config, config.select(None), stop, limits)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(consumer.follow)
        try:
            yield consumer
        finally:
            stop.set()
            running.result()


def await_events(rig, count, table="items"):
    raw = rig.raw(table)
    eventually(lambda: raw.refresh() or raw.state.events >= count, f"{count} events in {table}")
    assert raw.state.events == count


def names(rows):
    return {id: row["name"] for id, row in rows.items()}


def lake_files(rig, pattern="*"):
    lake = rig.folder / "lake"
    return {str(path.relative_to(lake)) for path in lake.rglob(pattern) if path.is_file()}


def offsets(rig, table="items"):
    return sorted(rig.delta("raw", table)["offset"].to_pylist())
