"""What a snapshot or a poll did to one table."""

from typing import Any

from msgspec import Struct, structs

from lakefeed.errors import LakefeedError


class SnapshotReport(Struct):
    table: str
    rows: int = 0  # of the shards that were loaded
    resumed_rows: int = 0  # those of them that an earlier run had read
    shards: int = 0  # how many were to be loaded
    loaded_shards: int = 0
    emptied_shards: list[str] = []  # their tables are gone from the source
    notes: list[str] = []
    errors: list[LakefeedError] = []


class PollReport(Struct):
    table: str
    started_ms: int
    rows: int = 0  # in the source
    changed: int = 0
    deleted: int = 0
    unusable: int = 0  # rows that hold a key or a value that the lake cannot
    errors: list[LakefeedError] = []

    def document(self) -> dict[str, Any]:
        """The report as `poll --json` prints it."""
        fields = structs.asdict(self)
        del fields["errors"]
        return fields
