"""One table of a relational database, read through one read-only connection."""

import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import ClassVar, Self

import pyarrow as pa
from msgspec import Struct, structs

from lakefeed.config.model import Table
from lakefeed.connectors.address import Address
from lakefeed.connectors.ddl.sqltext import STANDARD_TOKENS
from lakefeed.connectors.digest import row_digest
from lakefeed.connectors.key_ranges import Expressions, Key, KeyRange
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.connectors.plain import typed_batch
from lakefeed.connectors.row_filters import Publication, snapshot_filter, transform_conditions
from lakefeed.errors import NotReady, TableStopped, Unavailable, UsageError
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.model.position import LogPosition
from lakefeed.model.types import Column, Definition, Type

log = logging.getLogger(__name__)

BATCH_ROWS, BATCH_BYTES = 50_000, 16 << 20
CHECKSUM_MODULUS = 1 << 48
INTERVAL_MODE, VIA_ROOT = "interval.handling.mode", "publish.via.partition.root"
DIGEST = Column("_digest", Type("int64"))
# Connector settings that keep a column, or its true values, out of Kafka.
_WITHHOLDING = re.compile(r"column\.(exclude\.list|blacklist|mask\..*|truncate\..*)")

Row = tuple[str | None, ...]


class SourcePosition(Struct, frozen=True):
    """A server's place in the log at one moment."""

    # One for each log that the connector may be reading. A replica can have its primary's log and its own.
    candidates: tuple[LogPosition, ...]
    time_ms: int  # by the server's clock
    server: str  # tells the servers behind one address apart
    replica: bool = False
    lag_ms: int | None = 0  # how far a replica is behind; None if it cannot tell
    own_log: bool = True  # whether the last candidate is in a log that this server writes

    def reached(self, earlier: "SourcePosition") -> bool:
        """Whether this is the same server, and no log of it has gone back."""
        logs = [(place.log, place.position) for place in self.candidates]
        return self.server == earlier.server and all(
            any(name == place.log and position >= place.position for name, position in logs)
            for place in earlier.candidates
        )


class ServerIdentity(Struct, frozen=True):
    """What tells a database from a copy of it."""

    database: str  # as the server calls it, whatever a proxy does
    unique_id: str = ""  # given when the server was installed; empty if it has none, or does not show it
    server_id: int = 0  # that its events carry, if they carry one
    upstream_ids: tuple[int, ...] = ()  # those of the servers that it replicates


def is_sent(table: Table, captured: str, column: str) -> bool:
    """Whether the connector sends a column of the table that it knows as `captured`, such as shop.orders."""

    def listed(patterns: str) -> bool:
        try:
            return any(re.fullmatch(p.strip(), f"{captured}.{column}", re.I) for p in patterns.split(","))
        except re.error as error:
            raise UsageError(
                f"A column list under `debezium` of {table.name} is not valid: {error}.",
                "Write regular expressions, separated by commas.",
            ) from None

    settings = table.debezium
    withheld = any(listed(patterns) for name, patterns in settings.items() if _WITHHOLDING.fullmatch(name))
    return not withheld and listed(settings.get("column.include.list", ".*"))


def attempts(seconds: float) -> Iterator[None]:
    """Yields at once, and then after short pauses that grow, until the time has passed."""
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < seconds:
        time.sleep(min(waited / 100, 0.05))
        yield


def not_unique(table: Table, source: str) -> TableStopped:
    return TableStopped(
        f"Several rows of {source} have one key, and the lake holds only one row for each.",
        f"Name unique columns in `primary_key`, then run `lakefeed snapshot {table.name}`.",
    )


class Source(ABC):
    """The part of a `Connector` that reads one table of its database.

    A subclass supplies the abstract methods and an `Expressions`, from which the other methods are built. The
    contract, which tests/real/connectors/test_sources.py checks against each real server:

    - It connects on first use, and again after `close`. It is for one thread; `copy` gives one for another.
    - Its session cannot write, and every statement has the address's timeouts.
    - It reads each value exactly as the stream gives it, and never a column or a row that the connector withholds.
    - After `position` has returned, every read sees all changes at or before that position, on that same server.
    - A mistake in the URL or a missing privilege raises UsageError, and an outage Unavailable. No password is shown.
    """

    dialect: ClassVar[str]  # of its connector
    token_pattern: ClassVar[re.Pattern[str]] = STANDARD_TOKENS  # of its SQL
    sql: Expressions

    def __init__(self, address: Address, table: Table, index: int | None = None) -> None:
        self.address, self.table = address, table
        self.index = index  # of the URL in the table's `source` that names it
        self.root: Source | None = None  # of a partition: the table that `source` names
        self.name = address.name  # as in Debezium's topic names
        self.withheld: tuple[str, ...] = ()  # the columns that `definition` leaves out for the connector's settings
        self._unique_keys: list[tuple[str, ...]] = []  # the unique indexes without nulls, the primary key first
        self._definition: Definition | None = None
        self._publication = Publication()
        self._pinned: SourcePosition | None = None  # the last `position`, which each new connection must have reached

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def matches(self) -> list[Address]:
        """The tables that the address's patterns name."""

    @abstractmethod
    def lacks(self, schema: str, table: str) -> bool:
        """Whether the server says that it has no such table. One that the user may not read is not lacking."""

    @abstractmethod
    def size(self) -> tuple[int, int]:
        """The database's estimate of the rows and of their bytes."""

    @abstractmethod
    def now(self) -> SourcePosition:
        """Where the log ends. Every change that earlier reads saw is at or before it."""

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
    def _await_commits(self, noted: SourcePosition, timeout: float) -> None:
        """Wait until the changes that the log held at `noted` are committed or rolled back."""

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

    def partitions(self) -> list[Self]:
        """The partitions that the connector may report as tables of their own."""
        return []

    def partition_trees(self) -> list[PartitionTree]:
        """All the tables in this one's database whose partitions the connector may report as tables of their own."""
        return []

    def storage(self) -> list[Row]:
        """A value that changes when rows come or go without events, as when a partition is dropped or attached."""
        return []

    def inheritors(self) -> list[str]:
        """The other tables that have rows which a plain SELECT of this one returns, apart from partitions."""
        return []

    def identity(self) -> ServerIdentity:
        return ServerIdentity(self.address.database)

    def why_not_captured(self, newest: int | None, connector: RunningConnector | None) -> str | None:
        """For a primary: what shows that the connector does not read it. `newest` is the last change's position."""
        return None

    def _read_publication(self) -> Publication:
        return Publication()

    def copy(self) -> Self:
        other = type(self)(self.address, self.table, self.index)
        other.sql, other._definition, other._pinned = self.sql, self._definition, self._pinned
        other.withheld, other._unique_keys, other._publication = self.withheld, self._unique_keys, self._publication
        return other

    def definition(self, fresh: bool = False) -> Definition:
        """The columns that the connector sends, and the primary key or else a unique index without nulls."""
        if fresh or not self._definition:
            whole = self._describe()
            if not whole.columns:
                raise UsageError(
                    f"{self.address.server} has no table {self.name} in {self.address.database}.",
                    f"Check the `source` of {self.table.name}, and that its user may SELECT from the table.",
                )
            self._publication = self._read_publication()
            keyed = {*whole.key, *self.table.primary_key}
            sent = tuple(
                column
                for column in whole.columns
                if column.name in keyed
                or (is_sent(self.table, self.name, column.name) and column.name not in self._publication.left_out)
            )
            added = tuple(pair for pair in whole.added_values if any(pair[0] == column.name for column in sent))
            self._definition = structs.replace(whole, columns=sent, added_values=added)
            self.withheld = tuple(column.name for column in whole.columns if column not in sent)
        return self._definition

    def is_unique(self, columns: Sequence[str]) -> bool:
        """Whether an index keeps two rows from having the same values in these columns."""
        self.definition()
        return any(set(key) <= set(columns) for key in self._unique_keys)

    def columns(self, names: Sequence[str]) -> list[Column]:
        known = {column.name: column for column in self.definition().columns}
        if unknown := [name for name in names if name not in known]:
            raise UsageError(
                f"{self.name} has no column {unknown[0]!r}.", f"Check `primary_key` and `source` of {self.table.name}."
            )
        return [known[name] for name in names]

    def position(self, timeout: float = 300) -> SourcePosition:
        """A place in the log such that every change at or before it is visible to the reads that follow."""
        noted = self.now()
        self._await_commits(noted, timeout)
        self._pinned = noted
        return noted

    def begin_exact_read(self, timeout: float) -> SourcePosition:
        """Opens a transaction that lasts until `close`, and sees the rows up to the position and no later one."""
        raise UsageError(f"{self.name} cannot be read at an exact place in its log.", "Give the table a key.")

    def resume(self, noted: SourcePosition) -> bool:
        """Go on reading under an earlier `position`, if it still holds for this server."""
        self._pinned = None
        if self.now().reached(noted):
            self._pinned = noted
        return self._pinned is not None

    def seek_key(self) -> tuple[str, ...]:
        """The leading key columns by which the index can be cut into ranges."""
        return tuple(column.name for column in takewhile(self.sql.seekable, self.columns(self.definition().key)))

    def boundary(self, span: KeyRange, rows: int) -> Key | None:
        """The key of the range's row number `rows`, or None if it has fewer."""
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
        """The range's rows, or the table's, from one statement. For `as_snapshot`, see `_rows`."""
        rest = f"{self._where(span or KeyRange(), as_snapshot)} AND ({condition})"
        return self._read(self.definition().columns, digest, rest)

    def look_up(
        self, key: Sequence[str], keys: Sequence[Key], digest: Sequence[Column] = ()
    ) -> Iterator[pa.RecordBatch]:
        """The rows that the database holds to have these keys, with the `DIGEST` of some columns if asked."""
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
        """The FROM and WHERE for the rows that the connector sends.

        Its snapshot may leave out more than its stream. A read of rows that the stream has named is not `as_snapshot`.
        """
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

    def _check_server(self) -> None:
        """After connecting: a failover or a load balancer may have put another server behind the address."""
        if self._pinned and not self.now().reached(self._pinned):
            self.close()
            raise Unavailable(
                f"{self.address.server} is no longer the server whose log position was noted.",
                "Run the command again, with a `source` that always leads to the same server.",
            )

    def _never_quiet(self, timeout: float, fix: str) -> NotReady:
        return NotReady(
            f"The rows of {self.name} have no key, so they must be read in an instant without writes, and "
            f"{self.address.server} had none in {timeout:g} s.",
            fix,
        )

    def _wait(self, obstacle: Callable[[], str | None], timeout: float) -> None:
        """Polls until `obstacle`, which describes an open transaction, returns None."""
        start, told = time.monotonic(), False
        while what := obstacle():
            waited = time.monotonic() - start
            if waited > timeout:
                raise NotReady(
                    f"{self.name} cannot be read at a known position: {what} stayed open for {timeout:g} s.",
                    "Run the command again once it has ended.",
                )
            if waited > 2 and not told:
                log.warning("%s: waiting for %s to end", self.name, what)
                told = True
            time.sleep(min(0.02 + waited / 20, 1))
