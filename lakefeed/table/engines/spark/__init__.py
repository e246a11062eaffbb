"""Spark: its SQL, its session, and the merge that runs on it."""

from lakefeed.lake.store import Store


def hadoop_url(store: Store, path: str) -> str:
    """A path of the lake as Spark, Hive and Trino all take it."""
    return ("file:" if store.is_local else "s3a://") + store.native(path)
