"""What lakefeed knows of Debezium's SQL Server connector."""

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.connectors.base import Connector
from lakefeed.connectors.sqlserver.checks import SqlServerChecks
from lakefeed.connectors.sqlserver.ddl import SQLSERVER_DDL
from lakefeed.connectors.sqlserver.readings import adjusted_reading
from lakefeed.connectors.sqlserver.schema_changes import SqlServerSchemaChanges
from lakefeed.connectors.sqlserver.source_block import SqlServerSourceBlock


def _in_upper_case(cells: pa.Array) -> pa.Array:
    return pc.ascii_upper(cells.cast(pa.string())).cast(pa.binary())


def _nul_as_empty(cells: pa.Array) -> pa.Array:
    """bcp writes NULL as nothing, and the empty string as one NUL character."""
    return pc.if_else(pc.equal(cells, b"\0"), b"", cells)


SQLSERVER = Connector(
    source_block=SqlServerSourceBlock,
    ddl=SQLSERVER_DDL,
    schema_changes=SqlServerSchemaChanges(),
    checks=SqlServerChecks(),
    has_schemas=True,
    names_database_and_schema=True,
    snapshots_partitions_twice=False,
    has_position_per_change=True,
    may_leave_added_column_null=True,  # unless the statement says WITH VALUES
    # A function may be reported as false or as the empty text, but not as a number.
    kinds_with_exact_defaults=frozenset({"int16", "int32", "int64", "decimal", "float", "double"}),
    time_step_ns=100,
    adjusted_reading=adjusted_reading,
    geometry_types=frozenset(),  # They are sent as the bytes in which SQL Server stores them.
    types_without_old_value=frozenset({"text", "image"}),
    export_respellings={"uniqueidentifier": _in_upper_case, **dict.fromkeys(("varchar", "text", "xml"), _nul_as_empty)},
)
