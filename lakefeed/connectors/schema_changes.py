"""The part of a `Connector` that reads its schema-change topic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

from lakefeed.config import Table
from lakefeed.debezium.schema_changes import SchemaChange
from lakefeed.model.types import Column, Definition, Type
from lakefeed.transforms.mask import Mask


@dataclass(frozen=True)
class UnloggedChange:
    """A statement changed a table's rows, and no event says which."""

    statement: str  # its kind, such as DROP PARTITION
    only_removes: bool


class SchemaChangeReader(ABC):
    """Turns the records of a schema-change topic into `SchemaChange`s, and later says what a stored one means.

    Ingest calls `read` and `masked`, and stores the result in the lake. Planning calls the other methods on what was
    stored. Those never raise for a statement that they cannot parse; they answer that it did nothing.
    """

    dialect: ClassVar[str]  # of its connector. A shard that has such changes is known to be of this dialect.

    @abstractmethod
    def read(self, record: bytes) -> list[SchemaChange]:
        """One change for each table that a record's JSON affects.

        Each has a position that compares with those of the connector's events. Raises KeyError, TypeError,
        AttributeError or ValueError for a record that is not a schema change.
        """

    @abstractmethod
    def masked(self, change: SchemaChange, topic: str, tables: Iterable[Table]) -> SchemaChange:
        """The change without the defaults of the columns that `tables` mask, since a default is a value too."""

    @abstractmethod
    def columns(self, change: SchemaChange) -> dict[str, Column]:
        """The table's columns after the change, with their defaults. Those of unknown types are left out."""

    @abstractmethod
    def renamed_columns(self, change: SchemaChange) -> dict[str, str]:
        """From old name to new name."""

    @abstractmethod
    def dropped_columns(self, change: SchemaChange) -> set[str]:
        """The columns that the statement drops, even if it adds them again."""

    def definition(self, change: SchemaChange) -> Definition | None:
        """For `check`: the table after the change, or None if the statements must be followed to know it."""
        return None

    def unlogged_change(self, change: SchemaChange) -> UnloggedChange | None:
        """How an altering statement changed rows without any event, if it did."""
        return None

    def is_online_copy(self, name: str, table: str) -> bool:
        """Whether a migration tool keeps a table of this name equal to `table`, until it swaps the two."""
        return False

    def implicit_default(self, column: Column, published: Type) -> str | None:
        """What the rows get when a NOT NULL column without a default is added, as JSON text of the `published` type.

        It is "null" for a value that the lake publishes as null, and None if the value is not known.
        """
        return None


def masks_by_column(change: SchemaChange, topic: str, tables: Iterable[Table]) -> Callable[[str], list[Mask]]:
    """A function from a column's name to the masks that keep its default out of the lake."""
    tables = list(tables)
    readers = [Mask(table) for table in tables if table.reads(f"{topic}.{change.table}")]
    # A table that no topic is named after may be a routed shard, or the copy that an online migration swaps in.
    masks = readers or [Mask(table) for table in tables if table.mask]

    def masks_of(name: str) -> list[Mask]:
        hiding = [mask for mask in masks if mask.how(name)]
        return [] if len(hiding) < len(readers) else hiding  # Another table stores the column in the clear.

    return masks_of
