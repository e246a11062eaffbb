"""What `lakefeed check` has learned of a table, and the findings that it reports."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from lakefeed.config import Table
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.debezium.decoding.shapes import Origin
from lakefeed.debezium.formats.encodings.base import Doubts
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.errors import LakefeedError
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.model.types import Column

# "failed" keeps lakefeed from working. "loss" is data that is being lost or changed, and "warning" data that may be.
Level = Literal["failed", "loss", "warning", "ok"]


@dataclass(frozen=True)
class CheckFinding:
    level: Level
    code: str
    subject: str  # a table, a connector or a part of the config
    cause: str
    fix: str = ""


@dataclass
class TopicSample:
    """What the latest records of one topic show."""

    topic: str
    records: int = 0
    id_kind: str = ""  # an `IdKind`, if the values have a registered schema
    encoding: str = ""  # of those values, as `PayloadReader.name`
    default_stops: bool = False  # ingest takes their converter for one that sends DEFAULT in place of NULL
    doubts: Doubts = field(default_factory=Doubts)
    origins: list[Origin] = field(default_factory=list)
    schemas: list[Schema] = field(default_factory=list)  # of whole rows, the latest last
    rows: list[dict[str, Any]] = field(default_factory=list)  # as created or updated, under the latest schema
    message_key: tuple[str, ...] = ()
    has_positions: bool = False
    source_fields: frozenset[str] = frozenset()  # the members of `source` that the latest record has or stands for
    has_changes: bool = False  # and not only rows of a snapshot
    has_updates: bool = False  # or deletes; looked for only where rows have no key
    connect_times: bool = False  # Kafka Connect's own types for times, which end at milliseconds
    unusable: Counter[str] = field(default_factory=Counter)  # the records that would be dead letters, by reason
    error: LakefeedError | None = None


@dataclass
class TableFacts:
    """What the messages, Kafka Connect, `ddl` and `source` say of a table. What none of them says is empty or None."""

    table: Table
    samples: list[TopicSample]
    connectors: list[RunningConnector]
    dialect: str | None = None
    declared: dict[str, Column] = field(default_factory=dict)  # as the database has them
    declared_key: tuple[str, ...] = ()
    is_announced: bool = False  # the schema-change topic lists its columns
    generated: tuple[str, ...] = ()  # the generated columns, if the connector does not stream them
    sources: list[str] = field(default_factory=list)  # the tables that `source` names
    trees: list[PartitionTree] | None = None  # the partitioned tables in its database
    cascades: list[str] = field(default_factory=list)  # the actions of its foreign keys, such as ON DELETE CASCADE
    replica_identity_full: bool | None = None  # whether the log holds the whole old row
    # By the code of a finding: the columns in which the source was seen to hold values that Debezium cannot carry.
    held: dict[str, list[str]] = field(default_factory=dict)

    def setting(self, name: str) -> str | None:
        """A setting of the connector in lower case: from Kafka Connect, or else as the config states it."""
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
        """The declared column that has this name in the messages."""
        return self.declared.get(unescape(name, self.table.debezium))

    def values(self, name: str) -> list[object]:
        """A column's values in the sampled rows."""
        return [row[name] for sample in self.samples for row in sample.rows if name in row]

    def found(self, level: Level, code: str, cause: str, fix: str) -> CheckFinding:
        return CheckFinding(level, code, self.table.name, cause, fix)


def listed(names: list[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
