"""The probes that read the source: its greatest id, and its counts by id range. Each shard is compared by itself."""

from collections.abc import Callable
from contextlib import closing

from lakefeed.config import Table
from lakefeed.merge.live import LiveTable, open_duckdb
from lakefeed.merge.source_shards import sources_by_shard
from lakefeed.monitor.facts import Facts
from lakefeed.monitor.findings import Finding
from lakefeed.monitor.ids import RANGE_ROWS, LakeIds, Range, SourceIds, WholeTable, id_columns
from lakefeed.monitor.memory import ShardMemory, Suspects
from lakefeed.monitor.round import Round
from lakefeed.monitor.standing import is_whole
from lakefeed.monitor.suspects import Comparison, range_of
from lakefeed.sources import is_relational

_NEW_RANGES = 4  # that one walk narrows down in a round; it goes on from there in the next
_KEPT_RANGES = 16

# Loads the lake's side, that of the known suspects included, and gives what finds the new ones.
Survey = Callable[[Round, Comparison, ShardMemory, list[Range]], Callable[[list[Suspects]], list[Suspects]]]


def is_comparable(table: Table) -> bool:
    """Whether the lake should have a row for each one of a source that can be counted."""
    return is_relational(table) and not (table.transform and table.transform.where)


def probe_greatest_id(round: Round, facts: Facts) -> list[Finding]:
    return _probe(round, facts, "source_to_lake", _greatest_id)


def probe_counts(round: Round, facts: Facts) -> list[Finding]:
    return _probe(round, facts, "counts", _counts)


def _probe(round: Round, facts: Facts, probe: str, survey: Survey) -> list[Finding]:
    table, raw, memory, found = facts.table, facts.raw, facts.memory, []
    # A snapshot in chunks marks no end, so its rows must have stopped coming.
    loading = any(round.started_ms - shard.incremental_ms < round.late_ms for shard in raw.shards.values())
    if loading or not is_whole(facts) or facts.stop or raw.open_gaps():
        return memory.findings.get(probe, [])
    with open_duckdb(round.config, round.lake.store) as connection:
        live = LiveTable(round.lake.store, table, connection)
        sources = sources_by_shard(table, live.raw)
        memory.shards = {shard: memory.shards.get(shard, ShardMemory()) for shard in sources}
        for shard, source in sources.items():
            with closing(source):
                column, published = id_columns(table, source, live) or (None, None)
                if memory.shards[shard].column != column:
                    memory.shards[shard] = ShardMemory(column)
                own, rows = memory.shards[shard], round.config.monitor.count_rows
                step = round.throttle.chunk_rows(min(RANGE_ROWS, max(rows // 2, 1)))
                theirs = SourceIds(source, column, step, round.pay) if column else WholeTable(source, rows, round.pay)
                ours = LakeIds(connection, live, shard, published)
                comparison = Comparison(round, facts, live, shard, source, theirs, ours)
                known = own.suspects.pop(probe, [])
                try:
                    find_new = survey(round, comparison, own, [range_of(suspects) for suspects in known])
                    known = comparison.review(known)
                    found += comparison.findings(probe, known)
                    known += find_new(known)
                finally:
                    own.suspects |= {probe: left} if (left := [group for group in known if group.counts]) else {}
    return found


def _greatest_id(
    round: Round, comparison: Comparison, memory: ShardMemory, reviewed: list[Range]
) -> Callable[[list[Suspects]], list[Suspects]]:
    greatest = comparison.theirs.greatest
    wanted = [] if greatest is None else [Range(greatest - 1, greatest)]
    comparison.ours.load(reviewed + wanted)
    return lambda known: comparison.suspect(wanted[0], known) if wanted and len(known) < _KEPT_RANGES else []


def _counts(
    round: Round, comparison: Comparison, memory: ShardMemory, reviewed: list[Range]
) -> Callable[[list[Suspects]], list[Suspects]]:
    """A table too large for one round has two walks: over the ids that are new, and round and round over all."""
    theirs, ours, rows = comparison.theirs, comparison.ours, round.config.monitor.count_rows
    newest = {} if memory.counted_to is None else theirs.walk(memory.counted_to, rows // 2)
    older = theirs.walk(memory.cursor, rows - sum(filter(None, newest.values())))
    walked = [Range(spans[0].after, spans[-1].upto) for spans in (list(newest), list(older)) if spans]
    ours.load(reviewed + walked)

    def find_new(known: list[Suspects]) -> list[Suspects]:
        found: list[Suspects] = []

        def follow(counted: dict[Range, int | None], reached: int | None) -> int | None:
            narrowed = 0
            for span, count in counted.items():
                if count is not None and count != ours.count(span):
                    if narrowed == _NEW_RANGES or len(known) + len(found) >= _KEPT_RANGES:
                        break
                    narrowed += 1
                    found.extend(comparison.suspect(span, known + found))
                reached = span.upto
            return reached

        if walked[-1] == (None, None):
            memory.counted_to = None
        elif memory.counted_to is None:
            memory.counted_to = theirs.greatest
        elif (arrived := ours.greatest(walked[0])) is not None:  # the ids above it are on their way
            whole = {span: count for span, count in newest.items() if span.upto is not None and span.upto <= arrived}
            memory.counted_to = follow(whole, memory.counted_to)
        memory.cursor = follow(older, memory.cursor)
        return found

    return find_new
