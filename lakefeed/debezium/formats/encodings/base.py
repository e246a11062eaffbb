"""What is asked of an encoding."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from lakefeed.debezium.schemas import ConnectSchema

# For a schema that has lost the names of Debezium's types, so that a date looks like any number. Its rows are read as
# those of JSON without schemas are, by the table's definition.
UNTYPED: ConnectSchema = {"type": "struct", "fields": []}


@dataclass
class Doubts:
    """What some messages left open. Whether it matters depends on the table."""

    nulls_are_zeros: bool = False  # The converter sends every NULL as 0, '' or false.
    null_or_zero: set[str] = field(default_factory=set)  # fields of a row that were either
    null_or_empty: set[str] = field(default_factory=set)  # arrays and maps of a row that were either
    in_millis: set[str] = field(default_factory=set)  # fields of an untyped row with Kafka Connect's types for times


class PayloadReader(ABC):
    """Turns the payloads of one schema into the JSON and the schema that Kafka Connect's JSON converter would send."""

    name: str  # of the encoding
    connect_schema: ConnectSchema

    @abstractmethod
    def json(self, payload: bytes, doubts: Doubts) -> bytes:
        """Adds to `doubts`. Raises any exception for a damaged payload, and `LakefeedError` to stop the table."""

    def require_fit(self, payload: bytes) -> None:
        """Raises if the payload is not of this schema, where `json` would not. It is asked until one payload fits."""
        return
