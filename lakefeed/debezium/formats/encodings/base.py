"""What is asked of an encoding."""

import base64
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lakefeed.debezium.schemas import ConnectSchema, row_fields

# For a schema that has lost the names of Debezium's types, so that a date looks like any number. Its rows are read as
# those of JSON without schemas are, by the table's definition.
UNTYPED: ConnectSchema = {"type": "struct", "fields": []}

Defaults = dict[str, list[Any]]  # by a row's field, each value that JSON may have for its default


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
    defaults_for_null: Defaults = {}  # those that the converter may have sent in place of NULL

    @abstractmethod
    def json(self, payload: bytes, doubts: Doubts) -> bytes:
        """Adds to `doubts`. Raises any exception for a damaged payload, and `LakefeedError` to stop the table."""

    def require_fit(self, payload: bytes) -> None:
        """Raises if the payload is not of this schema, where `json` would not. It is asked until one payload fits."""
        return


def nullable_defaults(schema: ConnectSchema) -> Defaults:
    fields = (own for own in row_fields(schema) if own.get("optional") and own.get("default") is not None)
    return {own["field"]: _spellings(own) for own in fields}


def _spellings(schema: ConnectSchema) -> list[Any]:
    default = schema["default"]
    if schema["type"] in ("float", "float32"):  # Avro gives the double that is equal to it.
        return [default, float(np.float32(default))]
    if schema["type"] == "bytes" and (scale := (schema.get("parameters") or {}).get("scale")):
        unscaled = int.from_bytes(base64.b64decode(default), signed=True)
        return [default, unscaled if int(scale) == 0 else unscaled / 10 ** int(scale)]
    return [default]
