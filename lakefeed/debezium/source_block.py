"""The `source` block of an envelope: which table an event is of, and where it lies in the database's log.

Each connector writes its own members into that block. So each has a subclass of `SourceBlock` in
`connectors/<name>/source_block.py`, and the decoder is handed those subclasses. Nothing here names a connector.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from lakefeed.debezium.connectors import WIDE_COLUMN, UnknownConnector, connector_of
from lakefeed.debezium.reshaper import Reshaper
from lakefeed.errors import TableStopped
from lakefeed.model.arrays import Flags, Ints
from lakefeed.model.position import NO_IDENTITY, Basis

# Converters and transforms spell members in different ways: `snapshot` is a boolean in Debezium 1.x, and a number that
# came in a header is text. So a member is declared loosely, and read with `texts` or `whole_numbers`.
Text = str | bool | int | float | None
Number = Any

MADE_FROM = "lakefeed"  # the member that marks an envelope which lakefeed made itself
RESPELLED = "lakefeed_respelled"  # and the one by which a `Reshaper` marks an unusual spelling of a key

_INT64 = range(-(1 << 63), 1 << 63)


class Position(NamedTuple):
    """One event's part of `Positions`."""

    position: int | None
    within: int
    identity: int
    basis: Basis


NOWHERE = Position(None, 0, NO_IDENTITY, Basis.COMMIT)


class Positions(NamedTuple):
    """Where some events lie in their database's log. A negative position or `within` makes a dead letter."""

    position: pa.Array  # of int64, growing along the log; null where an event does not say
    within: Ints  # orders the events at one position
    server: Ints  # the server that wrote the change; 0 where an event does not say
    lsn_only: Flags  # the position is the change's own and not its commit's, so overlapping transactions make it fall
    identity: Ints | None = None  # from `identity_of`: equal for two events only if one repeats the other
    basis: Ints | None = None  # members of `Basis`; `Basis.LOG` if left out

    @classmethod
    def of(cls, each: Sequence[Position]) -> "Positions":
        """For a connector that names no server."""
        within, identity, basis = np.array([own[1:] for own in each], np.int64).reshape(-1, 3).T
        position, zeros = pa.array([own.position for own in each], pa.int64()), np.zeros(len(each), np.int64)
        return cls(position, within, server=zeros, lsn_only=zeros.astype(bool), identity=identity, basis=basis)

    def columns(self) -> dict[str, Any]:
        zeros = np.zeros(len(self.position), np.int64)
        return {name: zeros if column is None else column for name, column in self._asdict().items()}


class SourceBlock(msgspec.Struct, gc=False):
    """The members that all connectors have. This class itself reads records that do not show their connector.

    A subclass sets the class variables, declares the members that hold its position, and overrides `positions`. Every
    member needs the default None, since a flattened record may lack any of them. Members that are not declared are
    skipped without being built, so declare only those that are read.
    """

    connector_names: ClassVar[tuple[str, ...]] = ()  # the values of `connector`, in lower case
    dialect: ClassVar[str | None] = None  # the name that the lake stores for this kind of database
    position_members: ClassVar[tuple[str, ...]] = ()  # A tombstone with one of these in its headers has a position.
    # True if an update may leave out a large value that it did not change, as with PostgreSQL's TOAST.
    omits_unchanged_values: ClassVar[bool] = True
    # True if one connector may read several databases, whose positions and progress have nothing to do with each other.
    has_log_per_database: ClassVar[bool] = False
    # False if a full snapshot marks no first row, and a last one in only one of its tables.
    marks_each_snapshot: ClassVar[bool] = True
    reshaper: ClassVar[type[Reshaper] | None] = None  # if its events hold something else than rows, such as documents
    # True if the log has every value of an update's new row, and the connector's placeholder there stands for null.
    placeholder_replaces_null: ClassVar[bool] = False
    # True if the database can be set to log only the columns that an update changes. See decoding/unlogged_columns.py.
    may_log_only_changes: ClassVar[bool] = False
    # True if a computed column has its value in a snapshot and none in any change, and its schema does not show that.
    blanks_computed_columns: ClassVar[bool] = False
    # True if a second full snapshot may fail to sort above the rows that it lacks. See table/doubts/outlived_rows.py.
    may_misplace_snapshot: ClassVar[bool] = False

    connector: Text = None
    name: Text = None  # the connector's `topic.prefix`
    ts_ms: Number = None
    snapshot: Text = None
    db: Text = None
    schema: Text = None
    table: Text = None
    made_from: Text = msgspec.field(default=None, name=MADE_FROM)  # `rewriting.FLATTENED` or `rewriting.TOMBSTONE`
    respelled: Text = msgspec.field(default=None, name=RESPELLED)

    @property
    def is_snapshot(self) -> bool:
        """Whether it says that its row was read from the table, by a snapshot of any kind."""
        return bool(self.snapshot) and self.snapshot != "false"

    def table_name(self) -> str | None:
        """The table's identity, which names its shard in the lake. None if the block lacks a part of it."""
        parts = (self.name, self.schema or self.db, self.table)
        return ".".join(map(str, parts)) if all(parts) else None

    def log_name(self) -> str:
        """Where a database can have several logs, the name of the one that the position is in."""
        return ""

    def implied_settings(self) -> tuple[tuple[str, str], ...]:
        """What a subclass's `version` shows of how values are sent, as keys of a table's `debezium`."""
        return ()

    @classmethod
    def source_times(cls, blocks: Sequence[Self]) -> pa.Array:
        """When the database made each change, in milliseconds. That decides to which day it belongs."""
        return whole_numbers([block.ts_ms for block in blocks])

    @classmethod
    def positions(cls, blocks: Sequence[Self]) -> Positions:
        """Called with thousands of blocks at a time, perhaps in another process.

        An odd value gives no position. Only `position_too_large` may be raised.
        """
        zeros = np.zeros(len(blocks), np.int64)
        return Positions(pa.nulls(len(blocks), pa.int64()), within=zeros, server=zeros, lsn_only=zeros.astype(bool))

    @classmethod
    def is_shown_by(cls, source: Mapping[str, object]) -> bool:
        """Whether the values that flattening kept can only be this connector's, though others have such members."""
        return False

    @classmethod
    def own_members(cls) -> list[str]:
        """Those that a subclass adds."""
        return [name for name in cls.__struct_encode_fields__ if name not in SourceBlock.__struct_encode_fields__]


class SourceBlocks:
    """The subclasses that a decoder knows. A record of any other connector stops its table."""

    def __init__(self, known: Iterable[type[SourceBlock]]) -> None:
        self._known = tuple(known)
        self._by_name = {name: block for block in self._known for name in block.connector_names}
        candidates: list[type[SourceBlock]] = [SourceBlock, *self._known]
        self._members = {block: set(block.own_members()) for block in candidates}
        self.reshapers = {name: block.reshaper for name, block in self._by_name.items() if block.reshaper}
        self.own_members = tuple(name for block in self._known for name in block.own_members())
        self.position_members = tuple(name for block in self._known for name in block.position_members)

    def named(self, topic: str, connector: str | None) -> type[SourceBlock]:
        """Raises `TableStopped` for a connector that is not known."""
        if not connector:
            return SourceBlock
        if connector in WIDE_COLUMN:
            raise TableStopped(
                f"{topic} holds Cassandra's cells, which cannot be read as rows.",
                "Give the table a `source` that starts with cassandra://, or a `ddl` file whose name ends in .cql.",
            )
        if connector not in self._by_name:
            raise UnknownConnector(topic, connector)
        return self._by_name[connector]

    def of_source(self, topic: str, source: Mapping[str, object]) -> type[SourceBlock]:
        """By the connector that a block names, or else by a member that only one connector has."""
        return self.named(topic, connector_of(source.get("connector"), _present(source)))

    def shown_by(self, source: Mapping[str, object]) -> str | None:
        """The name of the connector that `is_shown_by` these values."""
        return next((block.connector_names[0] for block in self._known if block.is_shown_by(source)), None)

    def for_position(self, topic: str, source: Mapping[str, object]) -> type[SourceBlock]:
        """As `of_source`. But a block that does not show its connector may still hold a part of some position."""
        block = self.of_source(topic, source)
        return self.with_members(_present(source)) if block is SourceBlock else block

    def with_members(self, members: Collection[str]) -> type[SourceBlock]:
        """Of the subclasses that declare any of these members, one that finds a position there, and declares most."""

        def fit(block: type[SourceBlock]) -> tuple[bool, int]:
            declared = self._members[block].intersection(members)
            return not declared.isdisjoint(block.position_members), len(declared)

        return max(self._members, key=fit)

    def of_dialect(self, dialect: str | None) -> type[SourceBlock]:
        return next((block for block in self._known if block.dialect == dialect), SourceBlock)


def identity_of(*members: object) -> int:
    """One number for the members that tell a change from all others at its position. It is the same in any process."""
    digest = hashlib.blake2b(" ".join(map(str, members)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True) | 1


def position_too_large(member: str, value: object, greatest: object) -> TableStopped:
    return TableStopped(
        f"A record has `source.{member}` {value}, and lakefeed can order changes only up to {greatest}.",
        "Check that no transform or other producer has altered the record. If the database's log has come so far, "
        "take the topic out of the config; its records stay in Kafka.",
    )


def as_text(member: object) -> str | None:
    """A member that is no string is given as its JSON."""
    return member if member is None or isinstance(member, str) else msgspec.json.encode(member).decode()


def texts(members: list[Any]) -> pa.Array:
    """As `as_text`, for many members."""
    try:
        return pa.array(members, pa.string())
    except pa.ArrowTypeError:
        return pa.array(map(as_text, members), pa.string())


def whole_numbers(members: list[Number]) -> pa.Array:
    """As int64. Text is read as the number that it spells, a fraction is rounded, and anything else is null."""
    try:
        return pa.array(msgspec.convert(members, list[int | None], strict=False), pa.int64())
    except (msgspec.ValidationError, OverflowError):
        return pa.array(map(_whole_number, members), pa.int64())


def null_as_zero(numbers: pa.Array | pa.ChunkedArray) -> Ints:
    return np.asarray(numbers.fill_null(0) if numbers.null_count else numbers)


def _whole_number(member: Number) -> int | None:
    try:
        number = Decimal(str(member)).to_integral_value(ROUND_HALF_UP)
        return int(number) if _INT64.start <= number < _INT64.stop else None
    except ArithmeticError:
        return None


def _present(source: Mapping[str, object]) -> list[str]:
    return [name for name, value in source.items() if value is not None]
