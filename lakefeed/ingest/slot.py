"""A table's place in the consumer: its partitions, its feed while that works, and the pause after a failure."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from lakefeed import metrics
from lakefeed.config import Table
from lakefeed.errors import Conflict, LakefeedError, TableStopped
from lakefeed.ingest.feed import Dropped, Feed
from lakefeed.lake.notes import Notes
from lakefeed.lake.store import Store
from lakefeed.sources.kafka import Partition

_log = logging.getLogger(__name__)
_LONGEST_BACKOFF = 30


@dataclass
class Slot:
    table: Table
    feed: Feed | None = None
    partitions: list[Partition] = field(default_factory=list)
    has_topic: bool = True
    error: LakefeedError | None = None
    failures: int = 0  # in a row
    retry_at: float = 0
    # Of the feeds that are gone:
    events: int = 0
    dead_letters: int = 0
    committed: dict[Partition, int] = field(default_factory=dict)

    def discard_feed(self) -> None:
        if self.feed:
            self.events += self.feed.events
            self.dead_letters += self.feed.dead_letters
            self.committed, self.feed = self.feed.committed, None

    def fail(self, error: LakefeedError, store: Store) -> None:
        repeated = self.error is not None and self.error.cause == error.cause
        self.error = error
        self.failures += 1
        self.retry_at = time.monotonic() + min(0.25 * 2 ** min(self.failures, 10), _LONGEST_BACKOFF)
        metrics.INGEST_FAILURES.labels(self.table.name).inc()
        if isinstance(error, TableStopped):
            with suppress(OSError, LakefeedError):
                Notes(store, self.table.name).record_stop(error)
        if not repeated:
            level = logging.INFO if isinstance(error, Conflict) else logging.WARNING
            outcome = "table stopped" if isinstance(error, TableStopped | Dropped) else "reading again"
            _log.log(level, "%s: %s", outcome, error, extra={"table": self.table.name})

    def forget_failures(self) -> None:
        if not isinstance(self.error, Dropped):
            self.error, self.failures, self.retry_at = None, 0, 0

    def lag(self, ends: dict[Partition, int]) -> int:
        committed = self.feed.committed if self.feed else self.committed
        return sum(max(ends.get(at, 0) - committed[at], 0) for at in self.partitions if at in committed)
