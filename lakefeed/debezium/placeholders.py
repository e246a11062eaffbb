"""What Debezium sends in place of a large value that an update left unchanged."""

import base64
import hashlib
import json
import uuid

from lakefeed.debezium.types import Column

_SETTING, _DEFAULT = "unavailable.value.placeholder", "__debezium_unavailable_value"

# PostgreSQL's types, by the names that `Column.declared` has. Debezium has a placeholder for arrays of the first
# only. For every other array, and for the scalars, it sends null.
_MARKED_ARRAYS = ("text", "varchar", "char", "json", "jsonb", "bytea", "integer", "bigint", "date", "uuid")
_UNMARKED_SCALARS = ("vector", "halfvec", "sparsevec", "geometry", "geography", "varbit", "bit")
# PostgreSQL leaves a value of this size in its row, since the pointer to it would be no smaller.
ALWAYS_INLINE_BYTES = 24


def lacks_placeholder(column: Column) -> bool:
    """True if an unchanged TOAST value of a column that PostgreSQL declares arrives as null."""
    if column.type.item:
        return column.declared not in _MARKED_ARRAYS
    if column.type.kind == "boolean" or (column.type.precision or 1 << 30) <= 8 * (ALWAYS_INLINE_BYTES - 8):
        return False  # It is a short bit string.
    return column.declared in _UNMARKED_SCALARS


class Placeholder:
    def __init__(self, settings: dict[str, str]) -> None:
        given = settings.get(_SETTING, _DEFAULT)
        self._bytes = bytes.fromhex(given[4:]) if given.startswith("hex:") else given.encode()
        self._text = self._bytes.decode(errors="replace")
        self._base64 = base64.b64encode(self._bytes).decode()
        self._uuid = str(uuid.UUID(bytes=hashlib.md5(self._bytes, usedforsecurity=False).digest(), version=3))
        self._numbers = ",".join(map(str, self._bytes))

    def traces(self) -> list[str]:
        """A row that holds none of these texts is a full image."""
        in_json = json.dumps(self._text, ensure_ascii=False)[1:-1]
        return [in_json, self._base64, self._bytes.hex(), self._uuid, self._numbers, self._numbers.replace(",", ", ")]

    def spellings(self, column: Column) -> list[str]:
        """The texts that the column's JSON value has when it is the placeholder; none if it cannot be."""
        words = [self._text, self._base64, self._bytes.hex()]
        if column.type.item:
            return [f'["{word}"]' for word in [*words, self._uuid]] + [f"[{self._numbers}]"]
        if column.type.kind == "binary":
            return words
        hstore = f'{{"{self._text}":"{self._text}"}}'
        return [self._text, hstore] if column.type.kind in ("text", "numeric") else []
