"""The value that the database gave the rows which were there when a column was added. No event carries it.

The witnesses, best first: MySQL's statement, PostgreSQL's catalog or an ADD COLUMN in `ddl`, the default in the
column's first messages, and the default in `source` or `ddl`.
"""

import json
import re
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.model.types import Column, Type
from lakefeed.table.schema.declarations import Declarations, Statement
from lakefeed.table.schema.layouts import Layout
from lakefeed.transforms.mask import Mask, with_hashed_default

_NUMBERS = ("int8", "int16", "int32", "int64", "uint64", "float", "double", "decimal", "numeric", "time")
_MYSQL_TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "set")
_MYSQL_BYTES = ("varbinary", "tinyblob", "blob", "mediumblob", "longblob")
_PLAIN_TEXTS = ("char", "varchar", "text", "json", "jsonb", "uuid")
# For a default that is a function or a sequence, Debezium's PostgreSQL connector reports the type's emptiest value.
_EMPTY = re.compile(
    r'false|"? *(0(\.0*)?|\{\}|[-0]{36}|00:00:00[.0Z+:]*|P(0[YMDHS]|T)+|1970-01-01([ T]00:00:00[.0Z+:]*)?)?"?'
)
_ZERO_DECIMAL = re.compile(r'"AA=="')

_COMPUTED = "a computed default"
_DROPPED = "no default although it is NOT NULL"
_CHANGED = "had more than one default"
_SET_LATER = "a default that may have been set later"


class UnknownValue(Exception):
    """The message says what the column has, as in "a computed default"."""


@dataclass
class AddedColumn:
    table: Table
    declarations: Declarations
    shard: str
    name: str
    source_name: str
    type: Type
    layouts: list[Layout]  # those that have it, oldest first
    stated: list[tuple[Statement, Column]]  # the statements between the last row without it and the first with it
    after: bytes | None  # the last row without it; None if only a load or another shard lacks it
    reborn: bytes  # the last row from before it was dropped and added again, if it was

    def value(self) -> Column | None:
        """A column whose `default` is the value, or None for null. Raises UnknownValue."""
        column = self._witnessed()
        return _as_stored(column) if column else None

    def _witnessed(self) -> Column | None:
        if self.stated:
            return self._from_statements()
        sent, today = self._sent, self.declarations.column(self.source_name, self.name)
        is_masked = any(self.name in layout.masked for layout in self.layouts)
        if is_masked or not self.declarations.is_sent(self.shard, self.source_name):
            # Loads leave out what the connector masks, and its true values are not for the lake to have.
            return sent if sent.default is not None else None
        if added := self.declarations.added_value(self.source_name, self.shard, self.reborn):
            if added.default != "null":
                return added
            # A table that was restored from a dump looks as if it always had the column, which NOT NULL gives away.
            if self.after and sent.nullable:
                return None
        column = self._from_messages(today) if self.layouts[0].described else self._from_declarations(today)
        if column.computed_default:
            raise UnknownValue(_COMPUTED)
        is_required = not sent.nullable or (today is not None and not today.nullable)
        if column.default is None and is_required:
            raise UnknownValue(_DROPPED)
        if self.after and self.declarations.has_catalog():
            if not self.declarations.source_has(self.source_name):
                raise UnknownValue("not been seen in `source` yet")
            # PostgreSQL has no value for the older rows: they are null, or the table was rewritten since.
            if column.default is not None and not is_required:
                raise UnknownValue(_SET_LATER)
        return column if column.default is not None else None

    @property
    def _sent(self) -> Column:
        return self.layouts[0].columns[self.name]

    def _from_statements(self) -> Column | None:
        (statement, column), sent = self.stated[0], self._sent
        if column.computed_default and column.default is not None:
            # A constant instant is declared in the server's zone, which only the message's schema has applied.
            if sent.default is None or sent.computed_default or self.stated[-1][1] != column:
                raise UnknownValue("a default in the server's time zone")
            return sent
        if column.computed_default:
            raise UnknownValue(_COMPUTED)
        if column.default is not None:
            return column
        if statement.action != "alter":
            # Only the text of an ALTER shows an expression or AUTO_INCREMENT, and a table that is swapped in has none.
            today = self.declarations.column(self.source_name, self.name)
            if today and today.computed_default:
                raise UnknownValue(_COMPUTED)
            if not today and not column.nullable:
                raise UnknownValue(_DROPPED)
        return None if column.nullable else self._implicit(column)

    def _implicit(self, column: Column) -> Column | None:
        """What MySQL gives a NOT NULL column that is added with no default."""
        if column.type.kind in ("date", "datetime", "instant"):
            return None  # a zero date
        if column.type.kind in (*_NUMBERS, "boolean"):
            return Column(self.name, self.type, default="false" if self.type.kind == "boolean" else "0")
        if column.declared in _MYSQL_TEXTS + _MYSQL_BYTES:
            return Column(self.name, self.type, default='""')
        raise UnknownValue(_DROPPED)

    def _from_messages(self, today: Column | None) -> Column:
        sent = self._sent
        if self._may_stand_in(sent):
            constants = [column.default for column in self._declared()]
            if today and today.default and all(text and _EMPTY.fullmatch(text) for text in constants):
                return today
            computed = sent.computed_default or (today is not None and today.computed_default)
            raise UnknownValue(_COMPUTED if computed else "a default that Debezium also reports for a function")
        *later, first = [column.default for column in self._declared()] or [None]
        if sent.default in later and sent.default != first:
            raise UnknownValue(_CHANGED)  # and the messages have a later one
        if sent.default is not None:
            return self._whole_text(sent, today) if today and sent.type.kind == "text" else sent
        if not today and sent.type.kind in ("array", "binary") and not self.declarations.is_mysql(self.shard):
            raise UnknownValue("a type whose default Debezium may not report")
        if not today or any(own.described and _has_default(own.columns[self.name]) for own in self.layouts):
            return sent  # a default that was set later changes no row
        # Messages leave out the defaults of some types.
        unusual = today.type.kind in ("text", "binary", "array") and today.declared not in _PLAIN_TEXTS
        if sent.nullable and today.default is not None and not unusual:
            raise UnknownValue("a default that its messages lack, and that may have been set later")
        return today

    def _whole_text(self, sent: Column, today: Column) -> Column:
        """Of PostgreSQL's default, Debezium reports what is between the first two quotes, be it an expression."""
        if today.computed_default:
            return today
        is_cut = today.default is not None and json.loads(today.default).startswith(
            f"{json.loads(sent.default or '')}'"
        )
        return today if is_cut else sent

    def _from_declarations(self, today: Column | None) -> Column:
        if self.layouts[0].loaded and _has_default(self._sent):
            return self._sent
        if len({(column.default, column.computed_default) for column in self._declared()}) > 1:
            raise UnknownValue(_CHANGED)
        return today or self._sent

    def _declared(self) -> list[Column]:
        return [column for _, column in self.declarations.past(self.source_name, self.shard, self.reborn)]

    def _may_stand_in(self, sent: Column) -> bool:
        if sent.computed_default or sent.default is None:
            return sent.computed_default
        if self.declarations.is_mysql(self.shard):
            return False  # whose connector reports CURRENT_TIMESTAMP as the epoch, and other expressions not at all
        if rule := Mask(self.table).rule(self.source_name):
            empties = (replace(sent, default=text, declared="") for text in ('""', "0", '"{}"'))
            return any(with_hashed_default(empty, rule).default == sent.default for empty in empties)
        if sent.wire in ("unscaled", "variable") and _ZERO_DECIMAL.search(sent.default):
            return True
        return bool(_EMPTY.fullmatch(sent.default))


def _as_stored(column: Column) -> Column:
    """A default may have more digits than its FLOAT column. The database rounded it, which no cast of ours will."""
    if column.type.kind != "float" or column.default is None:
        return column
    return replace(column, default=json.dumps(str(np.float32(json.loads(column.default)))))


def _has_default(column: Column) -> bool:
    return column.default is not None or column.computed_default
