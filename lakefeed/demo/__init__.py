"""What `lakefeed demo` runs on: a made-up shop and a Kafka broker inside the process."""
