"""The part of a connector that makes rows of records which hold something else, such as documents."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec

from lakefeed import clock
from lakefeed.debezium.schemas import ConnectSchema

Members = dict[str, msgspec.Raw]


class Message(NamedTuple):
    """A record's key or value, without framing."""

    body: bytes
    fields: list[ConnectSchema]  # of its schema; empty without one


class Change(NamedTuple):
    """The key and the envelope that a table of rows would have sent."""

    key: dict[str, Any]
    envelope: dict[str, Any]


class Moments:
    """Those at which a table shows its rows as they were then: the end of each day, or with `every_change` all."""

    def __init__(self, timezone: str, every_change: bool) -> None:
        self._timezone, self.every_change = timezone, every_change
        self._within_day = range(0)  # from the last time that was looked up to the end of its day

    def part(self, earlier_ms: int, later_ms: int) -> bool:
        """Whether one of them lies between the two times."""
        if self.every_change or not 0 <= earlier_ms < clock.now_ms() + clock.DAY_MS:
            return self.every_change
        if earlier_ms not in self._within_day:
            self._within_day = range(earlier_ms, clock.end_of(clock.day_of(earlier_ms, self._timezone), self._timezone))
        return later_ms >= self._within_day.stop


class Reshaper(ABC):
    """A `SourceBlock` names its subclass. Whatever reads a row or a key from a record then gets it from here.

    A method that cannot read its record raises `Unusable`.
    """

    # How the envelopes to reshape usually begin. One that begins otherwise is found by its connector's name.
    envelope_starts: ClassVar[tuple[bytes, ...]]
    # The schemas of the keys and the rows that it makes.
    key_fields: ClassVar[list[ConnectSchema]]
    row_fields: ClassVar[list[ConnectSchema]]

    def __init__(self, settings: dict[str, str]) -> None:
        """`settings` are the connector's, as far as the table's `debezium` repeats them."""
        self.settings = settings

    @classmethod
    @abstractmethod
    def is_flattened(cls, row: Members, key: bytes | None) -> bool:
        """Whether a record that names no connector is a flattened one of this connector."""

    @classmethod
    @abstractmethod
    def own_members(cls, row: Members) -> Collection[str]:
        """Those of a flattened record that flattening cannot have added, though they may be named like such."""

    @abstractmethod
    def change(self, envelope: Members, fields: list[ConnectSchema], key: Message) -> Change:
        """`fields` are those of the value's schema.

        A flattened record comes as the envelope that `EnvelopeRewriter` made of it. A value that the record lacks is
        given as the connector's placeholder.
        """

    @abstractmethod
    def finish(self, changes: Sequence[Change], moments: Moments | None) -> None:
        """Amends a batch's changes, which are in offset order, by what they show of each other."""

    @abstractmethod
    def deleted_key(self, key: Message, flattened: bool | None) -> Mapping[str, Any]:
        """Of a tombstone. `flattened` is what the topic's latest row was, if it has had one."""

    @abstractmethod
    def possible_keys(self, message: Message, is_value: bool) -> Iterator[Mapping[str, Any]]:
        """For a dead letter: the key of each row that its key or its value may be about."""
