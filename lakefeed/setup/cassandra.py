"""`init` and `check` for Cassandra and ScyllaDB."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.events.changes import Form, Order
from lakefeed.cassandra.events.decoder import CellDecoder
from lakefeed.cassandra.events.messages import MessageReader
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.cassandra.table.definition import from_file, require_usable
from lakefeed.config import Config, Table, parse_config
from lakefeed.config.init import InitSettings
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.errors import LakefeedError, UsageError, explained
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.connector_settings import RunningConnector, connectors_of
from lakefeed.setup.discovery import FoundTable
from lakefeed.setup.sampling import Sampler

_MEND = "`lakefeed verify --repair` mends it, and so does `cassandra.poll` on a schedule."


def tables_of_keyspace(url: str, document: Any, path: Path, choice: InitSettings) -> list[FoundTable]:
    """The tables that the config lacks. One whose topic is on the broker is streamed, and the others are polled."""
    url = url.rstrip("/")
    if not re.fullmatch(r"cassandra://(.*@)?[^/@]+/[^/@]+", url):
        raise UsageError("--source does not name a keyspace.", "Write cassandra://user:password@host/keyspace.")
    # The URL is read as that of a made-up table, so that its variables are expanded and `defaults` applies to it.
    tables = (document.get("tables") or {}) | {"_keyspace": {"source": f"{url}/_", "topics": None}}
    config = parse_config(document | {"tables": tables}, path)
    probe = config.tables["_keyspace"]
    with CassandraCluster(probe.source[0], probe.cassandra) as cluster:
        names, keyspace = cluster.tables(), cluster.address.keyspace
    if not names:
        raise LakefeedError(f"The cluster has no tables in {keyspace}.", "Check the keyspace; its name keeps its case.")
    known = {source for table in config.tables.values() for source in table.source}
    offered = _topics(config, choice)
    found = []
    for name in names:
        if probe.source[0].removesuffix("_") + name not in known:
            own = [topic for topic in offered if topic.endswith(f".{keyspace}.{name}")]
            if len(own) > 1:
                raise UsageError(f"{name} could have any of the topics {listed(own)}.", "Choose with --topics.")
            settings: dict[str, Any] = {"topics": own} if own else {"cassandra": {"poll": "true"}}
            found.append(
                FoundTable(
                    f"{keyspace}.{name}", "", own, (keyspace, name), settings={"source": f"{url}/{name}"} | settings
                )
            )
    return found


def _topics(config: Config, choice: InitSettings) -> list[str]:
    if not config.kafka:
        return []
    with closing(KafkaCluster(config.kafka)) as broker:
        return list(filter(choice.selects, broker.topics()))


def check_cell_tables(
    config: Config,
    tables: list[Table],
    sampler: Sampler | None,
    connectors: list[RunningConnector] | None,
    records: int,
) -> list[CheckFinding]:
    return [finding for table in tables for finding in _check_table(table, sampler, connectors, records)]


def _check_table(
    table: Table, sampler: Sampler | None, connectors: list[RunningConnector] | None, records: int
) -> list[CheckFinding]:
    facts = TableFacts(table, [], connectors_of(connectors or [], set(), table.topics))
    try:
        findings = list(_findings(facts, sampler, records))
    except Exception as failure:  # one table's fault must not hide the others' findings
        error = explained(failure)
        findings = [facts.found("failed", "source", error.cause, error.fix)]
    return findings or [facts.found("ok", "table", "Nothing found.", "")]


def _findings(facts: TableFacts, sampler: Sampler | None, records: int) -> Iterator[CheckFinding]:
    table = facts.table
    if table.source:
        with CassandraCluster(table.source[0], table.cassandra) as cluster:
            cluster.require_token_ring()
            definition = require_usable(table, cluster.describe())
    else:
        definition = require_usable(table, from_file(table))
    for connector in facts.connectors:
        for fault in connector.faults:
            yield facts.found("failed", "connector", f"In {connector.name}, {fault}.", "See Kafka Connect's log.")
    if poll := table.cassandra.poll:
        if unseen := [column.name for column in definition.cells if poll.columns and column.name not in poll.columns]:
            cause = f"A poll misses a change of only {listed(unseen)}."
            yield facts.found(
                "warning", "unpolled-columns", cause, "Leave `poll.columns` out, or run `verify --repair`."
            )
    elif not table.topics:
        yield facts.found("warning", "no-changes", "It has no `topics` and is not polled.", "Set `cassandra.poll`.")
    if table.topics and sampler:
        forms: set[int] = set()
        yield from _record_findings(facts, definition, sampler, records, forms)
        # A poll of every column makes up for all that the stream leaves out.
        for code, cause, fix in _not_streamed(facts, definition, forms) if not poll or poll.columns else ():
            yield facts.found("warning" if code == "not-in-stream" else "loss", code, cause, fix)


def _record_findings(
    facts: TableFacts, table: CqlTable, sampler: Sampler, count: int, forms: set[int]
) -> Iterator[CheckFinding]:
    """Notes the messages' formats in `forms`."""
    [topic], settings = facts.table.topics, facts.table.debezium
    if topic not in sampler.topics:
        yield facts.found(
            "warning", "no-topic", f"The broker has no topic {topic}.", "Check its name, and the table's cdc option."
        )
        return
    decoder = CellDecoder(settings=settings, lookup=sampler.registry.schema, max_size=1 << 30)
    decoded, reader = decoder.read(sampler.tails([topic], count)[topic]), MessageReader(table, settings)
    causes = set(decoded.unusable.values())
    for event in decoded.events.to_pylist():
        forms.add(Order.unpack(event["log_order"]).form)
        try:
            reader.read(event["log_order"], event["op"], event["json_record"])
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            causes.add(str(error) if isinstance(error, ValueError) else "they do not fit the table")
    for cause in sorted(causes):
        yield facts.found(
            "failed", "unusable", f"Records of {topic} cannot be used: {cause}.", "See docs/cassandra.md."
        )


def _not_streamed(facts: TableFacts, table: CqlTable, forms: set[int]) -> Iterator[tuple[str, str, str]]:
    """The code, the cause and the fix for each kind of change that the table's connector does not send."""

    def holding(*types: str) -> str:
        return listed([column.name for column in table.columns if any(map(column.type.holds, types))])

    classes = " ".join(connector.settings.get("connector.class", "") for connector in facts.connectors).lower()
    states_format = "cdc.output.format" in facts.table.debezium
    if forms & {Form.SCYLLA_LEGACY, Form.SCYLLA_ADVANCED} or (not forms and (states_format or "scylla" in classes)):
        lacking = "TTLs, TRUNCATE, or deletes of a range or a partition" if table.clustering else "TTLs, TRUNCATE"
        yield "not-in-stream", f"ScyllaDB's connector does not send {lacking}.", _MEND
        if facts.setting("cdc.output.format") != "advanced" and (
            nested := holding("list", "set", "map", "udt", "tuple")
        ):
            yield "collections", f"The legacy format leaves out {nested}.", f"Use the advanced format. {_MEND}"
        return
    yield "not-in-stream", "Debezium does not send TRUNCATE, or the TTL of a row with no single value.", _MEND
    if user_types := holding("udt"):
        cause = f"Debezium 3.4 sends nothing at all for a table with a user type, as in {user_types}."
        yield "user-types", cause, "Set `cassandra.poll`."
    if table.statics:
        yield "statics", f"Debezium does not send the static {listed(sorted(table.statics))}.", _MEND
    if collections := [column.name for column in table.cells if column.type.multi_cell]:
        yield "collections", f"Debezium does not say how an UPDATE changed {listed(collections)}.", _MEND
    if durations := holding("duration"):
        yield "durations", f"Debezium turns the months and days of {durations} into nanoseconds.", _MEND
    for type, lossy, harm in (("decimal", "double", "rounds"), ("varint", "long", "cuts to 64 bits")):
        if (names := holding(type)) and (facts.setting(f"{type}.handling.mode") or lossy) == lossy:
            fix = f"Set {type}.handling.mode to string, on the connector and under `debezium`."
            yield f"{type}-mode", f"Debezium {harm} the values of {names}.", fix
