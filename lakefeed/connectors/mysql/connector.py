"""What lakefeed knows of Debezium's MySQL and MariaDB connectors."""

from lakefeed.config import Table
from lakefeed.connectors.address import Address, UrlForm
from lakefeed.connectors.base import Connector, SourceAccess
from lakefeed.connectors.mysql.catalog import read_catalog
from lakefeed.connectors.mysql.checks import MySQLChecks
from lakefeed.connectors.mysql.ddl import MYSQL_DDL
from lakefeed.connectors.mysql.schema_changes import MySQLSchemaChanges
from lakefeed.connectors.mysql.source_block import MySqlSourceBlock
from lakefeed.connectors.mysql.values import compact_json
from lakefeed.connectors.source import Source


def _open(address: Address, table: Table, index: int) -> Source:
    from lakefeed.connectors.mysql.source import MySQLSource  # noqa: PLC0415 (its driver is an optional extra)

    return MySQLSource(address, table, index)


MYSQL = Connector(
    source_block=MySqlSourceBlock,
    ddl=MYSQL_DDL,
    schema_changes=MySQLSchemaChanges(),
    access=SourceAccess(
        url=UrlForm(schemes=("mysql", "mariadb"), default_port=3306),
        driver="pymysql",
        extra="mysql",
        open=_open,
        read_catalog=read_catalog,
    ),
    checks=MySQLChecks(),
    has_schemas=False,
    snapshots_partitions_twice=False,
    has_position_per_change=False,  # `row` starts again with each statement of a compressed transaction.
    checks_keys_row_by_row=True,
    omits_cascaded_changes=True,
    truncates_by_schema_change=True,
    reports_exact_defaults=True,
    boolean_is_integer=True,
    has_unsigned_integers=True,
    default_time_precision_mode="adaptive_time_microseconds",
    export_respellings={"json": compact_json},
)
