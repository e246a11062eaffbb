"""What a replicating process counts."""

from prometheus_client import Counter, Gauge

from lakefeed.metrics import REGISTRY


def _counter(name: str, meaning: str) -> Counter:
    return Counter(name, meaning, ["table", "target"], registry=REGISTRY)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(name, meaning, ["table", "target"], registry=REGISTRY)


WRITTEN = _counter("lakefeed_replicate_written", "Rows written to a target")
DELETED = _counter("lakefeed_replicate_deleted", "Rows deleted from a target")
RETRIES = _counter("lakefeed_replicate_retries", "Waits after a target throttled or did not answer")
FAILURES = _counter("lakefeed_replicate_failures", "Passes given up, to be made again")
PENDING = _gauge("lakefeed_replicate_pending_rows", "Rows left in the present pass")
DEAD_LETTERS = _gauge("lakefeed_replicate_dead_letters", "Rows that a target cannot hold")
CAUGHT_UP = _gauge("lakefeed_replicate_caught_up_seconds", "When a target last equalled the lake")
