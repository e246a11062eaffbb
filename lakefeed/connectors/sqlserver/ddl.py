"""The types and the DDL of SQL Server."""

from lakefeed.connectors.ddl.dialect import DdlDialect


class SqlServerDdl(DdlDialect):
    name = "sqlserver"
    title = "SQL Server"
    type_names = {"int32": "int=integer", "int64": "bigint", "text": "varchar, nvarchar"}


SQLSERVER_DDL = SqlServerDdl()
