"""Counts what a snapshot really changed, by comparing the new version with the one before it.

A merge otherwise counts the changes that it applies, and a snapshot has one for every row.
"""

from dataclasses import dataclass

from lakefeed.lake import paths
from lakefeed.lake.merged import Manifest, MergedTable, StoredColumn
from lakefeed.lake.raw_state import RawState
from lakefeed.table.dialects.base import Dialect
from lakefeed.table.plan import Plan


@dataclass(frozen=True)
class VersionComparison:
    folder: str  # of the earlier version
    earlier: Manifest
    key: list[tuple[str, str]]  # each column's earlier name and its new one
    values: list[tuple[str, str]]  # a column that is new, gone or of another type is reported as that instead

    def query(self, sql: Dialect, earlier: str, new: str, combine: str) -> str:
        """Gives the number of keys that both relations have, and of those whose rows differ.

        `combine` is the engine's function that makes one comparable value of several.
        """

        def rows(side: int, relation: str) -> str:
            key = ", ".join(f"{sql.identifier(pair[side])} AS k{at}" for at, pair in enumerate(self.key))
            values = ", ".join(sql.identifier(pair[side]) for pair in self.values) or "0"
            return f"(SELECT {key}, {combine}({values}) AS v FROM {relation})"

        same_key = " AND ".join(sql.same(f"one.k{at}", f"other.k{at}") for at in range(len(self.key)))
        return f"""SELECT count(*), count(CASE WHEN NOT ({sql.same("one.v", "other.v")}) THEN 1 END)
FROM {rows(0, earlier)} AS one JOIN {rows(1, new)} AS other ON {same_key}"""


def comparison_for(plan: Plan, state: RawState, merged: MergedTable) -> VersionComparison | None:
    """None if the plan applies no snapshot, or if the two versions do not compare."""
    earlier, published = plan.previous, merged.whole().state
    if not (earlier and earlier.files and published and plan.key) or earlier.has_format1_times:
        return None
    if plan.base and not plan.new_floors and not _has_new_snapshot(state, earlier):
        return None
    folder = merged.whole().path(published.current.folder)
    sizes = {paths.relative_to(entry.path, folder): entry.size for entry in merged.store.list(folder)}
    if published.generation != state.generation or any(sizes.get(file.name) != file.size for file in earlier.files):
        return None  # A reset or a snapshot is also the way out of a damaged version.
    stored = plan.base.columns if plan.base else {column.name: column for column in earlier.columns}
    pairs = [(stored[column.name], column) for column in plan.columns if column.name in stored]
    key = [(old.name, new.name) for old, new in pairs if new.name in plan.key_names and _compare(old, new)]
    if len(key) < len(plan.key) or {old for old, _ in key} != set(earlier.key):
        return None
    values = [(old.name, new.name) for old, new in pairs if old.type == new.type and new.name not in plan.key_names]
    by_shard = [("_shard", "_shard")] if len(plan.shards) > 1 else []
    return VersionComparison(published.current.folder, earlier, key + by_shard, values)


def _has_new_snapshot(state: RawState, earlier: Manifest) -> bool:
    """One of the connector's, which sets no floor if it may be partial."""
    return any(
        shard.incremental_ms > earlier.source_ms
        or any(
            own.order > earlier.through.get(name, b"") or own.source_ms > earlier.source_ms for own in shard.snapshots
        )
        for name, shard in state.shards.items()
    )


def _compare(old: StoredColumn, new: StoredColumn) -> bool:
    return old.type == new.type or (old.type.kind.startswith("int") and new.type.kind.startswith("int"))
