"""How the database declares a table: from `ddl`, MySQL's schema-change topic and `source`, the later winning."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from lakefeed.debezium.ddl import read_table
from lakefeed.debezium.ddl_tables import DeclaredTable, Schema
from lakefeed.debezium.declared import declared_column
from lakefeed.debezium.framing import Unframer, Unusable
from lakefeed.debezium.schemas import unescape
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.setup.findings import Facts, Finding
from lakefeed.setup.sampling import Sampler
from lakefeed.sources import Source, closing_all, is_relational, open_sources

# Enough to find a habit, and little enough for a production server.
PROBED_ROWS = 100_000
DATES = ("date", "datetime", "instant")


class Declarations:
    def __init__(self, sampler: Sampler | None) -> None:
        self._sampler = sampler
        self._history = cache(self._read_history)
        self._servers: set[str] = set()

    def add_to(self, facts: Facts) -> Iterator[Finding]:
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

    def _messages(self, facts: Facts) -> None:
        """Where the connector propagates them, the messages name the database's types."""
        sent = facts.sent()
        for schema in (schema for sample in facts.samples for schema in sample.schemas[-1:]):
            for field, type in schema.source_types if facts.dialect else ():
                with suppress(TableStopped):  # an enum or a domain, which the message's own type describes
                    name, nullable = unescape(field, facts.table.debezium), sent[field].nullable
                    facts.declared[name] = declared_column(
                        name, facts.dialect or "", type.name, type.length, type.scale, nullable=nullable
                    )

    def _ddl(self, facts: Facts) -> None:
        if facts.table.ddl:
            topics = [topic for topic in facts.table.topics if not topic.startswith("^")]
            names = [*facts.captured(), facts.table.name, *(topic.rpartition(".")[2] for topic in topics)]
            table, facts.dialect = read_table(facts.table.ddl, names, facts.dialect)
            _take(facts, table)
            facts.replica_identity_full = table.replica_identity_full or None

    def _topic(self, facts: Facts) -> None:
        connectors = {origin.connector for sample in facts.samples for origin in sample.origins}
        for topic in connectors & self._sampler.topics.keys() if self._sampler and facts.dialect == "mysql" else ():
            facts.has_schema_topic = True
            for name in facts.captured():
                for table in self._history(topic).named(name):
                    with suppress(TableStopped):  # the topic no longer holds the whole CREATE TABLE
                        _take(facts, table)

    def _read_history(self, topic: str) -> Schema:
        assert self._sampler
        cluster, unframer = self._sampler.cluster, Unframer(self._sampler.registry.schema)
        partitions = [(topic, number) for number in self._sampler.topics[topic]]
        ends, schema = cluster.ends(partitions), Schema("", "mysql")
        for partition, start in cluster.starts(partitions).items():
            for message in cluster.read(partition, start, ends[partition]):
                with suppress(Unusable, ValueError, KeyError, TypeError, RecursionError):
                    change = json.loads(unframer.one(message.value() or b"")[0] or b"")
                    schema.apply(change["ddl"], change["databaseName"])
        return schema

    def _source(self, facts: Facts, source: Source) -> Iterator[Finding]:
        definition, server = source.definition(), source.address.server
        facts.dialect, facts.declared_key = source.dialect, definition.key
        facts.declared = {column.name: column for column in definition.columns}
        schema, table = map(source.sql.string, (source.address.schema, source.address.table))
        if source.dialect == "postgres":
            [(identity,)] = source.query(
                "SELECT relreplident FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
                f"WHERE nspname = {schema} AND relname = {table}"
            )
            facts.replica_identity_full = identity == "f"
        else:
            rules = source.query(
                "SELECT CONCAT('ON DELETE ', delete_rule), CONCAT('ON UPDATE ', update_rule) "
                f"FROM information_schema.referential_constraints WHERE constraint_schema = {schema} "
                f"AND table_name = {table}"
            )
            facts.cascades += [rule for row in rules for rule in row if rule and rule.endswith(("CASCADE", "NULL"))]
        _probe(facts, source)
        if server not in self._servers:
            self._servers.add(server)
            source.now()  # needs the same privileges as a snapshot
            yield Finding("ok", "source", server, "Its tables and its log position can be read.")
            yield from _binlog(source) if source.dialect == "mysql" else ()


def _take(facts: Facts, table: DeclaredTable) -> None:
    facts.cascades += [action for actions in table.cascades.values() for action in actions]
    definition = table.definition()
    facts.declared, facts.declared_key = {column.name: column for column in definition.columns}, definition.key


def _binlog(source: Source) -> Iterator[Finding]:
    [values] = source.query("SELECT @@global.binlog_format, @@global.binlog_row_image")
    for name, value, safe in zip(("binlog_format", "binlog_row_image"), values, ("ROW", "FULL"), strict=True):
        if not str(value).startswith(safe):
            cause = f"{name} is {value}, so the binlog lacks rows or columns."
            yield Finding("loss", "binlog", source.address.server, cause, f"Set {name}={safe} on the server.")


def _probe(facts: Facts, source: Source) -> None:
    tests = []
    for column in facts.declared.values():
        name = source.sql.quote(column.name)
        if source.dialect == "postgres" and column.declared == "numeric" and not column.type.item:
            tests.append(("nan", column.name, f"{name}::text IN ('NaN', 'Infinity', '-Infinity')"))
        elif source.dialect == "mysql" and column.declared == "year":
            tests.append(("zero-year", column.name, f"{name} + 0 = 0"))
        elif source.dialect == "mysql" and column.type.kind in DATES:
            tests.append(("early-year", column.name, f"YEAR({name}) BETWEEN 1 AND 99"))
            if not column.nullable:
                tests.append(("zero-date", column.name, f"CAST({name} AS CHAR) REGEXP '^0000|^....-00|^....-..-00'"))
    if tests:
        columns = ", ".join(source.sql.quote(name) for name in dict.fromkeys(name for _, name, _ in tests))
        table = ".".join(map(source.sql.quote, (source.address.schema, source.address.table)))
        counts = ", ".join(f"COUNT(CASE WHEN {test} THEN 1 END)" for _, _, test in tests)
        [row] = source.query(f"SELECT {counts} FROM (SELECT {columns} FROM {table} LIMIT {PROBED_ROWS}) AS probed")
        for (code, name, _), count in zip(tests, row, strict=True):
            if count != "0" and name not in facts.held.setdefault(code, []):
                facts.held[code].append(name)
