"""The checks that read no rows: freshness, and a missed poll, merge or compaction."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from lakefeed import clock
from lakefeed.cassandra.last_poll import last_poll
from lakefeed.config import Config
from lakefeed.monitor.findings import Finding, counted, ingest_outage, mending, span, without_values
from lakefeed.monitor.memory import ChartSample, Ends
from lakefeed.monitor.probes.round import Round
from lakefeed.monitor.readings import Extent, TableReading, nested, reached
from lakefeed.monitor.stored_findings import OFFSETS_LOST

_SAMPLES = 288  # a day of five-minute batches
_UNREAD = 16
_MISSED_COMPACTIONS = 3
_MISSED_POLLS = 3


def take_sample(round: Round, facts: TableReading) -> None:
    """No more often than batches, or a chart of throughput would be all spikes."""
    samples, extent = facts.memory.samples, round.extents.get(facts.table.name)
    if not samples or round.started_ms - samples[-1].at_ms >= clock.millis(round.config.ingest.interval):
        samples.append(ChartSample(round.started_ms, facts.raw.events, extent.lag(facts.raw) if extent else None))
        del samples[:-_SAMPLES]


def check_freshness(round: Round, facts: TableReading) -> list[Finding]:
    """A table is stale when records wait in Kafka, and not when it is idle."""
    name, extent = facts.table.name, round.extents[facts.table.name]
    _note_unread(round, facts, extent)
    if facts.stop or facts.raw.open_gaps():  # which is a finding of its own
        return []
    found = []
    if gone := sum(max(start - _stored(facts, at, start), 0) for at, start in extent.starts.items()):
        cause = f"Retention removed {counted(gone, 'offset')} before ingest read them."
        fix = f"Start `lakefeed ingest`, then run {mending(facts.table)}."
        found.append(Finding(name, "freshness", "lost", OFFSETS_LOST, cause, fix))
    if (unread := facts.memory.unread) and (waited := round.started_ms - unread[0].at_ms) > round.late_ms:
        cause = f"Kafka holds {counted(extent.lag(facts.raw), 'unread record')}, some for more than {span(waited)}."
        found.append(ingest_outage(name, "freshness", cause))
    return found


def _stored(facts: TableReading, partition: tuple[str, int], default: int) -> int:
    stored = facts.raw.offset(*partition)
    return default if stored is None else stored


def _note_unread(round: Round, facts: TableReading, extent: Extent) -> None:
    def pending(ends: Ends) -> bool:
        # A topic may have been deleted or made again since.
        left = {at: min(ends.offsets.get(at[0], {}).get(at[1], 0), end) for at, end in extent.ends.items()}
        return not reached(facts.raw, nested({at: end for at, end in left.items() if end > extent.starts[at]}))

    unread = [ends for ends in facts.memory.unread if pending(ends)]
    # Without those in between, a backlog that shrinks slowly would seem to be gone each time the oldest is reached.
    spaced = not unread or round.started_ms - unread[-1].at_ms >= round.late_ms / 2
    if spaced and pending(present := Ends(nested(extent.ends), round.started_ms)):
        unread.append(present)
    facts.memory.unread = unread if len(unread) <= _UNREAD else unread[::2]


def check_age(round: Round, facts: TableReading) -> list[Finding]:
    name, limit = facts.table.name, round.config.monitor.watch(facts.table.name).max_age
    age = round.started_ms - (facts.newest_ms or facts.memory.first_seen_ms)
    if limit is None or age <= clock.millis(limit):
        return []
    cause = f"No change is newer than {span(age)}, and `max_age` is {span(clock.millis(limit))}."
    fix = "Check that the source is written to, and that the connector captures the table."
    return [_blamed(facts, Finding(name, "max_age", "late", "A table is stale", cause, fix))]


def check_polls(round: Round, facts: TableReading) -> list[Finding]:
    """A poll that takes longer than `every` is followed by the next at once."""
    table = facts.table
    assert table.cassandra.poll
    last = last_poll(round.lake.store, table)
    pace_ms = max(clock.millis(table.cassandra.poll.every), last.finished_ms - last.started_ms if last else 0)
    waited = round.started_ms - (last.finished_ms if last else facts.memory.first_seen_ms)
    if waited <= max(_MISSED_POLLS * pace_ms, round.late_ms):
        return []
    cause = f"No poll has finished for {span(waited)}."
    fix = f"Run `lakefeed poll --table {table.name}`, and check what schedules it."
    return [Finding(table.name, "poll", "late", "Polls are overdue", cause, fix)]


def check_merge(round: Round, facts: TableReading) -> list[Finding]:
    name, config = facts.table.name, round.config
    day = _due_day(config, round.started_ms)
    cutoff_ms = clock.end_of(day, config.timezone)
    if not facts.raw.shards or (facts.merged is None and facts.memory.filled_ms >= cutoff_ms):
        return []
    if facts.merged and facts.merged.last_day and facts.merged.last_day >= day:
        return []
    # A merge without --date after the day's end will do.
    if any(not r.day and r.finished_ms >= cutoff_ms and r.state in ("succeeded", "unchanged") for r in facts.runs):
        return []
    last = facts.runs[-1] if facts.runs and facts.runs[-1].finished_ms >= cutoff_ms else None
    if last and last.state in ("failed", "skipped"):  # the first is a finding of its own
        return []
    waits = last is not None and last.state == "waiting"
    cause = f"{day} is not merged. {without_values(last.message) if last and waits else ''}".strip()
    fix = f"Run `lakefeed merge --date {day}`, and check what schedules it."
    finding = Finding(name, "merge", "late", "A merge was missed", cause, fix)
    return [_blamed(facts, finding) if waits else finding]


def _due_day(config: Config, now_ms: int) -> date:
    """The last day whose merge should be over."""
    begun = datetime.fromtimestamp(
        (now_ms - clock.millis(config.monitor.merge_grace)) / 1000, ZoneInfo(config.timezone)
    )
    return begun.date() - timedelta(days=1 if begun.time() >= config.merge.at else 2)


def check_compaction(round: Round, facts: TableReading) -> list[Finding]:
    raw = facts.raw
    waited = round.started_ms - (raw.compacted_ms or facts.memory.filled_ms)
    if not raw.shards or waited <= _MISSED_COMPACTIONS * clock.millis(round.config.compact.interval):
        return []
    cause = f"It has not been compacted for {span(waited)}, so its files pile up."
    fix = "Run `lakefeed compact`, and check what schedules it."
    return [Finding(facts.table.name, "compaction", "late", "A compaction was missed", cause, fix)]


def _blamed(facts: TableReading, finding: Finding) -> Finding:
    """What follows from an outage that is already known belongs to it."""
    known = (other for other in facts.memory.open_findings if other.probe not in ("merge", "max_age"))
    outage = next((other for other in known if other.outage and other.kind == "late"), None)
    return replace(finding, title=outage.title, outage=outage.outage) if outage else finding
