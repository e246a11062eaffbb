"""What lakefeed knows of Debezium's Oracle connector."""

from lakefeed.connectors.base import Connector
from lakefeed.connectors.oracle.checks import OracleChecks
from lakefeed.connectors.oracle.ddl import ORACLE_DDL
from lakefeed.connectors.oracle.export_text import RESPELLINGS
from lakefeed.connectors.oracle.readings import adjusted_reading
from lakefeed.connectors.oracle.schema_changes import OracleSchemaChanges
from lakefeed.connectors.oracle.source_block import OracleSourceBlock

ORACLE = Connector(
    source_block=OracleSourceBlock,
    ddl=ORACLE_DDL,
    schema_changes=OracleSchemaChanges(),
    checks=OracleChecks(),
    has_schemas=True,
    snapshots_partitions_twice=False,
    has_position_per_change=False,  # Several changes of a row may share an SCN.
    time_step_ns=1,
    adjusted_reading=adjusted_reading,
    export_respellings=RESPELLINGS,
)
