"""The part of a connector that makes rows of records which hold something else, such as documents."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import msgspec

from lakefeed.debezium.schemas import ConnectSchema

Members = dict[str, msgspec.Raw]


class Message(NamedTuple):
    """A record's key or value, without framing."""

    body: bytes
    fields: list[ConnectSchema]  # of its schema; empty without one


class Reshaper(ABC):
    """A `SourceBlock` names its subclass. Whatever reads a row or a key from a record then gets it from here.

    A method that cannot read its record raises `Unusable`.
    """

    # How the envelopes to reshape begin, if they begin with `before`. Batches without one are not looked at further.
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

    @abstractmethod
    def change(
        self, envelope: Members, fields: list[ConnectSchema], key: Message
    ) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """The key and the envelope that a table of rows would have sent. `fields` are those of the value's schema.

        A flattened record comes as the envelope that `EnvelopeRewriter` made of it. A value that the record lacks is
        given as the connector's placeholder.
        """

    @abstractmethod
    def deleted_key(self, key: Message, flattened: bool | None) -> Mapping[str, Any]:
        """Of a tombstone. `flattened` is what the topic's latest row was, if it has had one."""

    @abstractmethod
    def possible_keys(self, message: Message, is_value: bool) -> Iterator[Mapping[str, Any]]:
        """For a dead letter: the key of each row that its key or its value may be about."""
