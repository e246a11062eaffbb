"""Loads, merges and comparisons of Cassandra and ScyllaDB tables, whose changes are cells."""
