"""Compaction as the commands run it: it spares the versions that a catalog names, and then updates the catalogs."""

import logging

from lakefeed.catalogs import catalogs_of
from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError
from lakefeed.lake import paths
from lakefeed.lake.store import Store
from lakefeed.maintain.compact import Compaction, compact
from lakefeed.table_models import model_of

_log = logging.getLogger(__name__)


def compact_table(config: Config, store: Store, table: Table) -> Compaction:
    """Raw is compacted even while a catalog is down, but no merged version is deleted then."""
    catalogs = catalogs_of(config, store)

    def pinned() -> set[str]:
        try:
            return catalogs.pinned_locations(table)
        except LakefeedError as error:
            _log.warning("keeping every merged version: %s", error, extra={"table": table.name})
            return _all_version_urls(store, table)

    result = compact(config, store, table, pinned)
    try:
        catalogs.sync(table, model_of(table))
    except LakefeedError as error:
        _log.warning("a catalog is not up to date: %s", error, extra={"table": table.name})
    return result


def _all_version_urls(store: Store, table: Table) -> set[str]:
    folders = [paths.delta_table(layer, table.name) for layer in paths.VERSIONED_LAYERS]
    return {
        store.url(paths.join(folder, paths.child_of(folder, file.path)))
        for folder in folders
        for file in store.list(folder)
    }
