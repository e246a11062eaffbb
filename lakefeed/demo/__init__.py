"""A shop, its database and its Kafka, all inside the process."""
