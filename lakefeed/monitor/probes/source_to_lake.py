"""The probes that read the source: its greatest id, and its counts by id range. Each shard is compared by itself."""

from collections.abc import Callable
from contextlib import closing

import duckdb

from lakefeed.connectors import Source
from lakefeed.monitor.findings import Finding
from lakefeed.monitor.memory import ShardMemory, SuspectIds
from lakefeed.monitor.probes.ids import RANGE_ROWS, IdRange, LakeIds, SourceIds, WholeTable, id_columns
from lakefeed.monitor.probes.round import Round
from lakefeed.monitor.probes.suspects import IdComparison, range_of
from lakefeed.monitor.readings import TableReading
from lakefeed.monitor.stored_findings import is_whole
from lakefeed.table.current_table import CurrentTable, open_duckdb
from lakefeed.table.source_shards import sources_by_shard

_SQL_MEMORY = 512 << 20  # under `run`, a merge may be using its own at the same time
_NEW_RANGES = 4  # that one walk narrows down in a round; it goes on from there in the next
_KEPT_RANGES = 16


class GreatestId:
    """A survey reads the source when it is made, names the ranges that it needs of the lake, and finds suspects."""

    def __init__(self, round: Round, comparison: IdComparison, memory: ShardMemory) -> None:
        self._comparison, greatest = comparison, comparison.theirs.greatest
        self.ranges = [] if greatest is None else [IdRange(greatest - 1, greatest)]

    def add_suspects(self, known: list[SuspectIds]) -> None:
        if self.ranges and len(known) < _KEPT_RANGES:
            known += self._comparison.suspect(self.ranges[0], known)


class Counts:
    """A table too large for one round has two walks: over the ids that are new, and round and round over all."""

    def __init__(self, round: Round, comparison: IdComparison, memory: ShardMemory) -> None:
        self._comparison, self._memory, rows = comparison, memory, round.config.monitor.count_rows
        self._new = {} if memory.counted_to is None else comparison.theirs.walk(memory.counted_to, rows // 2)
        self._all = comparison.theirs.walk(memory.cursor, rows - sum(filter(None, self._new.values())))
        self.ranges = [IdRange(walk[0].after, walk[-1].upto) for walk in (list(self._new), list(self._all)) if walk]

    def add_suspects(self, known: list[SuspectIds]) -> None:
        memory = self._memory
        if self.ranges[-1] == (None, None):
            memory.counted_to = None
        elif memory.counted_to is None:
            memory.counted_to = self._comparison.theirs.greatest
        elif (arrived := self._comparison.ours.greatest(self.ranges[0])) is not None:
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
        """Narrows down the ranges whose counts differ, and returns how far that went."""
        narrowed = 0
        for span, count in walk.items():
            if count is not None and count != self._comparison.ours.count(span):
                if narrowed == _NEW_RANGES or len(known) >= _KEPT_RANGES:
                    break
                narrowed += 1
                known += self._comparison.suspect(span, known)
            reached = span.upto
        return reached


Survey = Callable[[Round, IdComparison, ShardMemory], GreatestId | Counts]


def probe_greatest_id(round: Round, facts: TableReading) -> list[Finding]:
    return _probe(round, facts, "source_to_lake", GreatestId)


def probe_counts(round: Round, facts: TableReading) -> list[Finding]:
    return _probe(round, facts, "counts", Counts)


def _probe(round: Round, facts: TableReading, probe: str, survey: Survey) -> list[Finding]:
    table, raw, memory = facts.table, facts.raw, facts.memory
    found = memory.findings.get(probe, [])
    # A snapshot in chunks marks no end, so its rows must have stopped coming.
    loading = any(round.started_ms - shard.incremental_ms < round.late_ms for shard in raw.shards.values())
    if loading or not is_whole(facts) or facts.stop or raw.open_gaps():
        return found
    with open_duckdb(round.config, round.lake.store) as connection:
        connection.execute(f"SET memory_limit = '{min(_SQL_MEMORY, round.config.merge.memory)}B'")
        live = CurrentTable(round.lake.store, table, connection)
        sources = sources_by_shard(table, live.raw)
        memory.shards = {shard: memory.shards.get(shard, ShardMemory()) for shard in sources}
        found = [finding for finding in found if finding.shard in sources]
        # Many shards take many rounds, so that the other checks are not held up.
        finished_ms = memory.ran_ms.get(probe, 0)
        due = [s for s in sources if round.deadline is None or memory.shards[s].ran_ms.get(probe, 0) <= finished_ms]
        for number, shard in enumerate(due):
            if number and round.is_over:
                round.unfinished.add((table.name, probe))
                break
            with closing(sources[shard]) as source:
                comparison = _comparison(round, facts, connection, live, shard, source)
                own = _probe_shard(round, comparison, memory.shards[shard], probe, survey)
            found = [finding for finding in found if finding.shard != shard] + own
    return found


def _comparison(
    round: Round,
    facts: TableReading,
    connection: duckdb.DuckDBPyConnection,
    live: CurrentTable,
    shard: str,
    source: Source,
) -> IdComparison:
    column, published = id_columns(facts.table, source, live) or (None, None)
    if facts.memory.shards[shard].column != column:
        facts.memory.shards[shard] = ShardMemory(column)
    rows = round.config.monitor.count_rows
    step = round.throttle.chunk_rows(min(RANGE_ROWS, max(rows // 2, 1)))
    theirs = SourceIds(source, column, step, round.pay) if column else WholeTable(source, rows, round.pay)
    return IdComparison(round, facts, live, shard, source, theirs, LakeIds(connection, live, shard, published))


def _probe_shard(
    round: Round, comparison: IdComparison, memory: ShardMemory, probe: str, survey: Survey
) -> list[Finding]:
    known, surveyed = memory.suspects.get(probe, []), survey(round, comparison, memory)
    comparison.ours.load([*map(range_of, known), *surveyed.ranges])
    known = memory.suspects[probe] = comparison.review(known)
    found = comparison.findings(probe, known)
    surveyed.add_suspects(known)
    memory.ran_ms[probe] = round.started_ms
    return found
