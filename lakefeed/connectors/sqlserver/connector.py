"""What lakefeed knows of Debezium's SQL Server connector."""

from lakefeed.connectors.base import Connector
from lakefeed.connectors.sqlserver.ddl import SQLSERVER_DDL
from lakefeed.connectors.sqlserver.source_block import SqlServerSourceBlock

SQLSERVER = Connector(
    source_block=SqlServerSourceBlock,
    ddl=SQLSERVER_DDL,
    has_schemas=True,
    snapshots_partitions_twice=False,
    has_position_per_change=True,
)
