"""Values as cqlsh's COPY TO prints them."""

import re
from typing import Any

from lakefeed.cassandra.cql import values
from lakefeed.cassandra.cql.types import CqlType

TEXTS = ("text", "ascii")
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|.?)", re.DOTALL)
_ESCAPED = {"\\": "\\", "n": "\n", "r": "\r", "t": "\t"}
_QUOTED, _BARE = re.compile(r"'((?:[^']|'')*+)'"), re.compile(r"(?:[^,:)\]}]|:(?! ))*")
_BRACKETS = {"list": "[]", "vector": "[]", "set": "{}", "map": "{}", "udt": "{}", "tuple": "()"}


def parse(type: CqlType, text: str, null: str) -> Any:
    """`null` stands for the fields that a tuple or a user type lacks. Raises ValueError or ArithmeticError."""
    if not type.items:
        return _scalar(type, text)
    reader = _NestedParser(text.strip(), null)
    value = reader.value(type)
    if reader.at < len(text.strip()):
        raise ValueError(text)
    return value


def _scalar(type: CqlType, text: str) -> Any:
    if type.name in TEXTS:
        return _ESCAPE.sub(_unescaped, text)
    # int() and Decimal() would take 1_000, and the digits of any script.
    if "_" in text or not text.isascii() or (type.name == "blob" and not text.strip().startswith("0x")):
        raise ValueError(text)
    return values.from_text(type, text.strip())


def _unescaped(match: re.Match[str]) -> str:
    if len(match[1]) == 3:
        return chr(int(match[1][1:], 16))
    if match[1] not in _ESCAPED:
        raise ValueError(match[0])
    return _ESCAPED[match[1]]


class _NestedParser:
    """Reads a collection, a tuple or a user type from left to right. `at` is how far it has come."""

    def __init__(self, text: str, null: str) -> None:
        self._text, self._null, self.at = text, null, 0

    def value(self, type: CqlType) -> Any:
        if quoted := _QUOTED.match(self._text, self.at):
            self.at = quoted.end()
            return _scalar(type, quoted[1].replace("''", "'"))
        if type.items and self._take(_BRACKETS[type.name][0]):
            value = self._fields(type) if type.fields else self._elements(type)
            self._expect(_BRACKETS[type.name][1])
            return value
        word = _BARE.match(self._text, self.at)[0]  # type: ignore[index]
        self.at += len(word)
        if word in (self._null, ""):
            return None
        if type.items or type.name in TEXTS:
            raise ValueError(word)
        return _scalar(type, word)

    def _fields(self, type: CqlType) -> dict[str, Any]:
        fields = {}
        for at, (name, item) in enumerate(zip(type.fields, type.items, strict=True)):
            if at:
                self._expect(", ")
            if type.name == "udt":  # The driver may alter a field's name, so fields are matched by position.
                self.at = self._text.index(": ", self.at) + 2
            fields[name] = self.value(item)
        return fields

    def _elements(self, type: CqlType) -> list[Any]:
        elements: list[Any] = []
        while not self._text.startswith(_BRACKETS[type.name][1], self.at):
            if elements:
                self._expect(", ")
            element = self.value(type.items[0])
            if type.name == "map":
                self._expect(": ")
                element = (element, self.value(type.items[1]))
            elements.append(element)
        return values.collection(type, elements)

    def _take(self, text: str) -> bool:
        found = self._text.startswith(text, self.at)
        if found:
            self.at += len(text)
        return found

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise ValueError(text)
