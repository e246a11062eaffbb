"""Which of a broker's topics are Debezium's, and which tables they make."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lakefeed.config import Table
from lakefeed.connectors.postgres.partitions import PartitionTree
from lakefeed.debezium.connectors import UnknownConnector
from lakefeed.debezium.decoding.images import NO_KEY
from lakefeed.kafka.connect import RunningConnector, connectors_of
from lakefeed.setup.partitions import Family, families, relatives
from lakefeed.setup.sampling import Sampler, TopicSample

_RECORDS = 32
_HEARTBEATS = "__debezium-heartbeat."
_NUMBER = re.compile(r"(?<=[^\d.])\d+(?=\.|$)")


@dataclass
class Found:
    name: str
    topic: str  # or a pattern
    members: list[str]  # the topics that it stands for
    place: tuple[str, str]  # database or schema, and table; * stands for a shard's number
    keyless: bool = False
    schemaless: bool = False
    dialect: str | None = None
    debezium: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] | None = None  # all of them, for a table that was found in its source


@dataclass
class Discovery:
    tables: list[Found]
    skipped: dict[str, str]  # topic, and why


@dataclass
class Search:
    """What `discover` is to look for."""

    wanted: list[str]  # topics
    asked_for: bool  # The user has named them, so even one that shows no sign of Debezium is taken.
    shards: bool
    tables: list[Table]  # those of the config, whose topics are not new
    trees: list[PartitionTree] | None  # the source's partitioned tables, if it could be asked

    def reader_of(self, topic: str) -> str | None:
        return next((table.name for table in self.tables if table.reads(topic)), None)


def discover(sampler: Sampler, connectors: Sequence[RunningConnector], search: Search) -> Discovery:
    asked_for = search.asked_for
    samples = _sampled(sampler, [topic for topic in search.wanted if not search.reader_of(topic)])
    prefixes = {origin.connector for sample in samples for origin in sample.origins if origin.connector}
    prefixes |= {topic.removeprefix(_HEARTBEATS) for topic in sampler.topics if topic.startswith(_HEARTBEATS)}
    prefixes |= {connector.prefix for connector in connectors}
    taken, skipped = [], {}
    for sample in samples:
        fits_prefix = sample.topic.rsplit(".", 2)[0] in prefixes and sample.topic.count(".") >= 2
        if sample.topic in prefixes or sample.topic.removesuffix(".transaction") in prefixes:
            continue
        if refusal := _refusal(sample, connectors):
            skipped[sample.topic] = refusal
        elif sample.error:
            skipped[sample.topic] = str(sample.error).replace("Set `schema_registry.url`", "Add --schema-registry")
        elif any(not origin.flattened or origin.name for origin in sample.origins) or NO_KEY in sample.unusable:
            taken.append(sample)
        elif sample.origins or not sample.unusable:
            # Flattened rows look like any other JSON, and an empty topic like any other.
            if fits_prefix or asked_for or (sample.schemas and sample.topic.count(".") == 2):
                taken.append(sample)
            else:
                skipped[sample.topic] = "It shows no sign of Debezium. If it is a table's, name it with --topics."
        elif fits_prefix or asked_for:
            skipped[sample.topic] = f"Its records are of no use: {sample.unusable.most_common(1)[0][0]}."
    tables, new = [], {sample.topic for sample in taken}
    postgres = [sample.topic for sample in taken if any(origin.dialect == "postgres" for origin in sample.origins)]
    # The other topics of a partitioned table may be in the config already, or outside --topics.
    in_config = filter(search.reader_of, sampler.topics) if postgres and search.trees is None else ()
    kin = _sampled(sampler, sorted({*relatives(postgres, sampler.topics), *in_config} - new))
    for family in families(sampler, taken + kin, connectors, search.trees):
        own = new & {sample.topic for sample in family.samples.values()}
        table, reasons = _partitioned(family, search, sampler.topics, connectors)
        tables += [table] if table and own else []
        skipped |= {topic: reason for topic, reason in reasons.items() if topic in own}
        taken = [sample for sample in taken if sample.topic not in own]
    groups = _shard_groups(taken, sampler.topics) if search.shards else [[sample] for sample in taken]
    return Discovery(tables + [_found(group, connectors) for group in groups], skipped)


def _sampled(sampler: Sampler, topics: Sequence[str]) -> list[TopicSample]:
    samples = []
    for sample in sampler.samples(topics, _RECORDS):
        sample.rows.clear()
        samples.append(sample)
    return samples


def _refusal(sample: TopicSample, connectors: Sequence[RunningConnector]) -> str | None:
    """Flattened records may not say which connector wrote them, but Kafka Connect does."""
    names = {origin.connector for origin in sample.origins if origin.connector}
    errors = [sample.error, *(owner.refusal("") for owner in connectors_of(connectors, names, [sample.topic]))]
    unknown = next((error for error in errors if isinstance(error, UnknownConnector)), None)
    return UnknownConnector("It", unknown.connector).cause if unknown else None


def _partitioned(
    family: Family, search: Search, on_broker: Collection[str], connectors: Sequence[RunningConnector]
) -> tuple[Found | None, dict[str, str]]:
    """One table of the topics that get the changes, if there can be one, and why each other topic is left out."""
    root, topics = family.tree.root, [sample.topic for sample in family.samples.values()]
    if family.whole is None:
        doubt = (
            f"{root} looks like a partitioned table, and nothing shows which topics get its changes. "
            "Add --source and --connect, or name the topics in the config."
        )
        return None, dict.fromkeys(topics, doubt)
    wanted = [name for name in family.moving if family.topic(name) in search.wanted or name not in family.samples]
    moving = [family.samples[name] for name in wanted if name in family.samples]
    stands_still = f"It holds only a snapshot of rows of the partitioned table {root}, and gets no changes."
    reasons = {topic: stands_still for topic in topics if topic not in map(family.topic, family.moving)}
    if reader := next(filter(None, map(search.reader_of, map(family.topic, family.tree.members))), None):
        unread = f"It gets changes of the partitioned table {root}. Add it to the `topics` of {reader}."
        return None, reasons | {sample.topic: unread for sample in moving}
    if not moving:
        ways = "the parent" if family.whole else "the partitions"
        return None, {topic: f"{why} Let the connector and --topics take in {ways}." for topic, why in reasons.items()}
    found, (schema, table) = _found(moving, connectors), root.split(".", 1)
    found.name, found.place = family.topic(root), (schema, table)
    found.topic = family.pattern(wanted, on_broker)
    return found, reasons


def _shard_groups(samples: list[TopicSample], all_topics: Iterable[str]) -> list[list[TopicSample]]:
    """Topics are shards of one table if their names differ only in numbers, and their columns and keys agree."""
    alike = defaultdict(list)
    for sample in samples:
        alike[_pattern(sample.topic)].append(sample)
    on_broker = Counter(map(_pattern, all_topics))
    groups = []
    for pattern, group in alike.items():
        layouts = {(frozenset(s.schemas[-1].names), s.schemas[-1].key) for s in group if s.schemas}
        # The pattern must not reach a topic that was left out, or that another table reads.
        together = len(layouts) == 1 and on_broker[pattern] == len(group)
        groups += [group] if together else [[sample] for sample in group]
    return groups


def _pattern(topic: str) -> str:
    return _NUMBER.sub("*", topic)


def _found(group: list[TopicSample], connectors: Sequence[RunningConnector]) -> Found:
    topics, origins = [sample.topic for sample in group], [origin for sample in group for origin in sample.origins]
    topic = name = topics[0]
    if len(group) > 1:
        name = _pattern(topic)
        topic = "^" + name.replace(".", r"\.").replace("*", r"\d+") + "$"
    tables = {origin.name for origin in origins if origin.name}
    if len(group) > 1 or len(tables) > 1:
        tables = set(map(_pattern, tables))
    database, table = ["", *(tables.pop() if len(tables) == 1 else name).split(".")][-2:]
    schemaless = any(not sample.schemas[-1].columns for sample in group if sample.schemas)
    owners = connectors_of(connectors, {origin.connector for origin in origins if origin.connector}, topics)
    return Found(
        re.sub(r"[_-]?\*", "", name),
        topic,
        topics,
        (database, table),
        keyless=any(NO_KEY in sample.unusable for sample in group),
        schemaless=schemaless,
        dialect=next((origin.dialect for origin in origins if origin.dialect), None),
        debezium=owners[0].for_config(schemaless) if owners else {},
    )


def name_tables(tables: list[Found], in_use: Iterable[str]) -> None:
    """Shortens each name to as few of its topic's last parts as tell it from the others."""

    def spellings(table: Found) -> list[str]:
        parts = table.name.split(".")
        joined = ("_".join(parts[-count:]) for count in range(1, len(parts) + 1))
        return [re.sub(r"^\W", "_", name)[:120] or "_" for name in joined]

    # Metastores and some file systems ignore case.
    used = {name.lower() for name in in_use}
    wanted = Counter(name.lower() for table in tables for name in spellings(table))
    for table in tables:
        names = spellings(table)
        free = (name for name in names if wanted[name.lower()] == 1 and name.lower() not in used)
        numbered = (f"{names[-1]}_{n}" for n in range(1, len(used) + 2) if f"{names[-1]}_{n}".lower() not in used)
        table.name = next(free, None) or next(numbered)
        used.add(table.name.lower())
