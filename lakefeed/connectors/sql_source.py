"""The `Source` of a database that is read with SQL, and so can also compute checksums and counts of ranges."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import ClassVar, Self

import pyarrow as pa
from msgspec import structs

from lakefeed.config.model import Table
from lakefeed.connectors.address import Address
from lakefeed.connectors.ddl.sqltext import STANDARD_TOKENS
from lakefeed.connectors.digest import row_digest
from lakefeed.connectors.key_ranges import Expressions, Key, KeyRange, Spelling
from lakefeed.connectors.plain import typed_batch
from lakefeed.connectors.row_filters import Publication, snapshot_filter, transform_conditions
from lakefeed.connectors.source import CHECKSUM_MODULUS, DIGEST, Source, is_sent
from lakefeed.errors import NotReady
from lakefeed.model.types import Column, Definition

Row = tuple[str | None, ...]


class SqlSource(Source):
    """A subclass supplies the abstract methods and an `Expressions`, from which the other methods are built."""

    token_pattern: ClassVar[re.Pattern[str]] = STANDARD_TOKENS  # of its SQL
    sql: Expressions

    def __init__(self, address: Address, table: Table, index: int | None = None) -> None:
        super().__init__(address, table, index)
        self._publication = Publication()

    @abstractmethod
    def query(self, sql: str) -> list[Row]:
        """A statement's rows, as the texts that the server sent."""

    @abstractmethod
    def sort(self, column: Column, texts: Sequence[str]) -> list[int]:
        """The indexes of `texts` in the order of the column's collation."""

    @abstractmethod
    def _describe(self) -> Definition:
        """All the table's columns, or none if there is no such table. The key comes from `_key_among`."""

    @abstractmethod
    def _texts(self, columns: Sequence[Column], extra: Sequence[str], rest: str) -> Iterator[list[pa.Array]]:
        """Batches of the columns as `typed_batch` takes them, followed by the `extra` integers."""

    @property
    def quoted_name(self) -> str:
        """The table's schema and name, as SQL."""
        return f"{self.sql.quote(self.address.schema)}.{self.sql.quote(self.address.table)}"

    @property
    def _from(self) -> str:
        """What follows FROM in a read of this table's own rows."""
        return self.quoted_name

    def _read_publication(self) -> Publication:
        return Publication()

    def copy(self) -> Self:
        other = super().copy()
        other.sql, other._publication = self.sql, self._publication
        return other

    @property
    def spelling(self) -> Spelling:
        return self.sql

    def _read_definition(self) -> Definition:
        whole = self._describe()
        if not whole.columns:
            raise self.no_such_table()
        self._publication = self._read_publication()
        keyed = {*whole.key, *self.table.primary_key}
        sent = tuple(
            column
            for column in whole.columns
            if column.name in keyed
            or (is_sent(self.table, self.name, column.name) and column.name not in self._publication.left_out)
        )
        added = tuple(pair for pair in whole.added_values if any(pair[0] == column.name for column in sent))
        self.withheld = tuple(column.name for column in whole.columns if column not in sent)
        return structs.replace(whole, columns=sent, added_values=added)

    def seek_key(self) -> tuple[str, ...]:
        return tuple(column.name for column in takewhile(self.sql.seekable, self.columns(self.definition().key)))

    def boundary(self, span: KeyRange, rows: int) -> Key | None:
        columns = self.columns(span.columns)
        if not columns:
            return None
        texts, names = [self.sql.text(c) for c in columns], ", ".join(self.sql.quote(c.name) for c in columns)
        # A zero date has no text, so it cannot mark a place.
        dated = "".join(f" AND {self.sql.text(c)} IS NOT NULL" for c in columns if self.sql.may_lack_text(c))
        row = f"SELECT {names} {self._where(span)}{dated} ORDER BY {names} LIMIT 1 OFFSET {rows - 1}"
        return next(iter(self.query(f"SELECT {', '.join(texts)} FROM ({row}) AS boundary")), None)

    def read(
        self,
        span: KeyRange | None = None,
        condition: str = "TRUE",
        digest: Sequence[Column] = (),
        *,
        as_snapshot: bool = True,
    ) -> Iterator[pa.RecordBatch]:
        """Only those that meet `condition`, with the `DIGEST` of some columns if asked."""
        rest = f"{self._where(span or KeyRange(), as_snapshot)} AND ({condition})"
        return self._read(self.definition().columns, digest, rest)

    def look_up(
        self, key: Sequence[str], keys: Sequence[Key], digest: Sequence[Column] = ()
    ) -> Iterator[pa.RecordBatch]:
        """With the `DIGEST` of some columns if asked."""
        rest = f"{self._rows(as_snapshot=False)} AND ({self.sql.among(self.columns(key), keys)})"
        return self._read(self.definition().columns, digest, rest)

    def digests(self, span: KeyRange, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
        """Each row's key and `DIGEST`."""
        return self._read(self.columns(span.columns), columns, self._where(span))

    def checksums(self, span: KeyRange, cuts: Sequence[Key], columns: Sequence[Column]) -> list[int]:
        """The sums of the digests, modulo 2^48, in the parts of a range. Each cut is the last key of a part."""
        key = self.columns(span.columns)

        def part(first: int, last: int) -> str:
            if first == last:
                return str(first)
            middle = (first + last) // 2
            lower = self.sql.compare(key, "<=", cuts[middle])
            return f"CASE WHEN {lower} THEN {part(first, middle)} ELSE {part(middle + 1, last)} END"

        total = f"MOD(SUM({self._digest(columns)}), {CHECKSUM_MODULUS})"
        rows = self.query(f"SELECT {part(0, len(cuts))} AS p, {total} AS s {self._where(span)} GROUP BY 1")
        found = {row[0]: row[1] for row in rows}
        return [int(found.get(str(index)) or 0) for index in range(len(cuts) + 1)]

    def holds_more(self, span: KeyRange, rows: int) -> bool:
        return bool(self.query(f"SELECT 1 {self._where(span)} LIMIT 1 OFFSET {rows}"))

    def count(self, most: int) -> int:
        [(rows,)] = self.query(f"SELECT COUNT(*) FROM (SELECT 1 FROM {self.quoted_name} LIMIT {most:d}) AS some_rows")
        return int(rows or 0)

    def holds_any(self, span: KeyRange, condition: str) -> bool:
        return bool(self.query(f"SELECT 1 {self._where(span)} AND ({condition}) LIMIT 1"))

    def repeats(self, names: Sequence[str], rows: int) -> bool:
        """Whether two of the table's first `rows` rows have exactly the same values in these columns."""
        values = (self.sql.bytewise(self.sql.text(column)) for column in self.columns(names))
        first = f"SELECT {', '.join(f'{value} AS k{at}' for at, value in enumerate(values))} {self._rows()}"
        key = ", ".join(f"k{at}" for at in range(len(names)))
        return bool(self.query(f"SELECT 1 FROM ({first} LIMIT {rows:d}) t GROUP BY {key} HAVING COUNT(*) > 1 LIMIT 1"))

    def key_bounds(self, column: str) -> tuple[int, int] | None:
        """The least and the greatest value of an integer column, or None if the table is empty."""
        name = self.sql.quote(column)
        [(least, greatest)] = self.query(f"SELECT MIN({name}), MAX({name}) {self._rows()}")
        return None if least is None or greatest is None else (int(least), int(greatest))

    def counts(self, column: str, start: int, stop: int, width: int) -> dict[int, int]:
        """The rows with `start <= column < stop`, counted in steps of `width`, by the start of each step with any."""
        name = self.sql.quote(column)
        offset = f"(CAST({name} AS DECIMAL(21)) - ({start:d}))"
        rows = self.query(
            f"SELECT {offset} - MOD({offset}, {width:d}), COUNT(*) {self._rows()} "
            f"AND {name} >= {start:d} AND {name} < {stop:d} GROUP BY 1"
        )
        return {start + int(step or 0): int(count or 0) for step, count in rows}

    def _read(self, columns: Sequence[Column], digest: Sequence[Column], rest: str) -> Iterator[pa.RecordBatch]:
        extra = [self._digest(digest)] if digest else []
        for texts in self._texts(columns, extra, rest):
            yield typed_batch([*columns, *[DIGEST] * len(extra)], texts)

    def _key_among(self, indexes: Iterable[Sequence[str]], columns: Sequence[Column]) -> tuple[str, ...]:
        """Notes the unique indexes, and returns the first. One with a nullable column lets rows repeat."""
        required = {column.name for column in columns if not column.nullable}
        self._unique_keys = [tuple(index) for index in indexes if required.issuperset(index)]
        return next(iter(self._unique_keys), ())

    def _rows(self, as_snapshot: bool = True) -> str:
        """The FROM and WHERE for the rows that the connector sends."""
        names = [column.name for column in self.definition().columns]
        if self._publication.doubt:
            raise self._publication.doubt
        conditions, alias = [*transform_conditions(self.table), self._publication.condition], ""
        if as_snapshot and (chosen := snapshot_filter(self.table, self.name, names, self.token_pattern)):
            conditions, alias = [*conditions, chosen.condition], chosen.alias
        return f"FROM {self._from} {alias} WHERE {' AND '.join(f'({own})' for own in conditions if own) or 'TRUE'}"

    def _where(self, span: KeyRange, as_snapshot: bool = True) -> str:
        return f"{self._rows(as_snapshot)} AND {self.sql.within(self.columns(span.columns), span.after, span.upto)}"

    def _digest(self, columns: Sequence[Column]) -> str:
        return row_digest(self.sql.digest_sql, [self.sql.piece(column) for column in columns])

    def _never_quiet(self, timeout: float, fix: str) -> NotReady:
        return NotReady(
            f"The rows of {self.name} have no key, so they must be read in an instant without writes, and "
            f"{self.address.server} had none in {timeout:g} s.",
            fix,
        )


def as_sql(source: Source) -> SqlSource:
    """For code that only SQL databases reach."""
    assert isinstance(source, SqlSource)
    return source
