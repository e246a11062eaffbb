"""Finds partitioned tables without the database: a parent's snapshot is its partitions' put together."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from lakefeed.connectors import connector_for
from lakefeed.connectors.facts import TopicSample
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.setup.sampling import Sampler, SnapshotRows

_FIRST_RECORDS = 8  # of each Kafka partition
_MOST_ALIKE_TABLES = 32  # More tables with the same columns are shards or tenants, unless their names say otherwise.


def is_named_after(table: str, parent: str) -> bool:
    """As orders_2026 is after orders, and orders_12 is not after orders_1."""
    return table.startswith(parent) and table != parent and not (parent[-1:] + table[len(parent)]).isdigit()


def may_have_partitions(sample: TopicSample) -> bool:
    """Whether a topic is known to be of a connector that sends partitions as tables of their own."""
    return any(connector_for(origin.dialect).snapshots_partitions_twice for origin in sample.origins)


def trees_in_snapshots(sampler: Sampler, tables: dict[str, TopicSample]) -> Iterator[tuple[PartitionTree, bool]]:
    """`tables` are one connector's, as schema.table. Each tree comes with whether it is certain."""
    alike: dict[object, dict[str, TopicSample]] = defaultdict(dict)
    for name, sample in tables.items():
        if sample.schemas and may_have_partitions(sample):
            alike[frozenset(sample.schemas[0].names), sample.schemas[0].key][name] = sample
    for group in alike.values():
        yield from _AlikeTables(sampler, group).trees() if len(group) > 1 else ()


class _AlikeTables:
    """Tables with the same columns and key."""

    def __init__(self, sampler: Sampler, samples: dict[str, TopicSample]) -> None:
        self._samples, self._most_records = samples, sampler.snapshot_records

        def read(name: str, records: int) -> SnapshotRows:
            return sampler.snapshot_rows(samples[name].topic, records)

        self._read = cache(read)

    def trees(self) -> Iterator[tuple[PartitionTree, bool]]:
        left = sorted(self._samples, key=lambda name: (len(_table(name)), name))
        for root in list(left):
            others = [name for name in left if name != root]
            named = [name for name in others if is_named_after(_table(name), _table(root))]
            others = others if len(self._samples) <= _MOST_ALIKE_TABLES else named
            if root in left and self._begins_like_any(root, others) and (found := self._tree(root, others, named)):
                left = [name for name in left if name not in found[0].members]
                yield found

    def _begins_like_any(self, root: str, others: list[str]) -> bool:
        """A parent's snapshot starts with the rows of its first partition."""
        return any(self._read(root, _FIRST_RECORDS).rows & self._read(name, _FIRST_RECORDS).rows for name in others)

    def _tree(self, root: str, others: list[str], named: list[str]) -> tuple[PartitionTree, bool] | None:
        """`others` may be partitions of `root`, and the `named` among them are named after it."""
        whole, root_has_changes = self._read(root, self._most_records), self._samples[root].has_changes
        if not whole.complete:
            if not self._begins_like_any(root, named):
                return None
            # If the parent gets the changes, the table reads only its topic, so a wrong guess at its partitions is
            # harmless. Those get no changes themselves.
            suspects = [name for name in named if not (root_has_changes and self._samples[name].has_changes)]
            return PartitionTree(root, suspects), root_has_changes
        rows = {name: self._read(name, self._most_records).rows for name in others}
        parts = [name for name in others if rows[name] and rows[name] <= whole.rows]

        def is_below(name: str, other: str) -> bool:
            return rows[name] < rows[other] or (rows[name] == rows[other] and len(name) > len(other))

        leaves = [name for name in parts if not any(is_below(other, name) for other in parts)]
        if sorted(row for name in leaves for row in rows[name]) != sorted(whole.rows):
            return None
        is_one_copy = len(leaves) == 1
        if is_one_copy and (leaves[0] not in named or (root_has_changes and self._samples[leaves[0]].has_changes)):
            return None
        tree = PartitionTree(root, leaves, [name for name in parts if name not in leaves])
        if root_has_changes:
            return tree, True
        # These were empty or not there at the snapshot, so only their names suggest that they are partitions.
        later = [name for name in named if not rows[name] and _schema(name) in map(_schema, leaves)]
        forms = {_without_numbers(name) for name in leaves} | {f"{root}_default"}
        is_certain = all(_without_numbers(name) in forms for name in later)
        tree.leaves += later
        if is_one_copy:  # It may be a backup.
            is_dated = _without_numbers(leaves[0]) != leaves[0]
            is_certain &= is_dated and any(self._samples[name].has_changes for name in tree.leaves)
        return tree, is_certain


def _schema(name: str) -> str:
    return name.partition(".")[0]


def _table(name: str) -> str:
    return name.partition(".")[2]


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", name)
