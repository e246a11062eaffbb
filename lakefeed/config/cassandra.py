"""Settings of a table whose source is Cassandra or ScyllaDB."""

from datetime import timedelta
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from lakefeed.config.targets import Consistency, Tls
from lakefeed.config.values import Duration, Names, Section

if TYPE_CHECKING:
    from lakefeed.config.model import Table

_CONNECTOR_MODES = {
    "cdc.output.format": ("legacy", "advanced"),
    "varint.handling.mode": ("long", "string", "precise"),
}


class Poll(Section):
    every: Duration = timedelta(minutes=5)
    columns: Names = []  # whose write times show a change; all, if none is named
    rate: int = Field(0, ge=0)  # rows a second; 0 is no limit


class CassandraSettings(Section):
    consistency: Consistency = "LOCAL_QUORUM"
    datacenter: str | None = None
    tls: Tls | None = None
    page_rows: int = Field(1000, ge=1, le=100_000)
    retry_for: Duration = timedelta(minutes=2)
    as_json: Names = []  # nested columns to publish as JSON text
    poll: Poll | None = None

    @field_validator("tls", "poll", mode="before")
    @classmethod
    def _switch(cls, value: object) -> object:
        return {"true": {}, "false": None}.get(str(value).lower(), value) if isinstance(value, str | bool) else value

    @field_validator("consistency", mode="before")
    @classmethod
    def _any_case(cls, level: object) -> object:
        return level.upper() if isinstance(level, str) else level


def is_wide_column(table: "Table") -> bool:
    return any(url.startswith("cassandra://") for url in table.source) or bool(table.ddl and table.ddl.suffix == ".cql")


def refuse_unsupported(table: "Table") -> None:
    """Raises ValueError for a setting that would be ignored, or give wrong rows, on a Cassandra table."""
    unsupported = {
        "`engine: spark`": table.engine == "spark",
        "`mode: history`": table.mode == "history",
        "`primary_key`": table.primary_key,
        "`types`": table.types,
        "`backfill`": table.backfill,
        "`mask`": table.mask,
        "a new name in `renames`": any(table.renames.values()),
        "more than one `source`": len(table.source) > 1,
        "a `source` in another database": any(not url.startswith("cassandra://") for url in table.source),
        "more than one topic": len(table.topics) > 1 or any(topic.startswith("^") for topic in table.topics),
    }
    if given := [name for name, value in unsupported.items() if value]:
        raise ValueError(f"a Cassandra or ScyllaDB table cannot have {' or '.join(given)}")
    if table.cassandra.poll and not table.source:
        raise ValueError("`cassandra.poll` needs a `source`")
    for key, modes in _CONNECTOR_MODES.items():
        if table.debezium.get(key, modes[0]).lower() not in modes:
            raise ValueError(f"{key} is one of {', '.join(modes)}")
    advanced = table.debezium.get("cdc.output.format", "").lower() == "advanced"
    if advanced and table.debezium.get("cdc.include.after", "").lower() != "full":
        raise ValueError(
            "the advanced format tells null from unchanged only with `cdc.include.after: full`; "
            "set that on the connector and under `debezium`"
        )
