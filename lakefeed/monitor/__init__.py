"""Compares source, Kafka and lake, and reports where each table stands."""
