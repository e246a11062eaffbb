"""The ways in which SQL Server's connector loses or changes data, for `lakefeed check`."""

from collections.abc import Iterator

from lakefeed.connectors.checks import ConnectorChecks, PositionFields
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.model.types import Column

_THEN_SNAPSHOT = "Then have the connector take a new snapshot of the table."
_FINEST_DIGITS = 7


class SqlServerChecks(ConnectorChecks):
    position_fields = PositionFields(  # An LSN goes on through a failover.
        all=("db", "commit_lsn", "change_lsn", "event_serial_no"), position="commit_lsn", failover="commit_lsn"
    )

    def table_findings(self, facts: TableFacts) -> Iterator[CheckFinding]:
        yield from _settings(facts)
        yield from _far_years(facts)
        yield from _seventh_digit(facts)
        yield from _columns_not_sent(facts)


def _settings(facts: TableFacts) -> Iterator[CheckFinding]:
    if facts.setting("snapshot.isolation.mode") == "read_uncommitted":
        cause = "With snapshot.isolation.mode=read_uncommitted, a snapshot may send rows that are then rolled back."
        yield facts.found("loss", "dirty-snapshot", cause, f"Set it to snapshot, or remove it. {_THEN_SNAPSHOT}")
    if facts.setting("snapshot.mode") == "initial_only":
        cause = "With snapshot.mode=initial_only, the connector sends no changes."
        yield facts.found("loss", "skipped-changes", cause, "Set snapshot.mode=initial.")
    if facts.samples and not (facts.is_announced or facts.table.ddl):
        cause = "Nothing declares its columns. A computed column is null in new rows, and an update stops the table."
        fix = "Leave include.schema.changes on and keep that topic's records, or give the table `ddl`."
        yield facts.found("warning", "generated", cause, fix)


def _far_years(facts: TableFacts) -> Iterator[CheckFinding]:
    names = [name for name, column in facts.sent().items() if (column.type.kind, column.wire) == ("datetime", "nanos")]
    mode = facts.setting("time.precision.mode") or "adaptive"
    if not facts.sent() and mode.startswith(("adaptive", "nano")):
        declared = (column for column in facts.declared.values() if column.type.kind == "datetime")
        names = [column.name for column in declared if mode == "nanoseconds" or column.digits == _FINEST_DIGITS]
    if names:
        yield facts.found(
            "warning",
            "far-year",
            f"Nanoseconds hold only the years 1677 to 2262. For others in {listed(names)}, such as 0001 and 9999, "
            "Debezium 3.6 sends null, or fails if the column is NOT NULL.",
            f"Set time.precision.mode=isostring on the connector. {_THEN_SNAPSHOT}",
        )


def _seventh_digit(facts: TableFacts) -> Iterator[CheckFinding]:
    def is_sent_whole(column: Column) -> bool:
        is_cut = facts.setting("time.precision.mode") in ("connect", "microseconds")
        return column.digits == _FINEST_DIGITS and (column.type.kind == "instant" or not is_cut)

    names = [name for name, column in facts.declared.items() if is_sent_whole(column)]
    names = names or [name for name, column in facts.sent().items() if column.wire == "nanos"]
    if not facts.table.truncate_nanoseconds and (names := [name for name in names if name not in facts.table.types]):
        yield facts.found(
            "warning",
            "nanoseconds",
            f"The lake holds microseconds, so a value with a seventh digit in {listed(names)} will stop the table.",
            f"Set `truncate_nanoseconds: true`, or keep the digit with `types: {{{names[0]}: text}}`.",
        )


def _columns_not_sent(facts: TableFacts) -> Iterator[CheckFinding]:
    if names := [name for name, column in facts.declared.items() if column.declared == "sql_variant"]:
        cause = f"Debezium leaves sql_variant columns out of its messages: {listed(names)}."
        fix = "Store the values in a column of another type, or name the columns in column.exclude.list."
        yield facts.found("warning", "missing-column", cause, fix)
    if facts.generated:
        cause = f"SQL Server does not capture computed columns, so the lake leaves out {listed(list(facts.generated))}."
        yield facts.found("warning", "generated", cause, "`transform.add` can compute them.")
