"""The comparisons. In each, the contenders take turns, and every result must equal the generator's truth."""

from benchmarks.scenarios import backlog, batches, large_rows, many_tables, merges, snapshots

SCENARIOS = {
    "backlog": backlog.backlog,
    "long-backlog": backlog.long_backlog,
    "formats": backlog.formats,
    "drain": backlog.drain,
    "live-batches": batches.live_batches,
    "uuid-batches": batches.uuid_batches,
    "batches": batches.batches,
    "day": batches.day,
    "merge": merges.merge,
    "wide": merges.wide,
    "cassandra": merges.cassandra,
    "large-rows": large_rows.large_rows,
    "postgres": snapshots.postgres,
    "mysql": snapshots.mysql,
    "csv": snapshots.csv,
    "tables": many_tables.tables,
}
