"""Which topics belong to one partitioned table, and which of them get its changes.

With a connector that `snapshots_partitions_twice`, as PostgreSQL's does, a snapshot sends each row under the table's
name and again under its partition's. The changes come under only one of the two, as the publication's
`publish_via_partition_root` says. The other topics get no further record.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lakefeed.connectors import connector_for
from lakefeed.connectors.facts import TopicSample
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.connectors.source import VIA_ROOT
from lakefeed.kafka.connector_settings import RunningConnector, connectors_of, topic_name
from lakefeed.setup.sampling import Sampler
from lakefeed.setup.snapshot_copies import is_named_after, trees_in_snapshots


@dataclass
class PartitionedTable:
    """A partitioned table, as one connector sends it."""

    prefix: str  # the connector's
    tree: PartitionTree
    samples: dict[str, TopicSample]  # of the members that have a topic
    sent_whole: bool | None  # whether the changes come under the root's name; None if nothing shows it

    @property
    def changing(self) -> list[str]:
        """The members whose topics get the changes."""
        return [] if self.sent_whole is None else [self.tree.root] if self.sent_whole else self.tree.leaves

    def topic(self, member: str) -> str:
        sample = self.samples.get(member)
        return sample.topic if sample else topic_name(self.prefix, member)

    def pattern(self, members: Sequence[str], topics: Iterable[str]) -> str:
        """For `topics` in the config. It also takes partitions to come, if their names differ only in numbers."""
        own = [self.topic(member) for member in members]
        if self.sent_whole:
            return own[0]
        stem = self.tree.root.partition(".")[2]
        others = {*topics, *map(self.topic, self.tree.members)}.difference(own)
        wider = _any_of(_with_any_numbers(topic, stem) for topic in own)
        return _any_of(map(re.escape, own)) if any(re.match(wider, topic) for topic in others) else wider


def partitioned_tables(
    sampler: Sampler,
    samples: Sequence[TopicSample],
    connectors: Sequence[RunningConnector],
    trees: list[PartitionTree] | None,
) -> list[PartitionedTable]:
    """`trees` are those of the source's catalog. Without them, the snapshots in the topics must show the tables."""
    by_connector: dict[str, dict[str, TopicSample]] = defaultdict(dict)
    for sample in samples:
        names = {origin.name or origin.topic for origin in sample.origins} or {sample.topic}
        parts = names.pop().rsplit(".", 2)
        traits = [connector_for(origin.dialect).snapshots_partitions_twice for origin in sample.origins]
        if len(parts) == 3 and not names and False not in traits:
            by_connector[parts[0]][".".join(parts[1:])] = sample
    found = []
    for prefix, tables in by_connector.items():
        owner = next(iter(connectors_of(connectors, {prefix}, ())), None)
        known = trees_in_snapshots(sampler, tables) if trees is None else [(tree, True) for tree in trees]
        for tree, is_certain in known:
            if own := {name: tables[name] for name in tree.members if name in tables}:
                sent_whole = _is_sent_whole(tree, own, owner) if is_certain else None
                found.append(PartitionedTable(prefix, tree, own, sent_whole))
    return found


def related_topics(topics: Iterable[str], among: Iterable[str]) -> list[str]:
    """The topics `among` others whose names suggest a parent, a partition or a sibling of one of `topics`."""
    own = set(topics)
    by_table = defaultdict(set)  # by connector and table, since a partition may be in another schema
    for topic in {*among, *own}:
        if len(parts := topic.rsplit(".", 2)) == 3:
            by_table[parts[0], parts[2]].add(topic)
    related = {name: set(named) for name, named in by_table.items()}
    for (prefix, table), named in by_table.items():
        for parent in (table[:length] for length in range(1, len(table))):
            if (prefix, parent) in by_table and is_named_after(table, parent):
                related[prefix, parent] |= named
    groups = (group for name, group in related.items() if group != by_table[name] and group & own)
    return sorted({topic for group in groups for topic in group} - own)


def _is_sent_whole(tree: PartitionTree, samples: dict[str, TopicSample], owner: RunningConnector | None) -> bool | None:
    """By the publication, or else by the topics that have changes, or else by the connector's setting.

    The setting comes last, since it has no effect on a publication that was there before the connector.
    """
    if (whole := tree.is_sent_whole(owner.publication if owner else None)) is not None:
        return whole
    if changed := {name == tree.root for name, sample in samples.items() if sample.has_changes}:
        return changed.pop() if len(changed) == 1 else None
    if owner is None or owner.settings.get("publication.autocreate.mode", "").lower() == "disabled":
        return None
    return owner.settings.get(VIA_ROOT, "").lower() == "true"


def _with_any_numbers(topic: str, stem: str) -> str:
    """A pattern for the topic with any numbers in the partition's own part of the name, which follows `stem`."""
    head, dot, table = topic.rpartition(".")
    kept = stem if table.startswith(stem) else ""
    rest = table.removeprefix(kept)
    return re.escape(head + dot + kept) + r"\d+".join(map(re.escape, re.split(r"\d+", rest)))


def _any_of(patterns: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(patterns))
    return f"^{distinct[0]}$" if len(distinct) == 1 else f"^(?:{'|'.join(distinct)})$"
