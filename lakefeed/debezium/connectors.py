"""The Debezium connectors that lakefeed knows, and the refusal of all others.

Each connector has log positions and types of its own. Read as MySQL's or PostgreSQL's, its records would look sound,
and a change that it repeats after a restart would undo a newer one.
"""

from collections.abc import Collection, Iterable

from lakefeed.errors import TableStopped

# By the name that a connector gives itself in `source.connector`.
DIALECTS = {"mysql": "mysql", "mariadb": "mysql", "postgresql": "postgres"}
WIDE_COLUMN = ("cassandra", "scylla")
# Recent versions of Debezium put that name in this header of every record, flattened ones included.
NAME_HEADER = "__debezium.context.connectorName"

_DATABASES = {
    "sqlserver": "SQL Server",
    "oracle": "Oracle",
    "mongodb": "MongoDB",
    "db2": "Db2",
    "ibmi": "Db2 for IBM i",
    "vitess": "Vitess",
    "spanner": "Spanner",
    "informix": "Informix",
    "cockroachdb": "CockroachDB",
    "yugabytedb": "YugabyteDB",
}
# Members of `source` that give a connector away where its name is missing. The first match counts.
_TELLING_FIELDS = {
    "event_serial_no": "sqlserver",
    "change_lsn": "sqlserver, db2 or informix",
    "commit_lsn": "sqlserver, db2 or informix",
    "scn": "oracle",
    "commit_scn": "oracle",
    "rs_id": "oracle",
    "collection": "mongodb",
    "ord": "mongodb",
    "vgtid": "vitess",
    "keyspace": "vitess",
    "partition_token": "spanner",
    "file": "mysql",
    "lsn": "postgresql",
}
TELLING_FIELDS = tuple(_TELLING_FIELDS)
_LONGEST_NAME = 60


class UnknownConnector(TableStopped):
    def __init__(self, subject: str, connector: str) -> None:
        """`subject` is what comes from the connector, such as a topic's name."""
        self.connector = connector[:_LONGEST_NAME]
        databases = [_DATABASES[word] for word in self.connector.replace(",", " ").split() if word in _DATABASES]
        named = f"{self.connector} ({', '.join(databases)})" if databases else repr(self.connector)
        super().__init__(
            f"{subject} comes from the connector {named}, whose order of changes lakefeed does not know.",
            "lakefeed reads MySQL, MariaDB, PostgreSQL, Cassandra and ScyllaDB. "
            "Take the topic out of the config; its records stay in Kafka.",
        )


def connector_of(name: object, source_fields: Collection[str]) -> str | None:
    """The connector that a record names, or else the one that the members of its `source` point to."""
    if name:
        return str(name).lower()
    return next((connector for field, connector in _TELLING_FIELDS.items() if field in source_fields), None)


def connector_of_class(java_class: str) -> str | None:
    """From Kafka Connect's `connector.class`, such as io.debezium.connector.sqlserver.SqlServerConnector."""
    package, found, rest = java_class.partition("io.debezium.connector.")
    return rest.partition(".")[0] if found and not package else None


def require_known(subject: str, connector: str | None) -> None:
    """A record that does not tell its connector passes."""
    if connector and connector not in DIALECTS and connector not in WIDE_COLUMN:
        raise UnknownConnector(subject, connector)


def require_rows(topic: str, connectors: Iterable[str | None]) -> None:
    """Refuses all but the connectors whose events hold whole rows."""
    for connector in connectors:
        require_known(topic, connector)
        if connector in WIDE_COLUMN:
            raise TableStopped(
                f"{topic} holds Cassandra's cells, which cannot be read as rows.",
                "Give the table a `source` that starts with cassandra://, or a `ddl` file whose name ends in .cql.",
            )
