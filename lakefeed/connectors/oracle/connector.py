"""What lakefeed knows of Debezium's Oracle connector."""

from lakefeed.connectors.base import Connector
from lakefeed.connectors.oracle.ddl import ORACLE_DDL
from lakefeed.connectors.oracle.source_block import OracleSourceBlock

ORACLE = Connector(
    source_block=OracleSourceBlock,
    ddl=ORACLE_DDL,
    has_schemas=True,
    snapshots_partitions_twice=False,
    has_position_per_change=True,
)
