"""JSON with a registered schema: a JSON Schema, or Kafka Connect's own from Apicurio's extended JSON converter."""

import base64
from decimal import Decimal
from typing import Any

import msgspec

from lakefeed.debezium.formats.encodings.base import UNTYPED, Doubts, PayloadReader, nullable_defaults
from lakefeed.debezium.schemas import ConnectSchema
from lakefeed.kafka.registry.base import RegisteredSchema

_CONNECT_TYPES = {"integer": "int64", "number": "float64", "object": "struct"}
_EXACT_JSON = msgspec.json.Decoder(float_hook=Decimal)
_CONNECTS_TIMES = tuple(f"org.apache.kafka.connect.data.{name}" for name in ("Date", "Time", "Timestamp"))


class JsonReader(PayloadReader):
    """The payload is what the JSON converter would send without a schema, so it stays as it is."""

    name = "JSON of its schema"

    def __init__(self, registered: RegisteredSchema) -> None:
        if registered.encoding == "CONNECT":
            self.connect_schema = msgspec.json.decode(registered.text)
        elif '"connect.index"' in registered.text:
            documents = {name: _EXACT_JSON.decode(text) for name, text in registered.references}
            root = _EXACT_JSON.decode(registered.text)
            schema = _connect_schema(root, root, documents)
            texts = [registered.text, *dict(registered.references).values()]
            self.connect_schema = (
                schema if any('"title"' in own or '"connect.name"' in own for own in texts) else UNTYPED
            )
            self.defaults_for_null = nullable_defaults(schema) if registered.default_replaces_null else {}
        else:  # No converter wrote it, and its `number` may be a decimal of any length.
            self.connect_schema = UNTYPED

    def json(self, payload: bytes, doubts: Doubts) -> bytes:
        return payload

    def require_fit(self, payload: bytes) -> None:
        value = msgspec.json.decode(payload)
        if self.connect_schema is not UNTYPED and not _fits(value, self.connect_schema):
            raise ValueError("it has other members")


def _fits(value: Any, schema: ConnectSchema) -> bool:
    if value is None or "fields" not in schema:
        return not isinstance(value, dict) or schema["type"] in ("map", "struct")
    fields = {field["field"]: field for field in schema["fields"]}
    return isinstance(value, dict) and all(name in fields and _fits(own, fields[name]) for name, own in value.items())


def _connect_schema(schema: Any, root: Any, documents: dict[str, Any]) -> ConnectSchema:
    """`root` is the document that `schema` is a part of, and `documents` are those that it may refer to."""
    if reference := schema.get("$ref"):
        document, _, pointer = reference.partition("#")
        target = root = documents[document] if document else root
        for step in pointer.split("/")[1:]:
            target = target[step.replace("~1", "/").replace("~0", "~")]
        return _connect_schema(target, root, documents)
    branches = schema.get("oneOf") or schema.get("anyOf")
    if isinstance(schema.get("type"), list):
        branches = [schema | {"type": kind} for kind in schema["type"]]
    if branches:
        others = [branch for branch in branches if branch.get("type") != "null"]
        # The value of a true union is kept as its JSON text.
        result = _connect_schema(others[0], root, documents) if len(others) == 1 else {"type": "struct"}
        return _with_default(result, schema.get("default")) | {"optional": len(others) < len(branches)}
    kind = schema.get("type", "string" if "enum" in schema else "object")
    result = {"type": schema.get("connect.type") or _CONNECT_TYPES.get(kind, kind), "optional": False}
    result |= {
        "name": schema.get("connect.name") or schema.get("title"),
        "parameters": schema.get("connect.parameters"),
    }
    if result["type"] == "array":
        result["items"] = _connect_schema(schema["items"], root, documents)
    elif result["type"] == "struct" and "properties" in schema:
        ordered = sorted(schema["properties"].items(), key=lambda member: member[1].get("connect.index", 0))
        result["fields"] = [_connect_schema(own, root, documents) | {"field": name} for name, own in ordered]
    return _with_default(result, schema.get("default"))


def _with_default(schema: ConnectSchema, default: Any) -> ConnectSchema:
    """Some versions of the converters write a default as Java holds it, and not as they write values."""
    if default is None:
        return schema
    if schema["type"] == "bytes" and isinstance(default, int | Decimal):
        sign, digits, exponent = Decimal(default).as_tuple()
        unscaled = int(Decimal((sign, digits, int(exponent) + int(schema["parameters"]["scale"]))))
        size = (unscaled if unscaled >= 0 else ~unscaled).bit_length() // 8 + 1
        default = base64.b64encode(unscaled.to_bytes(size, signed=True)).decode()
    elif schema["type"] == "bytes" and isinstance(default, list):
        default = base64.b64encode(bytes(byte % 256 for byte in default)).decode()
    elif schema.get("name") in _CONNECTS_TIMES and not isinstance(default, int):
        default = 0  # which stands for a default that is not known
    return schema | {"default": msgspec.json.decode(msgspec.json.Encoder(decimal_format="number").encode(default))}
