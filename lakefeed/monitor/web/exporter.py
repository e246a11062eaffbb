"""A status as Prometheus metrics. docs/monitoring.md lists them."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from lakefeed.monitor.findings import KINDS
from lakefeed.monitor.status import STATES, Status, TableStatus
from lakefeed.replicate.progress import TargetStatus


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000


_OF_TABLE: dict[str, tuple[str, Callable[[TableStatus], float | None]]] = {
    "kafka_lag_records": ("Offsets in Kafka that are not committed to raw", lambda t: t.lag),
    "behind_seconds": ("For how long some record has been waiting in Kafka", lambda t: t.behind_seconds),
    "freshness_seconds": ("Age of the newest change in the lake", lambda t: t.freshness_seconds),
    "live_lag_seconds": (
        "For how long the live table has been behind raw",
        lambda t: t.live.lag_seconds if t.live and t.live.state != "off" else None,
    ),
    "healing": ("Whether a remedy is under way", lambda t: int(bool(t.heals) and t.heals[-1].state == "running")),
    "heal_stuck": (
        "Whether healing has failed, or has left a cause to a person",
        lambda t: int(any(finding.probe == "heal" for finding in t.findings)),
    ),
    "last_heal_timestamp_seconds": (
        "When a remedy last settled its cause",
        lambda t: next((_seconds(entry.finished_ms) for entry in t.heals[::-1] if entry.state == "healed"), None),
    ),
    "dead_letters": ("Dead letters that are neither replayed nor dismissed", lambda t: t.dead_letters),
    "merged_rows": ("Rows of the merged table", lambda t: t.rows),
    "last_ingest_timestamp_seconds": ("When a batch was last committed", lambda t: _seconds(t.ingested_ms)),
    "last_compact_timestamp_seconds": ("When the last good compaction began", lambda t: _seconds(t.compacted_ms)),
    "last_merge_timestamp_seconds": ("When a merge last ended well", lambda t: _seconds(t.merged_ms)),
    "last_equal_timestamp_seconds": ("When a verify last showed the table equal", lambda t: _seconds(t.equal_ms)),
    "verify_overdue_timestamp_seconds": (
        "When the table will have missed two turns of the scheduled verify",
        lambda t: _seconds(t.verify_overdue_ms),
    ),
    "last_merge_duration_seconds": (
        "How long the last merge that published took",
        lambda t: next(
            (_seconds(r.finished_ms - r.started_ms) for r in t.merges[::-1] if r.state == "succeeded"), None
        ),
    ),
}
_OF_TARGET: dict[str, tuple[str, Callable[[TargetStatus], float]]] = {
    "written_rows": ("Rows ever written to the target", lambda t: t.written),
    "deleted_rows": ("Rows ever deleted from the target", lambda t: t.deleted),
    "pending_rows": ("Rows left in the present pass", lambda t: t.pending),
    "dead_letters": ("Rows that the target refused", lambda t: t.dead_letters),
    "behind": ("Whether raw has commits that the target lacks", lambda t: int(t.behind)),
    "failed": ("Whether the last pass failed", lambda t: int(t.state == "failed")),
    "caught_up_timestamp_seconds": ("When the target last equalled the lake", lambda t: t.caught_up_ms / 1000),
}


class StatusMetrics(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self._status
        yield GaugeMetricFamily("lakefeed_status_timestamp_seconds", "When the lake was read", status.at_ms / 1000)
        yield GaugeMetricFamily("lakefeed_kafka_up", "Whether Kafka answered", int(not status.kafka_error))
        monitored = (status.monitored_ms or 0) / 1000
        yield GaugeMetricFamily("lakefeed_last_monitor_timestamp_seconds", "The monitor's last round", monitored)
        unread = GaugeMetricFamily("lakefeed_unread_topics", "Topics that no table reads", labels=["connector"])
        for connector, topics in status.unread_topics.items():
            unread.add_metric([connector], len(topics))
        yield unread
        readable = [table for table in status.tables if table.state != "unreadable"]
        for name, (description, value_of) in _OF_TABLE.items():
            family = GaugeMetricFamily(f"lakefeed_{name}", description, labels=["table"])
            for table in readable:
                if (value := value_of(table)) is not None:
                    family.add_metric([table.table], value)
            yield family
        for name, (description, count_of) in _OF_TARGET.items():
            family = GaugeMetricFamily(f"lakefeed_target_{name}", description, labels=["table", "target"])
            for table in readable:
                for target in table.targets:
                    family.add_metric([table.table, target.name], count_of(target))
            yield family
        states = GaugeMetricFamily("lakefeed_table_state", "1 for the table's state", labels=["table", "state"])
        for table in status.tables:
            for state in STATES:
                states.add_metric([table.table, state], int(table.state == state))
        yield states
        totals = GaugeMetricFamily("lakefeed_findings", "Open findings", labels=["table", "kind"])
        probes = GaugeMetricFamily("lakefeed_probe_findings", "Open findings", labels=["table", "probe", "kind"])
        for table in readable:
            for kind in KINDS:
                totals.add_metric([table.table, kind], sum(finding.kind == kind for finding in table.findings))
            for labels, count in Counter((finding.probe, finding.kind) for finding in table.findings).items():
                probes.add_metric([table.table, *labels], count)
        yield totals
        yield probes
