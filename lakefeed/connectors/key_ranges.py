"""Ranges of a table's key, and the SQL conditions that select them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

from lakefeed.model.types import FIRST_MOMENT, LAST_MOMENT, Column

# The plain texts of a row's key columns.
Key = tuple[str | None, ...]
# The ends of time also stand for every value beyond them, so an index cannot look them up.
_ENDS_OF_TIME = {FIRST_MOMENT[:10], LAST_MOMENT[:10], f"{FIRST_MOMENT}.000000", LAST_MOMENT}


class KeyRange(Struct, frozen=True):
    """The rows whose `columns` sort above `after` and not above `upto`, by the database's own rules."""

    columns: tuple[str, ...] = ()
    after: Key | None = None
    upto: Key | None = None


class Expressions(ABC):
    """How one dialect writes a table's values in SQL."""

    compares_rows: ClassVar[bool]  # whether an index serves (a, b) > (1, 2)

    @abstractmethod
    def quote(self, name: str) -> str: ...

    @abstractmethod
    def string(self, text: str) -> str: ...

    @abstractmethod
    def text(self, column: Column) -> str:
        """The column's value as plain text, equal to what the stream gives."""

    @abstractmethod
    def literal(self, column: Column, text: str) -> str:
        """The value of an ordered column that has this plain text."""

    @abstractmethod
    def ordered(self, column: Column) -> bool:
        """Whether the column compares with a `literal` as it sorts, so that its index serves ranges."""

    @abstractmethod
    def bytewise(self, text_sql: str) -> str: ...

    def seekable(self, column: Column) -> bool:
        # A comparison with NULL would leave the row out of every range.
        return self.ordered(column) and not column.nullable

    def within(self, columns: Sequence[Column], after: Key | None, upto: Key | None) -> str:
        terms = []
        # Columns on which both ends agree become equalities, or the index would be read to the end of that group.
        while after and upto and len(columns) > 1 and after[0] == upto[0]:
            terms.append(" = ".join(self._sides(columns[0], after[0])))
            columns, after, upto = columns[1:], after[1:], upto[1:]
        if after:
            terms.append(self.compare(columns, ">", after))
        if upto:
            terms.append(self.compare(columns, "<=", upto))
        return " AND ".join(terms) or "TRUE"

    def compare(self, columns: Sequence[Column], operator: str, key: Key) -> str:
        sides = [self._sides(column, text) for column, text in zip(columns, key, strict=True)]
        if self.compares_rows:
            return f" {operator} ".join(f"({', '.join(side)})" for side in zip(*sides, strict=True))
        condition = f" {operator} ".join(sides[-1])
        for left, right in reversed(sides[:-1]):
            condition = f"({left} {operator[0]} {right} OR {left} = {right} AND {condition})"
        return condition

    def among(self, columns: Sequence[Column], keys: Sequence[Key]) -> str:
        groups: dict[tuple[str, ...], list[str]] = {}
        for key in keys:
            left, right = zip(*(self._sides(c, text, True) for c, text in zip(columns, key, strict=True)), strict=True)
            groups.setdefault(left, []).append(", ".join(right))
        return " OR ".join(f"({', '.join(left)}) IN (({'), ('.join(rows)}))" for left, rows in groups.items())

    def _sides(self, column: Column, text: str | None, nulls_apart: bool = False) -> tuple[str, str]:
        """What to compare in order to compare a column with a value. Where the column itself will not do, its text."""
        clamped = text in _ENDS_OF_TIME and column.type.kind in ("date", "datetime", "instant")
        if text is not None and not clamped and (self.ordered if nulls_apart else self.seekable)(column):
            return self.quote(column.name), self.literal(column, text)
        return self.bytewise(f"COALESCE({self.text(column)}, '')"), self.bytewise(self.string(text or ""))
