"""`lakefeed check`."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

from lakefeed.config import Config, Table
from lakefeed.debezium.connectors import UnknownConnector
from lakefeed.errors import LakefeedError, TableStopped, explained
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.connect import RunningConnector, connectors_of, list_connectors
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.lake.store import Store
from lakefeed.setup.declarations import DeclarationFinder
from lakefeed.setup.findings import CheckFinding, TableFacts, listed
from lakefeed.setup.losses import losses, shows_nulls
from lakefeed.setup.partitions import families, relatives
from lakefeed.setup.sampling import Sampler
from lakefeed.setup.settings import connector_findings, table_findings

T = TypeVar("T")
_KIN_RECORDS = 32


def check(config: Config, tables: list[Table], records: int) -> list[CheckFinding]:
    findings: list[CheckFinding] = []

    def attempt(part: str, action: Callable[[], T], success: str) -> T | None:
        try:
            result = action()
        except Exception as failure:  # one dead service must not hide the others' findings
            error = explained(failure)
            findings.append(
                CheckFinding("failed", part, part, error.cause, error.fix or f"Check `{part}` in the config.")
            )
            return None
        findings.append(CheckFinding("ok", part, part, success))
        return result

    with ExitStack() as stack:

        def connect_kafka() -> Sampler:
            return Sampler(config, stack.enter_context(closing(KafkaCluster(config.kafka))))

        attempt("lake", partial(_try_lake, config), f"{config.lake} can be written and read.")
        streamed = any(table.topics for table in tables)
        sampler = attempt("kafka", connect_kafka, "The broker answers.") if streamed or config.kafka else None
        if config.schema_registry:
            attempt("schema_registry", partial(SchemaRegistry(config.schema_registry).schema, 1), "It answers.")
        if config.metastore:
            attempt("metastore", partial(_try_metastore, config.metastore), "It answers.")
        connectors = None
        if config.connect:
            connectors = attempt("connect", partial(list_connectors, config.connect.url), "It answers.")
        relational = [table for table in tables if not table.is_wide_column]
        findings += _check_tables(relational, sampler, connectors, records)
        for table in tables:
            if table.is_wide_column:
                from lakefeed.setup.cassandra import check_cells

                findings += check_cells(table, sampler, connectors, records)
    if relational and not config.connect:
        cause = "The connectors' settings were not seen, and skipped truncates and deletes show nowhere else."
        findings.append(
            CheckFinding("warning", "no-connect", "connect", cause, "Set `connect.url` to Kafka Connect's.")
        )
    return list(dict.fromkeys(findings))


def _try_lake(config: Config) -> None:
    store, name = Store(config.lake), f".check-{uuid.uuid4().hex}"
    with store.create(name) as file:
        file.write(b"check")
    try:
        store.read(name)
        store.list("", recursive=False)
    finally:
        store.delete([name])


def _try_metastore(url: str) -> None:
    from lakefeed.catalogs.hive.metastore import try_metastore  # its driver is optional

    try_metastore(url)


def _check_tables(
    tables: list[Table], sampler: Sampler | None, connectors: list[RunningConnector] | None, records: int
) -> list[CheckFinding]:
    declarations = DeclarationFinder(sampler)
    findings: list[tuple[frozenset[str], CheckFinding]] = []
    keeps_nulls: dict[str, bool] = defaultdict(bool)
    for table in tables:
        try:
            facts = _sampled(table, sampler, connectors or [], records)
        except LakefeedError as error:
            findings.append((frozenset(), CheckFinding("failed", "kafka", table.name, error.cause, error.fix)))
            continue
        if refusal := _refusal(facts):  # The other findings would be about a database that it does not come from.
            findings.append((frozenset(), facts.found("failed", "unknown-connector", refusal.cause, refusal.fix)))
            continue
        own = [*_reach(facts, sampler, connectors), *declarations.add_to(facts), *table_findings(facts), *losses(facts)]
        own += [finding for connector in facts.connectors for finding in connector_findings(connector)]
        try:
            own += _partitions(facts, sampler) if sampler and facts.dialect == "postgres" else ()
        except LakefeedError as error:
            own.append(facts.found("failed", "kafka", error.cause, error.fix))
        # One converter serves all of a connector's tables, so a null seen in one speaks for the others.
        names = frozenset(origin.connector or origin.topic for sample in facts.samples for origin in sample.origins)
        keeps_nulls |= dict.fromkeys(names if shows_nulls(facts) else (), True)
        if all(finding.level == "ok" for finding in own):
            own.append(facts.found("ok", "table", "Nothing found.", ""))
        findings += [(names, finding) for finding in own]
    tested = {table.name for table in tables}
    return [
        finding
        for names, finding in findings
        if not (finding.code == "default-for-null" and finding.subject in tested and any(map(keeps_nulls.get, names)))
    ]


def _sampled(table: Table, sampler: Sampler | None, connectors: list[RunningConnector], records: int) -> TableFacts:
    samples = []
    if sampler:
        topics = [topic for topic in sorted(sampler.topics) if table.reads(topic)]
        samples = list(sampler.samples(topics, records // max(len(topics), 1), table))
    origins = [origin for sample in samples for origin in sample.origins]
    names = {origin.connector for origin in origins if origin.connector}
    owners = connectors_of(connectors, names, [*table.topics, *(sample.topic for sample in samples)])
    classes = " ".join(owner.settings.get("connector.class", "") for owner in owners).lower()
    by_class = "postgres" if "postgres" in classes else "mysql" if "mysql" in classes or "mariadb" in classes else None
    return TableFacts(table, samples, owners, next((origin.dialect for origin in origins if origin.dialect), by_class))


def _refusal(facts: TableFacts) -> UnknownConnector | None:
    errors = [*(sample.error for sample in facts.samples), *(c.refusal(facts.table.name) for c in facts.connectors)]
    return next((error for error in errors if isinstance(error, UnknownConnector)), None)


def _partitions(facts: TableFacts, sampler: Sampler) -> Iterator[CheckFinding]:
    """A table must read the topics that get a partitioned table's changes, and none of its others."""
    table, samples = facts.table, facts.samples
    if facts.trees is None:
        samples = [*samples, *sampler.samples(relatives([s.topic for s in samples], sampler.topics), _KIN_RECORDS)]
    for family in families(sampler, samples, facts.connectors, facts.trees):
        root, members = family.tree.root, family.tree.members
        read = [name for name in members if table.reads(family.topic(name))]
        if family.whole is None or not read:
            continue
        still = [family.topic(name) for name in read if name not in family.moving and name in family.samples]
        # A table may be meant to hold some of the partitions only, unless its `source` is their parent.
        unread = [family.topic(name) for name in family.moving if name not in read and root in facts.sources]
        fix = f"Set `topics: ['{family.pattern(family.moving, sampler.topics)}']`."
        if still:
            cause = f"{root} is partitioned, and its changes do not come in {listed(still)}."
            retire = f"If the table has read it, remove those rows with `lakefeed retire {table.name}`."
            yield facts.found("failed", "partitions", cause, f"{fix} {retire}")
        elif unread:
            cause = f"Changes of the partitioned table {root} come in {listed(unread)}, which the table does not read."
            yield facts.found("failed", "partitions", cause, fix)


def _reach(
    facts: TableFacts, sampler: Sampler | None, connectors: list[RunningConnector] | None
) -> Iterator[CheckFinding]:
    for sample in facts.samples:
        if sample.error:
            code = "messages" if isinstance(sample.error, TableStopped) else "schema_registry"
            yield facts.found("failed", code, sample.error.cause, sample.error.fix)
    for topic in facts.table.topics if sampler else ():
        only = facts.table.model_copy(update={"topics": [topic]})
        if not any(only.reads(sample.topic) for sample in facts.samples):
            fix = "Check the name. Debezium creates a topic with its table's first row."
            yield facts.found("warning", "no-topic", f"The broker has no topic {topic}.", fix)
    if connectors is not None and facts.samples and not facts.connectors:
        cause = "No connector of this Kafka Connect cluster writes its topics."
        yield facts.found("warning", "no-connect", cause, "Check `connect.url`, and that the connector still exists.")
