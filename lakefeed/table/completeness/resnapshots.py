"""Resnapshots: full snapshots that a connector takes of a table which the lake already has.

Such a snapshot replaces the shard's rows, which removes those that were deleted while the connector was not looking.
"""

import sys
from collections.abc import Callable, Iterable, Iterator

from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.lake.merged import Manifest, MergedTable
from lakefeed.lake.raw import FileChanges, RawTable
from lakefeed.lake.raw_state import ConnectorSnapshot, Floor, RawState, Shard
from lakefeed.table.plan import version_to_build_on


def unapplied(
    table: Table, state: RawState, merged: Manifest | None, cutoff_ms: int | None, streamed_ms: Callable[[Shard], int]
) -> dict[str, ConnectorSnapshot]:
    """By shard, the latest snapshot that the connector has finished and no merge has applied.

    Some of its rows may not be ingested yet. `streamed_ms` gives the time of the connector's newest change.
    """
    return dict(_finished(table, state, merged, cutoff_ms, streamed_ms))


def _finished(
    table: Table, state: RawState, merged: Manifest | None, cutoff_ms: int | None, streamed_ms: Callable[[Shard], int]
) -> Iterator[tuple[str, ConnectorSnapshot]]:
    """Each with its shard, oldest first."""
    if table.resnapshot == "partial":
        return
    for name, shard in state.shards.items():
        applied = max([merged.resnapshots.get(name, b"") if merged else b"", *(floor.order for floor in shard.floors)])
        for item in shard.snapshots:
            if (
                item.order > applied
                and (table.resnapshot == "full" or not item.partial)
                and (cutoff_ms is None or item.source_ms < cutoff_ms)
                and any(span.first < item.order for span in shard.schemas.values())
                and (item.began or shard.topic not in state.missing_start)
                and (
                    item.ended
                    or item.is_whole
                    or (_may_end_unmarked(shard, item) and streamed_ms(shard) > item.source_ms)
                )
            ):
                yield name, item


def unconfirmed(table: Table, state: RawState, merged: Manifest | None) -> dict[str, ConnectorSnapshot]:
    """By shard, the latest unapplied snapshot that may be finished, unless raw records it as whole."""
    found = unapplied(table, state, merged, None, lambda _: sys.maxsize)
    return {name: item for name, item in found.items() if not item.is_whole}


def record_whole(raw: RawTable, floors: dict[str, Floor]) -> None:
    """From then on these snapshots replace the current rows, for readers that do not ask Kafka too."""
    generation = raw.state.generation

    def mark(state: RawState) -> FileChanges | None:
        found = [
            item
            for name, shard in state.shards.items()
            for item in shard.snapshots
            if name in floors and item.order == floors[name].order and not item.is_whole
        ]
        for item in found:
            item.whole_at = item.order
        return FileChanges() if found and state.generation == generation else None

    if floors:
        raw.update(mark)


def _may_end_unmarked(shard: Shard, item: ConnectorSnapshot) -> bool:
    """True if the snapshot may be complete although no row is marked as its last.

    Debezium 1.x marks no table's first or last row. Later versions mark the first table's only row just as the first.
    A snapshot that another one follows does not count, since it may have been interrupted.
    """
    return item is shard.snapshots[-1] and (not item.began or item.rows == 1)


def may_be_aborted(table: Table, shard: Shard, item: ConnectorSnapshot, states: Iterable[RawState]) -> bool:
    """For a connector that marks one last row in all its tables: True unless one of the `states` has that row.

    A marked row is another snapshot's if the connector streamed before it.
    """
    if table.resnapshot != "auto" or item.ended or item.is_whole:
        return False
    if connector_for(shard.dialect).source_block.marks_each_snapshot:
        return False
    others = [(state, other) for state in states for other in state.shards.values() if other.stream == shard.stream]
    ends = (own.last_sent_ms for _, other in others for own in other.snapshots)
    end_ms = min((at for at in ends if at >= item.source_ms), default=None)
    logs = (state.logs[other.log] for state, other in others if other.log in state.logs)
    return end_ms is None or any(log.streamed_between(item.source_ms, end_ms) for log in logs)


def looks_filtered(table: Table, state: RawState, name: str, item: ConnectorSnapshot, merged: Manifest | None) -> bool:
    """True if the snapshot has under half the rows that the shard had. That is an estimate which ignores deletes."""
    earlier = (other.rows for other in state.shards[name].snapshots if other.order < item.order)
    had = merged.rows // len(state.shards) if merged else max(earlier, default=0)
    return table.resnapshot == "auto" and 2 * item.rows < had


def fully_ingested(table: Table, state: RawState, merged_table: MergedTable) -> dict[str, Floor]:
    """The floors of the unapplied snapshots that are known to be wholly in raw, without asking Kafka.

    That is so if raw records it, and for a topic with one partition, where a snapshot's last row follows its others.
    """
    if not any(shard.snapshots for shard in state.shards.values()):
        return {}
    version = version_to_build_on(merged_table, state)
    merged = merged_table.manifest(version) if version else None
    return {
        name: Floor(item.order, item.source_ms)
        for name, item in _finished(table, state, merged, None, lambda _: 0)
        if item.is_whole
        or (
            len(state.offsets.get(state.shards[name].topic or "", ())) <= 1
            and not (state.dead or looks_filtered(table, state, name, item, merged))
        )
    }
