"""What `verify` finds, whether it compares the lake with a source or a replication target with the lake."""

from typing import Any, Literal

from msgspec import Struct, structs

from lakefeed.errors import LakefeedError, NotReady

DifferenceKind = Literal["missing", "extra", "changed"]
VerifyState = Literal["failed", "different", "waiting", "repaired", "partial", "equal"]


class Difference(Struct):
    """One row that differs. It is `missing` if the copy lacks it, and `extra` if only the copy has it."""

    kind: DifferenceKind
    key: dict[str, str | None] | str  # as text by column; for a target, one text in the target's own notation
    columns: list[str] = []  # those that differ in a changed row
    shard: str | None = None  # only if the table has several

    @property
    def key_text(self) -> str:
        if isinstance(self.key, str):
            return self.key
        return ", ".join(f"{name}={value}" for name, value in self.key.items())


class VerifyReport(Struct):
    """The comparison of one copy of a table with its original: the lake with the source, or a target with the lake.

    After a repair of the lake, `missing`, `extra` and `changed` include the rows that were repaired. A repaired target
    is compared a second time, so there they count only what still differs.
    """

    table: str
    target: str | None = None  # the label of the replication target, if that is the copy
    rows: int = 0  # in the lake
    resumed_rows: int = 0  # those of them that an earlier run compared
    rows_read: int = 0  # whole rows that were read out of a relational source
    missing: int = 0
    extra: int = 0
    changed: int = 0
    repaired: int = 0
    busy: int = 0  # rows that could not be compared, because they kept changing or expired meanwhile
    pending: int = 0  # rows that differ, but whose latest changes may not be ingested yet
    uncompared: int = 0  # rows that only one side is meant to have, such as those that a retired shard has kept
    left_alone: int = 0  # differences that a target's options leave to another writer
    missing_columns: list[str] = []  # the source has them and the lake does not
    left_out: dict[str, str] = {}  # the columns that were not compared, each with the reason
    differences: list[Difference] = []  # up to a limit; the counts are complete
    notes: list[str] = []
    errors: list[LakefeedError] = []

    @property
    def found(self) -> int:
        return self.missing + self.extra + self.changed

    @property
    def unrepaired(self) -> int:
        """The rows that still differ."""
        return self.found if self.target else self.found - self.repaired

    @property
    def state(self) -> VerifyState:
        if not all(isinstance(error, NotReady) for error in self.errors):
            return "failed"
        if self.unrepaired > 0 or self.missing_columns:
            return "different"
        if self.errors:
            return "waiting"
        if self.repaired:
            return "repaired"
        return "partial" if self.uncompared else "equal"

    def note(self, text: str) -> None:
        """Adds a remark for the reader, once however many shards make it."""
        if text not in self.notes:
            self.notes.append(text)

    def fail(self, error: LakefeedError) -> None:
        """Adds an error, once however many shards meet it."""
        if str(error) not in map(str, self.errors):
            self.errors.append(error)

    def document(self) -> dict[str, Any]:
        """The report as `verify --json` or `verify --target --json` prints it."""
        return self._target_document() if self.target else self._source_document()

    def _source_document(self) -> dict[str, Any]:
        fields = structs.asdict(self)
        del fields["target"], fields["left_alone"]
        errors = [{"cause": error.cause, "fix": error.fix} for error in self.errors]
        return {"table": self.table, "state": self.state} | fields | {"errors": errors}

    def _target_document(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "target": self.target,
            "rows": self.rows,
            "missing": self.missing,
            "extra": self.extra,
            "changed": self.changed,
            "left_alone": self.left_alone,
            "changing": self.busy,
            "repaired": self.repaired,
            "examples": [{"kind": row.kind, "key": row.key, "columns": row.columns} for row in self.differences],
            "error": str(self.errors[0]) if self.errors else None,
        }
