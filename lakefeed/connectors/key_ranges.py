"""Ranges of a table's key, and the SQL conditions that select them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

from lakefeed.connectors.digest import DigestSql
from lakefeed.model.types import DATE_KINDS, FIRST_MOMENT, LAST_MOMENT, Column

# The plain texts of a row's key columns.
Key = tuple[str | None, ...]
# The ends of time also stand for every value beyond them, so an index cannot look them up.
_ENDS_OF_TIME = {FIRST_MOMENT[:10], LAST_MOMENT[:10], f"{FIRST_MOMENT}.000000", LAST_MOMENT}


class KeyRange(Struct, frozen=True):
    """The rows whose `columns` sort above `after` and not above `upto`, by the database's own rules.

    A source that is not a `SqlSource` may give the row at a boundary to the upper of the two ranges instead.
    """

    columns: tuple[str, ...] = ()
    after: Key | None = None
    upto: Key | None = None


class Spelling:
    """How the lake's values are written for a comparison with one database's. By default, as their plain text."""

    def lake_text(self, column: Column, value: str) -> str | None:
        """DuckDB's SQL for a lake value as `piece` spells it in the database, or None if that is its plain text."""
        return None

    def lake_comparable(self, column: Column, value: str) -> str | None:
        """DuckDB's SQL that is equal for two spellings of one value, or None if their digests can be compared."""
        return None


class Expressions(Spelling, ABC):
    """How one database writes a table's values in SQL. Names and values always reach the SQL quoted."""

    compares_rows: ClassVar[bool]  # whether an index serves (a, b) > (1, 2)
    digest_sql: ClassVar[DigestSql]

    @abstractmethod
    def quote(self, name: str) -> str:
        """An identifier."""

    @abstractmethod
    def string(self, text: str) -> str:
        """A text literal."""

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
    def bytewise(self, text_sql: str) -> str:
        """A text that compares byte by byte, whatever its collation."""

    @abstractmethod
    def piece(self, column: Column) -> str:
        """The column's part of the text from which a row's digest is made; see `digest.piece`."""

    def may_lack_text(self, column: Column) -> bool:
        """Whether `text` can be null for a value that is not, as for a zero date."""
        return False

    def has_months(self, column: Column) -> str:
        """The condition that an interval has months or years. Needed only if intervals can be sent as microseconds."""
        raise NotImplementedError

    def seekable(self, column: Column) -> bool:
        """Whether the column can bound a range. A comparison with NULL would leave the row out of every range."""
        return self.ordered(column) and not column.nullable

    def within(self, columns: Sequence[Column], after: Key | None, upto: Key | None) -> str:
        """The condition for the keys above `after` and not above `upto`."""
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
        """The condition that the columns, taken in order, are `>` or `<=` a key."""
        sides = [self._sides(column, text) for column, text in zip(columns, key, strict=True)]
        if self.compares_rows:
            return f" {operator} ".join(f"({', '.join(side)})" for side in zip(*sides, strict=True))
        condition = f" {operator} ".join(sides[-1])
        for left, right in reversed(sides[:-1]):
            condition = f"({left} {operator[0]} {right} OR {left} = {right} AND {condition})"
        return condition

    def among(self, columns: Sequence[Column], keys: Sequence[Key]) -> str:
        """The condition that the columns have one of the keys."""
        groups: dict[tuple[str, ...], list[str]] = {}
        for key in keys:
            sides = (self._sides(column, text, for_equality=True) for column, text in zip(columns, key, strict=True))
            left, right = zip(*sides, strict=True)
            groups.setdefault(left, []).append(", ".join(right))
        return " OR ".join(f"({', '.join(left)}) IN (({'), ('.join(rows)}))" for left, rows in groups.items())

    def _sides(self, column: Column, text: str | None, for_equality: bool = False) -> tuple[str, str]:
        """The two sides of a comparison of a column with a value: the column itself if that works, or else its text."""
        is_end_of_time = text in _ENDS_OF_TIME and column.type.kind in DATE_KINDS
        is_usable = self.ordered(column) if for_equality else self.seekable(column)
        if text is not None and is_usable and not is_end_of_time:
            return self.quote(column.name), self.literal(column, text)
        return self.bytewise(f"COALESCE({self.text(column)}, '')"), self.bytewise(self.string(text or ""))
