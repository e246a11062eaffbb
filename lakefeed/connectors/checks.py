"""The part of a `Connector` that tells `lakefeed check` how data can be lost before it reaches Kafka."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from lakefeed.connectors.facts import CheckFinding, TableFacts
from lakefeed.connectors.source import Source
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.model.types import Column

THEN_REPAIR = "Then correct the rows with `lakefeed verify --repair`, or with a new snapshot."


class PositionFields(NamedTuple):
    """The members of `source` that a flattened record needs for its place in the log."""

    all: tuple[str, ...]
    position: str  # the one that is the position
    failover: str  # the one without which a failover may not show


class ConnectorChecks:
    """The checks that apply to one connector only. By default there are none; setup/ has those that apply to all.

    For each table of a `source`, `check` calls `inspect_table` and runs the `value_probes`. Then it calls
    `table_findings`, which judges the facts and calls no database.
    """

    # By the connector's setting: the values with which it passes over changes.
    skipping_settings: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    table_level: ClassVar[str] = (
        "table"  # with which the names of its lists of tables start, as table.include.list does
    )
    position_fields: ClassVar[PositionFields | None] = None
    sends_truncates: ClassVar[bool] = True  # if `skipped.operations` lets it

    def server_findings(self, source: Source) -> Iterator[CheckFinding]:
        """Faults in the database server's own settings. It is called once for each server."""
        return iter(())

    def published_tables(self, source: Source, connector: RunningConnector) -> set[str] | None:
        """For `init`: the tables whose changes the database hands to the connector, or None if it hands over all."""
        return None

    def inspect_table(self, facts: TableFacts, source: Source) -> None:
        """Adds to `facts` what the database knows of a table beyond its definition."""

    def value_probes(self, column: Column, name_sql: str) -> Iterator[tuple[str, str]]:
        """For each kind of value that the connector cannot carry: a finding's code, and an SQL condition to find one.

        The columns in which a sample of the rows meets the condition end up in `TableFacts.held`, under that code.
        """
        return iter(())

    def table_findings(self, facts: TableFacts) -> Iterator[CheckFinding]:
        return iter(())


def is_epoch(value: object) -> bool:
    """Whether a message's value is 1970-01-01, which Debezium sends for times that it cannot express."""
    return value == 0 or str(value).startswith(("1970-01-01T00:00:00Z", "1970-01-01Z"))
