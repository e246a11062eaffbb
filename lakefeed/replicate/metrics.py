"""What a replicating process counts."""

from prometheus_client import Counter, Gauge

_TARGET = ["table", "target"]
WRITTEN = Counter("lakefeed_replicate_written", "Rows written to a target", _TARGET)
DELETED = Counter("lakefeed_replicate_deleted", "Rows deleted from a target", _TARGET)
RETRIES = Counter("lakefeed_replicate_retries", "Waits after a target throttled or did not answer", _TARGET)
FAILURES = Counter("lakefeed_replicate_failures", "Passes given up, to be made again", _TARGET)
PENDING = Gauge("lakefeed_replicate_pending_rows", "Rows left in the present pass", _TARGET)
DEAD_LETTERS = Gauge("lakefeed_replicate_dead_letters", "Rows that a target cannot hold", _TARGET)
CAUGHT_UP = Gauge("lakefeed_replicate_caught_up_seconds", "When a target last equalled the lake", _TARGET)
