"""The types and the DDL of Oracle."""

from lakefeed.connectors.ddl.dialect import DdlDialect


class OracleDdl(DdlDialect):
    name = "oracle"
    title = "Oracle"
    type_names = {"int32": "int", "text": "varchar2=varchar"}


ORACLE_DDL = OracleDdl()
