"""The job that reads Kafka into the raw tables, exactly once.

`consumer.Ingest` is the loop. For each table, a `feed.Feed` starts at the offsets that `resume` finds, and collects a
`Batch`, which `writing/` commits together with the new offsets. `dlq` replays the records that were unusable.
"""
