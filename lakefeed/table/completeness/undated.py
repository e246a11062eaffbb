"""What a merge without a date and a live table wait for. They promise no whole day, but never show half a snapshot."""

from collections.abc import Collection, Iterator

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.errors import NotReady
from lakefeed.kafka.cluster import Partition
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import RawState, Shard
from lakefeed.table.completeness.known_rows import history_since
from lakefeed.table.completeness.readiness import Readiness

_SQL_MEMORY = 256 << 20


def require_all_rows(
    readiness: Readiness, table: Table, raw: RawTable, published_shards: Collection[str], *, was_reset: bool
) -> None:
    """`published_shards` were whole in an earlier version. With `was_reset`, readers have one from before a reset."""
    state = raw.state
    if not state.shards:
        return  # There is nothing to publish.
    if table.snapshot == "required":
        new = [shard for name, shard in state.active_shards.items() if name not in published_shards]
        unmarked = [shard for shard in state.active_shards.values() if history_since(state, shard) is None]
        if not all(_other_table_shows_end(readiness, shard) for shard in unmarked):
            raise NotReady(
                f"{table.name} waits for its history: it has no whole snapshot, so rows may be missing.",
                f"Let ingest read the connector's snapshot, or run `lakefeed snapshot {table.name}`; set "
                "`snapshot: none` if the topic holds the table's whole life.",
            )
        if table.topics and any(_snapshot_may_be_partly_read(state, table, shard) for shard in new):
            _require_snapshot_ingested(readiness, table, raw)
        # An incremental snapshot marks no end. It counts as finished once ingest has read to the end of the topic
        # and found no newer row of it.
        incremental_times = [
            shard.incremental_ms
            for shard in new
            if not (shard.first_loaded_ms or any(item.began or item.ended for item in shard.snapshots))
        ]
        if table.topics and any(incremental_times):
            readiness.ingest.require_ingested(table, raw, "first-merge", evidence=[str(max(incremental_times))])
    if table.topics and was_reset and state.first_read_ms:
        # The version that readers have must not be replaced by an older state.
        with readiness.ingest.kafka(table) as cluster:
            _require_offsets(table, state, cluster.offsets_at(cluster.partitions(table), state.first_read_ms))


def _other_table_shows_end(readiness: Readiness, shard: Shard) -> bool:
    """True if another table shows the end of a snapshot whose last row the connector may not have marked."""
    if not shard.snapshots or not (snapshot := shard.snapshots[-1]).may_end_unmarked:
        return False

    def others() -> Iterator[tuple[RawState, Shard]]:
        for state in readiness.states():
            yield from ((state, other) for other in state.shards.values() if other.stream == shard.stream)

    return any(
        (other.log in state.logs and state.logs[other.log].source_ms > snapshot.source_ms)
        or any(own.ended and own.order == snapshot.order for own in other.snapshots)
        for state, other in others()
    )


def _snapshot_may_be_partly_read(state: RawState, table: Table, shard: Shard) -> bool:
    """False if lakefeed loaded the shard itself, or if it has one partition, where the last row follows all others."""
    partitions = sum(len(offsets) for topic, offsets in state.offsets.items() if table.reads(topic))
    in_one_piece = partitions == 1 and history_since(state, shard) is not None
    return bool(shard.snapshots) and not shard.first_loaded_ms and not in_one_piece


def _require_snapshot_ingested(readiness: Readiness, table: Table, raw: RawTable) -> None:
    """All of a partition's snapshot rows are in raw once a change from it is, or once it is read to its end."""
    with sql.connect(_SQL_MEMORY) as connection:
        rows = raw.scan(connection, raw.files())
        changed = set(connection.sql(f"SELECT DISTINCT topic, partition FROM {rows} WHERE op <> 'r'").fetchall())
    known = {(topic, number) for topic, offsets in raw.state.offsets.items() for number in offsets}
    if known <= changed:
        return
    with readiness.ingest.kafka(table) as cluster:
        _require_offsets(table, raw.state, cluster.ends(set(cluster.partitions(table)) - changed))


def _require_offsets(table: Table, state: RawState, wanted: dict[Partition, int]) -> None:
    for (topic, number), offset in sorted(wanted.items()):
        if (state.offset(topic, number) or 0) < offset:
            raise NotReady(
                f"{table.name} waits for ingest to reach offset {offset} of {topic}[{number}], "
                "or it would be published with rows missing.",
                "Keep `lakefeed ingest` running, or run `lakefeed ingest --drain`.",
            )
