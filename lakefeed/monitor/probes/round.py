"""What the probes of one round share."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.kafka.withholding import withholding_settings
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.monitor.readings import LakeReader, OffsetRanges
from lakefeed.rate_limit import RateLimiter

_MINUTE_MS = 60_000


class Interrupted(Exception):
    """The monitor is asked to stop."""


@dataclass
class Round:
    config: Config
    lake: LakeReader
    rate_limiter: RateLimiter
    stop: threading.Event
    progress: Callable[[], None]  # tells the health check that the monitor is alive
    deadline: float | None  # of time.monotonic; None if the round runs every probe to its end
    cluster: KafkaCluster | None = None  # None if Kafka did not answer, and then the next two are empty
    topics: dict[str, list[int]] = field(default_factory=dict)
    offset_ranges: dict[str, OffsetRanges] = field(default_factory=dict)
    connectors: list[RunningConnector] = field(default_factory=list)  # as Kafka Connect lists them
    connect_error: LakefeedError | None = None
    started_ms: int = field(default_factory=clock.now_ms)
    unfinished: set[tuple[str, str]] = field(default_factory=set)  # the table and probe of each that has shards left
    _by_connector: dict[str, tuple[int, int]] | None = None

    @property
    def late_ms(self) -> int:
        return late_ms(self.config)

    @property
    def is_over(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline

    def as_captured(self, table: Table) -> Table:
        """With the settings by which its connector keeps rows and columns out of Kafka."""
        return table.model_copy(update={"debezium": withholding_settings(self.connectors, table)})

    def throttle(self, rows: int) -> None:
        """Call it after each read of a source. It waits as long as the rate limit asks."""
        self.rate_limiter.pay(rows, self.stop)
        self.continue_unless_stopped()

    def continue_unless_stopped(self) -> None:
        self.progress()
        if self.stop.is_set():
            raise Interrupted

    def newest_of(self, connector: str) -> tuple[int, int]:
        """The latest source time and connector time among the events of all the connector's tables in the lake."""
        if self._by_connector is None:
            self._by_connector = {}
            for state in self.lake.known_raw_states():
                for shard in state.shards.values():
                    if log := state.logs.get(shard.log):
                        source_ms, sent_ms = self._by_connector.get(shard.captured[0], (0, 0))
                        newest = max(source_ms, log.source_ms), max(sent_ms, log.placed_ms, log.unplaced_ms)
                        self._by_connector[shard.captured[0]] = newest
        return self._by_connector.get(connector, (0, 0))


def late_ms(config: Config) -> int:
    """How long a row may take to reach the lake before it counts as late."""
    given = config.monitor.late_after
    return 2 * clock.millis(config.ingest.interval) + _MINUTE_MS if given is None else clock.millis(given)


def connectors_of(table: Table, raw: RawState, shard: Shard | None = None) -> list[str]:
    """The connectors that feed a table or a shard. Before its first event, the topics' prefixes stand for them."""
    named = {own.captured[0] for own in ([shard] if shard else raw.shards.values()) if own.topic}
    topics = raw.offsets or [topic for topic in table.topics if not topic.startswith("^")]
    return sorted(named or {topic.rsplit(".", 2)[0] for topic in topics})
