"""Records written by confluent-kafka's serializers.

Confluent's converters are not on Maven Central. So the mapping from Kafka Connect's types is made here, by the rules in
their source, and the serializers give the frame, the payload and the registration with its references.
"""

import base64
import json
import sys
from decimal import Decimal

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, message_factory, wrappers_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from tests.servers import packages

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_INTEGERS = ("int8", "int16", "int32", "int64")
_AVRO = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
_PROTO = {"int8": "int32", "int16": "int32", "boolean": "bool"}


def convert(records, url, encoding, in_header=False, **options):
    """Each record's key, value and headers, with bytes as base64."""
    client, writers, converted = SchemaRegistryClient({"url": url}), {}, []
    settings = {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
    for record in records:
        headers, parts = [], []
        for part, text in (("key", record.key), ("value", record.value)):
            message = json.loads(text or "null")
            if message and (name := json.dumps(message["schema"])) not in writers:
                writers[name] = _WRITERS[encoding](client, message["schema"], settings, **options)
            parts.append(
                message and writers[name](message["payload"], SerializationContext(record.topic, part, headers))
            )
        converted.append([*map(_base64, parts), [[name, _base64(value)] for name, value in headers]])
    return converted


def _base64(data):
    return None if data is None else base64.b64encode(data).decode()


def _mapped(schema, value, scalar):
    if value is None:
        return None
    if schema["type"] == "struct":
        return {own["field"]: _mapped(own, value.get(own["field"]), scalar) for own in schema["fields"]}
    return (
        [_mapped(schema["items"], own, scalar) for own in value] if schema["type"] == "array" else scalar(schema, value)
    )


def _native(schema, value):
    if schema["type"] == "bytes":
        return base64.b64decode(value)
    return float(value) if schema["type"] in ("float", "double") else value


def _avro_writer(client, root, settings):
    """Each nested record is a schema of its own."""

    def registered(schema):
        references = {}
        fields = [{"name": own["field"], "type": type_of(own, references)} for own in schema["fields"]]
        record = {"type": "record", "name": schema["name"], "fields": fields, "connect.name": schema["name"]}
        return Schema(json.dumps(record), "AVRO", list(references.values()))

    def type_of(schema, references):
        if schema["type"] == "struct":
            found = client.lookup_schema(name := schema["name"], registered(schema))
            type, references[name] = name, SchemaReference(name, name, found.version)
        else:
            type = {"type": _AVRO.get(schema["type"], schema["type"])}
            type |= {f"connect.{own}": schema[own] for own in ("name", "parameters") if own in schema}
            type |= {"connect.type": schema["type"]} if schema["type"] in ("int8", "int16") else {}
            type |= {"items": type_of(schema["items"], references)} if "items" in schema else {}
        return ["null", type] if schema["optional"] else type

    serializer = AvroSerializer(client, registered(root), conf=settings)
    return lambda value, context: serializer(_mapped(root, value, _native), context)


def _json_writer(client, root, settings, numeric=False):
    def as_number(schema, value):
        if not (numeric and schema.get("name") == _DECIMAL):
            return value
        return f"<{int.from_bytes(base64.b64decode(value), signed=True)}E{-int(schema['parameters']['scale'])}>"

    def type_of(schema):
        kind = schema["type"]
        if kind == "struct":
            fields = {own["field"]: type_of(own) | {"connect.index": at} for at, own in enumerate(schema["fields"])}
            type = {"type": "object", "properties": dict(sorted(fields.items()))}
        elif kind == "array":
            type = {"type": "array", "items": type_of(schema["items"])}
        elif kind == "bytes":
            type = {"type": "number" if schema.get("name") == _DECIMAL else "string", "connect.type": kind}
        elif kind in (*_INTEGERS, "float", "double"):
            named = {"float": "float32", "double": "float64"}.get(kind, kind)
            type = {"type": "integer" if kind in _INTEGERS else "number", "connect.type": named}
        else:
            type = {"type": kind}
        names = {"name": "title", "parameters": "connect.parameters", "default": "default"}
        type |= {name: schema[own] for own, name in names.items() if own in schema}
        return {"oneOf": [{"type": "null"}, type]} if schema["optional"] else type

    def encode(value):
        pieces = json.dumps(value, separators=(",", ":")).split('"<')
        for at, piece in enumerate(pieces[1:], 1):
            number, _, rest = piece.partition('>"')
            is_number = number.replace("-", "").replace("E", "").isdigit()
            pieces[at] = f"{Decimal(number)}{rest}" if is_number else f'"<{piece}'
        return "".join(pieces)

    conf = settings | {"validate": False}  # as the converter's default
    serializer = JSONSerializer(json.dumps(type_of(root)), client, conf=conf, json_encode=encode)
    return lambda value, context: serializer(_mapped(root, value, as_number), context)


def _protobuf_writer(client, root, settings, nulls="optional"):
    """`nulls` is optional, wrapper or None, for the converter's optional.for.nullables and wrapper.for.nullables."""
    site = next(packages.venv("googleapis-1.70", "googleapis-common-protos==1.70.0").parent.glob("lib/*/site-packages"))
    if str(site) not in sys.path:
        sys.path.append(str(site))
    from confluent_kafka.schema_registry.confluent.type import decimal_pb2
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer

    package, _, name = root["name"].rpartition(".")
    imports = [decimal_pb2.DESCRIPTOR, wrappers_pb2.DESCRIPTOR]
    file = FileDescriptorProto(
        name="default", package=package, syntax="proto3", dependency=[own.name for own in imports]
    )

    def is_wrapped(schema):
        return nulls == "wrapper" and schema["optional"] and schema["type"] != "struct"

    def describe(message, schema):
        for number, member in enumerate(schema["fields"], 1):
            own, field = member.get("items", member), message.field.add(name=member["field"], number=number)
            field.label = field.LABEL_OPTIONAL if own is member else field.LABEL_REPEATED
            scalar = _PROTO.get(own["type"], own["type"])
            if own is member and own["optional"] and nulls == "optional":
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field.name}")
            if own["type"] == "struct":
                field.type_name = short = own["name"].rpartition(".")[2]
                if short not in [nested.name for nested in message.nested_type]:
                    describe(message.nested_type.add(name=short), own)
            elif own.get("name") == _DECIMAL:
                field.type_name = ".confluent.type.Decimal"
            elif is_wrapped(own):
                field.type_name = f".google.protobuf.{scalar.capitalize()}Value"
            field.type = FieldDescriptorProto.Type.Value(
                "TYPE_MESSAGE" if field.type_name else f"TYPE_{scalar.upper()}"
            )

    def scalar(schema, value):
        value = _native(schema, value)
        if schema.get("name") == _DECIMAL:
            return {"value": value, "scale": int(schema["parameters"]["scale"])}
        return {"value": value} if is_wrapped(schema) else value

    describe(file.message_type.add(name=name), root)
    pool = descriptor_pool.DescriptorPool()
    for own in imports:
        pool.AddSerializedFile(own.serialized_pb)
    kind = message_factory.GetMessageClass(pool.AddSerializedFile(file.SerializeToString()).message_types_by_name[name])
    serializer = ProtobufSerializer(kind, client, settings)
    return lambda value, context: serializer(kind(**_mapped(root, value, scalar)), context)


def as_text(serialized):
    """A .proto file as Confluent's registry prints one, with the options that its converter adds."""

    def lines(message):
        yield f"message {message.name} {{"
        for own in message.field:
            label = "repeated " if own.label == own.LABEL_REPEATED else "optional " * own.proto3_optional
            type = own.type_name.lstrip(".") or FieldDescriptorProto.Type.Name(own.type)[5:].lower()
            meta = ' [(confluent.field_meta) = {params: [{key: "a;}", value: "b"}]}, default = 1]' * (own.number % 2)
            yield f"  {label}{type} {own.name} = {own.number}{meta};"
        for nested in message.nested_type:
            yield from lines(nested)
        yield "}"

    file = FileDescriptorProto.FromString(base64.b64decode(serialized))
    head = ['syntax = "proto3";', f"package {file.package};", *(f'import "{own}";' for own in file.dependency)]
    return "\n".join([*head, *(line for message in file.message_type for line in lines(message))])


_WRITERS = {"avro": _avro_writer, "json": _json_writer, "protobuf": _protobuf_writer}
