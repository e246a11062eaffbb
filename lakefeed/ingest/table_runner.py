"""A table's place in the consumer: its partitions, its feed while that works, and the pause after a failure."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from lakefeed import metrics, retry
from lakefeed.config import Table
from lakefeed.errors import Conflict, LakefeedError, Unexpected
from lakefeed.ingest.feed import Dropped, Feed
from lakefeed.kafka.cluster import Partition
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.store import Store

_log = logging.getLogger(__name__)
_LASTING_OUTAGE_FAILURES = 5  # After so many in a row, `status` shows an outage.


@dataclass
class TableRunner:
    table: Table
    feed: Feed | None = None
    partitions: list[Partition] = field(default_factory=list)
    has_topic: bool = True
    error: LakefeedError | None = None
    failures: int = 0  # in a row
    retry_at: float = 0
    # The totals and the last offsets of its earlier feeds:
    events: int = 0
    dead_letters: int = 0
    committed: dict[Partition, int] = field(default_factory=dict)

    def discard_feed(self) -> None:
        if self.feed:
            self.events += self.feed.events
            self.dead_letters += self.feed.dead_letters
            self.committed, self.feed = self.feed.committed, None

    def fail(self, error: LakefeedError, store: Store, *, logs: bool) -> None:
        """Sets the time of the next attempt, and leaves a note in the lake for `status`."""
        repeated = self.error is not None and self.error.cause == error.cause
        self.error = error
        self.failures += 1
        self.retry_at = time.monotonic() + retry.for_ingest(error).pause(self.failures)
        metrics.INGEST_FAILURES.labels(self.table.name).inc()
        is_transient = retry.is_transient(error)
        with suppress(OSError, LakefeedError):
            notes = TableNotes(store, self.table.name)
            if not (is_transient or isinstance(error, Dropped)):
                # A library may quote a row in its message, and that of a table with a mask must not reach the lake.
                notes.record_stop(
                    error.without_detail() if isinstance(error, Unexpected) and self.table.mask else error
                )
            elif is_transient and self.failures >= _LASTING_OUTAGE_FAILURES and not isinstance(error, Conflict):
                notes.record_outage(error)
        if logs and not repeated:
            level = logging.INFO if isinstance(error, Conflict) else logging.WARNING
            outcome = "reading again" if is_transient else "table stopped"
            _log.log(level, "%s: %s", outcome, error, extra={"table": self.table.name})

    def forget_failures(self) -> None:
        if not isinstance(self.error, Dropped):
            self.error, self.failures, self.retry_at = None, 0, 0

    def lag(self, ends: dict[Partition, int]) -> int:
        committed = self.feed.committed if self.feed else self.committed
        return sum(max(ends.get(at, 0) - committed[at], 0) for at in self.partitions if at in committed)
