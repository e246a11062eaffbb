"""Spark: its SQL, its session, and the merge that runs on it."""
