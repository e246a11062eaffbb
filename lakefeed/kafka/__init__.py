"""Clients of Kafka, Kafka Connect and the schema registry."""
