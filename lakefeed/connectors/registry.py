"""The connectors that lakefeed reads, and the ways to find one."""

from lakefeed.connectors.base import Connector
from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.connectors.mongodb.connector import MONGODB
from lakefeed.connectors.mysql.connector import MYSQL
from lakefeed.connectors.oracle.connector import ORACLE
from lakefeed.connectors.postgres.connector import POSTGRES
from lakefeed.connectors.sqlserver.connector import SQLSERVER
from lakefeed.debezium.source_block import SourceBlock

# A new connector is added here, and nowhere else.
CONNECTORS: list[Connector] = [MYSQL, POSTGRES, SQLSERVER, ORACLE, MONGODB]

# Stands in where records do not say which connector wrote them, as flattened ones need not. It allows for what either
# of the databases may do: a schema-change topic is read if there is one, and a null may hide an unchanged value.
UNIDENTIFIED = Connector(
    source_block=SourceBlock,
    ddl=DdlDialect(),
    schema_changes=MYSQL.schema_changes,
    has_schemas=None,
    snapshots_partitions_twice=None,
    has_position_per_change=None,
    export_respellings=POSTGRES.export_respellings,
)

# The `types` setting takes PostgreSQL's names for types, whichever database a table comes from.
CONFIG_TYPES = POSTGRES.ddl


def connector_for(dialect: str | None) -> Connector:
    """By the dialect that a shard, a definition or a `Source` has. `UNIDENTIFIED` if no connector has it."""
    return next((connector for connector in CONNECTORS if connector.dialect == dialect), UNIDENTIFIED)


def connector_named(name: str | None) -> Connector:
    """By the name in an event's `source.connector`, such as mariadb. `UNIDENTIFIED` if no connector has it."""
    named = (connector for connector in CONNECTORS if name in connector.source_block.connector_names)
    return next(named, UNIDENTIFIED)


def connector_of_url(url: str) -> Connector:
    """By the scheme of a `source` URL. `UNIDENTIFIED` if no connector has it."""
    scheme = url.partition("://")[0]
    readable = (connector for connector in CONNECTORS if connector.access and scheme in connector.access.url.schemes)
    return next(readable, UNIDENTIFIED)


def source_blocks() -> tuple[type[SourceBlock], ...]:
    """For the decoder, which lies below this package."""
    return tuple(connector.source_block for connector in CONNECTORS)


def source_schemes() -> list[str]:
    """The schemes with which the `source` of a relational table may start."""
    return [scheme for connector in CONNECTORS if connector.access for scheme in connector.access.url.schemes]
