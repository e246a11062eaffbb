"""What replicate needs of a store, and the rows that it hands over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from lakefeed.config.targets import TargetSettings
from lakefeed.errors import UsageError
from lakefeed.model.types import Column
from lakefeed.model.values import Convert, as_python, same
from lakefeed.replicate.pace import Pace

# Columns that a batch may have beside the table's own.
EXPIRES = "_expires"  # when the row expires, in seconds since 1970
WRITE_TIMES = "_write_times"  # of a wide-column source: column name -> microseconds since 1970
EXPIRIES = "_expiries"  # of a wide-column source: column name -> seconds since 1970, for the cells that expire


@dataclass(frozen=True)
class TargetLayout:
    """The rows that a target gets."""

    schema: pa.Schema
    partition_key: Sequence[str]
    sort_key: Sequence[str] = ()
    declared: Mapping[str, Column] = field(default_factory=dict)  # what Arrow's types leave out
    retired: Sequence[str] = ()  # columns that were written once, and are no longer
    has_null_elements: Callable[[str], bool] = lambda name: False
    carries_times: bool = False  # the rows have WRITE_TIMES

    @property
    def key(self) -> list[str]:
        return [*self.partition_key, *self.sort_key]

    def is_numeric_text(self, name: str) -> bool:
        return name in self.declared and self.declared[name].type.element.kind == "numeric"

    def require(self, setting: str, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.schema.names:
                raise UsageError(
                    f"`{setting}` names {name!r}, which the target's rows do not have.",
                    f"They have: {', '.join(self.schema.names)}.",
                )


@dataclass(slots=True)
class TargetRow:
    key: str | None  # the store's own key, as text that its `delete` takes; None if it can have no such key
    payload: Any = None
    error: str | None = None  # why the store cannot hold the row
    fresh: bool = False  # the store is known to have nothing under the key
    damaged: bool = False  # the store holds something else than was written, perhaps with a later write time
    memo: str | None = None  # what `remember` noted when the key was last written
    cleared: str | None = None  # what it noted when a repair deleted an extra row of the key
    kept: bool = False  # a fresh row was not written, because somebody else wrote one first


class UnfitForTarget(Exception):
    """A value that the store cannot hold. The message says why and what to do, and never quotes the value."""


def converted(batch: pa.RecordBatch, name: str, convert: Convert, rows: Sequence[TargetRow]) -> list[Any]:
    """A column's values for a store. One that does not fit becomes null, and its row gets the error."""
    values = as_python(batch.column(name))
    if convert is not same:
        for at, value in enumerate(values):
            if value is not None:
                try:
                    values[at] = convert(value)
                except (UnfitForTarget, ValueError, ArithmeticError) as error:
                    why = error if isinstance(error, UnfitForTarget) else "the value does not fit the target's type"
                    values[at], rows[at].error = None, rows[at].error or f"{name}: {why}"
    return values


class Target(Protocol):
    """`put` and `delete` set `error` on the rows that the store refuses, and raise if it cannot be reached.

    Their `clock` is a time in microseconds. That of a later call is the same or at least CLOCK_STEP greater.
    """

    def open(self, layout: TargetLayout, create: bool) -> tuple[str, bool]:
        """Returns what tells the table from an earlier one of its name, and whether it was made just now."""

    def keys(self, batch: pa.RecordBatch) -> list[TargetRow]: ...

    def encode(self, batch: pa.RecordBatch) -> list[TargetRow]: ...

    def remember(self, rows: Sequence[TargetRow], clock: int) -> None:
        """Comes before `put`, or with rows that have no payload before `delete`. It may change their `memo`."""

    def put(self, rows: Sequence[TargetRow], clock: int) -> None: ...

    def delete(self, rows: Sequence[TargetRow], clock: int) -> None: ...

    def holds(self, rows: Sequence[TargetRow]) -> list[bool]: ...

    def scan(self) -> Iterator[tuple[str, dict[str, bytes]]]:
        """The key and cells of every stored row. Equal values are equal bytes."""

    def cells(self, row: TargetRow) -> dict[str, bytes]:
        """What `scan` gives for a row once it is written."""

    def describe(self, key: str) -> str:
        """A key, for people."""

    def close(self) -> None: ...


CLOCK_STEP = 1000


def connect(target: TargetSettings, pace: Pace) -> Target:
    if target.dynamodb:
        from lakefeed.replicate.targets.dynamodb.target import DynamoStore

        return DynamoStore(target.dynamodb, pace, target.workers or 8, target.overwrite)
    try:
        from lakefeed.replicate.targets.cql.target import CqlStore
    except ModuleNotFoundError:
        raise UsageError("A `cql` target needs the Cassandra driver.", "Install lakefeed[cassandra].") from None
    assert target.cql
    return CqlStore(target.cql, pace, target.workers or 64)
