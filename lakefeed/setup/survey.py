"""`init`'s look at the broker, Kafka Connect and the databases, connector by connector."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from lakefeed.config import Config, Table
from lakefeed.connectors import connector_for, is_relational, parse_address
from lakefeed.connectors.facts import TopicSample, listed
from lakefeed.errors import UsageError
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.connect import list_connectors
from lakefeed.kafka.connector_settings import RunningConnector, topic_name
from lakefeed.kafka.unread_topics import is_shadow_table, prefix_of, read_topics
from lakefeed.setup.databases import Database, captured_name, databases_in_config
from lakefeed.setup.discovery import FoundTable, Search, debezium_topics, discover, sampled
from lakefeed.setup.options import InitOptions
from lakefeed.setup.partitions import PartitionedTable
from lakefeed.setup.row_tables import dialect_by_class
from lakefeed.setup.sampling import Sampler

_SHADOW = "It is a copy that gh-ost or pt-online-schema-change makes."
_GONE = "The source no longer has its table."


@dataclass
class Survey:
    tables: list[FoundTable] = field(default_factory=list)  # that the config lacks
    topics: dict[str, list[str]] = field(default_factory=dict)  # new `topics` for tables whose partitions changed
    skipped: dict[str, str] = field(default_factory=dict)  # topic, and why
    idle: set[str] = field(default_factory=set)  # those of `skipped` that get no changes
    read: set[str] = field(default_factory=set)  # the topics that the config already reads
    notes: list[str] = field(default_factory=list)


def survey(config: Config, document: Any, path: Path, options: InitOptions) -> Survey:
    """`document` is the config as typed."""
    connectors = list_connectors(config.connect.url) if config.connect else []
    with closing(KafkaCluster(config.kafka)) as cluster:
        sampler = Sampler(config, cluster, options.snapshot_records)
        return _Surveyor(config, options, sampler, connectors).run(document, path)


class _Surveyor:
    def __init__(
        self, config: Config, options: InitOptions, sampler: Sampler, connectors: list[RunningConnector]
    ) -> None:
        self._config, self._options, self._sampler = config, options, sampler
        self._connectors = {connector.prefix: connector for connector in connectors}
        self._choice = options.choice(config.init)
        self._tables = dict(config.tables)
        self._found = Survey(read=read_topics(config, sampler.topics))
        self._known = {topic: prefix_of(topic) for topic in self._found.read}  # the connector of each
        self._captured = cache(Database.captured)

    def run(self, document: Any, path: Path) -> Survey:
        samples = self._new_samples()
        database_at = cache(partial(Database, path=path, note=self._found.notes.append))
        databases = databases_in_config(self._config, document, self._known, database_at)
        if self._options.source:
            given = database_at(self._options.source)
            databases = dict.fromkeys(self._connectors_of(given, samples, databases), given) | databases
        for prefix in sorted(samples.keys() | databases.keys()):
            self._look_at(prefix, samples.get(prefix, []), databases.get(prefix))
        return self._found

    def _is_asked_for(self, prefix: str) -> bool:
        """A config gains another connector's tables only by --topics."""
        return not self._config.tables or bool(self._options.topics) or prefix in self._known.values()

    def _new_samples(self) -> dict[str, list[TopicSample]]:
        """By connector: the topics that may become tables."""
        found, on_broker = self._found, self._sampler.topics
        unread = [topic for topic in sorted(on_broker) if topic not in found.read and self._choice.selects(topic)]
        samples = sampled(self._sampler, [topic for topic in unread if not is_shadow_table(topic)])
        taken, skipped = debezium_topics(samples, on_broker, [*self._connectors.values()], bool(self._choice.topics))
        found.skipped |= dict.fromkeys(filter(is_shadow_table, unread), _SHADOW) | skipped
        if not all(self._is_asked_for(_prefix(sample)) for sample in taken):
            # A router may have renamed the topics, so that only their messages name the connector.
            own = sampled(self._sampler, sorted(found.read & on_broker.keys()))
            self._known |= {sample.topic: _prefix(sample) for sample in own}
        by_connector = defaultdict(list)
        for sample in taken:
            if self._is_asked_for(prefix := _prefix(sample)):
                by_connector[prefix].append(sample)
            else:
                found.skipped[sample.topic] = "No table of the config is of its connector. To add it, use --topics."
        return by_connector

    def _connectors_of(
        self, given: Database, samples: dict[str, list[TopicSample]], in_config: dict[str, Database]
    ) -> list[str]:
        """The prefixes of the connectors that are most likely to capture the database of --source."""
        rivals = {prefix for prefix, database in in_config.items() if database.place == given.place}
        for prefix in (samples.keys() | self._connectors.keys()) - in_config.keys():
            connector, own = self._connectors.get(prefix), samples.get(prefix, [])
            dialects = {origin.dialect for sample in own for origin in sample.origins}
            dialects.add(dialect_by_class([connector]) if connector else None)
            if dialects <= {None, given.connector.dialect} and (own or self._tables_without_topic(prefix, given)):
                rivals.add(prefix)
        if len(rivals) < 2:
            return list(rivals)
        likeness = {prefix: given.likeness(self._connectors.get(prefix), samples.get(prefix, [])) for prefix in rivals}
        return [prefix for prefix in rivals if likeness[prefix] == max(likeness.values())]

    def _tables_without_topic(self, prefix: str, database: Database) -> dict[str, str]:
        """By the topic to come: the tables that the connector captures, and that have had no change yet."""
        connector = self._connectors.get(prefix)
        if not connector or connector.renames_topics or not self._is_asked_for(prefix):
            return {}
        topics = {topic_name(prefix, name): name for name in self._captured(database, connector)}
        return {
            topic: name
            for topic, name in topics.items()
            if topic not in self._sampler.topics and self._choice.selects(topic) and not is_shadow_table(topic)
        }

    def _look_at(self, prefix: str, samples: list[TopicSample], database: Database | None) -> None:
        found, connector = self._found, self._connectors.get(prefix)
        search = Search(self._choice, self._tables, set(self._sampler.topics), database.trees if database else None)
        if database:
            to_come = self._tables_without_topic(prefix, database)
            search.topics.update(to_come)
            captured = set(self._captured(database, connector) if connector else database.tables)
            for name in database.tables:
                topic = topic_name(prefix, name)
                search.in_source[topic] = name in captured and self._choice.selects(topic)
            released = self._follow_partitions(prefix, database, search) | self._orphans(prefix, database, search)
            samples = samples + sampled(self._sampler, sorted(released & self._sampler.topics.keys()))
            samples = [s for s in samples if not search.reader_of(s.topic) and not self._is_gone(s, database)]
            for topic in (topic for topic in to_come if not search.reader_of(topic)):
                try:
                    samples.append(database.expected_sample(self._connectors[prefix], to_come[topic]))
                except UsageError as error:  # It may not be read, or a migration has just dropped it.
                    found.notes.append(f"Left out {to_come[topic]}. {error.cause}")
            self._note_what_is_missing(prefix, database, search)
        discovery = discover(self._sampler, [*self._connectors.values()], samples, search)
        for table in discovery.tables:
            table.database = database
        found.tables += discovery.tables
        found.skipped |= {topic: why for topic, why in discovery.skipped.items() if topic in self._sampler.topics}
        found.idle |= discovery.frozen & self._sampler.topics.keys()

    def _is_gone(self, sample: TopicSample, database: Database) -> bool:
        """Notes a topic whose table was dropped or renamed."""
        name, connector = captured_name(sample), self._connectors.get(prefix_of(sample.topic))
        if connector and not connector.renames_topics and not name:
            names = {topic_name(connector.prefix, own): own for own in database.tables}
            name = names.get(sample.topic, sample.topic.removeprefix(f"{connector.prefix}."))
        was_idle = sample.topic in self._config.init.skipped  # which stands while the catalog cannot be read
        if not (name and database.lacks(name) if database.tables else was_idle):
            return False
        self._found.skipped[sample.topic] = _GONE
        self._found.idle.add(sample.topic)
        return True

    def _follow_partitions(self, prefix: str, database: Database, search: Search) -> set[str]:
        """Makes the tables that read a topic for each partition read the new partitions, and not the detached ones.

        Returns the topics that they no longer read.
        """
        connector, released = self._connectors.get(prefix), set()
        publication = connector.publication if connector else None
        topics, others = search.topics, set(search.in_source)
        for tree in database.trees or ():
            parent = PartitionedTable(prefix, tree, {}, tree.is_sent_whole(publication))
            for table in [table for table in self._tables.values() if _source_of(table, database) == tree.root]:
                leaves = set(map(parent.topic, tree.leaves))
                read = set(filter(table.reads, topics | leaves | others))
                if parent.sent_whole is not False or parent.topic(tree.root) in read or not read:
                    continue
                detached = (read & others) - set(table.topics)  # One that is named in full is the user's choice.
                wanted = (read - detached) | set(filter(self._choice.selects, leaves & topics))
                if wanted and wanted != read and all(prefix_of(topic) == prefix for topic in read):
                    members = sorted(topic.removeprefix(f"{prefix}.") for topic in wanted)
                    self._found.topics[table.name] = [parent.pattern(members, topics | others)]
                    self._tables[table.name] = table.model_copy(update={"topics": self._found.topics[table.name]})
                    released |= set(filter(self._choice.selects, detached))
        return released

    def _orphans(self, prefix: str, database: Database, search: Search) -> set[str]:
        """The topics of partitions whose parent was renamed. They keep their names, so the old table reads them."""
        leaves = {topic_name(prefix, leaf) for tree in database.trees or () for leaf in tree.leaves}
        orphans = set()
        for table in self._tables.values():
            read, name = set(filter(table.reads, leaves)), _source_of(table, database)
            if read and name and database.lacks(name):
                search.renamed.add(table.name)
                orphans |= read
        return set(filter(self._choice.selects, orphans))

    def _note_what_is_missing(self, prefix: str, database: Database, search: Search) -> None:
        """Of the tables that only the database has, and those that only the config has."""
        own = [table for table in self._tables.values() if any(prefix_of(topic) == prefix for topic in table.topics)]
        names = {table.name: _source_of(table, database) for table in own}
        if gone := [table for table, name in names.items() if name and database.lacks(name)]:
            self._found.notes.append(
                f"The source no longer has the table of {listed(gone)}. A renamed table is added under its new name. "
                "Remove the old one with `lakefeed drop`, and then from the config."
            )
        connector = self._connectors.get(prefix)
        if connector and not connector.renames_topics:
            return
        topics = search.topics | {topic_name(prefix, tree.root) for tree in database.trees or ()}
        schemas = {topic.rpartition(".")[0] for topic in topics}
        silent = [
            topic.removeprefix(f"{prefix}.")
            for topic, is_wanted in search.in_source.items()
            if is_wanted and topic not in topics and topic.rpartition(".")[0] in schemas
            if not (is_shadow_table(topic) or search.reader_of(topic))
        ]
        if silent:
            why = (
                "Their connector renames topics." if connector else "Add --connect, to tell whether they are captured."
            )
            self._found.notes.append(f"Left out until they have a topic: {listed(silent)}. {why}")


def _prefix(sample: TopicSample) -> str:
    has_database = any(connector_for(origin.dialect).names_database_and_schema for origin in sample.origins)
    by_topic = sample.topic.rsplit(".", 3)[0] if has_database else prefix_of(sample.topic)
    return next((origin.connector for origin in sample.origins if origin.connector), by_topic)


def _source_of(table: Table, database: Database) -> str | None:
    """The table's `source` as schema.table, if that is one table of this database."""
    if len(table.source) != 1 or not is_relational(table):
        return None
    address = parse_address(table.source[0])
    is_there = address.server == database.address.server and database.address.database in ("*", address.database)
    return address.name if is_there and not address.is_pattern else None
