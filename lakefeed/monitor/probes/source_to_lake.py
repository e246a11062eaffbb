"""The probes that read the source: its greatest id, and its counts by id range. Each shard is compared by itself."""

from collections.abc import Callable
from contextlib import closing

import duckdb

from lakefeed.connectors import Source
from lakefeed.lake.raw import RawTable
from lakefeed.monitor.findings import Finding
from lakefeed.monitor.memory import ShardMemory, SuspectIds
from lakefeed.monitor.probes.ids import RANGE_ROWS, IdRange, LakeIds, SourceIds, WholeTable, id_columns
from lakefeed.monitor.probes.round import Round
from lakefeed.monitor.probes.suspects import IdComparison, range_of
from lakefeed.monitor.readings import TableReading
from lakefeed.monitor.stored_findings import has_older_rows
from lakefeed.table.duckdb_session import explaining_bad_values, open_duckdb
from lakefeed.table.model import CurrentRows
from lakefeed.table.source_shards import sources_by_shard
from lakefeed.table_models import model_of

_SQL_MEMORY = 512 << 20  # under `run`, a merge may be using its own at the same time
_NEW_RANGES = 4  # the most differing ranges that one walk looks into in a round; the next round goes on from there
_KEPT_RANGES = 16  # the most ranges of suspects that are kept for one shard


class GreatestId:
    """Looks for the source's greatest id in the lake."""

    def __init__(self, round: Round, comparison: IdComparison, memory: ShardMemory) -> None:
        self._comparison, greatest = comparison, comparison.in_source.greatest
        self.ranges = [] if greatest is None else [IdRange(greatest - 1, greatest)]

    def add_suspects(self, known: list[SuspectIds]) -> None:
        if self.ranges and len(known) < _KEPT_RANGES:
            known += self._comparison.suspect(self.ranges[0], known)


class Counts:
    """Compares counts by id range. A large table gets two walks: one over its new ids, one cycling over all ids."""

    def __init__(self, round: Round, comparison: IdComparison, memory: ShardMemory) -> None:
        self._comparison, self._memory, rows = comparison, memory, round.config.monitor.count_rows
        self._new = {} if memory.counted_to is None else comparison.in_source.walk(memory.counted_to, rows // 2)
        self._all = comparison.in_source.walk(memory.cursor, rows - sum(filter(None, self._new.values())))
        self.ranges = [IdRange(walk[0].after, walk[-1].upto) for walk in (list(self._new), list(self._all)) if walk]

    def add_suspects(self, known: list[SuspectIds]) -> None:
        memory = self._memory
        if self.ranges[-1] == (None, None):
            memory.counted_to = None
        elif memory.counted_to is None:
            memory.counted_to = self._comparison.in_source.greatest
        elif (arrived := self._comparison.in_lake.greatest(self.ranges[0])) is not None:
            self._follow_new(arrived, known)
        memory.cursor = self._follow(self._all, memory.cursor, known)

    def _follow_new(self, arrived: int, known: list[SuspectIds]) -> None:
        """The ids above `arrived` are on their way, and wait for the next round."""
        whole = {span: count for span, count in self._new.items() if span.upto is not None and span.upto <= arrived}
        reached = self._follow(whole, self._memory.counted_to, known)
        cut = next((span for span in self._new if span not in whole), None)
        if cut and cut.after == reached and len(known) < _KEPT_RANGES:
            known += self._comparison.suspect(IdRange(reached, arrived), known)
            reached = arrived
        self._memory.counted_to = reached

    def _follow(self, walk: dict[IdRange, int | None], reached: int | None, known: list[SuspectIds]) -> int | None:
        """Looks for suspects in the ranges whose counts differ, and returns the id up to which it has looked."""
        narrowed = 0
        for span, count in walk.items():
            if count is not None and count != self._comparison.in_lake.count(span):
                if narrowed == _NEW_RANGES or len(known) >= _KEPT_RANGES:
                    break
                narrowed += 1
                known += self._comparison.suspect(span, known)
            reached = span.upto
        return reached


# Reads the source when it is made. It then has the `ranges` that it needs of the lake, and can `add_suspects`.
Strategy = Callable[[Round, IdComparison, ShardMemory], GreatestId | Counts]


def probe_greatest_id(round: Round, reading: TableReading) -> list[Finding]:
    return _probe(round, reading, "source_to_lake", GreatestId)


def probe_counts(round: Round, reading: TableReading) -> list[Finding]:
    return _probe(round, reading, "counts", Counts)


def _probe(round: Round, reading: TableReading, probe: str, strategy: Strategy) -> list[Finding]:
    table, raw, memory = round.as_captured(reading.table), reading.raw, reading.memory
    found = memory.findings.get(probe, [])
    # An incremental snapshot does not mark its end, so it counts as under way until its rows stop coming.
    loading = any(round.started_ms - shard.incremental_ms < round.late_ms for shard in raw.shards.values())
    if loading or not has_older_rows(reading) or reading.stop or raw.open_gaps():
        return found
    if round.connect_error:  # The rows that the connector filters out would seem to be lost.
        return found
    with open_duckdb(round.config, round.lake.store) as connection, explaining_bad_values(table.name):
        connection.execute(f"SET memory_limit = '{min(_SQL_MEMORY, round.config.merge.memory)}B'")
        live = model_of(table).current(round.lake.store, table, connection)
        sources = sources_by_shard(table, live.raw if live else RawTable(round.lake.store, table.name))
        memory.shards = {shard: memory.shards.get(shard, ShardMemory()) for shard in sources}
        found = [finding for finding in found if finding.shard in sources]
        # The shards are spread over several rounds if need be, so that they do not hold up the other checks.
        finished_ms = memory.ran_ms.get(probe, 0)
        due = [s for s in sources if round.deadline is None or memory.shards[s].ran_ms.get(probe, 0) <= finished_ms]
        for number, shard in enumerate(due):
            if number and round.is_over:
                round.unfinished.add((table.name, probe))
                break
            with closing(sources[shard]) as source:
                comparison = _comparison(round, reading, connection, live, shard, source)
                own = _probe_shard(round, comparison, memory.shards[shard], probe, strategy)
            found = [finding for finding in found if finding.shard != shard] + own
    return found


def _comparison(
    round: Round,
    reading: TableReading,
    connection: duckdb.DuckDBPyConnection,
    live: CurrentRows | None,
    shard: str,
    source: Source,
) -> IdComparison:
    column, published = id_columns(reading.table, source, live) or (None, None)
    if reading.memory.shards[shard].column != column:
        reading.memory.shards[shard] = ShardMemory(column)
    rows = round.config.monitor.count_rows
    step = round.rate_limiter.chunk_rows(min(RANGE_ROWS, max(rows // 2, 1)))
    in_source = SourceIds(source, column, step, round.throttle) if column else WholeTable(source, rows, round.throttle)
    return IdComparison(round, reading, live, shard, source, in_source, LakeIds(connection, live, shard, published))


def _probe_shard(
    round: Round, comparison: IdComparison, memory: ShardMemory, probe: str, strategy: Strategy
) -> list[Finding]:
    known, counted = memory.suspects.get(probe, []), strategy(round, comparison, memory)
    comparison.in_lake.load([*map(range_of, known), *counted.ranges])
    known = memory.suspects[probe] = comparison.review(known)
    found = comparison.findings(probe, known)
    counted.add_suspects(known)
    memory.ran_ms[probe] = round.started_ms
    return found
