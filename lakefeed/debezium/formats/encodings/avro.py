"""Avro, as the converters of Confluent, Apicurio and AWS Glue write it."""

import base64
import io
import json
import math
from typing import Any

import fastavro
import msgspec

from lakefeed.debezium.formats.encodings.base import UNTYPED, Doubts, PayloadReader, nullable_defaults
from lakefeed.debezium.formats.unsupported import UnsupportedFormat
from lakefeed.debezium.schemas import ConnectSchema
from lakefeed.kafka.registry.base import RegisteredSchema

_CONNECT_TYPES = {"int": "int32", "long": "int64", "record": "struct", "enum": "string", "fixed": "bytes"}
_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}
_DEBEZIUMS_RECORDS = ("Envelope", "Value", "Key")


class AvroReader(PayloadReader):
    name = "Avro"

    def __init__(self, registered: RegisteredSchema) -> None:
        references = {name: json.loads(text) for name, text in registered.references}
        references |= {_full_name(own, ""): own for own in references.values() if "name" in own}
        schema = _resolved(json.loads(registered.text), "", references, set())
        text = json.dumps(schema)
        self.connect_schema = UNTYPED if _lacks_connect_names(schema, text) else _connect_schema(schema, {})
        if registered.default_replaces_null:
            self.defaults_for_null = nullable_defaults(_connect_schema(_with_connect_defaults(schema), {}))
        self._has_floats = '"float"' in text or '"double"' in text
        self.plain_schema = _without_annotations(schema)
        self._parsed = fastavro.parse_schema(self.plain_schema)

    def json(self, payload: bytes, doubts: Doubts) -> bytes:
        try:
            value = fastavro.schemaless_reader(stream := io.BytesIO(payload), self._parsed)
            if stream.tell() != len(payload):
                raise ValueError("bytes are left over")
        except Exception:
            if payload.startswith(b'{"') and _is_json(payload):
                fix = "Remove `apicurio.registry.avro.encoding`, and check that `schema_registry` is the producer's."
                raise UnsupportedFormat("JSON with an Avro schema", fix) from None
            raise
        return msgspec.json.encode(spell_non_finite(value) if self._has_floats else value)


def spell_non_finite(value: Any) -> Any:
    """NaN and the infinities become strings, as the JSON converter writes them."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: spell_non_finite(item) for key, item in value.items()}
    return [spell_non_finite(item) for item in value] if isinstance(value, list) else value


def _is_json(text: bytes) -> bool:
    try:
        return bool(json.loads(text))
    except ValueError:
        return False


def _full_name(named: Any, namespace: str) -> str:
    name, namespace = named["name"], named.get("namespace", namespace)
    return str(name if "." in name or not namespace else f"{namespace}.{name}")


def _resolved(schema: Any, namespace: str, references: dict[str, Any], defined: set[str]) -> Any:
    """With full names, and with each referenced type defined where it is first used."""
    if isinstance(schema, list):
        return [_resolved(branch, namespace, references, defined) for branch in schema]
    if isinstance(schema, str):
        if schema in _PRIMITIVES:
            return schema
        names = (_full_name({"name": schema}, namespace), schema)
        if known := next((name for name in names if name in defined), None):
            return known
        return _resolved(references.get(names[0]) or references[schema], "", references, defined)
    kind = schema["type"]
    if kind in ("array", "map"):
        part = "items" if kind == "array" else "values"
        return schema | {part: _resolved(schema[part], namespace, references, defined)}
    if kind not in ("record", "enum", "fixed"):
        return schema if kind in _PRIMITIVES else _resolved(kind, namespace, references, defined)
    if (name := _full_name(schema, namespace)) in defined:
        return name
    defined.add(name)
    namespace = name.rpartition(".")[0]
    fields = [
        own | {"type": _resolved(own["type"], namespace, references, defined)} for own in schema.get("fields", ())
    ]
    return schema | {"name": name, "namespace": namespace} | ({"fields": fields} if kind == "record" else {})


def _lacks_connect_names(schema: Any, text: str) -> bool:
    """As with the converter's `connect.meta.data=false`."""
    root = schema[-1] if isinstance(schema, list) else schema
    name = root.get("name", "") if isinstance(root, dict) else ""
    return '"connect.name"' not in text and name.rpartition(".")[2] in _DEBEZIUMS_RECORDS


def _without_annotations(schema: Any) -> Any:
    """Without logical types, so that values keep Debezium's encoding, and without defaults, which go unused."""
    if isinstance(schema, list):
        return [_without_annotations(item) for item in schema]
    if isinstance(schema, dict):
        kept = (key for key in schema if key not in ("logicalType", "default"))
        return {key: _without_annotations(schema[key]) for key in kept}
    return schema


def _with_connect_defaults(schema: Any, default: Any = None) -> Any:
    """Gives each field's own default to its type, where `connect.meta.data=false` has left that out."""
    if isinstance(schema, list):
        return [_with_connect_defaults(branch, default) for branch in schema]
    if isinstance(schema, str):
        return {"type": schema, "connect.default": default} if schema in _PRIMITIVES - {"null"} else schema
    if schema["type"] != "record":
        return {"connect.default": default} | schema
    fields = [own | {"type": _with_connect_defaults(own["type"], own.get("default"))} for own in schema["fields"]]
    return schema | {"fields": fields}


def _connect_schema(schema: Any, named: dict[str, ConnectSchema]) -> ConnectSchema:
    """`named` collects the types that later parts of the schema may refer to by name."""
    if isinstance(schema, list):
        branch = next(item for item in schema if item != "null")
        return _connect_schema(branch, named) | {"optional": "null" in schema}
    if isinstance(schema, str):
        return named.get(schema) or _connect_schema({"type": schema}, named)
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
        named[schema["name"]] = result
    return result
