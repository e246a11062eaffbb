"""What differs between SQL engines. Every expression that is passed in may be repeated, so it should be a name."""

from abc import ABC, abstractmethod

from lakefeed.model.types import Column, Type

# A query fails with these around a column's name and the kind of value that it cannot hold.
UNFIT_VALUE, UNFIT_ADVICE = "lakefeed: column ", ". Check `ddl` and `types`"


class Dialect(ABC):
    # How the engine writes each of these, with {0} for the argument.
    to_hex: str
    item_count = "cardinality({0})"
    joined_items = "array_join({0}, ',')"  # of an array of texts

    @abstractmethod
    def identifier(self, name: str) -> str: ...

    @abstractmethod
    def text(self, value: str) -> str: ...

    @abstractmethod
    def binary(self, value: bytes) -> str: ...

    @abstractmethod
    def type(self, type: Type) -> str: ...

    @abstractmethod
    def members(self, json: str, names: list[str]) -> tuple[str, list[str]]:
        """An expression to select as `members`, and for each name one over it that gives the member as text.

        A string loses its quotes, a nested value stays JSON, and JSON's null is NULL.
        """

    @abstractmethod
    def decode(self, text: str, column: Column, json: str | None = None, into: Column | None = None) -> str:
        """The value that a member's text stands for. Fails on one that it would have to round or cut short.

        `json` is the whole row, if there is one. `into` gives the published name and type, if they are not `column`'s.
        """

    @abstractmethod
    def convert(self, value: str, old: Type, new: Type, name: str = "") -> str:
        """Fails on a value that the new type cannot hold exactly. A negative integer wraps around into a uint64."""

    @abstractmethod
    def latest(self, value: str, order: str) -> str:
        """The aggregate that gives the value, null included, at the greatest order that is not null."""

    @abstractmethod
    def fail(self, message: str) -> str: ...

    def stored(self, value: str, type: Type) -> str:
        """A column of a merged file, as the type that `decode` gives."""
        return value

    def same(self, one: str, other: str) -> str:
        return f"{one} IS NOT DISTINCT FROM {other}"
