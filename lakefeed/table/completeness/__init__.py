"""Whether the lake has all of a table's rows, as far as its own state can tell. `merge` also asks Kafka."""
