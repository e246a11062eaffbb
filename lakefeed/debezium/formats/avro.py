"""Confluent Avro, turned into the JSON and the schema that Kafka Connect's JSON converter would have sent."""

import base64
import io
import json
import math
from typing import Any

import fastavro
import msgspec

from lakefeed.debezium.schemas import ConnectSchema

HEADER_BYTES = 5  # a zero, then the schema's id in the registry
_CONNECT_TYPES = {"int": "int32", "long": "int64", "record": "struct", "enum": "string", "fixed": "bytes"}


class AvroReader:
    """Reads the messages of one schema, one at a time."""

    def __init__(self, text: str) -> None:
        schema = json.loads(text)
        self.connect_schema = _connect_schema(schema, {})
        self._has_floats = '"float"' in text or '"double"' in text
        self.plain_schema = _without_annotations(schema)
        self._parsed = fastavro.parse_schema(self.plain_schema)

    def json(self, message: bytes) -> bytes:
        value = fastavro.schemaless_reader(io.BytesIO(message[HEADER_BYTES:]), self._parsed)
        return msgspec.json.encode(_spell_non_finite(value) if self._has_floats else value)


def _without_annotations(schema: Any) -> Any:
    """Without logical types, so that values keep Debezium's encoding, and without defaults, which go unused."""
    if isinstance(schema, list):
        return [_without_annotations(item) for item in schema]
    if isinstance(schema, dict):
        kept = (key for key in schema if key not in ("logicalType", "default"))
        return {key: _without_annotations(schema[key]) for key in kept}
    return schema


def _spell_non_finite(value: Any) -> Any:
    """NaN and the infinities become strings, as the JSON converter writes them."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: _spell_non_finite(item) for key, item in value.items()}
    return [_spell_non_finite(item) for item in value] if isinstance(value, list) else value


def _connect_schema(schema: Any, named: dict[str, ConnectSchema]) -> ConnectSchema:
    """`named` collects the types that later parts of the schema may refer to by name."""
    if isinstance(schema, list):
        branch = next(item for item in schema if item != "null")
        return _connect_schema(branch, named) | {"optional": "null" in schema}
    if isinstance(schema, str):
        return named.get(schema.rpartition(".")[2]) or _connect_schema({"type": schema}, named)
    kind = schema["type"]
    result = {"type": schema.get("connect.type") or _CONNECT_TYPES.get(kind, kind), "optional": False}
    result |= {"name": schema.get("connect.name"), "parameters": schema.get("connect.parameters")}
    if (default := schema.get("connect.default")) is not None:
        result["default"] = base64.b64encode(default.encode("latin-1")).decode() if kind == "bytes" else default
    if kind == "record":
        result["fields"] = [_connect_schema(f["type"], named) | {"field": f["name"]} for f in schema["fields"]]
    elif kind == "array":
        result["items"] = _connect_schema(schema["items"], named)
    if "name" in schema:
        named[schema["name"].rpartition(".")[2]] = result
    return result
