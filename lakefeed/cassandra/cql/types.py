"""CQL's types and tables, and what they become in the lake.

In Python a value has the form that Arrow takes: microseconds for a timestamp, days for a date, pairs for a map, a dict
for a tuple or a user type, and text for whatever Arrow cannot hold exactly.
"""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from lakefeed.model.types import Column, Kind, Type
from lakefeed.sql import identifier

SCALARS: dict[str, Kind] = {
    "boolean": "boolean",
    "tinyint": "int8",
    "smallint": "int16",
    "int": "int32",
    "bigint": "int64",
    "counter": "int64",
    "float": "float",
    "double": "double",
    "decimal": "numeric",
    "varint": "numeric",
    "blob": "binary",
    "date": "date",
    "timestamp": "instant",
    "time": "text",  # it has nanoseconds
} | dict.fromkeys(("text", "ascii", "uuid", "timeuuid", "inet", "duration"), "text")  # type: ignore[assignment]

Role = Literal["partition_key", "clustering", "static", "regular"]


class CqlType(Struct, frozen=True, omit_defaults=True):
    name: str  # a scalar's, or list, set, map, vector, tuple or udt
    items: "tuple[CqlType, ...]" = ()
    fields: tuple[str, ...] = ()  # of a tuple or a user type
    frozen: bool = False
    size: int = 0  # of a vector
    label: str = ""  # a user type's own name

    @property
    def multi_cell(self) -> bool:
        """Cassandra stores its elements one by one, and cannot tell an empty one from none."""
        return self.name in ("list", "set", "map", "udt") and not self.frozen

    def holds(self, name: str) -> bool:
        return self.name == name or any(item.holds(name) for item in self.items)

    def extends(self, old: "CqlType") -> bool:
        """Whether the old type's values are values of this one. A user type can gain fields."""
        return (self.name, self.fields[: len(old.fields)]) == (old.name, old.fields) and all(
            new.extends(item) for new, item in zip(self.items, old.items, strict=False)
        )

    def in_lake(self) -> Type:
        items = [item.in_lake() for item in self.items]
        if self.fields:
            return Type("struct", fields=tuple(zip(self.fields, items, strict=True)))
        if self.name == "map":
            return Type("map", fields=(("key", items[0]), ("value", items[1])))
        return Type("array", item=items[0]) if items else Type(SCALARS[self.name])

    def __str__(self) -> str:
        parts = [str(item) for item in self.items]
        if self.size:
            parts.append(str(self.size))
        text = f"{self.name}<{', '.join(parts)}>" if parts else self.name
        text = identifier(self.label) if self.label else text
        return f"frozen<{text}>" if self.frozen else text


class CqlDeclared(Column, frozen=True, kw_only=True):
    """Lets a CQL target have the source's own type."""

    cql: CqlType


class CqlColumn(Struct, frozen=True, omit_defaults=True):
    name: str
    type: CqlType
    role: Role = "regular"
    descending: bool = False

    @property
    def in_key(self) -> bool:
        return self.role in ("partition_key", "clustering")

    def declared(self) -> Column:
        return CqlDeclared(self.name, self.type.in_lake(), nullable=not self.in_key, cql=self.type)


class CqlTable(Struct, frozen=True, omit_defaults=True, dict=True):
    columns: tuple[CqlColumn, ...]  # in the order of SELECT *, so the key comes first
    default_ttl: int = 0
    dropped: tuple[str, ...] = ()

    @classmethod
    def of(cls, key: list[CqlColumn], others: list[CqlColumn], default_ttl: int, dropped: set[str]) -> "CqlTable":
        others = sorted(others, key=lambda column: (column.role != "static", column.type.multi_cell, column.name))
        return cls((*key, *others), default_ttl, tuple(sorted(dropped - {column.name for column in others})))

    @cached_property
    def by_name(self) -> dict[str, CqlColumn]:
        return {column.name: column for column in self.columns}

    @cached_property
    def partition_key(self) -> list[CqlColumn]:
        return [column for column in self.columns if column.role == "partition_key"]

    @cached_property
    def clustering(self) -> list[CqlColumn]:
        return [column for column in self.columns if column.role == "clustering"]

    @cached_property
    def key(self) -> list[CqlColumn]:
        return self.partition_key + self.clustering

    @cached_property
    def cells(self) -> list[CqlColumn]:
        return [column for column in self.columns if not column.in_key]

    @cached_property
    def statics(self) -> set[str]:
        return {column.name for column in self.columns if column.role == "static"}

    @property
    def counters(self) -> list[str]:
        return [column.name for column in self.columns if column.type.name == "counter"]
