"""One table of a database, read through one read-only connection."""

import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Self

import pyarrow as pa
from msgspec import Struct

from lakefeed.config.model import Table
from lakefeed.connectors.address import Address
from lakefeed.connectors.key_ranges import Key, KeyRange, Spelling
from lakefeed.connectors.partition_tree import PartitionTree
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

    A database that speaks SQL subclasses `SqlSource`. The contract, which tests/real/connectors/test_sources.py and
    tests/real/mongodb/test_source.py check against each real server:

    - It connects on first use, and again after `close`. It is for one thread; `copy` gives one for another.
    - Its session cannot write, and every statement has the address's timeouts.
    - It reads each value exactly as the stream gives it, and never a column or a row that the connector withholds.
    - After `position` has returned, every read sees all changes at or before that position, on that same server.
    - A mistake in the URL or a missing privilege raises UsageError, and an outage Unavailable. No password is shown.
    """

    dialect: ClassVar[str]  # of its connector
    read_privilege: ClassVar[str] = "SELECT from"  # for messages
    # A table that does not exist reads as one without rows, so a mistyped name must be told from a dropped table.
    reads_absent_as_empty: ClassVar[bool] = False

    def __init__(self, address: Address, table: Table, index: int | None = None) -> None:
        self.address, self.table = address, table
        self.index = index  # of the URL in the table's `source` that names it
        self.root: Source | None = None  # of a partition: the table that `source` names
        self.name = address.name  # as in Debezium's topic names
        self.withheld: tuple[str, ...] = ()  # the columns that `definition` leaves out for the connector's settings
        self.is_flattened = False  # its records are bare rows, as the lake has seen
        self._unique_keys: list[tuple[str, ...]] = []  # the unique indexes without nulls, the primary key first
        self._definition: Definition | None = None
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
    def boundary(self, span: KeyRange, rows: int) -> Key | None:
        """The key that cuts off the first `rows` rows of a range, or None if it has fewer."""

    @abstractmethod
    def read(self, span: KeyRange | None = None, *, as_snapshot: bool = True) -> Iterator[pa.RecordBatch]:
        """The range's rows, or the table's, from one statement.

        The connector's snapshot may leave out more than its stream. A read of rows that the stream has named is not
        `as_snapshot`.
        """

    @abstractmethod
    def look_up(self, key: Sequence[str], keys: Sequence[Key]) -> Iterator[pa.RecordBatch]:
        """The rows that the database holds to have these keys."""

    @abstractmethod
    def holds_more(self, span: KeyRange, rows: int) -> bool: ...

    @abstractmethod
    def count(self, most: int) -> int:
        """The table's rows, counted no further than `most`."""

    @abstractmethod
    def _read_definition(self) -> Definition:
        """It also sets `withheld` and `_unique_keys`."""

    @abstractmethod
    def _await_commits(self, noted: SourcePosition, timeout: float) -> None:
        """Wait until the changes that the log held at `noted` are committed or rolled back."""

    @property
    def spelling(self) -> Spelling:
        return Spelling()

    def seek_key(self) -> tuple[str, ...]:
        """The leading key columns by which the index can be cut into ranges."""
        return self.definition().key

    def partitions(self) -> list[Self]:
        """The partitions that the connector may report as tables of their own."""
        return []

    def partition_trees(self) -> list[PartitionTree]:
        """All the tables in this one's database whose partitions the connector may report as tables of their own."""
        return []

    def storage(self) -> Sequence[object]:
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

    def copy(self) -> Self:
        other = type(self)(self.address, self.table, self.index)
        other._definition, other._pinned = self._definition, self._pinned
        other.withheld, other._unique_keys, other.is_flattened = self.withheld, self._unique_keys, self.is_flattened
        return other

    def definition(self, fresh: bool = False) -> Definition:
        """The columns that the connector sends, and the primary key or else a unique index without nulls."""
        if fresh or not self._definition:
            self._definition = self._read_definition()
        return self._definition

    def no_such_table(self) -> UsageError:
        return UsageError(
            f"{self.address.server} has no table {self.name} in {self.address.database}.",
            f"Check the `source` of {self.table.name}, and that its user may {self.read_privilege} the table.",
        )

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

    def _check_server(self) -> None:
        """After connecting: a failover or a load balancer may have put another server behind the address."""
        if self._pinned and not self.now().reached(self._pinned):
            self.close()
            raise Unavailable(
                f"{self.address.server} is no longer the server whose log position was noted.",
                "Run the command again, with a `source` that always leads to the same server.",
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
