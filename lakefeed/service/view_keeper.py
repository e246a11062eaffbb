"""Renews the live views beside a consumer: a new schema or a truncate changes their text."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from lakefeed.config import Config, Table
from lakefeed.errors import explained
from lakefeed.lake.store import Store

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 1.0
_LEAST_ROUND_SECONDS = 10.0

Progress = Callable[[], Mapping[str, int]]


@contextmanager
def keeping_views(config: Config, tables: list[Table], progress: Progress) -> Iterator[None]:
    """`progress` gives, by table, a number that changes after each commit. A failure never stops ingestion."""
    if not config.metastore:
        yield
        return
    stop = threading.Event()
    thread = threading.Thread(target=_keep, args=(config, tables, progress, stop), name="views", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
    thread.join(max(60, len(tables)))


def _keep(config: Config, tables: list[Table], progress: Progress, stop: threading.Event) -> None:
    from lakefeed.catalogs.hive.sync import sync_catalog

    # Each round covers every table, for the changes that other processes and the schema-change topic bring.
    period = max(config.ingest.interval.total_seconds(), _LEAST_ROUND_SECONDS)
    next_round, seen = time.monotonic() + _LEAST_ROUND_SECONDS, dict(progress())
    failures: dict[str, str] = {}
    store, last = None, False
    while not last:
        last = stop.wait(_LOOK_SECONDS)
        before, seen = seen, dict(progress())
        if whole := last or time.monotonic() >= next_round:
            next_round = time.monotonic() + period
        for table in tables:
            if whole or seen.get(table.name) != before.get(table.name):
                try:
                    store = store or Store(config.lake)
                    sync_catalog(config, store, table, may_write_files=False)  # that would slow ingestion
                    failures.pop(table.name, None)
                except Exception as error:
                    why = str(explained(error))
                    if failures.get(table.name) != why:
                        _log.warning("the metastore is not up to date: %s", why, extra={"table": table.name})
                    failures[table.name] = why
