"""Cassandra and ScyllaDB, read directly. Only `connection` and `session` import the driver."""
