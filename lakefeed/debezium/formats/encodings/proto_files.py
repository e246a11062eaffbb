"""The types in a .proto file, which a registry gives as text or as a descriptor in base64.

The text is read here and not by protoc, which refuses what Confluent's converter writes: defaults in proto3.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\w.+-]+|\S)""", re.DOTALL)
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*\s*")
_SKIPPED = ("syntax", "import", "option", "reserved", "extensions", "extend", "service", ";")


@dataclass
class ProtoField:
    name: str
    number: int
    type: str  # a scalar's name, or that of a message or an enum as it is written
    is_repeated: bool = False
    is_optional: bool = False  # so that its absence is no zero


@dataclass
class ProtoFile:
    """Names are full ones. Those of messages are in the file's order, each before those nested in it."""

    package: str = ""
    messages: dict[str, list[ProtoField]] = field(default_factory=dict)
    enums: dict[str, dict[int, str]] = field(default_factory=dict)

    def nested_in(self, scope: str) -> list[str]:
        return [name for name in self.messages if name.rpartition(".")[0] == scope]


def read_proto(text: str) -> ProtoFile:
    if _BASE64.fullmatch(text):
        descriptor = FileDescriptorProto.FromString(base64.b64decode(text))
        file = ProtoFile(descriptor.package)
        _add_described(file, file.package, descriptor.message_type, descriptor.enum_type, descriptor.syntax == "proto3")
    else:
        file = ProtoFile()
        _add_written(file, (token for token in _TOKEN.findall(text) if token), None)
    return file


def _within(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def _add_described(file: ProtoFile, scope: str, messages: Any, enums: Any, is_proto3: bool) -> None:
    for enum in enums:
        file.enums[_within(scope, enum.name)] = {value.number: value.name for value in reversed(enum.value)}
    for message in messages:
        fields = file.messages[_within(scope, message.name)] = []
        for own in message.field:
            type = own.type_name or FieldDescriptorProto.Type.Name(own.type).removeprefix("TYPE_").lower()
            is_optional = own.proto3_optional or own.HasField("oneof_index")
            is_optional |= not is_proto3 and own.label == own.LABEL_OPTIONAL
            fields.append(ProtoField(own.name, own.number, type, own.label == own.LABEL_REPEATED, is_optional))
        _add_described(file, _within(scope, message.name), message.nested_type, message.enum_type, is_proto3)


def _add_written(file: ProtoFile, tokens: Iterator[str], message: str | None, *, in_oneof: bool = False) -> None:
    """Reads up to the end of a message's or a oneof's block, or of the file."""
    for token in tokens:
        scope = message or file.package
        if token == "}":
            return
        if token in _SKIPPED:
            _skip_statement(tokens, token)
        elif token == "package" and not message:
            file.package = next(tokens)
        elif token in ("message", "enum", "oneof"):
            name, _ = _within(scope, next(tokens)), next(tokens)
            if token == "enum":
                file.enums[name] = _enum_values(tokens)
            elif token == "oneof":
                _add_written(file, tokens, message, in_oneof=True)
            else:
                file.messages[name] = []
                _add_written(file, tokens, name)
        elif message:
            file.messages[message].append(_field(file, tokens, message, token, in_oneof))
        else:
            raise ValueError(f"a .proto file with {token!r}")


def _field(file: ProtoFile, tokens: Iterator[str], message: str, first: str, in_oneof: bool) -> ProtoField:
    type = next(tokens) if first in ("optional", "required", "repeated") else first
    name = next(tokens)
    if is_map := name == "<":
        key, _, value, _, name = (next(tokens) for _ in range(5))
        type = "".join(word[:1].upper() + word[1:] for word in name.split("_")) + "Entry"
        file.messages[f"{message}.{type}"] = [ProtoField("key", 1, key), ProtoField("value", 2, value)]
    _, number = next(tokens), int(next(tokens), 0)
    _skip_statement(tokens, "")
    return ProtoField(name, number, type, is_map or first == "repeated", in_oneof or first == "optional")


def _enum_values(tokens: Iterator[str]) -> dict[int, str]:
    values: dict[int, str] = {}
    while (token := next(tokens)) != "}":
        if token not in _SKIPPED:
            _, number = next(tokens), int(next(tokens), 0)
            values.setdefault(number, token)
        _skip_statement(tokens, token)
    return values


def _skip_statement(tokens: Iterator[str], first: str) -> None:
    depth, token = 0, first
    while depth or not (token == ";" or (token == "}" and first in ("extend", "service"))):
        token = next(tokens)
        depth += (token == "{") - (token == "}")
