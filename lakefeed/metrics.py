"""The metrics that a process counts itself. Those read from the lake are in monitor/."""

from prometheus_client import Counter, Gauge, Histogram

_TABLE = ["table"]
EVENTS = Counter("lakefeed_events", "Change events committed to raw", _TABLE)
DEAD_LETTERS_WRITTEN = Counter("lakefeed_dead_letters_written", "Records sent to dead letters", _TABLE)
INGEST_FAILURES = Counter("lakefeed_ingest_failures", "Batches given up, to be read again", _TABLE)
JOB_FAILURES = Counter("lakefeed_job_failures", "Compactions and merges of `run` that failed", [*_TABLE, "work"])
LAG = Gauge("lakefeed_lag_records", "Offsets in this replica's partitions that are not committed to raw", _TABLE)
BATCH_SECONDS = Histogram(
    "lakefeed_batch_seconds", "Time to commit a batch", _TABLE, buckets=(0.1, 0.3, 1, 3, 10, 30, 100)
)


def start_at_zero(table: str) -> None:
    for metric in (EVENTS, DEAD_LETTERS_WRITTEN, INGEST_FAILURES, LAG, BATCH_SECONDS):
        metric.labels(table)
