"""Cassandra and ScyllaDB, whose changes are cells and not whole rows."""
