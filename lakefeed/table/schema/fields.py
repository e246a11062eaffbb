"""A column as the table publishes it."""

from dataclasses import dataclass, field

from lakefeed.connectors.catalog import UnsentChange
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column, Type

OpenChanges = list[tuple[UnsentChange, list[str]]]  # each with the shards that it has left in doubt


@dataclass
class UnknownValues:
    """Rows whose value of a column is not known. The table stops if one of them is current."""

    through: dict[str, bytes]  # by shard, the order of the last of them
    error: TableStopped
    even_merged: bool = False  # the value that a merge gave them is in doubt too


@dataclass
class Field:
    name: str
    source_name: str  # the database's name for it now
    type: Type
    nullable: bool
    default: Column | None = None  # holds the value of rows from before it was added
    # For a column that was dropped and added again: by shard, the last order at which the table lacked it.
    readded_at: dict[str, bytes] = field(default_factory=dict)
    unknown: UnknownValues | None = None  # in place of `default`
    # By shard, the last row that takes `backfill`. It rises while a shard lacks the column, which is no reason for
    # `replicate` to compare every row again, so it is not in the repr.
    backfilled: dict[str, bytes] = field(default_factory=dict, repr=False)
    number: tuple[int, int] | None = field(default=None, repr=False)  # as `Column.number`
    old_labels: OpenChanges = field(default_factory=list, repr=False)  # of an enum; no current row may hold one

    @property
    def backfill(self) -> str:
        """The setting's value as JSON, or "" without one. It is read from `default`, which a mask has hashed."""
        if not self.backfilled:
            return ""
        return self.default.default if self.default and self.default.default else "null"
