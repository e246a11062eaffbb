"""The ways in which Oracle's connector loses or changes data."""

from collections.abc import Iterator

from lakefeed.connectors.checks import ConnectorChecks, PositionFields
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.connectors.oracle.ddl import LOB_TYPES
from lakefeed.connectors.oracle.readings import LOB_SETTING
from lakefeed.connectors.source import INTERVAL_MODE
from lakefeed.debezium.decoding.unlogged_columns import LOGGING_SETTING
from lakefeed.debezium.schemas import MICROSECONDS

_THEN_SNAPSHOT = "Then have the connector take a new snapshot."
# Each of these lets the connector pass over changes, if it is set to anything but 0. The text says which changes.
_DISCARDING = {
    "log.mining.transaction.retention.ms": "transactions that stay open for longer",
    "log.mining.transaction.retention.hours": "transactions that stay open for longer",
    "log.mining.buffer.transaction.events.threshold": "transactions that have more changes",
    "log.mining.username.include.list": "the changes of other users",
    "log.mining.username.exclude.list": "the changes of those users",
    "log.mining.clientid.include.list": "the changes of other clients",
    "log.mining.clientid.exclude.list": "the changes of those clients",
}
_ON_FAILURE = "event.converting.failure.handling.mode"


class OracleChecks(ConnectorChecks):
    skipping_settings = {"log.mining.buffer.drop.on.stop": ("true",)}
    position_fields = PositionFields(all=("scn", "commit_scn"), position="commit_scn", failover="scn")

    def table_findings(self, facts: TableFacts) -> Iterator[CheckFinding]:
        yield from _discarded(facts)
        yield from _lobs(facts)
        yield from _intervals(facts)
        yield from _long_integers(facts)
        yield from _left_out(facts)
        yield from _names_in_other_case(facts)
        if facts.connectors:
            yield from _defaults(facts)
        elif facts.samples and facts.setting("skipped.operations") is None:
            cause = "By default the connector sends nothing for TRUNCATE, in any topic, and its settings are not known."
            fix = "Set skipped.operations=none on it, and either set `connect.url` or repeat that under `debezium`."
            yield facts.found("warning", "truncate", cause, fix)
        is_flattened = any(origin.flattened for sample in facts.samples for origin in sample.origins)
        if is_flattened and facts.setting(LOGGING_SETTING) != "all":
            cause = "Flattened records lack the old row, which shows if Oracle logs only some columns of an update."
            fix = f"Send envelopes. Or have it log all columns, and say `{LOGGING_SETTING}: all` under `debezium`."
            yield facts.found("warning", "supplemental-log", cause, fix)


def _discarded(facts: TableFacts) -> Iterator[CheckFinding]:
    for name, changes in _DISCARDING.items():
        if (facts.setting(name) or "0") != "0":
            fix = f"Remove the setting. {_THEN_SNAPSHOT}"
            yield facts.found("loss", "skipped-changes", f"{name} lets the connector pass over {changes}.", fix)


def _defaults(facts: TableFacts) -> Iterator[CheckFinding]:
    """The settings whose default is unsafe."""
    if "t" in (facts.setting("skipped.operations") or "t").replace(",", " ").split():
        cause = "The connector sends nothing for TRUNCATE, in any topic, so the lake would keep the rows."
        yield facts.found("loss", "truncate", cause, "Set skipped.operations=none.")
    is_mined = (facts.setting("database.connection.adapter") or "logminer").startswith("logminer")
    if is_mined and facts.setting("log.mining.strategy") in (None, "online_catalog"):
        cause = "With log.mining.strategy=online_catalog, changes that are mined after a later ALTER cannot be read."
        yield facts.found("warning", "mining-strategy", cause, "Set it to hybrid, or with LOBs to redo_log_catalog.")
    if facts.setting(_ON_FAILURE) != "fail":
        cause = "A value that the connector cannot convert arrives as null, such as the year 9999 in a TIMESTAMP(9)."
        is_likely = any(column.wire == "nanos" for column in facts.sent().values())
        yield facts.found("loss" if is_likely else "warning", "null-for-failure", cause, f"Set {_ON_FAILURE}=fail.")
    if facts.setting("include.schema.changes") == "false":
        cause = "With include.schema.changes=false, nothing shows that a partition or the table was dropped."
        yield facts.found("loss", "skipped-changes", cause, "Remove the setting.")


def _lobs(facts: TableFacts) -> Iterator[CheckFinding]:
    dropped = {name.lower() for name in facts.table.mask.drop} if facts.table.mask else set()
    lobs = (name for name, column in facts.declared.items() if column.declared in LOB_TYPES)
    names = [name for name in lobs if name.lower() not in dropped and (not facts.sent() or name in facts.sent())]
    if names and facts.setting(LOB_SETTING) != "true":
        yield facts.found(
            "loss" if facts.connectors or facts.setting(LOB_SETTING) else "warning",
            "lob",
            f"Unless {LOB_SETTING} is true, the connector does not send the changes of {listed(names)}.",
            f"Set it on the connector and under `debezium`. {_THEN_SNAPSHOT}",
        )


def _intervals(facts: TableFacts) -> Iterator[CheckFinding]:
    declared = [name for name, column in facts.declared.items() if column.declared == "interval"]
    names = [name for name, column in facts.sent().items() if column.declared == MICROSECONDS]
    names = names or [name for name in declared if any(isinstance(value, int) for value in facts.values(name))]
    if facts.connectors:  # whose settings are newer than any message
        names = [] if facts.setting(INTERVAL_MODE) == "string" else names or declared
    if names:
        cause = f"Unless {INTERVAL_MODE} is string, {listed(names)} arrives as microseconds, of 30.4375 days a month."
        yield facts.found("loss", "interval", cause, f"Set {INTERVAL_MODE}=string on the connector. {_THEN_SNAPSHOT}")


def _long_integers(facts: TableFacts) -> Iterator[CheckFinding]:
    longs = (name for name, column in facts.declared.items() if column.type.kind == "int64")
    if names := [name for name in longs if any(isinstance(value, float) for value in facts.values(name))]:
        cause = f"decimal.handling.mode=double rounds whole numbers past 15 digits, which {listed(names)} can hold."
        yield facts.found("loss", "double", cause, f"Remove the setting. {_THEN_SNAPSHOT}")


def _left_out(facts: TableFacts) -> Iterator[CheckFinding]:
    computed = facts.table.transform.add if facts.table.transform else {}
    if names := [name for name in facts.generated if name not in computed]:
        cause = f"Oracle logs no values of virtual columns, so the lake leaves out {listed(names)}."
        yield facts.found("warning", "generated", cause, "Compute them in the lake with `transform.add`.")
    unsupported = (name for name, own in facts.declared.items() if own.declared in ("json", "boolean", "long"))
    if facts.sent() and (names := [name for name in unsupported if name not in facts.sent()]):
        cause = f"The connector does not send {listed(names)}, since it does not know the type."
        yield facts.found("warning", "missing-column", cause, "Keep such values in a CLOB, VARCHAR2 or NUMBER(1).")


def _names_in_other_case(facts: TableFacts) -> Iterator[CheckFinding]:
    table = facts.table
    columns = {name for sample in facts.samples for schema in sample.schemas for name in schema.names}
    columns |= facts.declared.keys()
    known = {*columns, *table.renames.values()}
    for name in dict.fromkeys([*table.primary_key, *table.types, *table.renames, *table.backfill]):
        if name not in known and name.upper() in columns:
            cause = f"The config names the column {name!r}, which Oracle calls {name.upper()!r}."
            yield facts.found("failed", "column-name", cause, "Write it in upper case.")
