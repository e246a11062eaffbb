"""The value that the database gave the rows which were there when a column was added. No event carries it.

It comes from the first of these that has it: the statement in the schema-change topic, the database's catalog or an
ADD COLUMN in `ddl`, the default in the column's first messages, and the default in `source` or `ddl`.
"""

import json
import re
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.model.types import Column
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.fields import Field
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.statements import Statement
from lakefeed.transforms.mask import HASHED_DEFAULT, Mask, with_hashed_default

# Debezium reports the defaults of these. A hashed column's declared type is lost, so it counts as one of them.
_PLAIN_TEXTS = ("char", "varchar", "text", "json", "jsonb", "uuid", HASHED_DEFAULT)
# For a default that is a function or a sequence, Debezium's PostgreSQL connector reports the type's emptiest value.
_EMPTY = re.compile(
    r'false|"? *(0(\.0*)?|\{\}|[-0]{36}|00:00:00[.0Z+:]*|P(0[YMDHS]|T)+|1970-01-01([ T]00:00:00[.0Z+:]*)?)?"?'
)
_EMPTY_HASHABLE = ('""', "0", '"{}"')
_ZERO_DECIMAL = '"AA=="'

# Each continues "Column x has ...".
_COMPUTED = "a computed default"
_DROPPED = "no default although it is NOT NULL"
_CHANGED = "had more than one default"
_MAY_BE_NULL = "a default but allows null, and the database may have filled in either"
_SET_LATER = "a default that may have been set later"


class UnknownValue(Exception):
    """The message says what the column has, as in "a computed default"."""


@dataclass(kw_only=True)
class AddedColumn:
    """A new column, as one shard saw it."""

    table: Table
    declarations: Declarations
    shard: str
    field: Field
    layouts: list[Layout]  # those that have it, oldest first
    stated: list[tuple[Statement, Column]]  # the statements between the last row without it and the first with it
    follows_rows_without: bool  # False if only a load or another shard lacks it

    def value(self) -> Column | None:
        """A column whose `default` is the value, or None for null. Raises UnknownValue."""
        column = self._from_statements() if self.stated else self._without_statements()
        if column and self._sent.nullable and self.declarations.connector(self.shard).may_leave_added_column_null:
            raise UnknownValue(_MAY_BE_NULL)
        return _as_stored(column) if column else None

    @property
    def _sent(self) -> Column:
        """The column as its first rows have it."""
        return self.layouts[0].columns[self.field.name]

    @property
    def _declared(self) -> Column | None:
        """The column as `source` and `ddl` have it now."""
        return self.declarations.column_with_default(self.field.source_name, self.field.name)

    @property
    def _readded_at(self) -> bytes:
        return self.field.readded_at.get(self.shard, b"")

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
            declared = self._declared
            if declared is None and self.layouts[0].schema_id:
                self.declarations.require_copy_later_than(self.shard, self.layouts[0].first)
            if declared and declared.computed_default:
                raise UnknownValue(_COMPUTED)
            if declared is None and not column.nullable:
                raise UnknownValue(_DROPPED)
        return None if column.nullable else self._implicit(column)

    def _implicit(self, column: Column) -> Column | None:
        """What the database gives a NOT NULL column that is added with no default."""
        reader = self.declarations.connector(self.shard).schema_changes
        value = reader.implicit_default(column, self.field.type) if reader else None
        if value is None:
            raise UnknownValue(_DROPPED)
        return None if value == "null" else Column(self.field.name, self.field.type, default=value)

    def _without_statements(self) -> Column | None:
        sent, declared, source_name = self._sent, self._declared, self.field.source_name
        is_masked = any(self.field.name in layout.masked for layout in self.layouts)
        if is_masked or not self.declarations.is_sent(self.shard, source_name):
            # Loads leave out what the connector masks, and its true values are not for the lake to have.
            return sent if sent.default is not None else None
        if added := self.declarations.added_value(source_name, self.shard, self._readded_at):
            if added.default != "null":
                return added
            # A table that was restored from a dump looks as if it always had the column, which NOT NULL gives away.
            if self.follows_rows_without and sent.nullable:
                return None
        column = self._from_messages(declared) if self.layouts[0].described else self._from_definitions(declared)
        if column.computed_default:
            raise UnknownValue(_COMPUTED)
        is_required = not sent.nullable or (declared is not None and not declared.nullable)
        if column.default is None and is_required:
            raise UnknownValue(_DROPPED)
        if self.follows_rows_without and self.declarations.has_column_catalog():
            if not self.declarations.source_has(source_name):
                raise UnknownValue("not been seen in `source` yet")
            # The catalog has no value for the older rows: they are null, or the table was rewritten since.
            if column.default is not None and not is_required:
                raise UnknownValue(_SET_LATER)
        return column if column.default is not None else None

    def _from_messages(self, declared: Column | None) -> Column:
        """For messages that carry their schema."""
        sent, defaults = self._sent, [column.default for column in self._column_history()]
        if self._may_stand_for_function(sent):
            if declared and declared.default and all(map(self._is_empty, defaults)):
                return declared
            is_computed = sent.computed_default or (declared is not None and declared.computed_default)
            raise UnknownValue(_COMPUTED if is_computed else "a default that Debezium also reports for a function")
        *later, first = defaults or [None]
        if sent.default in later and sent.default != first:
            raise UnknownValue(_CHANGED)  # and the messages have a later one
        if sent.default is not None:
            return _whole_text(sent, declared) if declared and sent.type.kind == "text" else sent
        if declared is None:
            reports_all = self.declarations.connector(self.shard).reports_exact_defaults
            if sent.type.kind in ("array", "binary") and not reports_all:
                raise UnknownValue("a type whose default Debezium may not report")
            return sent
        if any(layout.described and _has_default(layout.columns[self.field.name]) for layout in self.layouts):
            return sent  # a default that was set later changes no row
        may_go_unreported = declared.type.kind in ("text", "binary", "array") and declared.declared not in _PLAIN_TEXTS
        if sent.nullable and declared.default is not None and not may_go_unreported:
            raise UnknownValue("a default that its messages lack, and that may have been set later")
        return declared

    def _from_definitions(self, declared: Column | None) -> Column:
        """For loaded rows, and for messages without schemas."""
        if self.layouts[0].loaded and _has_default(self._sent):
            return self._sent
        if len({(column.default, column.computed_default) for column in self._column_history()}) > 1:
            raise UnknownValue(_CHANGED)
        return declared or self._sent

    def _column_history(self) -> list[Column]:
        history = self.declarations.column_history(self.field.source_name, self.shard, self._readded_at)
        return [column for _, column in history]

    def _may_stand_for_function(self, sent: Column) -> bool:
        if sent.computed_default or sent.default is None:
            return sent.computed_default
        connector = self.declarations.connector(self.shard)
        if connector.reports_exact_defaults or sent.type.kind in connector.kinds_with_exact_defaults:
            return False
        if sent.wire in ("unscaled", "variable") and _ZERO_DECIMAL in sent.default:
            return True
        return self._is_empty(sent.default)

    def _is_empty(self, default: str | None) -> bool:
        """Whether a default is the emptiest value of its type, or the hash of that."""
        if default is None:
            return False
        if rule := Mask(self.table).rule(self.field.source_name):
            empties = (Column(self.field.name, self.field.type, default=text) for text in _EMPTY_HASHABLE)
            return any(with_hashed_default(empty, rule).default == default for empty in empties)
        return bool(_EMPTY.fullmatch(default))


def _whole_text(sent: Column, declared: Column) -> Column:
    """Of PostgreSQL's default, Debezium reports what is between the first two quotes, be it an expression."""
    if declared.computed_default:
        return declared
    if declared.default is None or sent.default is None:
        return sent
    was_cut_short = json.loads(declared.default).startswith(f"{json.loads(sent.default)}'")
    return declared if was_cut_short else sent


def _as_stored(column: Column) -> Column:
    """A default may have more digits than its FLOAT column. The database rounded it, which no cast of ours will."""
    if column.type.kind != "float" or column.default is None:
        return column
    return replace(column, default=json.dumps(str(np.float32(json.loads(column.default)))))


def _has_default(column: Column) -> bool:
    return column.default is not None or column.computed_default
