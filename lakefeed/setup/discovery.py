"""Which of a broker's topics are Debezium's, and which tables they make."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from lakefeed.config import Table
from lakefeed.config.init import InitSettings
from lakefeed.connectors.facts import TopicSample
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.debezium.connectors import UnknownConnector
from lakefeed.debezium.decoding.images import NO_KEY
from lakefeed.kafka.connector_settings import RunningConnector, connectors_of
from lakefeed.kafka.unread_topics import table_names
from lakefeed.setup.databases import Database, likely_name
from lakefeed.setup.partitions import PartitionedTable, partitioned_tables, related_topics
from lakefeed.setup.refusals import unknown_connector
from lakefeed.setup.sampling import Sampler
from lakefeed.setup.snapshot_copies import may_have_partitions

_RECORDS = 32
_HEARTBEATS = "__debezium-heartbeat."
_NUMBER = re.compile(r"(?<=[^\d.])\d+(?=\.|$)")


@dataclass
class FoundTable:
    """A table that `init` can add to the config."""

    name: str
    topic: str  # or a pattern
    members: list[str]  # the topics that it stands for
    place: tuple[str, str]  # database or schema, and table; * stands for a shard's number
    shards: list[str] = field(default_factory=list)  # as schema.table, if `place` would match other tables too
    keyless: bool = False
    has_updates: bool = False  # or deletes, among the messages that have no key
    schemaless: bool = False
    dialect: str | None = None
    debezium: dict[str, str] = field(default_factory=dict)
    database: Database | None = None  # the one that its connector captures
    settings: dict[str, Any] | None = None  # all of them, for a table that was found in its source


@dataclass
class Discovery:
    tables: list[FoundTable]
    skipped: dict[str, str]  # topic, and why
    frozen: set[str]  # those of them that hold a snapshot of a partitioned table, and get no changes


@dataclass
class Search:
    """What `discover` is to look for."""

    choice: InitSettings
    tables: dict[str, Table]  # those of the config, whose topics are not new
    topics: set[str]  # those on the broker, and those that captured tables are yet to have
    trees: list[PartitionTree] | None  # the source's partitioned tables, if it could be asked
    # Each table of the source by the name of its topic, which it need not have, and whether it is wanted and captured.
    in_source: dict[str, bool] = field(default_factory=dict)
    renamed: set[str] = field(default_factory=set)  # tables of the config whose partitions now have another parent

    def reader_of(self, topic: str) -> str | None:
        readers = (table.name for table in self.tables.values() if table.reads(topic))
        return next((name for name in readers if name not in self.renamed), None)


def discover(
    sampler: Sampler, connectors: Sequence[RunningConnector], taken: list[TopicSample], search: Search
) -> Discovery:
    """The tables that one connector's new topics make."""
    found, new = Discovery([], {}, set()), {sample.topic for sample in taken}
    candidates = [sample.topic for sample in taken if may_have_partitions(sample)]
    # The other topics of a partitioned table may be in the config already, or outside --topics.
    in_config = filter(search.reader_of, sampler.topics) if candidates and search.trees is None else ()
    related = sampled(sampler, sorted({*related_topics(candidates, sampler.topics), *in_config} - new))
    for parent in partitioned_tables(sampler, taken + related, connectors, search.trees):
        own = new & {sample.topic for sample in parent.samples.values()}
        table, reasons = _partitioned(parent, search, connectors)
        if table and own:
            found.tables.append(table)
        found.skipped |= {topic: reason for topic, reason in reasons.items() if topic in own}
        if parent.sent_whole is not None:
            found.frozen |= own.difference(map(parent.topic, parent.changing))
        taken = [sample for sample in taken if sample.topic not in own]
    groups = _shard_groups(taken, search.topics) if search.choice.shards else [[sample] for sample in taken]
    for group in groups:
        found.tables.append(table := _table_of(group, connectors))
        if len(group) > 1 and _reaches_other_tables(_pattern(group[0].topic), search.in_source):
            table.shards = sorted(map(likely_name, group))
    return found


def debezium_topics(
    samples: list[TopicSample], on_broker: Collection[str], connectors: Sequence[RunningConnector], asked_for: bool
) -> tuple[list[TopicSample], dict[str, str]]:
    """The samples of the topics that hold a table's changes, and the reason for leaving out each doubtful one."""
    prefixes = {origin.connector for sample in samples for origin in sample.origins if origin.connector}
    prefixes |= {topic.removeprefix(_HEARTBEATS) for topic in on_broker if topic.startswith(_HEARTBEATS)}
    prefixes |= {connector.prefix for connector in connectors}
    taken, skipped = [], {}
    for sample in samples:
        # After the prefix come the database or the schema, or both, and the table.
        heads = (sample.topic.rsplit(".", count)[0] for count in (2, 3) if sample.topic.count(".") >= count)
        fits_prefix = not prefixes.isdisjoint(heads)
        if sample.topic in prefixes or sample.topic.removesuffix(".transaction") in prefixes:
            continue  # a connector's schema changes or transactions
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
    return taken, skipped


def sampled(sampler: Sampler, topics: Sequence[str]) -> list[TopicSample]:
    samples = []
    for sample in sampler.samples(topics, _RECORDS):
        sample.rows.clear()
        samples.append(sample)
    # Messages without a key show their table and their columns only when they are read as an append table's.
    keyless = {sample.topic: sample for sample in samples if NO_KEY in sample.unusable and not sample.origins}
    for appended in sampler.samples(list(keyless), _RECORDS, Table(name="keyless", mode="append")):
        keyless[appended.topic].origins, keyless[appended.topic].schemas = appended.origins, appended.schemas
    return samples


def _refusal(sample: TopicSample, connectors: Sequence[RunningConnector]) -> str | None:
    names = {origin.connector for origin in sample.origins if origin.connector}
    unknown = unknown_connector("It", [sample], connectors_of(connectors, names, [sample.topic]))
    return UnknownConnector("It", unknown.connector).cause if unknown else None


def _partitioned(
    parent: PartitionedTable, search: Search, connectors: Sequence[RunningConnector]
) -> tuple[FoundTable | None, dict[str, str]]:
    """One table of the topics that get the changes, if there can be one, and why each other topic is left out."""
    root, topics = parent.tree.root, [sample.topic for sample in parent.samples.values()]
    if parent.sent_whole is None:
        doubt = (
            f"{root} looks like a partitioned table, and nothing shows which topics get its changes. "
            "Add --source and --connect, or name the topics in the config."
        )
        return None, dict.fromkeys(topics, doubt)
    wanted = [
        name for name in parent.changing if search.choice.selects(parent.topic(name)) or name not in parent.samples
    ]
    changing = [parent.samples[name] for name in wanted if name in parent.samples]
    frozen = f"It holds only a snapshot of rows of the partitioned table {root}, and gets no changes."
    reasons = {topic: frozen for topic in topics if topic not in map(parent.topic, parent.changing)}
    if reader := next(filter(None, map(search.reader_of, map(parent.topic, parent.tree.members))), None):
        unread = f"It gets changes of the partitioned table {root}. Add it to the `topics` of {reader}."
        return None, reasons | {sample.topic: unread for sample in changing}
    if not changing:
        ways = "the parent" if parent.sent_whole else "the partitions"
        return None, {topic: f"{why} Let the connector and --topics take in {ways}." for topic, why in reasons.items()}
    found, (schema, table) = _table_of(changing, connectors), root.split(".", 1)
    found.name, found.place = parent.topic(root), (schema, table)
    found.topic = parent.pattern(wanted, search.topics)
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


def _reaches_other_tables(pattern: str, in_source: dict[str, bool]) -> bool:
    """In a `source`, * stands for any text, so orders_* would also read orders_archive."""
    reached = (topic for topic in in_source if fnmatchcase(topic, pattern))
    return not all(in_source[topic] and _pattern(topic) == pattern for topic in reached)


def _pattern(topic: str) -> str:
    return _NUMBER.sub("*", topic)


def _table_of(group: list[TopicSample], connectors: Sequence[RunningConnector]) -> FoundTable:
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
    return FoundTable(
        re.sub(r"[_-]?\*", "", name),
        topic,
        topics,
        (database, table),
        # If the latest message has a key, the table has been given one. A `primary_key` would outlast its next change.
        keyless=any(NO_KEY in sample.unusable and not sample.message_key for sample in group),
        has_updates=any(sample.has_updates for sample in group),
        schemaless=schemaless,
        dialect=next((origin.dialect for origin in origins if origin.dialect), None),
        debezium=owners[0].for_config(schemaless) if owners else {},
    )


def name_tables(tables: list[FoundTable], in_use: Iterable[str]) -> None:
    """Shortens each name to as few of its topic's last parts as tell it from the others."""
    # Metastores and some file systems ignore case.
    used = {name.lower() for name in in_use}
    wanted = Counter(name.lower() for table in tables for name in table_names(table.name))
    for table in tables:
        names = table_names(table.name)
        free = (name for name in names if wanted[name.lower()] == 1 and name.lower() not in used)
        numbered = (f"{names[-1]}_{n}" for n in range(1, len(used) + 2) if f"{names[-1]}_{n}".lower() not in used)
        table.name = next(free, None) or next(numbered)
        used.add(table.name.lower())
