"""Whether raw holds all that a merge would claim. Each check raises NotReady with what it waits for."""

from datetime import date
from functools import cached_property

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.errors import NotReady, TableStopped
from lakefeed.lake.merged import Manifest
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor, RawState, Shard, gap_error
from lakefeed.lake.store import Store
from lakefeed.sources.kafka import Cluster

Offsets = dict[str, dict[int, int]]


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


def has_history(table: Table, state: RawState, cutoff_ms: int) -> bool:
    since = [history_since(state, shard) for shard in state.shards.values()]
    return table.snapshot == "none" or (bool(since) and all(at is not None and at < cutoff_ms for at in since))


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
        self._require_connector_past(table, raw.state, day, cutoff_ms)
        ends = self._require_ingested(table, raw, f"day-{day}")
        blocking = [
            file
            for file in raw.state.dead
            for topic, offsets in file.offsets.items()
            if any(offset < ends.get(topic, {}).get(partition, 0) for partition, offset in offsets.items())
        ]
        if blocking:
            raise NotReady(
                f"{table.name} waits for {raw.state.dead_letters} dead letters.",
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
            ended = [
                item for item in shard.snapshots if item.ended and (cutoff_ms is None or item.source_ms < cutoff_ms)
            ]
            applied = [merged.resnapshots.get(name, b"") if merged else b"", *(floor.order for floor in shard.floors)]
            if not ended or ended[-1].order <= max(applied):
                continue
            last = ended[-1]
            if all(span.first >= last.order for span in shard.schemas.values()):
                continue
            if shard.topic in raw.state.missing_start and not last.began:
                continue
            self._require_ingested(table, raw, f"snapshot-{last.order[:16].hex()}")
            had = merged.rows // len(raw.state.shards) if merged else max((item.rows for item in ended[:-1]), default=0)
            if table.resnapshot == "auto" and 2 * last.rows < had:
                raise TableStopped(
                    f"The connector's new snapshot of {name} has {last.rows:,} rows where the table had {had:,}.",
                    "If it is the whole table, set `resnapshot: full`; if it was filtered, `resnapshot: partial`.",
                )
            floors[name] = Floor(last.order, last.source_ms)
        return floors

    def _require_connector_past(self, table: Table, state: RawState, day: date, cutoff_ms: int) -> None:
        waived = table.assume_complete_after
        if waived is not None and clock.now_ms() >= cutoff_ms + clock.millis(waived):
            return
        self._newest[table.name] = _newest_by_connector(state)
        connectors = {shard.captured[0] for shard in state.shards.values() if shard.topic}
        for connector in sorted(connectors or {topic.rsplit(".", 2)[0] for topic in state.offsets} or {table.name}):
            if not any(self._seen(name).get(connector, 0) >= cutoff_ms for name in (table.name, *self._config.tables)):
                raise NotReady(
                    f"{table.name} waits for an event of connector {connector} from after the end of {day}.",
                    "If the database is silent at night, capture a heartbeat table or set `assume_complete_after`.",
                )

    def _seen(self, table: str) -> dict[str, int]:
        if table not in self._newest:
            self._newest[table] = _newest_by_connector(RawTable(self._store, table).state)
        return self._newest[table]

    def _require_ingested(self, table: Table, raw: RawTable, occasion: str) -> Offsets:
        """The ends are sampled once and kept: under writes, ingest never reaches those of the present."""
        path = f"state/{table.name}/waiting/{occasion}.json"
        sampled = self._store.read_document(path, Offsets)
        if sampled is None or _behind(raw.state, sampled):
            ends: Offsets = {}
            for (topic, number), end in self._cluster.ends(self._cluster.partitions(table)).items():
                ends.setdefault(topic, {})[number] = (
                    end if sampled is None else min(end, sampled.get(topic, {}).get(number, 0))
                )
            if ends != sampled:
                self._store.write_document(path, ends)
            sampled = ends
        if behind := _behind(raw.state, sampled):
            raise NotReady(
                f"{table.name} waits for ingest to reach {', '.join(behind[:3])}.",
                "Keep `lakefeed ingest` running, or run `lakefeed ingest --drain`.",
            )
        return sampled


def _behind(state: RawState, ends: Offsets) -> list[str]:
    return [
        f"offset {end} of {topic}[{number}]"
        for topic, offsets in ends.items()
        for number, end in offsets.items()
        if (state.offset(topic, number) or 0) < end
    ]


def _newest_by_connector(state: RawState) -> dict[str, int]:
    newest: dict[str, int] = {}
    for shard in state.shards.values():
        if shard.log in state.logs:
            newest[shard.captured[0]] = max(newest.get(shard.captured[0], 0), state.logs[shard.log].source_ms)
    return newest
