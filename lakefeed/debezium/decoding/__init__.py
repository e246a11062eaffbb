"""From Kafka records to change events."""
