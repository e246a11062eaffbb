"""Column types: what a column means, how its values are written in JSON, and which changes are safe."""

from collections.abc import Iterable
from typing import Literal

import pyarrow as pa
from msgspec import Struct

from lakefeed.model.digits import MAX_DIGITS

# Under a table's `debezium`, "shifted" or "exact" says how early instants are sent. The key is lakefeed's own.
SHIFT_SETTING = "early.datetimeoffset"

Kind = Literal[
    "boolean",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint64",  # decimal(20,0)
    "float",
    "double",
    "decimal",
    "numeric",  # a decimal past 38 digits or with no fixed scale, as text without an exponent
    "text",
    "binary",
    "date",
    "datetime",  # without a zone
    "instant",
    "time",  # microseconds
    "array",
    "map",
    "struct",
]

# How a value is written in JSON. "plain" is text that SQL casts to the type: ISO dates, digits for numbers,
# hex for binary, microseconds for a time of day, and a JSON array of such values for an array.
Wire = Literal[
    "plain",
    "base64",
    "base64url",
    "bits",  # base64, little-endian, with zero bytes left off; `Type.precision` counts the bits
    "unscaled",  # base64 of a two's complement integer, or a JSON number
    "variable",  # {"scale": ..., "value": unscaled}
    "days",
    "millis",
    "micros",
    "nanos",
    "clock",  # a time of day as ISO text
    "geometry",  # {"wkb": base64, "srid": ...}, kept as the text [SRID=n;]hex
    "json",  # a nested value, kept as its JSON text
]

DATE_KINDS = ("date", "datetime", "instant")  # the kinds that hold a calendar date
TIME_KINDS = ("datetime", "instant", "time")  # those that hold a time of day
# PostgreSQL's -infinity and infinity become the ends of the range that every engine can read.
FIRST_MOMENT, LAST_MOMENT = "0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"
NOT_STREAMED = "it is generated, and the database does not stream its values"

_INTEGER_DIGITS = {"int8": 3, "int16": 5, "int32": 10, "int64": 19, "uint64": 20}
_ARROW = {
    "boolean": pa.bool_(),
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "uint64": pa.decimal128(20, 0),
    "float": pa.float32(),
    "double": pa.float64(),
    "numeric": pa.string(),
    "text": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
    "time": pa.int64(),
}


class Type(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    precision: int | None = None  # digits of a decimal; bits of a BIT column
    scale: int | None = None
    item: "Type | None" = None
    fields: "tuple[tuple[str, Type], ...]" = ()  # of a struct; a map has "key" and "value"

    @property
    def element(self) -> "Type":
        return self.item or self

    def arrow(self) -> pa.DataType:
        if self.item:
            return pa.list_(pa.field("element", self.item.arrow()))
        if self.fields:
            fields = [(name, type.arrow()) for name, type in self.fields]
            return pa.map_(fields[0][1], fields[1][1]) if self.kind == "map" else pa.struct(fields)
        return pa.decimal128(self.precision, self.scale) if self.kind == "decimal" else _ARROW[self.kind]

    def __str__(self) -> str:
        if self.item:
            return f"{self.item}[]"
        if self.fields:
            return f"{self.kind}({', '.join(f'{name} {type}' for name, type in self.fields)})"
        return f"decimal({self.precision},{self.scale})" if self.kind == "decimal" else self.kind


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    type: Type
    wire: Wire = "plain"  # of the elements, in an array
    nullable: bool = True
    default: str | None = None  # JSON text, in the column's wire form
    computed_default: bool = False  # now(), a sequence, a generated column: no one value fits every row
    declared: str = ""  # the database's name for the (element) type, lower case, without length: "bigint unsigned"
    digits: int | None = None  # fractional digits of a time or timestamp, where known
    step_ns: int = 1000  # of a time or timestamp: the finest step that its database has
    truncated: bool = False  # its digits past the microsecond are dropped, as `truncate_nanoseconds` asks
    # An instant that is sent with the errors of a java.sql.Timestamp's milliseconds.
    shifted_before_1970: Literal["no", "yes", "maybe"] = "no"
    wire_scale: int | None = None  # of an "unscaled" value
    trims_zeros: bool = False  # a numeric whose database keeps no scale, so 1.0 is the same value as 1
    empty_without: str = ""  # a setting of the connector, not known to be set, without which inserts lack its value
    assumed: bool = False  # only `source` or `ddl` says how to read it, and either may be out of date
    number: tuple[int, int] | None = None  # in PostgreSQL's catalog: the table's oid, and the column's attnum


# The column in which a table of MongoDB's documents holds them. Its `declared` tells it from any other of that name.
DOCUMENT_COLUMN = Column("document", Type("text"), nullable=False, declared="bson")


def holds_documents(columns: Iterable[Column]) -> bool:
    return any(column.declared == DOCUMENT_COLUMN.declared for column in columns)


class Definition(Struct, frozen=True, omit_defaults=True):
    """A table as its database declares it. The columns' defaults are in the "plain" wire form."""

    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    # The generated columns whose values the log lacks. They are not among `columns`.
    generated: tuple[str, ...] = ()
    # For each column where the database can tell: the JSON text of the value that ADD COLUMN gave the rows that were
    # there, which is "null" if it gave them none. A column that the table was made with has "null" too.
    added_values: tuple[tuple[str, str], ...] = ()

    def left_out(self) -> dict[str, str]:
        """The columns that the lake does not publish, each with the reason."""
        return dict.fromkeys(self.generated, NOT_STREAMED)


def decimal_type(precision: int | None, scale: int | None) -> Type:
    if precision is None:
        return Type("numeric")
    scale = scale or 0
    # PostgreSQL allows a negative scale, and one above the precision.
    precision, scale = max(precision - min(scale, 0), scale), max(scale, 0)
    return Type("decimal", precision, scale) if precision <= MAX_DIGITS else Type("numeric", precision, scale)


def common_type(old: Type, new: Type) -> Type | None:
    """The type that holds a column's values from before and after a change, or None if the database may have
    changed the values themselves when it changed the type."""
    if old == new:
        return new
    if old.item and new.item:
        item = common_type(old.item, new.item)
        return item and Type("array", item=item)
    if old.kind in _INTEGER_DIGITS and new.kind in _INTEGER_DIGITS:
        if old.kind == "uint64" or new.kind == "uint64":
            return Type("uint64") if new.kind == "uint64" else decimal_type(20, 0)
        return max(old, new, key=lambda type: _INTEGER_DIGITS[type.kind])
    before, after = _exact(old), _exact(new)
    if before and after:
        if after.precision is None:
            return after
        if before.precision is None or (after.scale or 0) < (before.scale or 0):
            return None
        whole = max(before.precision - (before.scale or 0), after.precision - (after.scale or 0))
        return decimal_type(whole + (after.scale or 0), after.scale)
    if old.kind == new.kind == "binary":
        return new if old.precision == new.precision else None
    widened = (
        (before is not None and new.kind == "text")
        or (old.kind in ("int8", "int16", "int32", "float") and new.kind == "double")
        or (old.kind, new.kind) == ("date", "datetime")
    )
    return new if widened else None


def _exact(type: Type) -> Type | None:
    if type.kind in _INTEGER_DIGITS:
        return Type("decimal", _INTEGER_DIGITS[type.kind], 0)
    return type if type.kind in ("decimal", "numeric") else None


def arrow_schema(columns: "tuple[Column, ...] | list[Column]") -> pa.Schema:
    return pa.schema([pa.field(column.name, column.type.arrow()) for column in columns])
