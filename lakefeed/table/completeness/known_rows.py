"""Whether a table's rows can be known at all, by raw's own state. It asks neither Kafka nor the source.

They cannot if records were lost, or if there is no snapshot to start from. A table *has its history* from the moment
of its first whole snapshot or load: from then on, the snapshot and the changes together give every row.
"""

from lakefeed import clock
from lakefeed.config import Table
from lakefeed.errors import LakefeedError, NotReady, TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState, Shard, gap_error
from lakefeed.lake.schema_history import SchemaHistory, SchemaTopicLoss
from lakefeed.lake.written_under import require_same_kind
from lakefeed.remedies import LoadShards, RepairShards
from lakefeed.table.completeness.shard_changes import require_settled_shards


def history_since(state: RawState, shard: Shard) -> int | None:
    """The source time from which all of a shard's rows are known, or None if they never were."""
    lacking_start = [topic for topic in state.missing_start if any(own is shard for own in _shards_of(state, topic))]
    retained_ms = max((state.retained_ms.get(topic, 0) for topic in lacking_start), default=0)
    streamed_ms = state.logs[shard.log].source_ms if shard.log in state.logs else 0
    # A streamed change shows that the connector's snapshot is over. If its last row is not marked as the last, it was
    # given up halfway, unless this connector is known to leave that mark out.
    times = [
        snapshot.source_ms
        for snapshot in shard.snapshots
        if (snapshot.began and snapshot.ended)
        or (not lacking_start and (snapshot.ended or (streamed_ms and snapshot.may_end_unmarked)))
    ]
    times += [shard.incremental_ms] if shard.incremental_ms and not lacking_start else []
    return min(times + [at for at in _load_times(shard) if at >= retained_ms], default=None)


def _load_times(shard: Shard) -> list[int]:
    """When the shard was loaded or repaired in full."""
    if not shard.first_loaded_ms:
        return []
    between = (floor.source_ms for floor in shard.floors if floor.loaded)
    return [
        shard.first_loaded_ms,
        shard.loaded_ms,
        *shard.full_load_times_ms,
        *(at for at in between if shard.first_loaded_ms < at < shard.loaded_ms),
    ]


def _shards_of(state: RawState, topic: str) -> list[Shard]:
    """The shards of a topic. A shard that was loaded and has had no event yet is matched by its name."""

    def named_like(name: str) -> list[str]:
        return [known for known in state.offsets if f".{known}".endswith(f".{name}")]

    streamed = [shard for shard in state.shards.values() if shard.topic == topic]
    return streamed or [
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
        lacking = [shard for shard in shards if _lacks_history(state, shard)]
        if lacking or (not shards and table.reads(topic)):
            since = (
                f" A snapshot from before {clock.iso(at)} is too old." if (at := state.retained_ms.get(topic)) else ""
            )
            raise NotReady(
                f"The beginning of {topic} was gone when it was first read, so {table.name} lacks rows.{since}",
                f"Load them with `lakefeed heal`, `lakefeed snapshot {table.name}` or "
                f"`lakefeed verify --repair --table {table.name}`.",
                remedy=LoadShards(
                    tuple(name for name, shard in state.shards.items() if any(shard is own for own in lacking))
                ),
            )


def lost_schema_changes(table: Table, raw: RawTable, cutoff_ms: int | None) -> SchemaTopicLoss | None:
    """Records that were lost from a schema-change topic, unless a load before the cutoff has made up for them."""
    shards = followed_shards(table, raw.state)
    for topic in sorted({shard.schema_topic for shard in shards if shard.schema_topic}):
        loads = [
            [at for at in _load_times(shard) if cutoff_ms is None or at < cutoff_ms]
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
            f"Run `lakefeed heal`, `lakefeed snapshot {table.name}` or "
            f"`lakefeed verify --repair --table {table.name}`, and merge a day from then on; if its topic holds a full "
            f"snapshot, `lakefeed reset --table {table.name}` reads it anew.",
            remedy=RepairShards(explained=True),
        )


def require_no_loss(table: Table, state: RawState, cutoff_ms: int) -> None:
    """Raises if the cutoff lies between a loss of records and the snapshot that made up for it."""
    if span := state.lost_interval_at(cutoff_ms):
        raise LakefeedError(
            f"Changes of {table.name} from before {clock.iso(cutoff_ms)} were lost, so its rows then are not known.",
            f"It is whole again from its snapshot of {clock.iso(span[1])} on.",
        )


def require_no_scan_across(table: Table, state: RawState, cutoff_ms: int) -> None:
    """Raises if a scan of the source was running at the cutoff, since its rows may be from either side of it."""
    if span := state.scan_across(cutoff_ms):
        raise LakefeedError(
            f"{table.name} was read from its source between {clock.iso(span[0])} and {clock.iso(span[1])}, so its rows "
            f"at {clock.iso(cutoff_ms)} cannot be told from later ones.",
            "Choose a later day or time, or merge without `--date`.",
        )


def has_history(table: Table, state: RawState, cutoff_ms: int) -> bool:
    """Whether raw can tell all the table's rows as of the cutoff."""
    required = table.snapshot == "required"
    lacking_start = [shard for topic in state.missing_start for shard in _shards_of(state, topic)]
    shards = list(state.shards.values()) if required else lacking_start
    since = [history_since(state, shard) for shard in shards if not (shard.is_retired or _came_later(shard, cutoff_ms))]
    return (bool(shards) or not required) and all(at is not None and at < cutoff_ms for at in since)


def _came_later(shard: Shard, cutoff_ms: int) -> bool:
    """True for a new partition, say, that was no part of the table at the cutoff."""
    return cutoff_ms <= shard.joined_ms and not 0 < shard.first_ms < cutoff_ms


def followed_shards(table: Table, state: RawState) -> list[Shard]:
    """The shards that ingest still reads: not retired, and with their topic still in the config."""
    shards = state.active_shards.values()
    return [shard for shard in shards if not (table.topics and shard.topic) or table.reads(shard.topic)]
