"""`snapshot`: loads tables' history by scanning their sources, within each server's limits on connections and rows."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager

from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, explained
from lakefeed.lake.store import Store
from lakefeed.rate_limit import RateLimiter
from lakefeed.snapshot.reports import SnapshotReport
from lakefeed.snapshot.resumable_scan import ShardScan
from lakefeed.table.access.progress import OnProgress, ignore_progress, require_not_stopped, stopped_early
from lakefeed.table.access.scan import ScanOptions
from lakefeed.table_models import model_of

_log = logging.getLogger(__name__)
_MOST_THREADS = 8  # over all servers, since each holds some 200 MB
_PROGRESS_SECONDS = 0.25


def scan_sources(
    config: Config,
    tables: Sequence[Table],
    options: ScanOptions | None = None,
    *,
    shard: str | None = None,
    missing: bool = False,
    progress: OnProgress = ignore_progress,
    stop: threading.Event | None = None,
    limiter: RateLimiter | None = None,
) -> list[SnapshotReport]:
    """Replaces the history of every shard of the tables, or only of `shard`, or of those whose history is `missing`.

    Each shard is committed by itself. A table that fails, or that `stop` interrupts, has the error in its report, and
    the next call resumes it. The other tables go on. `limiter` limits all servers together, beside `options.rate`.
    """
    options, stop, store = options or ScanOptions(), stop or threading.Event(), Store(config.lake)
    scans = [_TableScan(config, store, table, options) for table in tables]
    for scan in scans:
        scan.prepare(shard, missing, stop)
    shards = [shard_scan for scan in scans for shard_scan in scan.shards]
    label = tables[0].name if len(tables) == 1 else f"{sum(bool(scan.shards) for scan in scans)} tables"

    def show_progress() -> None:
        progress(label, sum(part.rows for part in shards), sum(part.expected_rows for part in shards))

    _run_shards(shards, options, show_progress, stop, limiter)
    return [scan.finish(is_whole_table=not (shard or missing)) for scan in scans]


def _run_shards(
    shards: Sequence[ShardScan],
    options: ScanOptions,
    show_progress: Callable[[], None],
    stop: threading.Event,
    overall: RateLimiter | None,
) -> None:
    """Each server gets one pool of threads, each with one connection, and one limit on rows."""
    by_server: dict[str, list[ShardScan]] = defaultdict(list)
    for shard in shards:
        by_server[shard.reader.server].append(shard)
    free_threads = threading.Semaphore(max(_MOST_THREADS, options.connections))

    def work(shard: ShardScan, limiter: RateLimiter) -> None:
        with free_threads:
            shard.work(limiter)

    with ExitStack() as pools:
        tasks: list[Future[None]] = []
        try:
            for server_shards in by_server.values():
                pool = pools.enter_context(ThreadPoolExecutor(options.connections))
                limiter = RateLimiter(options.rate, within=overall)
                for _ in range(options.connections):  # Every shard gets one thread before any gets a second.
                    tasks += [pool.submit(work, shard, limiter) for shard in server_shards]
            while not stop.is_set() and wait(tasks, timeout=_PROGRESS_SECONDS).not_done:
                show_progress()
        finally:
            for shard in shards:
                shard.reader.stop.set()
    show_progress()


class _TableScan:
    """The steps that come before and after the scans of a table's shards."""

    def __init__(self, config: Config, store: Store, table: Table, options: ScanOptions) -> None:
        self.shards: list[ShardScan] = []
        self._store, self._table, self._options = store, table, options
        self._access = model_of(table).source_access(config, store, table)
        self._report = SnapshotReport(table.name)

    def prepare(self, only_shard: str | None, missing: bool, stop: threading.Event) -> None:
        with self._reporting_failure():
            require_not_stopped(stop, self._table.name)
            readers = self._access.shard_readers(self._options, only_shard, missing)
            self.shards = [ShardScan(self._store, self._table.name, reader, self._options) for reader in readers]

    def finish(self, is_whole_table: bool) -> SnapshotReport:
        report = self._report
        report.shards = len(self.shards)
        for shard in self.shards:
            if shard.committed:
                report.loaded_shards += 1
                report.rows += shard.rows
                report.resumed_rows += shard.resumed_rows
                report.notes += shard.notes
            if shard.error or not shard.committed:
                self._add_error(shard.error or stopped_early(self._table.name))
        if not report.errors:
            with self._reporting_failure():
                if is_whole_table:
                    readers = [shard.reader for shard in self.shards]
                    report.emptied_shards = self._access.empty_vanished_shards(readers, self._options)
                for shard in self.shards:
                    shard.forget()
        return report

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.debug("scan failed", exc_info=True)
            self._add_error(explained(error))

    def _add_error(self, error: LakefeedError) -> None:
        if str(error) not in map(str, self._report.errors):
            self._report.errors.append(error)
