"""lakefeed with many tables."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import lakefeed

# The API imports a stage when it is first used. Here that belongs to the start-up, which is measured apart.
import lakefeed.api.ingest
import lakefeed.api.status
from benchmarks.measure import timed
from benchmarks.workload import EVERY_VALUE


def status(path: str) -> list[int]:
    """Returns how many tables are shown without lag, and the rows of all."""
    pipeline = lakefeed.open(path)
    with timed():
        tables = pipeline.status().tables
    return [sum(table.lag == 0 for table in tables), sum(table.rows or 0 for table in tables)]


def idle_round(path: str, seconds: float) -> list[int]:
    """Lets `run` settle for one of the monitor's intervals, and times the next. Returns its tables and events."""
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lakefeed.open(path).run, stop=stop)
        time.sleep(seconds)
        with timed():
            time.sleep(seconds)
        assert not running.done(), running.result()
        stop.set()
    results = running.result().results
    return [len(results), sum(result.events for result in results)]


def batch(path: str) -> list[int]:
    """Returns how many live tables are current, and digests of the first table and the last."""
    pipeline = lakefeed.open(path)
    with timed():
        results = pipeline.ingest(drain=True).results
    found = [sum(bool(result.events and result.live and result.live.state == "current") for result in results)]
    for table in (pipeline.tables[0], pipeline.tables[-1]):
        [row] = pipeline.query(f"SELECT {EVERY_VALUE} FROM {table}").read_all().to_pylist()
        found += map(int, row.values())
    return found
