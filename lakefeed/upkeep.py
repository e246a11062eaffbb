"""Compaction as the commands run it: the ingest stage's work, with an eye on the merge stage's catalog."""

from lakefeed.config import Config, Table
from lakefeed.ingest.compact import Compaction, compact
from lakefeed.lake.store import Store


def compact_table(config: Config, store: Store, table: Table) -> Compaction:
    return compact(config, store, table)
