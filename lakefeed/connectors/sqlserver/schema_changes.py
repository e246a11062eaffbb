"""The schema-change topic of SQL Server's connector.

It reports no statement. When it moves to a table's new capture instance, it sends that instance's columns.
"""

import re
from typing import Any

from msgspec.structs import replace

from lakefeed.connectors.sqlserver.ddl import SQLSERVER_DDL
from lakefeed.connectors.sqlserver.source_block import SqlServerSourceBlock
from lakefeed.connectors.table_changes import TableChangesReader
from lakefeed.debezium.schema_changes import DeclaredField
from lakefeed.errors import TableStopped

_IDENTITY = re.compile(r"(\(\))? identity$")  # The driver reports "int identity" and "numeric() identity".
# By the constants of java.sql.Types and microsoft.sql.Types. The driver reports an alias type under its own name.
_JDBC_TYPES = {
    "bit": (-7,),
    "smallint": (-6, 5),
    "int": (4,),
    "bigint": (-5,),
    "real": (7,),
    "float": (6, 8),
    "decimal": (2, 3),
    "char": (1, -15),
    "varchar": (12, -9),
    "text": (-1, -16),
    "binary": (-2,),
    "varbinary": (-3,),
    "image": (-4,),
    "date": (91,),
    "time": (92,),
    "datetime2": (93,),
    "datetimeoffset": (-155,),
}


class SqlServerSchemaChanges(TableChangesReader):
    dialect = SQLSERVER_DDL.name
    ddl = SQLSERVER_DDL
    source_block = SqlServerSourceBlock

    def place_in_stream(self, position: int) -> int:
        """The record has the `source` of the change that was sent before it, which may be another table's."""
        return position + 1

    def field(self, column: dict[str, Any]) -> DeclaredField:
        item = super().field(column)
        type_name = _IDENTITY.sub("", item.type)
        try:
            self.ddl.column(item.name, type_name)
        except TableStopped:
            type_name = next(
                (name for name, codes in _JDBC_TYPES.items() if column.get("jdbcType") in codes), type_name
            )
        return replace(item, type=type_name, generated=bool(column.get("generated")))
