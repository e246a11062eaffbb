"""Installs servers ahead of their first use: python -m tests.servers.install [NAME ...]"""

import pkgutil
import sys

# Named, not imported, so that installing one server needs only that one's driver.
INSTALLERS = {
    "kafka": "kafka:Kafka.install",
    "connect": "connect:Connect.install",
    "mariadb": "mariadb:MariaDB.install",
    "mysql": "mysql:MySQL.install",
    "postgres": "postgres:Postgres.install",
    "mongodb": "mongodb:Mongod.install",
    "debezium-mongodb": "mongodb:MongoConnect.install",
    "cassandra": "cassandra:Cassandra.install",
    "metastore": "metastore:Metastore.install",
    "debezium-cassandra": "cassandra:CassandraConnector.install",
    "trino": "trino:Trino.install",
    "spark": "spark:delta_jars",
    "old-spark": "spark:old_spark",
}


def main(names):
    if unknown := [name for name in names if name not in INSTALLERS]:
        sys.exit(f"No such server: {', '.join(unknown)}. Choose from: {', '.join(INSTALLERS)}.")
    for name in names or INSTALLERS:
        print(f"Installing {name}", flush=True)
        pkgutil.resolve_name(f"{__package__}.{INSTALLERS[name]}")()


if __name__ == "__main__":
    main(sys.argv[1:])
