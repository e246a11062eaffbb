"""Waits for a `source` that is a replica."""

import time

from lakefeed.connectors import Source
from lakefeed.errors import NotReady
from lakefeed.lake.raw_state import RawState
from lakefeed.table.source_shards import log_of

_EVENT_TIME_PRECISION_MS = 1000  # some databases log the time of a change in whole seconds


def await_replica(source: Source, state: RawState, shard: str, timeout: float) -> None:
    """Returns once the source has every change that the lake has. Until then the lake's newer rows would look wrong."""
    log, deadline = log_of(state, shard), time.monotonic() + timeout
    while True:
        now = source.now()
        if now.lag_ms == 0 or not log.source_ms:
            return
        if log.newest and log.safest(list(now.candidates)) >= log.newest.position:
            return
        if now.lag_ms is not None and now.time_ms - now.lag_ms > log.source_ms + _EVENT_TIME_PRECISION_MS:
            return
        if time.monotonic() >= deadline:
            raise NotReady(
                f"The replica at {source.address.server} is behind the lake.",
                "Start its replication, or point `source` at the primary.",
            )
        time.sleep(0.5)
