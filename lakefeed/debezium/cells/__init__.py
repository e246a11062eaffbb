"""Cassandra's types and tables, and the messages of its connectors: pure functions."""
