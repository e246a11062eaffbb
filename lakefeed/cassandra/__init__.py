"""Cassandra and ScyllaDB as a source. Their events carry single cells, where a relational database's carry rows.

`model.CassandraCells` is the `TableModel` through which the rest of lakefeed uses this package.
"""
