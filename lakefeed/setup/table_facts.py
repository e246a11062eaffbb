"""Learns how the database declares a table, for `check`.

It asks the messages, `ddl`, the schema-change topic and `source`, in that order. The last answer counts.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from lakefeed.connectors import Connector, Source, closing_all, connector_for, is_relational, open_sources
from lakefeed.connectors.ddl.tables import DdlScript, DeclaredTable
from lakefeed.connectors.ddl_files import read_table
from lakefeed.connectors.facts import CheckFinding, TableFacts
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.connectors.sql_source import SqlSource
from lakefeed.debezium.formats.framing import Unframer, Unusable
from lakefeed.debezium.schemas import unescape
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.model.types import Definition
from lakefeed.setup.sampling import Sampler
from lakefeed.setup.source_checks import key_findings, probe_values
from lakefeed.table.schema.definition_readers import ddl_table_names, propagated_column


class TableFactFinder:
    """It serves all the tables of one run, so that each topic and each server is asked once."""

    def __init__(self, sampler: Sampler | None) -> None:
        self._sampler = sampler
        self._announced_tables = cache(self._read_schema_changes)
        self._servers: set[str] = set()
        self._trees: dict[tuple[str, str], list[PartitionTree]] = {}  # by server and database

    def add_to(self, facts: TableFacts) -> Iterator[CheckFinding]:
        """Fills `facts` in, and yields what went wrong or was found on the way."""
        for code, learn in (("messages", self._from_messages), ("ddl", self._from_ddl), ("kafka", self._from_topic)):
            try:
                learn(facts)
            except LakefeedError as error:
                yield facts.found("failed", code, error.cause, error.fix)
        if is_relational(facts.table):
            try:
                with closing_all(open_sources(facts.table)) as sources:
                    for source in sources:
                        yield from self._from_source(facts, source)
                        source.close()
            except LakefeedError as error:
                yield facts.found("failed", "source", error.cause, error.fix)

    def _from_messages(self, facts: TableFacts) -> None:
        """Where the connector propagates them, the messages name the database's types."""
        sent = facts.sent()
        for schema in (schema for sample in facts.samples for schema in sample.schemas[-1:]):
            for field, type in schema.source_types if facts.dialect else ():
                name = unescape(field, facts.table.debezium)
                if column := propagated_column(name, facts.dialect or "", type, sent[field].nullable):
                    facts.declared[name] = column

    def _from_ddl(self, facts: TableFacts) -> None:
        if facts.table.ddl:
            names = ddl_table_names(facts.table, facts.captured())
            table, facts.dialect = read_table(facts.table.ddl, names, facts.dialect)
            _note_declaration(facts, table)
            facts.replica_identity_full = table.replica_identity_full or None

    def _from_topic(self, facts: TableFacts) -> None:
        connector = connector_for(facts.dialect)
        if not (self._sampler and facts.dialect and connector.announces_schema_changes):
            return
        prefixes = {origin.connector for sample in facts.samples for origin in sample.origins}
        for topic in prefixes & self._sampler.topics.keys():
            script, definitions = self._announced_tables(topic, connector)
            for name in facts.captured():
                for table in script.named(name):
                    with suppress(TableStopped):  # the topic no longer holds the whole CREATE TABLE
                        _note_declaration(facts, table)
            for origin in (origin for sample in facts.samples for origin in sample.origins):
                if definition := definitions.get(origin.name or origin.topic):
                    facts.declared = {column.name: column for column in definition.columns}
                    facts.generated, facts.is_announced = definition.generated, True

    def _read_schema_changes(self, topic: str, connector: Connector) -> tuple[DdlScript, dict[str, Definition | None]]:
        """What the statements leave, and by the shard's name what the records themselves list."""
        assert self._sampler and connector.schema_changes
        reader, definitions = connector.schema_changes, dict[str, Definition | None]()
        cluster, unframer = self._sampler.cluster, Unframer(self._sampler.registry.schema)
        partitions = [(topic, number) for number in self._sampler.topics[topic]]
        ends, script = cluster.ends(partitions), DdlScript("", connector.ddl)
        for partition, start in cluster.starts(partitions).items():
            for message in cluster.read(partition, start, ends[partition]):
                with suppress(Unusable, AttributeError, ValueError, KeyError, TypeError, RecursionError):
                    record = unframer.value_of(message)[0] or b""
                    change = json.loads(record)
                    script.apply(change["ddl"] or "", change["databaseName"])
                    definitions |= {f"{topic}.{own.table}": reader.definition(own) for own in reader.read(record)}
        return script, definitions

    def _from_source(self, facts: TableFacts, source: Source) -> Iterator[CheckFinding]:
        definition, server = source.definition(), source.address.server
        facts.dialect, facts.declared_key = source.dialect, definition.key
        facts.declared = {column.name: column for column in definition.columns}
        facts.generated = definition.generated
        connector = connector_for(source.dialect)
        connector.checks.inspect_table(facts, source)
        if connector.snapshots_partitions_twice:
            database = (server, source.address.database)
            if database not in self._trees:
                self._trees[database] = source.partition_trees()
            facts.trees = self._trees[database]
        facts.sources.append(source.name)
        if isinstance(source, SqlSource):
            probe_values(facts, source)
            yield from key_findings(facts, source)
        if server not in self._servers:
            self._servers.add(server)
            source.now()  # needs the same privileges as a snapshot
            yield CheckFinding("ok", "source", server, "Its tables and its log position can be read.")
            yield from connector.checks.server_findings(source)


def _note_declaration(facts: TableFacts, table: DeclaredTable) -> None:
    facts.cascades += [action for actions in table.cascades.values() for action in actions]
    definition = table.definition()
    facts.declared, facts.declared_key = {column.name: column for column in definition.columns}, definition.key
    facts.generated = definition.generated
