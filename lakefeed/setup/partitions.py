"""Which topics belong to one partitioned table of PostgreSQL, and which of them get its changes.

Debezium's snapshot sends each row under the table's name and again under its partition's. The changes come under only
one of the two, as the publication's `publish_via_partition_root` says. The other topics never move again.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lakefeed.connectors.postgres.partitions import PartitionTree
from lakefeed.connectors.source import VIA_ROOT
from lakefeed.kafka.connect import RunningConnector, connectors_of
from lakefeed.setup.sampling import Sampler, TopicSample
from lakefeed.setup.snapshot_copies import is_named_after, trees_in_snapshots


@dataclass
class Family:
    """A partitioned table, as one connector sends it."""

    prefix: str  # the connector's
    tree: PartitionTree
    samples: dict[str, TopicSample]  # of the members that have a topic
    whole: bool | None  # whether the changes come under the root's name; None if nothing shows it

    @property
    def moving(self) -> list[str]:
        """The members whose topics get the changes."""
        return [] if self.whole is None else [self.tree.root] if self.whole else self.tree.leaves

    def topic(self, member: str) -> str:
        """Debezium puts _ for the characters that a topic's name cannot have."""
        sample = self.samples.get(member)
        return sample.topic if sample else re.sub(r"[^A-Za-z0-9._-]", "_", f"{self.prefix}.{member}")

    def pattern(self, members: Sequence[str], topics: Iterable[str]) -> str:
        """For `topics` in the config. It also takes partitions to come, if their names differ only in numbers."""
        own = [self.topic(member) for member in members]
        if self.whole:
            return own[0]
        stem = self.tree.root.partition(".")[2]
        others = {*topics, *map(self.topic, self.tree.members)}.difference(own)
        wider = _any_of(_with_any_numbers(topic, stem) for topic in own)
        return _any_of(map(re.escape, own)) if any(re.match(wider, topic) for topic in others) else wider


def families(
    sampler: Sampler,
    samples: Sequence[TopicSample],
    connectors: Sequence[RunningConnector],
    trees: list[PartitionTree] | None,
) -> list[Family]:
    """`trees` are those of the source's catalog. Without them, the snapshots in the topics must show the tables."""
    by_connector: dict[str, dict[str, TopicSample]] = defaultdict(dict)
    for sample in samples:
        names = {origin.name or origin.topic for origin in sample.origins} or {sample.topic}
        parts = names.pop().rsplit(".", 2)
        if len(parts) == 3 and not names and all(origin.dialect != "mysql" for origin in sample.origins):
            by_connector[parts[0]][".".join(parts[1:])] = sample
    found = []
    for prefix, tables in by_connector.items():
        settings = next((owner.settings for owner in connectors_of(connectors, {prefix}, ())), None)
        known = trees_in_snapshots(sampler, tables) if trees is None else [(tree, True) for tree in trees]
        for tree, is_certain in known:
            if own := {name: tables[name] for name in tree.members if name in tables}:
                found.append(Family(prefix, tree, own, _is_sent_whole(tree, own, settings) if is_certain else None))
    return found


def relatives(topics: Iterable[str], among: Iterable[str]) -> list[str]:
    """The topics `among` others whose names suggest a parent, a partition or a sibling of one of `topics`."""
    own = set(topics)
    by_table = defaultdict(set)  # by connector and table, since a partition may be in another schema
    for topic in {*among, *own}:
        if len(parts := topic.rsplit(".", 2)) == 3:
            by_table[parts[0], parts[2]].add(topic)
    kin = {name: set(named) for name, named in by_table.items()}
    for (prefix, table), named in by_table.items():
        for parent in (table[:length] for length in range(1, len(table))):
            if (prefix, parent) in by_table and is_named_after(table, parent):
                kin[prefix, parent] |= named
    groups = (group for name, group in kin.items() if group != by_table[name] and group & own)
    return sorted({topic for group in groups for topic in group} - own)


def _is_sent_whole(
    tree: PartitionTree, samples: dict[str, TopicSample], settings: dict[str, str] | None
) -> bool | None:
    """The connector's setting counts last, since it does nothing to a publication that was there before."""
    publication = None if settings is None else settings.get("publication.name", "dbz_publication")
    if (whole := tree.is_sent_whole(publication)) is not None:
        return whole
    if changed := {name == tree.root for name, sample in samples.items() if sample.has_changes}:
        return changed.pop() if len(changed) == 1 else None
    if settings is None or settings.get("publication.autocreate.mode", "").lower() == "disabled":
        return None
    return settings.get(VIA_ROOT, "").lower() == "true"


def _with_any_numbers(topic: str, stem: str) -> str:
    """The numbers of the connector, the schema and the parent's own name stay as they are."""
    head, dot, table = topic.rpartition(".")
    kept = stem if table.startswith(stem) else ""
    rest = table.removeprefix(kept)
    return re.escape(head + dot + kept) + r"\d+".join(map(re.escape, re.split(r"\d+", rest)))


def _any_of(patterns: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(patterns))
    return f"^{distinct[0]}$" if len(distinct) == 1 else f"^(?:{'|'.join(distinct)})$"
