"""Settings of a table whose source is Cassandra or ScyllaDB."""

from datetime import timedelta

from pydantic import Field, field_validator

from lakefeed.config.targets import Consistency, Tls
from lakefeed.config.values import Duration, Names, Section, section_or_switch

CASSANDRA_SCHEME = "cassandra"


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

    _switches = field_validator("tls", "poll", mode="before")(section_or_switch)
