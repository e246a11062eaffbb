"""Envelopes, schemas, types and order: pure functions of what Debezium sends."""
