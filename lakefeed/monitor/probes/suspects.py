"""Tells late from lost, for ids whose counts differ between a shard and its source.

Under writes, counts differ all the time. A difference means something only while no event of the id arrives: it is
late until ingestion has passed the moment at which the source was read, and lost from then on.
"""

from msgspec.structs import replace

from lakefeed import clock
from lakefeed.connectors import Source
from lakefeed.lake.raw_state import Shard
from lakefeed.monitor.findings import Finding, connector_outage, counted, ingest_outage, rows_lost, span
from lakefeed.monitor.memory import EndOffsets, SuspectIds
from lakefeed.monitor.probes.ids import RANGE_ROWS, IdRange, LakeIds, SourceIds, WholeTable
from lakefeed.monitor.probes.round import Round, connectors_of
from lakefeed.monitor.readings import TableReading, by_topic, reached
from lakefeed.table.model import CurrentRows

_IDS_PER_RANGE = 200


def range_of(suspects: SuspectIds) -> IdRange:
    return IdRange(min(suspects.counts) - 1, max(suspects.counts))


class IdComparison:
    """Compares one shard's counts. `live` must have been opened before anything was read from the source."""

    def __init__(
        self,
        round: Round,
        reading: TableReading,
        live: CurrentRows | None,
        shard: str,
        source: Source,
        in_source: SourceIds | WholeTable,
        in_lake: LakeIds,
    ) -> None:
        self.in_source, self.in_lake = in_source, in_lake
        self._round, self._facts, self._source = round, reading, source
        self._state = live.raw.state if live else reading.raw
        self._shard = shard
        known = self._state.shards.get(shard, Shard())
        self._connector = next(iter(connectors_of(reading.table, self._state, known)), reading.table.name)
        floor = live.plan.floors.get(shard) if live else None
        # A repair records no truncation, so it is recognised by the last row that was loaded rather than streamed.
        loaded = (used.last for id, used in known.schemas.items() if live and live.raw.schema(id).loaded)
        repaired = max(loaded, default=b"")
        self._last_reload = f"{floor.order.hex() if floor else ''} {known.loaded_ms} {repaired.hex()}"
        self._position = source.now()

    def suspect(self, ids: IdRange, known: list[SuspectIds]) -> list[SuspectIds]:
        """The ids in a range whose counts differ, and that are not among the `known` suspects."""
        taken = {id for suspects in known for id in suspects.counts}
        fresh = [(id, pair) for id, pair in (self._differences(ids) or {}).items() if id not in taken]
        if not fresh:
            return []
        counts, source_ms = dict(fresh[:_IDS_PER_RANGE]), self._source.now().time_ms
        return [SuspectIds(counts, clock.now_ms(), source_ms, self._state.stamp, self._last_reload)]

    def review(self, known: list[SuspectIds]) -> list[SuspectIds]:
        """Keeps the suspects that still differ, and marks as lost those whose events can no longer arrive."""
        # A truncate, a load or a repair changes rows without an event, so suspects from before one are dropped.
        reviewed = (self._reviewed(suspects) for suspects in known if suspects.basis == self._last_reload)
        return [suspects for suspects in reviewed if suspects.counts]

    def findings(self, probe: str, known: list[SuspectIds]) -> list[Finding]:
        """The findings for suspects that were just reviewed."""
        table, found = self._facts.table.name, []
        if lost := [suspects for suspects in known if suspects.lost]:
            cause = f"{self._described(lost)}, and ingestion has passed the change."
            found.append(rows_lost(self._facts.table, probe, cause, self._shard))
            if self._state.dead:
                found[0].fix = f"Replay the dead letters first, which may hold them. {found[0].fix}"
        if late := [suspects for suspects in known if not suspects.lost and self._overdue(suspects)]:
            cause = f"{self._described(late)}, after {span(clock.now_ms() - late[0].noted_ms)}."
            unread = self._facts.memory.unread
            if unread and self._round.started_ms - unread[0].at_ms >= self._round.late_ms / 2:
                found.append(ingest_outage(table, probe, cause, self._shard))
            elif late[0].ends is None:
                cause += f" Connector {self._connector} has sent no later change."
                found.append(connector_outage(table, probe, self._connector, cause, self._shard))
                found[-1].fix += f" If it runs and the database is idle, run `lakefeed verify --table {table}`."
        return found

    def _reviewed(self, suspects: SuspectIds) -> SuspectIds:
        now = self._differences(range_of(suspects)) or {}
        if suspects.lost:
            return replace(suspects, counts={id: now[id] for id in suspects.counts if id in now})
        same = [id for id, pair in suspects.counts.items() if now.get(id) == pair]
        left = replace(suspects, counts={id: now[id] for id in set(same) - self.in_lake.changed(suspects.stamp, same)})
        left.lost = bool(left.counts) and self._ingestion_passed(left) and self._overdue(left)
        return left

    def _differences(self, ids: IdRange) -> dict[int, tuple[int, int]] | None:
        if (in_source := self.in_source.counts_by_id(ids)) is None:
            return None
        in_lake = self.in_lake.counts_by_id(ids, most := 4 * RANGE_ROWS)
        last = max(in_lake) if len(in_lake) == most else None
        pairs = ((id, (in_source.get(id, 0), in_lake.get(id, 0))) for id in sorted(in_source.keys() | in_lake.keys()))
        return {id: pair for id, pair in pairs if pair[0] != pair[1] and (last is None or id <= last)}

    def _overdue(self, suspects: SuspectIds) -> bool:
        # A replica that is behind differs from a lake that is right.
        lag_ms = self._position.lag_ms
        caught_up = lag_ms is not None and self._position.time_ms - lag_ms >= suspects.source_ms
        return caught_up and clock.now_ms() - suspects.noted_ms > self._round.late_ms

    def _ingestion_passed(self, suspects: SuspectIds) -> bool:
        """True once the lake has a later change from the same connector, and all that Kafka held at that time."""
        cluster = self._round.cluster
        if cluster and not suspects.ends and self._round.newest_of(self._connector)[0] > suspects.source_ms:
            suspects.ends = EndOffsets(by_topic(cluster.ends(cluster.partitions(self._facts.table))), clock.now_ms())
        return suspects.ends is not None and reached(self._state, suspects.ends.offsets)

    def _described(self, known: list[SuspectIds]) -> str:
        differences = [in_source - in_lake for suspects in known for in_source, in_lake in suspects.counts.values()]
        missing, extra = sum(max(d, 0) for d in differences), sum(max(-d, 0) for d in differences)
        parts = []
        if missing:
            parts.append(f"lacks {counted(missing, 'row')} of the source")
        if extra:
            parts.append(f"has {counted(extra, 'row')} that the source does not")
        subject = f"Shard {self._shard}" if len(self._facts.memory.shards) > 1 else "The lake"
        return f"{subject} {' and '.join(parts)}"
