"""Keeps tables in other stores, such as DynamoDB or Cassandra, equal to the tables of the lake.

A `replicator` works in passes. Each compares the `desired_rows` with the `ledger` of what the target was sent, and the
`sender` writes the resulting `diff` to one of the `targets`.
"""
