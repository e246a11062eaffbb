"""Renews the catalogs' live views while ingest runs, since a new schema or a truncate changes their SQL."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from lakefeed.catalogs import catalogs_of, configured
from lakefeed.catalogs.base import Catalogs
from lakefeed.config import Config, Table
from lakefeed.errors import explained
from lakefeed.lake.store import Store
from lakefeed.scheduler import Scheduler
from lakefeed.table_models import model_of

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_TURNS = 1.0
_LEAST_SECONDS_BETWEEN_FULL_SYNCS = 10.0

# Gives, for each table, a number that changes with each commit to raw.
CommitCounts = Callable[[], Mapping[str, int]]


@contextmanager
def keeping_views(config: Config, tables: list[Table], commit_counts: CommitCounts) -> Iterator[None]:
    """Renews the views during the block and once more at its end. A failure never stops ingestion."""
    if not configured(config):
        yield
        return
    keeper, scheduler = _ViewKeeper(config, tables, commit_counts), Scheduler()
    scheduler.add("views", keeper.sync_due, first_after=_SECONDS_BETWEEN_TURNS, on_close=keeper.sync_all)
    try:
        yield
    except BaseException:
        scheduler.close(timeout=0)
        raise
    scheduler.close(timeout=max(60, len(tables)))


class _ViewKeeper:
    def __init__(self, config: Config, tables: list[Table], commit_counts: CommitCounts) -> None:
        self._config, self._tables, self._commit_counts = config, tables, commit_counts
        self._last_counts = dict(commit_counts())
        self._full_sync_at = time.monotonic() + _LEAST_SECONDS_BETWEEN_FULL_SYNCS
        self._logged_failures: dict[str, str] = {}
        self._catalogs: Catalogs | None = None

    def sync_due(self) -> float:
        """Syncs the tables with a new commit, and now and then all, since other processes change them too."""
        before, self._last_counts = self._last_counts, dict(self._commit_counts())
        if time.monotonic() >= self._full_sync_at:
            self.sync_all()
        else:
            self._sync(table for table in self._tables if self._last_counts.get(table.name) != before.get(table.name))
        return _SECONDS_BETWEEN_TURNS

    def sync_all(self) -> None:
        pause = max(self._config.ingest.interval.total_seconds(), _LEAST_SECONDS_BETWEEN_FULL_SYNCS)
        self._full_sync_at = time.monotonic() + pause
        self._sync(self._tables)

    def _sync(self, tables: Iterable[Table]) -> None:
        for table in tables:
            try:
                self._catalogs = self._catalogs or catalogs_of(self._config, Store(self._config.lake))
                self._catalogs.sync(table, model_of(table), may_write_files=False)  # that would slow ingestion
                self._logged_failures.pop(table.name, None)
            except Exception as error:
                failure = str(explained(error))
                if self._logged_failures.get(table.name) != failure:
                    _log.warning("a catalog is not up to date: %s", failure, extra={"table": table.name})
                self._logged_failures[table.name] = failure
