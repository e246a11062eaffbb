"""The ways in which PostgreSQL and its connector lose or change data."""

from collections.abc import Iterator

from lakefeed.connectors.checks import THEN_REPAIR, ConnectorChecks, PositionFields
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.connectors.source import INTERVAL_MODE, Source
from lakefeed.connectors.sql_source import as_sql
from lakefeed.debezium.placeholders import lacks_placeholder
from lakefeed.debezium.schemas import MICROSECONDS
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.model.types import Column

# PostgreSQL moves values out of a row that passes 2 kB, the largest first, so a few of this size are enough.
_LARGE_BYTES = 500
# A partitioned table's changes are logged as its partitions say.
_IDENTITY_FULL = """
SELECT bool_and(relreplident = 'f') FROM pg_class WHERE relkind = 'r'
  AND oid IN (SELECT to_regclass({table}) UNION SELECT relid FROM pg_partition_tree(to_regclass({table})))
"""


class PostgresChecks(ConnectorChecks):
    skipping_settings = {"slot.drop.on.stop": ("true",)}
    position_fields = PositionFields(all=("lsn", "sequence"), position="lsn", failover="sequence")

    def published_tables(self, source: Source, connector: RunningConnector) -> set[str] | None:
        if connector.settings.get("plugin.name", "decoderbufs").strip().lower() != "pgoutput":
            return None
        source = as_sql(source)
        publication = source.sql.string(connector.publication)
        rows = source.query(f"SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = {publication}")
        return {f"{schema}.{table}" for schema, table in rows}

    def inspect_table(self, facts: TableFacts, source: Source) -> None:
        source = as_sql(source)
        [(is_full,)] = source.query(_IDENTITY_FULL.format(table=source.sql.string(source.quoted_name)))
        is_full_in_earlier_shards = not facts.sources or bool(facts.replica_identity_full)
        facts.replica_identity_full = is_full == "t" and is_full_in_earlier_shards

    def value_probes(self, column: Column, name_sql: str) -> Iterator[tuple[str, str]]:
        if lacks_placeholder(column):
            yield "toast", f"pg_column_size({name_sql}) > {_LARGE_BYTES}"
        if column.type.item:
            yield "nested-array", f"array_ndims({name_sql}) > 1"
        elif column.declared == "numeric":
            yield "nan", f"{name_sql}::text IN ('NaN', 'Infinity', '-Infinity')"

    def table_findings(self, facts: TableFacts) -> Iterator[CheckFinding]:
        yield from _key_without_old_values(facts)
        yield from _not_a_number(facts)
        yield from _intervals(facts)
        yield from _unmarked_toast(facts)
        yield from _generated(facts)
        yield from _nested_arrays(facts)


def _key_without_old_values(facts: TableFacts) -> Iterator[CheckFinding]:
    key = set(facts.table.primary_key)
    if not key or facts.replica_identity_full:
        return
    sent = {name for sample in facts.samples for name in sample.message_key} or set(facts.declared_key)
    if sent and key != sent:
        yield facts.found(
            "warning",
            "replica-identity",
            f"primary_key is not the message key ({listed(sorted(sent))}), and PostgreSQL sends the old values of "
            "other columns only with REPLICA IDENTITY FULL.",
            "Run ALTER TABLE … REPLICA IDENTITY FULL, unless it has that already, or remove `primary_key`.",
        )


def _not_a_number(facts: TableFacts) -> Iterator[CheckFinding]:
    sent = facts.sent()
    names = [name for name, column in sent.items() if column.wire in ("unscaled", "variable")]
    if not sent and facts.setting("decimal.handling.mode") in (None, "precise"):
        names = [name for name, column in facts.declared.items() if column.declared == "numeric"]
    cause = "With decimal.handling.mode=precise, NaN and Infinity in a NUMERIC column arrive as null."
    fix = "If the columns can hold them, set decimal.handling.mode=string on the connector."
    if held := [name for name in names if name in facts.held.get("nan", ())]:
        yield facts.found("loss", "nan", f"{cause} The source holds them in {listed(held)}.", f"{fix} {THEN_REPAIR}")
    elif nulls := [name for name in names if None in facts.values(name)]:
        yield facts.found("warning", "nan", f"{cause} Messages hold nulls in {listed(nulls)}.", fix)
    elif names:
        yield facts.found("warning", "nan", cause, fix)


def _intervals(facts: TableFacts) -> Iterator[CheckFinding]:
    declared = [name for name, column in facts.declared.items() if column.declared in ("interval", MICROSECONDS)]
    names = [name for name, column in facts.sent().items() if column.declared == MICROSECONDS]
    names = names or [name for name in declared if any(isinstance(value, int) for value in facts.values(name))]
    if facts.connectors:  # whose settings are newer than any message
        is_exact = facts.connectors[0].settings.get(INTERVAL_MODE, "").strip().lower() == "string"
        names = [] if is_exact else names or declared
    elif not facts.sent() and facts.setting(INTERVAL_MODE) == "numeric":
        names = declared
    if names:
        cause = f"Unless {INTERVAL_MODE} is string, {listed(names)} arrives as microseconds, without its months."
        yield facts.found("loss", "interval", cause, f"Set {INTERVAL_MODE}=string on the connector. {THEN_REPAIR}")


def _unmarked_toast(facts: TableFacts) -> Iterator[CheckFinding]:
    names = [name for name, column in facts.declared.items() if lacks_placeholder(column)]
    if names and not facts.replica_identity_full:
        cause = f"If an update leaves a large value of {listed(names)} unchanged, Debezium sends null in its place."
        if large := facts.held.get("toast"):
            cause += f" The source holds such values in {listed(large)}."
        fix = "Run ALTER TABLE … REPLICA IDENTITY FULL, on each partition if it has any, unless it has that already."
        yield facts.found("loss" if large else "warning", "toast", cause, fix)


def _generated(facts: TableFacts) -> Iterator[CheckFinding]:
    computed = facts.table.transform.add if facts.table.transform else {}
    if names := ", ".join(name for name in facts.generated if name not in computed):
        cause = f"PostgreSQL sends no changes of generated columns, so the lake leaves out {names}."
        fix = "Compute them in the lake with `transform.add`, as in {add: {amount: qty * price}}."
        yield facts.found("warning", "generated", cause, fix)


def _nested_arrays(facts: TableFacts) -> Iterator[CheckFinding]:
    if names := facts.held.get("nested-array"):
        cause = f"The source holds arrays of several dimensions in {listed(names)}. Debezium sends only nulls."
        fix = "Change the type to jsonb, or name the column in column.exclude.list."
        yield facts.found("loss", "nested-array", cause, fix)
