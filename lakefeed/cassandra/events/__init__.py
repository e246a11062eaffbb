"""The messages of Debezium's Cassandra connector and of ScyllaDB's."""
