"""Reads CQL's types, and the CREATE statements that DESCRIBE prints."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from lakefeed.cassandra.cql.types import SCALARS, CqlColumn, CqlTable, CqlType
from lakefeed.errors import UsageError

UserTypes = dict[str, list[tuple[str, str]]]  # each one's fields, with their types as text

_TOKEN = re.compile(r"""(--[^\n]*|//[^\n]*|/\*.*?\*/)|("(?:[^"]|"")*"|'(?:[^']|'')*'|\$\$.*?\$\$|\w+|\S)""", re.DOTALL)
_ITEMS = {"list": 1, "set": 1, "map": 2, "frozen": 1, "vector": 1}


class _Words:
    """The tokens of one statement, which are used up as they are read."""

    def __init__(self, words: list[str]) -> None:
        self._left = words[::-1]

    def __bool__(self) -> bool:
        return bool(self._left)

    def next(self) -> str:
        if not self._left:
            raise ValueError("a statement ends too early")
        return self._left.pop()

    def take(self, *words: str) -> bool:
        """Reads these words if they come next."""
        found = [word.lower() for word in self._left[: -len(words) - 1 : -1]] == list(words)
        if found:
            del self._left[-len(words) :]
        return found

    def expect(self, word: str) -> None:
        if not self.take(word):
            raise ValueError(f"{word} is missing before {self.next()}")

    def name(self) -> str:
        """Reads a name, and leaves out its keyspace."""
        word = self.next()
        if self.take("."):
            return self.name()
        return word[1:-1].replace('""', '"') if word.startswith('"') else word.lower()

    def listed(self, item: Callable[[], str], end: str = ")") -> list[str]:
        found = [item()]
        while self.take(",") and self._left[-1:] != [end]:
            found.append(item())
        self.expect(end)
        return found

    def type_text(self) -> str:
        words = [self.next()]
        while words.count("<") > words.count(">") or words[-1] == "." or self._left[-1:] in (["<"], ["."]):
            words.append(self.next())
        return " ".join(words)


def _tokens(text: str) -> list[str]:
    return [token for _, token in _TOKEN.findall(text) if token]


def parse_type(text: str, user_types: UserTypes) -> CqlType:
    """Raises ValueError for a type that is not CQL's own."""
    return _type(_Words(_tokens(text)), user_types)


def _type(words: _Words, user_types: UserTypes) -> CqlType:
    name = words.name()
    if not words.take("<"):
        if name in user_types:
            names, texts = zip(*user_types[name], strict=True)
            others = {other: fields for other, fields in user_types.items() if other != name}
            return CqlType("udt", tuple(parse_type(text, others) for text in texts), names, label=name)
        if name not in (*SCALARS, "varchar"):
            raise ValueError(f"the type {name} is not known")
        return CqlType("text" if name == "varchar" else name)
    items, size = [_type(words, user_types)], 0
    while words.take(","):
        if name == "vector":
            size = int(words.next())
        else:
            items.append(_type(words, user_types))
    words.expect(">")
    if name == "tuple":
        return CqlType(name, tuple(items), tuple(f"field_{at}" for at in range(len(items))))
    if _ITEMS.get(name) != len(items):
        raise ValueError(f"the type {name}<...> is not known")
    return replace(items[0], frozen=True) if name == "frozen" else CqlType(name, tuple(items), size=size)


def read_table(text: str, names: list[str], where: str) -> CqlTable:
    """The first of `names` that the text creates, or its only table."""
    statements: list[list[str]] = [[]]
    for token in _tokens(text):
        if token == ";":
            statements.append([])
        else:
            statements[-1].append(token)
    user_types: UserTypes = {}
    tables: dict[str, _Words] = {}
    try:
        for words in map(_Words, statements):
            if words.take("alter", "table") or words.take("alter", "type"):
                raise ValueError("ALTER is not read")
            if (is_type := words.take("create", "type")) or words.take("create", "table"):
                words.take("if", "not", "exists")
                name = words.name()
                if is_type:
                    user_types[name] = _fields(words)
                else:
                    tables[name] = words
        chosen = next((name for name in names if name in tables), next(iter(tables)) if len(tables) == 1 else None)
        if chosen is None:
            raise ValueError(f"it creates no table {names[0]}")
        return _table(tables[chosen], user_types)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where}: {error}.", "Save what `DESCRIBE KEYSPACE` prints in cqlsh.") from None


def _fields(words: _Words) -> list[tuple[str, str]]:
    fields = []

    def field() -> str:
        fields.append((words.name(), words.type_text()))
        return ""

    words.expect("(")
    words.listed(field)
    return fields


def _table(words: _Words, user_types: UserTypes) -> CqlTable:
    columns: dict[str, CqlColumn] = {}
    partition: list[str] = []
    clustering: list[str] = []

    def entry() -> str:
        if words.take("primary", "key", "("):
            partition.extend(words.listed(words.name) if words.take("(") else [words.name()])
            if words.take(","):
                clustering.extend(words.listed(words.name))
            else:
                words.expect(")")
            return ""
        name, type = words.name(), _type(words, user_types)
        columns[name] = CqlColumn(name, type, "static" if words.take("static") else "regular")
        if words.take("primary", "key"):
            partition.append(name)
        return ""

    def descending() -> str:
        name = words.name()
        return name if words.next().lower() == "desc" else ""

    words.expect("(")
    words.listed(entry)
    reversed_columns, ttl = [], 0
    while words:
        if words.take("clustering", "order", "by", "("):
            reversed_columns = words.listed(descending)
        elif words.take("default_time_to_live", "="):
            ttl = int(words.next())
        else:
            words.next()
    if not partition or not {*partition, *clustering} <= columns.keys():
        raise ValueError("the table's PRIMARY KEY is missing or names no column")
    key = [replace(columns.pop(name), role="partition_key") for name in partition]
    key += [replace(columns.pop(name), role="clustering", descending=name in reversed_columns) for name in clustering]
    return CqlTable.of(key, list(columns.values()), ttl, set())
