"""From Kafka into the raw tables, and the upkeep of the lake."""
