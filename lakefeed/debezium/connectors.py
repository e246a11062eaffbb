"""Tells which of Debezium's connectors wrote a record, whether lakefeed reads that connector or not.

Each connector has log positions and types of its own. Read as another's, its records would look sound, and a change
that it repeats after a restart would undo a newer one. So one that is not in connectors/registry.py is refused by name.
Nothing here needs an edit when a connector is added.
"""

from collections.abc import Collection

from lakefeed.errors import TableStopped

# The names in `source.connector` of the connectors whose events hold cells instead of whole rows.
WIDE_COLUMN = ("cassandra", "scylla")
# Recent versions of Debezium put the connector's name in this header of every record, flattened ones included.
NAME_HEADER = "__debezium.context.connectorName"

# Only for the message of a refusal.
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
# Members of `source` that identify a connector where its name is missing. The first match counts.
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
            "Take the topic out of the config; its records stay in Kafka. "
            "docs/records.md lists the connectors that lakefeed reads.",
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
