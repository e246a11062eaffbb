"""Finds a connector that has stopped. Only a heartbeat topic or Kafka Connect can tell it from an idle database."""

from lakefeed import clock
from lakefeed.monitor.findings import Finding, connector_outage, span
from lakefeed.monitor.probes.newest_records import newest_records
from lakefeed.monitor.probes.round import Round, connectors_of
from lakefeed.monitor.readings import OffsetRanges, TableReading

_HEARTBEAT_PREFIX = "__debezium-heartbeat"


class ConnectorCheck:
    """Asks about each connector once in a round, however many tables it feeds."""

    def __init__(self, round: Round) -> None:
        self._round = round
        self._heartbeats_ms: dict[str, int | None] = {}

    def __call__(self, round: Round, reading: TableReading) -> list[Finding]:
        name, found = reading.table.name, []
        for connector in connectors_of(reading.table, reading.raw):
            if cause := self._fault(connector) or self._silence(reading, connector):
                found.append(connector_outage(name, "connector", connector, cause))
        if error := round.connect_error:
            title = "Kafka Connect does not answer"
            earlier = [old for old in reading.memory.findings.get("connector", ()) if old.kind == "late"]
            return [*(found or earlier), Finding(name, "connector", "failed", title, error.cause, error.fix, "connect")]
        return found

    def _fault(self, connector: str) -> str | None:
        faults = [
            fault for running in self._round.connectors if running.prefix == connector for fault in running.faults
        ]
        # UNASSIGNED and RESTARTING pass by themselves, at every rebalance.
        lasting = [fault for fault in faults if fault.endswith(("FAILED", "PAUSED", "STOPPED"))]
        return f"Kafka Connect says that {' and '.join(lasting)}." if lasting else None

    def _silence(self, reading: TableReading, connector: str) -> str | None:
        topic = f"{reading.table.debezium.get('topic.heartbeat.prefix', _HEARTBEAT_PREFIX)}.{connector}"
        if topic not in self._heartbeats_ms:
            self._heartbeats_ms[topic] = self._last_heartbeat_ms(topic)
        if (beat_ms := self._heartbeats_ms[topic]) is None:
            return None
        # A connector sends no heartbeat during a snapshot, so its events count as signs of life too.
        silent_ms = self._round.started_ms - max(beat_ms, self._round.newest_of(connector)[1])
        limit_ms = clock.millis(self._round.config.monitor.silent_after)
        if silent_ms <= limit_ms:
            return None
        return f"Connector {connector} has sent no heartbeat and no change for more than {span(limit_ms)}."

    def _last_heartbeat_ms(self, topic: str) -> int | None:
        cluster, partitions = self._round.cluster, [(topic, number) for number in self._round.topics.get(topic, ())]
        if not cluster or not partitions:
            return None
        offset_range = OffsetRanges(cluster.starts(partitions), cluster.ends(partitions))
        times = [record.timestamp()[1] for _, record in newest_records(cluster, offset_range)]
        return max(times, default=0 if any(offset_range.ends.values()) else None)
