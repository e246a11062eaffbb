"""What Debezium sends for a large value that an update left unchanged: a placeholder, or for some types null."""

import base64
import hashlib
import json
import uuid
from typing import Any, Literal

from lakefeed.model.digits import MAX_DIGITS
from lakefeed.model.types import Column, Kind

_SETTING, _DEFAULT = "unavailable.value.placeholder", "__debezium_unavailable_value"

# A column is unmarked if its unchanged values arrive as null, with no placeholder. How that was recognised:
#   certain  by its type
#   strings  it is an array of strings, which has a placeholder only if they are text in the database too
#   numeric  it is a NUMERIC of any length, which takes thousands of digits to be TOASTed
Unmarked = Literal["certain", "strings", "numeric"]

# Debezium has a placeholder for arrays of these types only. Each is listed with PostgreSQL's own name for the array.
_MARKED_ARRAYS = {
    "text": "_text",
    "varchar": "_varchar",
    "char": "_bpchar",
    "json": "_json",
    "jsonb": "_jsonb",
    "bytea": "_bytea",
    "integer": "_int4",
    "bigint": "_int8",
    "date": "_date",
    "uuid": "_uuid",
}
# The same in a message's schema: the type of the items, and the end of their name.
_MARKED_ITEMS = (
    ("string", ""),
    ("string", "Json"),
    ("string", "Uuid"),
    ("bytes", ""),
    ("int32", ""),
    ("int64", ""),
    ("int32", "time.Date"),
)
# The other types without a placeholder, as PostgreSQL declares them and as a message's schema names them.
_UNMARKED_SCALARS = ("vector", "halfvec", "sparsevec", "geometry", "geography", "varbit", "bit")
_UNMARKED_NAMES = ("geometry.Geometry", "geometry.Geography", "SparseDoubleVector", "SparseVector")

# Up to so many columns, a connector's mask of the changed ones has one byte. See decoding/null_placeholders.py.
COLUMNS_IN_MASK_BYTE = 8

# PostgreSQL leaves a value of this size in its row, since the pointer to it would be no smaller.
ALWAYS_INLINE_BYTES = 24
_ALWAYS_INLINE_BITS = 8 * (ALWAYS_INLINE_BYTES - 8)


def lacks_placeholder(column: Column) -> bool:
    """True if an unchanged TOAST value of a column that PostgreSQL declares arrives as null."""
    if column.type.item:
        return column.declared not in _MARKED_ARRAYS
    if column.type.kind == "boolean" or (column.type.precision or 1 << 30) <= _ALWAYS_INLINE_BITS:
        return False  # It is a short bit string.
    return column.declared in _UNMARKED_SCALARS


def unmarked_by_declaration(column: Column, settings: dict[str, str]) -> Unmarked | None:
    """As `lacks_placeholder`, with the types that have one under some settings of the connector only."""
    if column.type.item and column.declared == "bytea":
        return None if settings.get("binary.handling.mode", "bytes") == "bytes" else "certain"
    if column.type.kind == "numeric" and settings.get("decimal.handling.mode", "precise") == "precise":
        return "numeric" if column.type.precision is None else None
    return "certain" if lacks_placeholder(column) else None


def unmarked_by_schema(field: dict[str, Any]) -> Unmarked | None:
    """For a field of a message's schema."""
    name, parameters = _short_name(field), field.get("parameters") or {}
    if field["type"] != "array":
        if name == "Bits":
            return "certain" if int(parameters["length"]) > _ALWAYS_INLINE_BITS else None
        if name == "VariableScaleDecimal":
            return "numeric"
        return "certain" if name in _UNMARKED_NAMES else None
    items = field["items"]["type"], _short_name(field["items"])
    declared = parameters.get("__debezium.source.column.type", "").lower()
    if items not in _MARKED_ITEMS or declared not in ("", *_MARKED_ARRAYS.values()):
        return "certain"
    if items == ("string", ""):
        if not declared:
            return "strings"
        return "certain" if declared == "_bytea" else None
    return None


def _short_name(field: dict[str, Any]) -> str:
    return (field.get("name") or "").removeprefix("io.debezium.").removeprefix("data.")


class Placeholder:
    """A connector's `unavailable.value.placeholder`, in each spelling that a column's type gives it."""

    def __init__(self, settings: dict[str, str]) -> None:
        given = settings.get(_SETTING, _DEFAULT)
        self._bytes = bytes.fromhex(given[4:]) if given.startswith("hex:") else given.encode()
        self.text = self._bytes.decode(errors="replace")
        self._base64 = base64.b64encode(self._bytes).decode()
        self._uuid = str(uuid.UUID(bytes=hashlib.md5(self._bytes, usedforsecurity=False).digest(), version=3))
        self._signed = memoryview(self._bytes).cast("b").tolist()  # An array of numbers holds Java's bytes.
        self._numbers = ",".join(map(str, self._signed))

    def traces(self) -> list[str]:
        """A row that holds none of these texts, and none of `fraction_traces`, has no placeholder."""
        in_json = json.dumps(self.text, ensure_ascii=False)[1:-1]
        return [in_json, self._base64, self._bytes.hex(), self._uuid, self._numbers, self._numbers.replace(",", ", ")]

    def fraction_traces(self) -> list[str]:
        """The placeholders that Debezium has after 3.6 for arrays of floats and decimals. Few tables can hold one."""
        scales = range(MAX_DIGITS + 1)
        starts = (",".join(self._decimal_numbers(scale).split(",")[:3]) for scale in scales)
        return [self._floats(), self._variable_decimals(), *map(self._decimals, scales), *starts]

    def spellings(self, column: Column) -> list[str]:
        """The texts that the column's JSON value has when it is the placeholder; none if it cannot be."""
        words = [self.text, self._base64, self._bytes.hex()]
        if column.type.item:
            return self._array_spellings(column, column.type.item.kind, words)
        if column.type.kind == "binary":
            return words
        hstore = f'{{"{self.text}":"{self.text}"}}'
        return [self.text, hstore] if column.type.kind in ("text", "numeric") else []

    def _array_spellings(self, column: Column, kind: Kind, words: list[str]) -> list[str]:
        if kind in ("text", "binary"):
            return [f'["{word}"]' for word in [*words, self._uuid]]
        if column.wire == "unscaled":
            scale = max(column.wire_scale or 0, 0)
            # Decimals may be sent as numbers, and a parser may cut the zeros of those down to one.
            return [self._decimals(scale), *map(self._decimal_numbers, sorted({scale, min(scale, 1)}))]
        if column.wire == "variable":
            return [self._variable_decimals()]
        # Decimals and times may be sent as strings, and decimals as doubles.
        as_text = [] if kind.startswith("int") or column.wire not in ("plain", "clock") else [f'["{self.text}"]']
        is_fraction = kind in ("float", "double", "decimal", "numeric")
        return [] if kind == "boolean" else [*as_text, self._floats() if is_fraction else f"[{self._numbers}]"]

    def _floats(self) -> str:
        return _compact([float(number) for number in self._signed])

    def _decimals(self, scale: int) -> str:
        return _compact([_unscaled(number * 10**scale) for number in self._signed])

    def _decimal_numbers(self, scale: int) -> str:
        return f"[{','.join(f'{number:.{scale}f}' for number in self._signed)}]"

    def _variable_decimals(self) -> str:
        return _compact([{"scale": 0, "value": _unscaled(number)} for number in self._signed])


def _unscaled(number: int) -> str:
    """As Kafka Connect writes the digits of a decimal."""
    size = (number if number >= 0 else ~number).bit_length() // 8 + 1
    return base64.b64encode(number.to_bytes(size, signed=True)).decode()


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
