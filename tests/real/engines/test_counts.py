"""Spark counts after a snapshot as DuckDB does."""

from tests.merge.test_counts import merge_after_a_second_snapshot


def test_rows_that_a_snapshot_repeats_are_not_counted(rig, spark):
    assert merge_after_a_second_snapshot(rig, "full", "--engine", "spark") == (1, 1, 2)
