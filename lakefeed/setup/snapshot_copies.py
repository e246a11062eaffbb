"""Finds PostgreSQL's partitioned tables without the database: a parent's snapshot is its partitions' put together."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from lakefeed.connectors.postgres.partitions import PartitionTree
from lakefeed.setup.sampling import Sampler, SnapshotRows, TopicSample

_FIRST_RECORDS, _MOST_RECORDS = 8, 20_000  # of each Kafka partition
_MOST_NAMESAKES = 32  # More tables with the same columns are shards or tenants, unless their names say otherwise.


def is_named_after(table: str, parent: str) -> bool:
    """As orders_2026 is after orders, and orders_12 is not after orders_1."""
    return table.startswith(parent) and table != parent and not (parent[-1:] + table[len(parent)]).isdigit()


def trees_in_snapshots(sampler: Sampler, tables: dict[str, TopicSample]) -> Iterator[tuple[PartitionTree, bool]]:
    """`tables` are one connector's, as schema.table. Each tree comes with whether it is certain."""
    alike: dict[object, dict[str, TopicSample]] = defaultdict(dict)
    for name, sample in tables.items():
        if sample.schemas and any(origin.dialect == "postgres" for origin in sample.origins):
            alike[frozenset(sample.schemas[0].names), sample.schemas[0].key][name] = sample
    for group in alike.values():
        yield from _Group(sampler, group).trees() if len(group) > 1 else ()


class _Group:
    """Tables with the same columns and key."""

    def __init__(self, sampler: Sampler, samples: dict[str, TopicSample]) -> None:
        self._samples = samples

        def read(name: str, records: int) -> SnapshotRows:
            return sampler.snapshot_rows(samples[name].topic, records)

        self._read = cache(read)

    def trees(self) -> Iterator[tuple[PartitionTree, bool]]:
        left = sorted(self._samples, key=lambda name: (len(_table(name)), name))
        for root in list(left):
            others = [name for name in left if name != root]
            named = [name for name in others if is_named_after(_table(name), _table(root))]
            others = others if len(self._samples) <= _MOST_NAMESAKES else named
            if root in left and self._begins_like_any(root, others) and (found := self._tree(root, others, named)):
                left = [name for name in left if name not in found[0].members]
                yield found

    def _begins_like_any(self, root: str, others: list[str]) -> bool:
        """A parent's snapshot starts with the rows of its first partition."""
        return any(self._read(root, _FIRST_RECORDS).rows & self._read(name, _FIRST_RECORDS).rows for name in others)

    def _tree(self, root: str, others: list[str], named: list[str]) -> tuple[PartitionTree, bool] | None:
        whole, root_moves = self._read(root, _MOST_RECORDS), self._samples[root].has_changes
        if not whole.complete:
            if not self._begins_like_any(root, named):
                return None
            # A parent that gets changes makes a right table whichever the partitions are, and those get none.
            suspects = [name for name in named if not (root_moves and self._samples[name].has_changes)]
            return PartitionTree(root, suspects), root_moves
        rows = {name: self._read(name, _MOST_RECORDS).rows for name in others}
        parts = [name for name in others if rows[name] and rows[name] <= whole.rows]

        def is_below(name: str, other: str) -> bool:
            return rows[name] < rows[other] or (rows[name] == rows[other] and len(name) > len(other))

        leaves = [name for name in parts if not any(is_below(other, name) for other in parts)]
        if sorted(row for name in leaves for row in rows[name]) != sorted(whole.rows):
            return None
        is_one_copy = len(leaves) == 1
        if is_one_copy and (leaves[0] not in named or (root_moves and self._samples[leaves[0]].has_changes)):
            return None
        tree = PartitionTree(root, leaves, [name for name in parts if name not in leaves])
        if root_moves:
            return tree, True
        # These were empty or not there at the snapshot, so only their names speak for them.
        later = [name for name in named if not rows[name] and _schema(name) in map(_schema, leaves)]
        forms = {_form(name) for name in leaves} | {f"{root}_default"}
        is_certain = all(_form(name) in forms for name in later)
        tree.leaves += later
        if is_one_copy:  # It may be a backup.
            is_dated = _form(leaves[0]) != leaves[0]
            is_certain &= is_dated and any(self._samples[name].has_changes for name in tree.leaves)
        return tree, is_certain


def _schema(name: str) -> str:
    return name.partition(".")[0]


def _table(name: str) -> str:
    return name.partition(".")[2]


def _form(name: str) -> str:
    return re.sub(r"\d+", "#", name)
