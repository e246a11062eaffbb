"""What a comparison is asked to do, and what it finds."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, structs

from lakefeed.errors import LakefeedError, NotReady

# Called with a label, the rows done and the rows expected.
Progress = Callable[[str, int, int], None]
Kind = Literal["missing", "extra", "changed"]


class VerifyOptions(Struct, frozen=True):
    repair: bool = False
    rate: int = 100_000  # rows a second; 0 for no limit
    chunk_rows: int = 50_000
    wait: float = 720  # seconds for ingestion to pass a suspect
    settle: float = 30  # seconds of silence after which the connector counts as caught up
    limit: int = 1000  # differences to list for each table
    restart: bool = False
    write_times: bool = False  # of a Cassandra table's cells, and their TTLs


class Difference(Struct):
    """`missing` is a row that the lake lacks, `extra` one that only the lake has."""

    kind: Kind
    key: dict[str, str | None]
    columns: list[str] = []  # of a changed row
    shard: str | None = None


class VerifyReport(Struct):
    table: str
    rows: int = 0  # of the lake
    resumed_rows: int = 0  # those that an earlier run compared
    missing: int = 0
    extra: int = 0
    changed: int = 0
    repaired: int = 0
    busy: int = 0  # changed again each time that they were checked
    pending: int = 0  # differ, but ingestion has not passed them
    uncompared: int = 0  # rows that only one side is meant to have, such as those that a retired shard has kept
    missing_columns: list[str] = []
    left_out: dict[str, str] = {}  # the columns that were not compared, each with the reason
    differences: list[Difference] = []
    notes: list[str] = []
    errors: list[LakefeedError] = []

    @property
    def found(self) -> int:
        return self.missing + self.extra + self.changed

    @property
    def state(self) -> Literal["failed", "different", "waiting", "repaired", "partial", "equal"]:
        if not all(isinstance(error, NotReady) for error in self.errors):
            return "failed"
        if self.found > self.repaired or self.missing_columns:
            return "different"
        return "waiting" if self.errors else "repaired" if self.found else "partial" if self.uncompared else "equal"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def fail(self, error: LakefeedError) -> None:
        if str(error) not in map(str, self.errors):
            self.errors.append(error)

    def document(self) -> dict[str, Any]:
        errors = [{"cause": error.cause, "fix": error.fix} for error in self.errors]
        return {"table": self.table, "state": self.state} | structs.asdict(self) | {"errors": errors}
