"""The ways in which MySQL, MariaDB and their connectors lose or change data."""

from collections.abc import Iterator

from lakefeed.connectors.checks import THEN_REPAIR, ConnectorChecks, PositionFields, is_epoch
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.connectors.source import Source
from lakefeed.connectors.sql_source import as_sql
from lakefeed.model.types import DATE_KINDS, Column

# By variable: how its safe value starts, and what any other does. The last two are MySQL's and MariaDB's own.
_BINLOG_VARIABLES = {
    "binlog_format": ("ROW", "the binlog lacks rows"),
    "binlog_row_image": ("FULL", "the binlog lacks columns"),
    "binlog_row_value_options": ("", "Debezium sends no event for an update of a part of a JSON value"),
    "log_bin_compress": ("OFF", "Debezium cannot read the rows in the binlog"),
}


class MySQLChecks(ConnectorChecks):
    skipping_settings = {
        "event.deserialization.failure.handling.mode": ("warn", "skip", "ignore"),
        "inconsistent.schema.handling.mode": ("warn", "skip"),
    }
    position_fields = PositionFields(all=("server_id", "file", "pos", "row"), position="pos", failover="server_id")

    def server_findings(self, source: Source) -> Iterator[CheckFinding]:
        names = ", ".join(f"'{name}'" for name in _BINLOG_VARIABLES)
        for name, value in as_sql(source).query(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({names})"):
            safe, effect = _BINLOG_VARIABLES[str(name)]
            if value and not (safe and value.startswith(safe)):
                fix = f"Set {name}={safe or repr('')} on the server. {THEN_REPAIR}"
                yield CheckFinding("loss", "binlog", source.address.server, f"{name} is {value}, so {effect}.", fix)

    def inspect_table(self, facts: TableFacts, source: Source) -> None:
        source = as_sql(source)
        schema, table = map(source.sql.string, (source.address.schema, source.address.table))
        rules = source.query(
            "SELECT CONCAT('ON DELETE ', delete_rule), CONCAT('ON UPDATE ', update_rule) "
            f"FROM information_schema.referential_constraints WHERE constraint_schema = {schema} "
            f"AND table_name = {table}"
        )
        facts.cascades += [rule for row in rules for rule in row if rule and rule.endswith(("CASCADE", "NULL"))]

    def value_probes(self, column: Column, name_sql: str) -> Iterator[tuple[str, str]]:
        if column.declared == "year":
            yield "zero-year", f"{name_sql} + 0 = 0"
        elif column.type.kind in DATE_KINDS:
            yield "early-year", f"YEAR({name_sql}) BETWEEN 1 AND 99"
            if not column.nullable:
                yield "zero-date", f"CAST({name_sql} AS CHAR) REGEXP '^0000|^....-00|^....-..-00'"

    def table_findings(self, facts: TableFacts) -> Iterator[CheckFinding]:
        yield from _cascades(facts)
        yield from _zero_dates(facts)
        yield from _early_years(facts)
        yield from _snapshot_floats(facts)


def _cascades(facts: TableFacts) -> Iterator[CheckFinding]:
    for action in dict.fromkeys(facts.cascades):
        yield facts.found(
            "loss" if "DELETE" in action else "warning",  # a parent's key seldom changes
            "cascade",
            f"A foreign key has {action}. The rows that it changes never reach the binlog.",
            "Have the application change the child rows itself, or run `lakefeed verify --repair` regularly.",
        )


def _zero_dates(facts: TableFacts) -> Iterator[CheckFinding]:
    columns = facts.sent() or facts.declared
    at_epoch = [
        name
        for name, column in columns.items()
        if column.type.kind in DATE_KINDS and not column.nullable and any(map(is_epoch, facts.values(name)))
    ]
    if names := facts.held.get("zero-date", at_epoch):
        seen = "The source holds zero dates" if "zero-date" in facts.held else "Messages hold 1970-01-01"
        cause = f"{seen} in {listed(names)}. Debezium sends a zero date in a NOT NULL column as 1970-01-01."
        yield facts.found("loss", "zero-date", cause, "Make the columns nullable; no connector setting avoids it.")
    years = [name for name, column in facts.declared.items() if column.declared == "year"]
    if names := facts.held.get("zero-year", [name for name in years if 1900 in facts.values(name)]):
        cause = f"{listed(names)} holds YEAR 0000, which Debezium sends as 1900 or 2000."
        yield facts.found("loss", "zero-year", cause, "Store NULL instead; no connector setting avoids it.")


def _early_years(facts: TableFacts) -> Iterator[CheckFinding]:
    if facts.setting("enable.time.adjuster") == "false":
        return
    cause = "Unless enable.time.adjuster is false, Debezium sends the years 1 to 99 as 1970 to 2069."
    fix = "Set enable.time.adjuster=false on the connector."
    if not facts.connectors:
        fix += " If it is set already, repeat it under `debezium`."
    if names := facts.held.get("early-year"):
        yield facts.found("loss", "early-year", f"{cause} The source holds such years in {listed(names)}.", fix)
    elif any(column.type.kind in ("date", "datetime") for column in (facts.sent() or facts.declared).values()):
        yield facts.found("warning", "early-year", cause, fix)


def _snapshot_floats(facts: TableFacts) -> Iterator[CheckFinding]:
    names = [name for name, column in facts.declared.items() if column.type.kind == "float"]
    if names and facts.setting("snapshot.mode") not in ("no_data", "schema_only", "never"):
        cause = f"The connector's snapshots round the FLOAT in {listed(names)} to six digits; its stream is exact."
        yield facts.found("warning", "float", cause, "Load the history with `lakefeed snapshot`, which is exact too.")
