"""How the database declares a table: from `ddl`, MySQL's schema-change topic and `source`, the later winning."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from lakefeed.connectors import Source, closing_all, is_relational, open_sources
from lakefeed.connectors.ddl.declared import declared_column
from lakefeed.connectors.ddl.definitions import read_table
from lakefeed.connectors.ddl.tables import DdlScript, DeclaredTable
from lakefeed.connectors.postgres.partitions import PartitionTree, partition_trees
from lakefeed.debezium.formats.framing import Unframer, Unusable
from lakefeed.debezium.schemas import unescape
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.setup.findings import CheckFinding, TableFacts
from lakefeed.setup.sampling import Sampler
from lakefeed.setup.source_checks import binlog_findings, key_findings, probe_values

# A partitioned table's changes are logged as its partitions say.
_IDENTITY_FULL = """
SELECT bool_and(relreplident = 'f') FROM pg_class WHERE relkind = 'r'
  AND oid IN (SELECT to_regclass({table}) UNION SELECT relid FROM pg_partition_tree(to_regclass({table})))
"""


class DeclarationFinder:
    def __init__(self, sampler: Sampler | None) -> None:
        self._sampler = sampler
        self._history = cache(self._read_history)
        self._servers: set[str] = set()
        self._trees: dict[tuple[str, str], list[PartitionTree]] = {}  # by server and database

    def add_to(self, facts: TableFacts) -> Iterator[CheckFinding]:
        for code, learn in (("messages", self._messages), ("ddl", self._ddl), ("kafka", self._topic)):
            try:
                learn(facts)
            except LakefeedError as error:
                yield facts.found("failed", code, error.cause, error.fix)
        if is_relational(facts.table):
            try:
                with closing_all(open_sources(facts.table)) as sources:
                    for source in sources:
                        yield from self._source(facts, source)
                        source.close()
            except LakefeedError as error:
                yield facts.found("failed", "source", error.cause, error.fix)

    def _messages(self, facts: TableFacts) -> None:
        """Where the connector propagates them, the messages name the database's types."""
        sent = facts.sent()
        for schema in (schema for sample in facts.samples for schema in sample.schemas[-1:]):
            for field, type in schema.source_types if facts.dialect else ():
                with suppress(TableStopped):  # an enum or a domain, which the message's own type describes
                    name, nullable = unescape(field, facts.table.debezium), sent[field].nullable
                    facts.declared[name] = declared_column(
                        name, facts.dialect or "", type.name, type.length, type.scale, nullable=nullable
                    )

    def _ddl(self, facts: TableFacts) -> None:
        if facts.table.ddl:
            topics = [topic for topic in facts.table.topics if not topic.startswith("^")]
            names = [*facts.captured(), facts.table.name, *(topic.rpartition(".")[2] for topic in topics)]
            table, facts.dialect = read_table(facts.table.ddl, names, facts.dialect)
            _take(facts, table)
            facts.replica_identity_full = table.replica_identity_full or None

    def _topic(self, facts: TableFacts) -> None:
        connectors = {origin.connector for sample in facts.samples for origin in sample.origins}
        for topic in connectors & self._sampler.topics.keys() if self._sampler and facts.dialect == "mysql" else ():
            facts.has_schema_topic = True
            for name in facts.captured():
                for table in self._history(topic).named(name):
                    with suppress(TableStopped):  # the topic no longer holds the whole CREATE TABLE
                        _take(facts, table)

    def _read_history(self, topic: str) -> DdlScript:
        assert self._sampler
        cluster, unframer = self._sampler.cluster, Unframer(self._sampler.registry.schema)
        partitions = [(topic, number) for number in self._sampler.topics[topic]]
        ends, schema = cluster.ends(partitions), DdlScript("", "mysql")
        for partition, start in cluster.starts(partitions).items():
            for message in cluster.read(partition, start, ends[partition]):
                with suppress(Unusable, ValueError, KeyError, TypeError, RecursionError):
                    change = json.loads(unframer.one(message.value() or b"")[0] or b"")
                    schema.apply(change["ddl"], change["databaseName"])
        return schema

    def _source(self, facts: TableFacts, source: Source) -> Iterator[CheckFinding]:
        definition, server = source.definition(), source.address.server
        facts.dialect, facts.declared_key = source.dialect, definition.key
        facts.declared = {column.name: column for column in definition.columns}
        facts.generated = definition.generated
        if source.dialect == "postgres":
            name = ".".join(map(source.sql.quote, (source.address.schema, source.address.table)))
            [(is_full,)] = source.query(_IDENTITY_FULL.format(table=source.sql.string(name)))
            in_other_shards = not facts.sources or bool(facts.replica_identity_full)
            facts.replica_identity_full = is_full == "t" and in_other_shards
            database = (server, source.address.database)
            if database not in self._trees:
                self._trees[database] = partition_trees(source)
            facts.trees = self._trees[database]
        else:
            schema, table = map(source.sql.string, (source.address.schema, source.address.table))
            rules = source.query(
                "SELECT CONCAT('ON DELETE ', delete_rule), CONCAT('ON UPDATE ', update_rule) "
                f"FROM information_schema.referential_constraints WHERE constraint_schema = {schema} "
                f"AND table_name = {table}"
            )
            facts.cascades += [rule for row in rules for rule in row if rule and rule.endswith(("CASCADE", "NULL"))]
        facts.sources.append(source.name)
        probe_values(facts, source)
        yield from key_findings(facts, source)
        if server not in self._servers:
            self._servers.add(server)
            source.now()  # needs the same privileges as a snapshot
            yield CheckFinding("ok", "source", server, "Its tables and its log position can be read.")
            yield from binlog_findings(source) if source.dialect == "mysql" else ()


def _take(facts: TableFacts, table: DeclaredTable) -> None:
    facts.cascades += [action for actions in table.cascades.values() for action in actions]
    definition = table.definition()
    facts.declared, facts.declared_key = {column.name: column for column in definition.columns}, definition.key
    facts.generated = definition.generated
