"""`check` for the tables whose events hold whole rows."""

from collections.abc import Iterator
from contextlib import suppress

from lakefeed.config import Config, Table
from lakefeed.connectors import connector_for
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.connectors.registry import CONNECTORS
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.kafka.connector_settings import RunningConnector, connectors_of
from lakefeed.setup.converters import id_findings
from lakefeed.setup.losses import losses, shows_nulls
from lakefeed.setup.partitions import partitioned_tables, related_topics
from lakefeed.setup.refusals import unknown_connector
from lakefeed.setup.sampling import Sampler
from lakefeed.setup.settings import connector_findings, table_findings
from lakefeed.setup.source_checks import numeric_findings
from lakefeed.setup.table_facts import TableFactFinder

_RECORDS_OF_RELATED_TOPICS = 32


def check_row_tables(
    config: Config,
    tables: list[Table],
    sampler: Sampler | None,
    connectors: list[RunningConnector] | None,
    records: int,
) -> list[CheckFinding]:
    findings = _check_tables(config, tables, sampler, connectors, records)
    if not config.connect:
        cause = "The connectors' settings were not seen, and skipped truncates and deletes show nowhere else."
        fix = "Set `connect.url` to Kafka Connect's."
        findings.append(CheckFinding("warning", "no-connect", "connect", cause, fix))
    return findings


def _check_tables(
    config: Config,
    tables: list[Table],
    sampler: Sampler | None,
    connectors: list[RunningConnector] | None,
    records: int,
) -> list[CheckFinding]:
    finder = TableFactFinder(sampler)
    findings: list[tuple[frozenset[str], CheckFinding]] = []  # each with the names of its table's connectors
    keeping_nulls: set[str] = set()
    for table in tables:
        try:
            facts = _sampled(table, sampler, connectors or [], records)
        except LakefeedError as error:
            findings.append((frozenset(), CheckFinding("failed", "kafka", table.name, error.cause, error.fix)))
            continue
        if refusal := unknown_connector(table.name, facts.samples, facts.connectors):
            # The other findings would be about a database that it does not come from.
            findings.append((frozenset(), facts.found("failed", "unknown-connector", refusal.cause, refusal.fix)))
            continue
        own = [*_topic_findings(facts, sampler, connectors), *finder.add_to(facts)]
        own += [*table_findings(facts), *losses(facts), *id_findings(facts, config.schema_registry)]
        own += [finding for connector in facts.connectors for finding in connector_findings(connector)]
        try:
            if sampler and connector_for(facts.dialect).snapshots_partitions_twice:
                own += _partition_findings(facts, sampler)
        except LakefeedError as error:
            own.append(facts.found("failed", "kafka", error.cause, error.fix))
        with suppress(LakefeedError, OSError):  # A source or a lake that fails has a finding of its own.
            own += numeric_findings(facts, config)
        # One converter serves all of a connector's tables, so a null seen in one speaks for the others.
        names = frozenset(origin.connector or origin.topic for sample in facts.samples for origin in sample.origins)
        if shows_nulls(facts):
            keeping_nulls |= names
        if all(finding.level == "ok" for finding in own):
            own.append(facts.found("ok", "table", "Nothing found.", ""))
        findings += [(names, finding) for finding in own]
    tested = {table.name for table in tables}
    return [
        finding
        for names, finding in findings
        if not (finding.code == "default-for-null" and finding.subject in tested and names & keeping_nulls)
    ]


def _sampled(table: Table, sampler: Sampler | None, connectors: list[RunningConnector], records: int) -> TableFacts:
    samples = []
    if sampler:
        topics = [topic for topic in sorted(sampler.topics) if table.reads(topic)]
        samples = list(sampler.samples(topics, records // max(len(topics), 1), table))
    origins = [origin for sample in samples for origin in sample.origins]
    names = {origin.connector for origin in origins if origin.connector}
    owners = connectors_of(connectors, names, [*table.topics, *(sample.topic for sample in samples)])
    dialect = next((origin.dialect for origin in origins if origin.dialect), None) or dialect_by_class(owners)
    return TableFacts(table, samples, owners, dialect)


def dialect_by_class(owners: list[RunningConnector]) -> str | None:
    """A vendor's build of a connector has another package, so the class's name only has to mention the database."""
    classes = " ".join(owner.settings.get("connector.class", "") for owner in owners).lower()
    for connector in CONNECTORS:
        if any(name and name in classes for name in (connector.dialect, *connector.source_block.connector_names)):
            return connector.dialect
    return None


def _partition_findings(facts: TableFacts, sampler: Sampler) -> Iterator[CheckFinding]:
    """A table must read the topics that get a partitioned table's changes, and none of its others."""
    table, samples = facts.table, facts.samples
    if facts.trees is None:
        related = related_topics([sample.topic for sample in samples], sampler.topics)
        samples = [*samples, *sampler.samples(related, _RECORDS_OF_RELATED_TOPICS)]
    for parent in partitioned_tables(sampler, samples, facts.connectors, facts.trees):
        root, members = parent.tree.root, parent.tree.members
        read = [name for name in members if table.reads(parent.topic(name))]
        if parent.sent_whole is None or not read:
            continue
        frozen = [parent.topic(name) for name in read if name not in parent.changing and name in parent.samples]
        # A table may be meant to hold some of the partitions only, unless its `source` is their parent.
        unread = [parent.topic(name) for name in parent.changing if name not in read and root in facts.sources]
        fix = f"Set `topics: ['{parent.pattern(parent.changing, sampler.topics)}']`."
        if frozen:
            cause = f"{root} is partitioned, and its changes do not come in {listed(frozen)}."
            retire = f"If the table has read it, remove those rows with `lakefeed retire {table.name}`."
            yield facts.found("failed", "partitions", cause, f"{fix} {retire}")
        elif unread:
            cause = f"Changes of the partitioned table {root} come in {listed(unread)}, which the table does not read."
            yield facts.found("failed", "partitions", cause, fix)


def _topic_findings(
    facts: TableFacts, sampler: Sampler | None, connectors: list[RunningConnector] | None
) -> Iterator[CheckFinding]:
    """Whether the table's topics exist, can be decoded, and are written by a connector that Kafka Connect lists."""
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
