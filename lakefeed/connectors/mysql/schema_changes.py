"""What MySQL's schema changes mean for a table's columns and rows."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors.mysql import alterations, table_statements
from lakefeed.connectors.mysql.ddl import MYSQL_DDL
from lakefeed.connectors.mysql.masked_defaults import column_with_hashed_default, masked_change
from lakefeed.connectors.mysql.schema_records import schema_changes
from lakefeed.connectors.schema_changes import SchemaChangeReader, UnloggedChange
from lakefeed.debezium.schema_changes import DeclaredField, SchemaChange
from lakefeed.errors import TableStopped
from lakefeed.model.types import DATE_KINDS, Column, Type

_CONSTANT_MOMENT = re.compile(r"'(?!0000|1970-01-01 00:00:00)\d{4}-[-\d :.]+'")
_ZERO_BY_DEFAULT = ("int8", "int16", "int32", "int64", "uint64", "float", "double", "decimal", "numeric", "time")
_EMPTY_BY_DEFAULT = (
    *("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "set"),
    *("varbinary", "tinyblob", "blob", "mediumblob", "longblob"),
)


class MySQLSchemaChanges(SchemaChangeReader):
    dialect = MYSQL_DDL.name

    def read(self, record: bytes) -> list[SchemaChange]:
        return schema_changes(record)

    def masked(self, change: SchemaChange, topic: str, tables: Iterable[Table]) -> SchemaChange:
        return masked_change(change, topic, tables)

    def columns(self, change: SchemaChange) -> dict[str, Column]:
        columns, defaults = {}, alterations.added_defaults(change.statement)
        for item in change.fields:
            with suppress(TableStopped):
                columns[item.name] = column_with_hashed_default(item) or _column(item, defaults.get(item.name.lower()))
        return columns

    def renamed_columns(self, change: SchemaChange) -> dict[str, str]:
        return alterations.renamed_columns(change.statement)

    def dropped_columns(self, change: SchemaChange) -> set[str]:
        return alterations.dropped_columns(change.statement)

    def unlogged_change(self, change: SchemaChange) -> UnloggedChange | None:
        return table_statements.unlogged_change(change.statement)

    def is_online_copy(self, name: str, table: str) -> bool:
        return table_statements.is_online_copy(name, table)

    def implicit_default(self, column: Column, published: Type) -> str | None:
        if column.type.kind in DATE_KINDS:
            return "null"  # a zero date
        if column.type.kind in (*_ZERO_BY_DEFAULT, "boolean"):
            return "false" if published.kind == "boolean" else "0"
        return '""' if column.declared in _EMPTY_BY_DEFAULT else None


def _column(item: DeclaredField, default_sql: str | None) -> Column:
    """`default_sql` is the default as the statement wrote it, which says more than the record's list of columns."""
    column = MYSQL_DDL.column(
        item.name, item.type, item.length, item.scale, nullable=item.nullable, default_text=item.default
    )
    if column.type.kind == "instant" and _CONSTANT_MOMENT.fullmatch(default_sql or f"'{item.default}'"):
        # It is a constant, but in the server's time zone, which is not known. So it also counts as computed.
        return replace(column, default=json.dumps(item.default), computed_default=True)
    # The record reports CURRENT_TIMESTAMP as the epoch, and other expressions not at all.
    if default_sql is not None:
        return MYSQL_DDL.with_default(column, default_sql, item.length)
    if column.type.kind in ("datetime", "instant") and item.default == "1970-01-01 00:00:00":
        return replace(column, default=None, computed_default=True)
    return column
