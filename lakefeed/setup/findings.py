"""What `check` reports, and what it knows of a table."""

from dataclasses import dataclass, field
from typing import Literal

from lakefeed.config import Table
from lakefeed.connectors.postgres.partitions import PartitionTree
from lakefeed.debezium.schemas import unescape
from lakefeed.kafka.connect import RunningConnector
from lakefeed.model.types import Column
from lakefeed.setup.sampling import TopicSample

Level = Literal["failed", "loss", "warning", "ok"]
DATES = ("date", "datetime", "instant")


@dataclass(frozen=True)
class CheckFinding:
    level: Level
    code: str
    subject: str  # a table, a connector or a part of the config
    cause: str
    fix: str = ""


@dataclass
class TableFacts:
    """All that could be learned of a table. What no source of facts tells is empty or None."""

    table: Table
    samples: list[TopicSample]
    connectors: list[RunningConnector]
    dialect: str | None = None
    declared: dict[str, Column] = field(default_factory=dict)  # as the database has them
    declared_key: tuple[str, ...] = ()
    generated: tuple[str, ...] = ()  # PostgreSQL's generated columns
    sources: list[str] = field(default_factory=list)  # the tables that `source` names
    trees: list[PartitionTree] | None = None  # the partitioned tables in its database
    cascades: list[str] = field(default_factory=list)
    replica_identity_full: bool | None = None
    has_schema_topic: bool = False
    # Values that Debezium cannot carry and that the source was seen to hold: code of the finding, and columns.
    held: dict[str, list[str]] = field(default_factory=dict)

    def setting(self, name: str) -> str | None:
        """From Kafka Connect, or else as the config states it."""
        value = (self.connectors[0].settings if self.connectors else {}).get(name, self.table.debezium.get(name))
        return None if value is None else value.strip().lower()

    def sent(self) -> dict[str, Column]:
        """The columns of the latest messages' schemas, by their names in the messages."""
        return {column.name: column for s in self.samples for schema in s.schemas[-1:] for column in schema.columns}

    def captured(self) -> list[str]:
        """The tables that the messages came from, as database.table or schema.table."""
        names = (origin.name for sample in self.samples for origin in sample.origins if origin.name)
        return list(dict.fromkeys(".".join(name.split(".")[-2:]) for name in names))

    def in_database(self, name: str) -> Column | None:
        return self.declared.get(unescape(name, self.table.debezium))

    def values(self, name: str) -> list[object]:
        return [row[name] for sample in self.samples for row in sample.rows if name in row]

    def found(self, level: Level, code: str, cause: str, fix: str) -> CheckFinding:
        return CheckFinding(level, code, self.table.name, cause, fix)


def listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
