"""Which database each connector captures, and which tables `init` finds in its catalog."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lakefeed.config import Config, Table, parse_config
from lakefeed.connectors import Source, connector_of_url, is_relational, open_sources, parse_address
from lakefeed.connectors.facts import TopicSample
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.connectors.source import is_sent
from lakefeed.debezium.decoding.images import NO_KEY
from lakefeed.debezium.decoding.shapes import Origin
from lakefeed.debezium.schemas import Schema
from lakefeed.errors import LakefeedError
from lakefeed.kafka.connector_settings import RunningConnector, topic_name


def table_url(base_url: str, schema: str, table: str) -> str | None:
    """None if `base_url` is not what --source takes."""
    access = connector_of_url(base_url).access
    return access.url.table_url(base_url, quote(schema, "*$"), quote(table, "*${}")) if access else None


class Database:
    """The server or database that a base URL names. Its tables are called schema.table."""

    def __init__(self, url: str, path: Path, note: Callable[[str], None]) -> None:
        """`url` is as typed, with its variables. `note` is told if the catalog cannot be read."""
        self.url, self.connector, self._note = url, connector_of_url(url), note
        document = {"lake": ".", "tables": {"init": {"source": table_url(url, "*", "*")}}}
        self._every_table = parse_config(document, path).tables["init"]
        self.address = parse_address(self._every_table.source[0])
        self.place = (self.address.server, self.address.database)

    @cached_property
    def tables(self) -> dict[str, Source]:
        """Without the partitions. It is empty if the catalog cannot be read."""
        if self.connector.has_schemas and "*" in self.address.database:
            return {}
        try:
            return {source.name: source for source in open_sources(self._every_table)}
        except LakefeedError as error:
            self._note(f"{error.cause} Tables were looked for in the topics alone.")
            return {}

    @cached_property
    def trees(self) -> list[PartitionTree] | None:
        if not self.tables:
            return None
        with closing(self._any_table()) as source:
            return source.partition_trees()

    def lacks(self, name: str) -> bool:
        """Whether the database says that it has no such table."""
        if not self.tables or name in self.tables or any(name in tree.members for tree in self.trees or ()):
            return False
        with closing(self._any_table()) as source:
            return source.lacks(*name.split(".", 1))

    def unique_key(self, name: str) -> tuple[str, ...]:
        """Empty if the table has no unique index without nulls, or is not known."""
        if name not in self.tables:
            return ()
        with closing(self.tables[name]) as source:
            return source.definition().key

    def captured(self, connector: RunningConnector) -> list[str]:
        """The tables and partitions whose changes the connector sends, by its settings and the database's."""
        if not self.tables:
            return []
        with closing(self._any_table()) as source:
            published = self.connector.checks.published_tables(source, connector)
        names = [*self.tables, *(leaf for tree in self.trees or () for leaf in tree.leaves)]
        level = "schema" if self.connector.has_schemas else "database"
        return [
            name
            for name in names
            if (published is None or name in published)
            and connector.includes(level, name.partition(".")[0])
            and connector.includes(self.connector.checks.table_level, name)
        ]

    def expected_sample(self, connector: RunningConnector, name: str) -> TopicSample:
        """What the topic of a table will show once it has records."""
        root = next((tree.root for tree in self.trees or () if name in tree.leaves), name)
        with closing(self.tables[root]) as source:
            definition = source.definition()
        topic = topic_name(connector.prefix, name)
        withholding = self._every_table.model_copy(update={"debezium": connector.for_config(schemaless=False)})
        names = tuple(column.name for column in definition.columns if is_sent(withholding, name, column.name))
        origin = Origin(topic, f"{connector.prefix}.{name}", connector.prefix, self.connector.dialect, flattened=False)
        sample = TopicSample(topic, origins=[origin], schemas=[Schema(names, definition.key)])
        if not (definition.key or connector.sets_key_of(name)):
            sample.unusable[NO_KEY] = 1
        return sample

    def likeness(self, connector: RunningConnector | None, samples: list[TopicSample]) -> tuple[bool, ...]:
        """The signs that a connector captures this database, the surest first. Any of them may fail for the right one.

        A replica has another host than the connector's, and a pooler may give a database another name.
        """
        settings = connector.settings if connector else {}
        labels = [dict(origin.labels) for sample in samples for origin in sample.origins]
        databases = {settings.get("database.dbname"), *(label.get("db") for label in labels)}
        names = set(map(likely_name, samples))
        server = f"{settings.get('database.hostname')}:{settings.get('database.port', self.address.port)}"
        return (
            self.address.database in databases,
            not names.isdisjoint(self.tables) or bool(connector and self.captured(connector)),
            server == self.address.server,
        )

    def _any_table(self) -> Source:
        return next(iter(self.tables.values()))


def captured_name(sample: TopicSample) -> str | None:
    """The one table that the sample's messages came from, if they say so."""
    names = {origin.name.removeprefix(f"{origin.connector}.") for origin in sample.origins if origin.name}
    return names.pop() if len(names) == 1 and "." in min(names) else None


def likely_name(sample: TopicSample) -> str:
    """The sample's table as schema.table, by its messages or else by its topic."""
    return captured_name(sample) or ".".join(sample.topic.split(".")[-2:])


def databases_in_config(
    config: Config, document: Any, prefixes: dict[str, str], database_at: Callable[[str], Database]
) -> dict[str, Database]:
    """By prefix, for the connectors whose tables all have their `source` in one database.

    `prefixes` has the connector of each topic that the config reads.
    """
    found: dict[str, dict[object, Database]] = defaultdict(dict)
    for table in filter(is_relational, config.tables.values()):
        for database in _databases_of(table, document, database_at):
            for prefix in {prefix for topic, prefix in prefixes.items() if table.reads(topic)}:
                found[prefix].setdefault(database.place, database)
    return {prefix: places.popitem()[1] for prefix, places in found.items() if len(places) == 1}


def typed_sources(table: Table, document: Any) -> list[str]:
    """The table's `source` as the file has it, with ${VAR} and not its value."""
    typed = ((document.get("defaults") or {}) | (document["tables"].get(table.name) or {})).get("source") or []
    return [typed] if isinstance(typed, str) else typed


def _databases_of(table: Table, document: Any, database_at: Callable[[str], Database]) -> Iterator[Database]:
    for url in typed_sources(table, document):
        names = 1 if connector_of_url(url).has_schemas else 2
        base_url = re.sub(rf"(/[^/?@]+){{{names}}}(?=(\?[^@]*)?$)", "", url, count=1)
        if table_url(base_url, "any", "any"):
            with suppress(LakefeedError):  # as for a host that is named after the table
                yield database_at(base_url)
