"""Compaction as the commands run it: the ingest stage's work, with an eye on the merge stage's catalog."""

import logging

from lakefeed.catalogs.hive.sync import named_folders, sync_catalog
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError
from lakefeed.lake.store import Store
from lakefeed.maintain.compact import Compaction, compact

_log = logging.getLogger(__name__)


def compact_table(config: Config, store: Store, table: Table) -> Compaction:
    """Raw is compacted even while the metastore is away, but no merged version is deleted then."""

    def pinned() -> set[str]:
        try:
            return named_folders(config, store, table)
        except LakefeedError as error:
            _log.warning("keeping every merged version: %s", error, extra={"table": table.name})
            entries = [entry for layer in ("merged", "history") for entry in store.list(f"{layer}/{table.name}")]
            return {store.url("/".join(entry.path.split("/")[:3])) for entry in entries}

    result = compact(config, store, table, pinned)
    try:
        sync_catalog(config, store, table)
    except LakefeedError as error:
        _log.warning("the metastore is not up to date: %s", error, extra={"table": table.name})
    return result
