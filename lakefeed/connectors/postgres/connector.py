"""What lakefeed knows of Debezium's PostgreSQL connector."""

from lakefeed.config import Table
from lakefeed.connectors.address import Address, UrlForm
from lakefeed.connectors.base import Connector, SourceAccess
from lakefeed.connectors.export_text import GEOMETRY_TYPES
from lakefeed.connectors.postgres.catalog import read_catalog
from lakefeed.connectors.postgres.checks import PostgresChecks
from lakefeed.connectors.postgres.ddl import POSTGRES_DDL
from lakefeed.connectors.postgres.export_text import RESPELLINGS
from lakefeed.connectors.postgres.source_block import PostgresSourceBlock
from lakefeed.connectors.source import Source


def _open(address: Address, table: Table, index: int) -> Source:
    from lakefeed.connectors.postgres.source import PostgresSource  # noqa: PLC0415 (its driver is an optional extra)

    return PostgresSource(address, table, index)


POSTGRES = Connector(
    source_block=PostgresSourceBlock,
    ddl=POSTGRES_DDL,
    access=SourceAccess(
        url=UrlForm(schemes=("postgresql", "postgres"), default_port=5432, default_schema="public"),
        driver="psycopg",
        extra="postgres",
        open=_open,
        read_catalog=read_catalog,
    ),
    checks=PostgresChecks(),
    has_schemas=True,
    snapshots_partitions_twice=True,
    has_position_per_change=True,
    may_send_only_old_key=True,  # unless the table has REPLICA IDENTITY FULL
    keeps_column_order=True,
    has_column_catalog=True,
    geometry_types=GEOMETRY_TYPES - {"polygon"},  # PostgreSQL's own polygon is sent as its text.
    export_respellings=RESPELLINGS,
)
