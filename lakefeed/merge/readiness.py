"""Whether raw holds all that a merge would claim. Each check raises NotReady with what it waits for."""

from datetime import date
from functools import cached_property

from msgspec import Struct

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, NotReady, TableStopped
from lakefeed.lake.merged import Manifest
from lakefeed.lake.notes import Notes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import ConnectorSnapshot, Floor, RawState, Shard, gap_error
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.lake.store import Store
from lakefeed.sources.kafka import Cluster

Offsets = dict[str, dict[int, int]]


class _Sample(Struct):
    """End offsets, taken once everything in `basis` had been seen."""

    basis: list[str]
    ends: Offsets


def history_since(state: RawState, shard: Shard) -> int | None:
    """The source time from which all of a shard's rows are known."""
    cut_off = shard.topic in state.missing_start
    streamed_ms = state.logs[shard.log].source_ms if shard.log in state.logs else 0
    times = [
        snapshot.source_ms
        for snapshot in shard.snapshots
        if (snapshot.began and snapshot.ended) or (not cut_off and (snapshot.ended or streamed_ms))
    ]
    times += [shard.incremental_ms] if shard.incremental_ms and not cut_off else []
    return min(times + ([shard.first_loaded_ms] if shard.first_loaded_ms else []), default=None)


def require_whole(table: Table, state: RawState) -> None:
    """What any merge needs: no records lost in the middle or at the start."""
    if gaps := state.open_gaps():
        raise gap_error(table.name, gaps)
    for topic in state.missing_start:
        if any(history_since(state, shard) is None for shard in state.shards.values() if shard.topic == topic):
            raise NotReady(
                f"The beginning of {topic} was gone when it was first read, so {table.name} lacks rows.",
                f"Load them with `lakefeed snapshot {table.name}`.",
            )


def require_no_loss(table: Table, state: RawState, cutoff_ms: int) -> None:
    """A snapshot makes up for lost records from its own time on, and for no moment before it."""
    if span := state.blind_at(cutoff_ms):
        raise LakefeedError(
            f"Changes of {table.name} from before {clock.iso(cutoff_ms)} were lost, so its rows then are not known.",
            f"It is whole again from its snapshot of {clock.iso(span[1])} on.",
        )


def has_history(table: Table, state: RawState, cutoff_ms: int) -> bool:
    """Whether raw can tell all the table's rows as of the cutoff."""
    required = table.snapshot == "required"
    shards = [shard for shard in state.shards.values() if required or shard.topic in state.missing_start]
    since = [history_since(state, shard) for shard in shards]
    return (bool(since) or not required) and all(at is not None and at < cutoff_ms for at in since)


class Readiness:
    """Serves one round of merges, and remembers for them what the other tables have shown."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store
        self._newest: dict[str, dict[str, int]] = {}

    @cached_property
    def _cluster(self) -> Cluster:
        return Cluster(self._config.kafka)

    def close(self) -> None:
        if "_cluster" in vars(self):
            self._cluster.close()

    def require_day(self, table: Table, raw: RawTable, day: date) -> None:
        cutoff_ms = clock.end_of(day, self._config.timezone)
        if not has_history(table, raw.state, cutoff_ms):
            raise NotReady(
                f"{table.name} waits for its history: it has no snapshot from before the end of {day}.",
                f"Run `lakefeed snapshot {table.name}` and merge a day from then on, or set `snapshot: none` if the "
                "topic holds the table's whole life.",
            )
        if not table.topics:
            return
        connectors = _connectors(table, raw.state)
        self._require_past(table, raw.state, connectors, day, cutoff_ms)
        # MySQL's truncates and renames come by the schema-change topic.
        schema_topics = {shard.schema_topic for shard in raw.state.shards.values() if shard.schema_topic}
        ends = self._require_ingested(table, raw, f"day-{day}", [str(cutoff_ms), *connectors], schema_topics)
        blocking = any(
            topic not in ends or offset < ends[topic].get(partition, 0)
            for file in raw.state.dead
            for topic, offsets in file.offsets.items()
            for partition, offset in offsets.items()
        )
        if blocking:
            raise NotReady(
                f"{table.name} waits for its dead letters ({raw.state.dead_letters}).",
                "See `lakefeed dlq list`, then replay or dismiss them.",
            )

    def forget_before(self, table: Table, day: date) -> None:
        folder = f"state/{table.name}/waiting"
        self._store.delete(entry.path for entry in self._store.list(folder) if entry.path < f"{folder}/day-{day}")

    def resnapshots(
        self, table: Table, raw: RawTable, merged: Manifest | None, cutoff_ms: int | None
    ) -> dict[str, Floor]:
        """The connector's later snapshots that replace a shard's rows, so that those deleted meanwhile go."""
        floors = {}
        for name, shard in raw.state.shards.items() if table.resnapshot != "partial" else ():
            ended = [item for item in _ended(raw.state, shard) if cutoff_ms is None or item.source_ms < cutoff_ms]
            applied = [merged.resnapshots.get(name, b"") if merged else b"", *(floor.order for floor in shard.floors)]
            if not ended or ended[-1].order <= max(applied):
                continue
            last = ended[-1]
            if all(span.first >= last.order for span in shard.schemas.values()):
                continue
            if shard.topic in raw.state.missing_start and not last.began:
                continue
            if table.topics:
                self._require_ingested(table, raw, f"snapshot-{last.order[:16].hex()}", [], set())
            had = merged.rows // len(raw.state.shards) if merged else max((item.rows for item in ended[:-1]), default=0)
            if table.resnapshot == "auto" and 2 * last.rows < had:
                raise TableStopped(
                    f"The connector's new snapshot of {name} has {last.rows:,} rows where the table had {had:,}.",
                    "If it is the whole table, set `resnapshot: full`; if it was filtered, `resnapshot: partial`.",
                )
            floors[name] = Floor(last.order, last.source_ms)
        return floors

    def _require_past(self, table: Table, state: RawState, connectors: list[str], day: date, cutoff_ms: int) -> None:
        if clock.now_ms() < cutoff_ms and state.source_ms < cutoff_ms:
            raise NotReady(f"{table.name} waits for {day} to end, at {clock.iso(cutoff_ms)}.")
        waived = table.assume_complete_after
        if waived is not None and clock.now_ms() >= cutoff_ms + clock.millis(waived):
            return
        self._newest[table.name] = _newest_by_connector(state)
        for connector in connectors:
            if not any(self._seen(name).get(connector, 0) >= cutoff_ms for name in (table.name, *self._config.tables)):
                raise NotReady(
                    f"{table.name} waits for an event of connector {connector} from after the end of {day}.",
                    self._why_stopped(table)
                    or "Check that the connector and `lakefeed ingest` run. If the database is silent at night, "
                    "capture a heartbeat table or set `assume_complete_after`.",
                )

    def _seen(self, table: str) -> dict[str, int]:
        if table not in self._newest:
            try:
                self._newest[table] = _newest_by_connector(RawTable(self._store, table).state)
            except LakefeedError:  # its own merge reports that
                self._newest[table] = {}
        return self._newest[table]

    def _require_ingested(
        self, table: Table, raw: RawTable, occasion: str, seen: list[str], schema_topics: set[str]
    ) -> Offsets:
        """The ends are sampled once and kept: under writes, ingest never reaches those of the present."""
        path, basis = f"state/{table.name}/waiting/{occasion}.json", [*seen, *table.topics, *sorted(schema_topics)]
        reached = raw.state.offsets | {
            name: SchemaHistory(self._store, name).progress().offsets for name in schema_topics
        }
        kept = self._store.read_document(path, _Sample)
        if kept and kept.basis == basis:
            if not _behind(reached, kept.ends):
                return kept.ends
            # A topic that was made again ends earlier. One that is not listed may only be out of reach.
            now = self._ends(table, schema_topics)
            ends = {
                topic: {number: min(end, now.get(topic, {}).get(number, end)) for number, end in offsets.items()}
                for topic, offsets in kept.ends.items()
            }
        else:
            ends = self._ends(table, schema_topics)
        if kept != _Sample(basis, ends):
            self._store.write_document(path, _Sample(basis, ends))
        if behind := _behind(reached, ends):
            raise NotReady(
                f"{table.name} waits for ingest to reach {', '.join(behind[:3])}.",
                self._why_stopped(table) or "Keep `lakefeed ingest` running, or run `lakefeed ingest --drain`.",
            )
        return ends

    def _ends(self, table: Table, schema_topics: set[str]) -> Offsets:
        topics = self._cluster.topics()
        partitions = self._cluster.partitions(table, topics)
        partitions += [(topic, number) for topic in schema_topics for number in topics.get(topic, ())]
        ends: Offsets = {}
        for (topic, number), end in self._cluster.ends(partitions).items():
            ends.setdefault(topic, {})[number] = end
        return ends

    def _why_stopped(self, table: Table) -> str:
        stop = Notes(self._store, table.name).stop()
        return f"Its ingest has stopped: {stop.cause} {stop.fix}" if stop else ""


def _ended(state: RawState, shard: Shard) -> list[ConnectorSnapshot]:
    """Debezium 1.x marks no table's first or last row. Streaming shows that its latest snapshot ended, at least."""
    streamed_ms = state.logs[shard.log].source_ms if shard.log in state.logs else 0
    return [
        item
        for item in shard.snapshots
        if item.ended or (not item.began and item is shard.snapshots[-1] and streamed_ms > item.source_ms)
    ]


def _behind(reached: Offsets, ends: Offsets) -> list[str]:
    return [
        f"offset {end} of {topic}[{number}]"
        for topic, offsets in ends.items()
        for number, end in offsets.items()
        if reached.get(topic, {}).get(number, 0) < end
    ]


def _connectors(table: Table, state: RawState) -> list[str]:
    """A topic with no event yet is taken to be named as Debezium does it: connector.database.table."""
    heard = {shard.topic for shard in state.shards.values()}
    connectors = {shard.captured[0] for shard in state.shards.values() if shard.topic}
    named = {topic for topic in (*table.topics, *state.offsets) if not topic.startswith("^") and table.reads(topic)}
    silent = {topic.rsplit(".", 2)[0] for topic in named - heard if topic.count(".") > 1}
    return sorted(connectors | silent) or table.topics[:1]


def _newest_by_connector(state: RawState) -> dict[str, int]:
    newest: dict[str, int] = {}
    for shard in state.shards.values():
        if shard.log in state.logs:
            newest[shard.captured[0]] = max(newest.get(shard.captured[0], 0), state.logs[shard.log].source_ms)
    return newest
