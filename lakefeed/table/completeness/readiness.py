"""Whether raw holds all that a merge would claim. Each check raises NotReady with what it waits for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from itertools import chain

from msgspec import Struct

from lakefeed import clock, sql
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, NotReady, TableStopped, Unavailable
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.losses import break_in
from lakefeed.lake import paths
from lakefeed.lake.merged import Manifest
from lakefeed.lake.notes import Notes
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import ConnectorSnapshot, Floor, RawState, Shard, gap_error
from lakefeed.lake.schema_history import Loss, SchemaHistory, SchemaTopicProgress
from lakefeed.lake.store import Store
from lakefeed.lake.written_under import require_same_kind
from lakefeed.table.completeness.resnapshots import looks_filtered, unapplied
from lakefeed.table.completeness.shard_changes import former_topics, left_out, require_settled_shards, require_silent
from lakefeed.table.current_table import CurrentTable, explaining, open_duckdb

Offsets = dict[str, dict[int, int]]


class _Sample(Struct):
    """End offsets, taken once everything in `basis` had been seen."""

    basis: list[str]
    ends: Offsets


def history_since(state: RawState, shard: Shard) -> int | None:
    """The source time from which all of a shard's rows are known."""
    cut_off = [topic for topic in state.missing_start if any(own is shard for own in _shards_of(state, topic))]
    retained_ms = max((state.retained_ms.get(topic, 0) for topic in cut_off), default=0)
    streamed_ms = state.logs[shard.log].source_ms if shard.log in state.logs else 0
    # A change shows that a snapshot is over, but one that lacks the mark of its last row was given up halfway.
    times = [
        snapshot.source_ms
        for snapshot in shard.snapshots
        if (snapshot.began and snapshot.ended)
        or (not cut_off and (snapshot.ended or (streamed_ms and snapshot.may_end_unmarked)))
    ]
    times += [shard.incremental_ms] if shard.incremental_ms and not cut_off else []
    return min(times + [at for at in _loads(shard) if at >= retained_ms], default=None)


def _loads(shard: Shard) -> list[int]:
    """When the shard was loaded or repaired in full."""
    if not shard.first_loaded_ms:
        return []
    between = (floor.source_ms for floor in shard.floors if floor.loaded)
    return [
        shard.first_loaded_ms,
        shard.loaded_ms,
        *shard.whole_ms,
        *(at for at in between if shard.first_loaded_ms < at < shard.loaded_ms),
    ]


def _shards_of(state: RawState, topic: str) -> list[Shard]:
    """Until its first event, a loaded shard has only its name to say which topic is its own."""

    def named_like(name: str) -> list[str]:
        return [known for known in state.offsets if f".{known}".endswith(f".{name}")]

    heard = [shard for shard in state.shards.values() if shard.topic == topic]
    return heard or [
        shard for name, shard in state.shards.items() if shard.topic is None and topic in (named_like(name) or [topic])
    ]


def _lacks_history(state: RawState, shard: Shard) -> bool:
    return not shard.is_retired and history_since(state, shard) is None


def require_whole(table: Table, state: RawState) -> None:
    """What any merge needs: no records lost in the middle or at the start, and no shard in doubt."""
    require_same_kind(table, state)
    require_settled_shards(table, state)
    if gaps := state.open_gaps():
        raise gap_error(table.name, gaps)
    for topic in state.missing_start:
        shards = _shards_of(state, topic)
        if any(_lacks_history(state, shard) for shard in shards) or (not shards and table.reads(topic)):
            since = (
                f" A snapshot from before {clock.iso(at)} is too old." if (at := state.retained_ms.get(topic)) else ""
            )
            raise NotReady(
                f"The beginning of {topic} was gone when it was first read, so {table.name} lacks rows.{since}",
                f"Load them with `lakefeed snapshot {table.name}` or `lakefeed verify --repair --table {table.name}`.",
            )


def lost_schema_changes(table: Table, raw: RawTable, cutoff_ms: int | None) -> Loss | None:
    """A loss on a schema-change topic that no load from before the cutoff has made up for."""
    shards = _followed(table, raw.state)
    for topic in sorted({shard.schema_topic for shard in shards if shard.schema_topic}):
        loads = [
            [at for at in _loads(shard) if cutoff_ms is None or at < cutoff_ms]
            for shard in shards
            if shard.schema_topic == topic
        ]
        for loss in SchemaHistory(raw.store, topic).losses():
            if raw.state.first_read_ms <= loss.noticed_ms and any(
                max(own, default=0) < loss.resume_ms for own in loads
            ):
                return loss
    return None


def require_schema_changes(table: Table, raw: RawTable, cutoff_ms: int | None) -> None:
    if loss := lost_schema_changes(table, raw, cutoff_ms):
        raise TableStopped(
            f"{loss.cause} They were schema changes, so a TRUNCATE of {table.name} may have been missed.",
            f"Run `lakefeed snapshot {table.name}` or `lakefeed verify --repair --table {table.name}`, and merge a day "
            f"from then on; if its topic holds a full snapshot, `lakefeed reset --table {table.name}` reads it anew.",
        )


def require_no_loss(table: Table, state: RawState, cutoff_ms: int) -> None:
    """A snapshot makes up for lost records from its own time on, and for no moment before it."""
    if span := state.blind_at(cutoff_ms):
        raise LakefeedError(
            f"Changes of {table.name} from before {clock.iso(cutoff_ms)} were lost, so its rows then are not known.",
            f"It is whole again from its snapshot of {clock.iso(span[1])} on.",
        )


def require_no_scan_across(table: Table, state: RawState, cutoff_ms: int) -> None:
    if span := state.scan_across(cutoff_ms):
        raise LakefeedError(
            f"{table.name} was read from its source between {clock.iso(span[0])} and {clock.iso(span[1])}, so its rows "
            f"at {clock.iso(cutoff_ms)} cannot be told from later ones.",
            "Choose a later day or time, or merge without `--date`.",
        )


def has_history(table: Table, state: RawState, cutoff_ms: int) -> bool:
    """Whether raw can tell all the table's rows as of the cutoff."""
    required = table.snapshot == "required"
    cut_off = [shard for topic in state.missing_start for shard in _shards_of(state, topic)]
    shards = list(state.shards.values()) if required else cut_off
    since = [history_since(state, shard) for shard in shards if not shard.is_retired]
    return (bool(shards) or not required) and all(at is not None and at < cutoff_ms for at in since)


class Readiness:
    """Serves one round of merges, and remembers for them what the other tables have shown."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store
        self._states: dict[str, RawState] = {}

    @cached_property
    def _cluster(self) -> KafkaCluster:
        return KafkaCluster(self._config.kafka)

    def close(self) -> None:
        if "_cluster" in vars(self):
            self._cluster.close()

    @contextmanager
    def kafka(self, table: Table) -> Iterator[KafkaCluster]:
        try:
            yield self._cluster
        except Unavailable as error:
            raise NotReady(f"{table.name} waits for Kafka. {error.cause}", error.fix) from None

    def states(self) -> Iterator[RawState]:
        """Those of all raw tables, each read when it is first needed."""
        for name in self._config.tables:
            if name not in self._states:
                try:
                    self._states[name] = RawTable(self._store, name).state
                except LakefeedError:  # its own merge reports that
                    self._states[name] = RawState()
            yield self._states[name]

    def require_day(self, table: Table, raw: RawTable, day: date) -> None:
        cutoff_ms = clock.end_of(day, self._config.timezone)
        if not has_history(table, raw.state, cutoff_ms):
            raise NotReady(
                f"{table.name} waits for its history: it has no snapshot from before the end of {day}.",
                f"Run `lakefeed snapshot {table.name}` and merge a day from then on, or set `snapshot: none` if the "
                "topic holds the table's whole life.",
            )
        if not table.topics or all(map(raw.state.is_retired, table.topics)):
            return
        connectors = _connectors(table, raw.state)
        self._require_past(table, raw.state, connectors, day, cutoff_ms)
        # MySQL's truncates and renames come by the schema-change topic.
        schema_topics = {shard.schema_topic for shard in _followed(table, raw.state) if shard.schema_topic}
        ends = self.require_ingested(table, raw, f"day-{day}", [str(cutoff_ms), *connectors], schema_topics)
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

    def require_nothing_left_unread(self, table: Table, state: RawState) -> None:
        shards = left_out(table, state)
        if self._config.kafka and (shards or former_topics(table, state)):
            with self.kafka(table) as cluster:
                require_silent(table, state, shards, cluster)

    def forget_before(self, table: Table, day: date) -> None:
        stored = self._store.list(paths.awaited_offsets_folder(table.name))
        self._store.delete(entry.path for entry in stored if paths.name_of(entry.path) < f"day-{day}")

    def resnapshots(
        self, table: Table, raw: RawTable, merged: Manifest | None, cutoff_ms: int | None
    ) -> dict[str, Floor]:
        """The connector's later snapshots that replace a shard's rows, so that those deleted meanwhile go."""

        def streamed_ms(shard: Shard) -> int:
            return max(self._seen(table, raw.state, shard.captured[0]))

        floors = {}
        for name, item in unapplied(table, raw.state, merged, cutoff_ms, streamed_ms).items():
            if table.topics:  # which also brings the snapshot that followed, if this one was interrupted
                self.require_ingested(table, raw, f"snapshot-{item.order[:16].hex()}", [], set())
            if (
                looks_filtered(table, raw.state, name, item, merged)
                and (gone := self._rows_below(table, name, item)) > item.rows
            ):
                raise TableStopped(
                    f"The connector's new snapshot of {name} has {item.rows:,} rows "
                    f"where the table had {item.rows + gone:,}.",
                    "If it is the whole table, set `resnapshot: full`; if it was filtered, `resnapshot: partial`.",
                )
            floors[name] = Floor(item.order, item.source_ms)
        return floors

    def _rows_below(self, table: Table, shard: str, snapshot: ConnectorSnapshot) -> int:
        """How many live rows the snapshot would remove."""
        with open_duckdb(self._config, self._store) as connection, explaining(table.name):
            live = CurrentTable(self._store, table, connection, forgiving=True)
            live.plan = live.plan and live.plan.keys_only()  # the snapshot may be there to mend a value
            below = f"_shard = {sql.literal(shard)} AND _order < unhex('{snapshot.order.hex()}')"
            return int(connection.sql(f"SELECT count(*) FROM ({live.rows()}) WHERE {below}").fetchall()[0][0])

    def _require_past(self, table: Table, state: RawState, connectors: list[str], day: date, cutoff_ms: int) -> None:
        if clock.now_ms() < cutoff_ms and state.source_ms < cutoff_ms:
            raise NotReady(f"{table.name} waits for {day} to end, at {clock.iso(cutoff_ms)}.")
        waived = table.assume_complete_after
        if waived is not None and clock.now_ms() >= cutoff_ms + clock.millis(waived):
            return
        for connector in connectors:
            if not any(newest_ms >= cutoff_ms for newest_ms in self._seen(table, state, connector)):
                raise NotReady(
                    f"{table.name} waits for an event of connector {connector} from after the end of {day}.",
                    self._why_stopped(table)
                    or "Check that the connector and `lakefeed ingest` run. If the database is silent at night, "
                    "capture a heartbeat table or set `assume_complete_after`.",
                )

    def _seen(self, table: Table, own: RawState, connector: str) -> Iterator[int]:
        """The time of a connector's newest change in each table, this one first."""
        self._states[table.name] = own
        return (_newest_by_connector(state).get(connector, 0) for state in chain([own], self.states()))

    def require_ingested(
        self, table: Table, raw: RawTable, occasion: str, seen: list[str], schema_topics: set[str]
    ) -> Offsets:
        """The ends are sampled once and kept: under writes, ingest never reaches those of the present."""
        path, basis = paths.awaited_offsets(table.name, occasion), [*seen, *table.topics, *sorted(schema_topics)]
        read = {
            topic: SchemaTopicProgress(offsets, raw.state.topic_ids.get(topic), raw.state.leader_epochs.get(topic, {}))
            for topic, offsets in raw.state.offsets.items()
            if table.reads(topic) and not raw.state.is_retired(topic)
        } | {name: SchemaHistory(self._store, name).progress() for name in schema_topics}
        reached = {topic: progress.offsets for topic, progress in read.items()}
        kept = self._store.read_document(path, _Sample)
        if kept and kept.basis == basis and not _behind(reached, kept.ends):
            return kept.ends
        with self.kafka(table):
            ends = self._ends(table, schema_topics)
            self._require_same_topics(table, read, ends)
        if kept and kept.basis == basis:
            # A topic that was made again ends earlier. One that is not listed may only be out of reach.
            ends = {
                topic: {number: min(end, ends.get(topic, {}).get(number, end)) for number, end in offsets.items()}
                for topic, offsets in kept.ends.items()
            }
        if kept != _Sample(basis, ends):
            self._store.write_document(path, _Sample(basis, ends))
        if behind := _behind(reached, ends):
            raise NotReady(
                f"{table.name} waits for ingest to reach {', '.join(behind[:3])}.",
                self._why_stopped(table) or "Keep `lakefeed ingest` running, or run `lakefeed ingest --drain`.",
            )
        return ends

    def _require_same_topics(self, table: Table, read: dict[str, SchemaTopicProgress], ends: Offsets) -> None:
        """The ends of any other topic than the one that was read say nothing of what is unread."""
        for topic, progress in read.items():
            if progress.offsets and topic not in ends:
                retire = f"If it is gone for good, see `lakefeed retire {table.name} --shard {topic}`."
                raise NotReady(
                    f"{table.name} waits for the topic {topic}, which Kafka no longer lists.",
                    f"Restore the topic, or the right to describe it. {retire}",
                )
            topic_id = self._cluster.topic_id(topic) if progress.topic_id else None
            last_read = {(topic, number): last for number, last in progress.leader_epochs.items()}
            cuts = self._cluster.truncations(last_read) if topic_id == progress.topic_id else {}
            for number, offset in progress.offsets.items():
                end, cut = ends[topic].get(number, 0), cuts.get((topic, number))
                if lost := break_in((topic, number), offset, progress.topic_id, 0, end, topic_id, cut):
                    raise NotReady(
                        f"{table.name} waits for ingest. {lost.cause}",
                        self._why_stopped(table) or "Run `lakefeed ingest`, which says how to recover.",
                    )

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


def _followed(table: Table, state: RawState) -> list[Shard]:
    """Without the shards that are retired, or whose topics were taken out of the config."""
    shards = state.active_shards.values()
    return [shard for shard in shards if not (table.topics and shard.topic) or table.reads(shard.topic)]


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
    connectors = {shard.captured[0] for shard in _followed(table, state) if shard.topic}
    named = {topic for topic in (*table.topics, *state.offsets) if not topic.startswith("^") and table.reads(topic)}
    silent = {topic.rsplit(".", 2)[0] for topic in named - heard if topic.count(".") > 1}
    return sorted(connectors | silent) or table.topics[:1]


def _newest_by_connector(state: RawState) -> dict[str, int]:
    newest: dict[str, int] = {}
    for shard in state.shards.values():
        if shard.log in state.logs:
            newest[shard.captured[0]] = max(newest.get(shard.captured[0], 0), state.logs[shard.log].source_ms)
    return newest
