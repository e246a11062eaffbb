"""Cassandra, ScyllaDB and Cosmos DB's Cassandra API."""
