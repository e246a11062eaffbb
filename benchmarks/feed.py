"""Digests of both sides of a change feed: those that a table has, and those that a workload's batches must give."""

import duckdb
from deltalake import DeltaTable

from benchmarks.workload import EVERY_VALUE, Workload, digest, with_hash

# The rows that a feed takes away, and those that it puts in.
_SIDES = ("'update_preimage', 'delete'", "'update_postimage', 'insert'")


def feed_digests(url: str, first_version: int) -> list[int]:
    """As delta-rs reads it."""
    with duckdb.connect() as connection:
        connection.from_arrow(DeltaTable(url).load_cdf(starting_version=first_version)).create("feed")
        sides = (f"SELECT {EVERY_VALUE} FROM feed WHERE _change_type IN ({kinds})" for kinds in _SIDES)
        return [value for side in sides for value in connection.sql(side).fetchall()[0]]


def net_changes(workload: Workload) -> list[int]:
    """For the batches after the first: each changed key's row as the table held it, and as the batch left it."""
    steps = f"""(
        SELECT *, lag(revision, 1, 0) OVER by_key AS old_revision,
            lag(op <> 'd', 1, id <= {workload.keys}) OVER by_key AS existed
        FROM (
            SELECT id, i // {workload.batch} AS batch, max(revision) AS revision, arg_max(op, i) AS op
            FROM ({workload.changes(0, workload.events)}) GROUP BY ALL)
        WINDOW by_key AS (PARTITION BY id ORDER BY batch))"""
    before = f"SELECT id, old_revision AS revision FROM {steps} WHERE batch > 0 AND existed"
    after = f"SELECT id, revision FROM {steps} WHERE batch > 0 AND op <> 'd'"
    return _digests(workload.typed(before), workload.typed(after))


def images_as_sent(workload: Workload) -> list[int]:
    """For the batches after the first: every event's before-image and after-image."""
    events = workload.changes(workload.batch, workload.events)
    values = ", ".join(f"{column.value} AS {column.name}" for column in workload.columns)
    before = f"SELECT {values} FROM (SELECT * REPLACE (h + 1 AS h) FROM {with_hash(events)} WHERE op <> 'c')"
    return _digests(before, workload.typed(f"FROM ({events}) WHERE op <> 'd'"))


def _digests(*queries: str) -> list[int]:
    with duckdb.connect() as connection:
        return [value for query in queries for value in digest(connection, f"({query})")]
