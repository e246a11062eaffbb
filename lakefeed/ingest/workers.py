"""The threads behind the consumer's loop. Jobs take effect in the order of their submission."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import duckdb

from lakefeed import sql
from lakefeed.config import Config
from lakefeed.ingest.feed import Job

_SQL_MEMORY = 256 << 20
# DuckDB's JSON functions count this many bytes against its limit for each byte of a record, and touch few of them.
_RESERVED_PER_RECORD_BYTE = 80
_QUEUED_JOBS = 1


class WorkerThreads:
    """The main worker does every job. Under a backlog it hands a closed batch to a second thread, and decodes on.

    Submitting blocks while jobs are queued, which keeps the consumer from fetching more than can be decoded.
    """

    def __init__(self, config: Config, on_progress: Callable[[], None]) -> None:
        self._on_progress = on_progress
        memory = _SQL_MEMORY + _RESERVED_PER_RECORD_BYTE * config.ingest.max_record_size
        self._connection = sql.connect(memory, threads=1, temp_dir=config.merge.temp_dir)
        self._commit_connection = self._connection.cursor()
        self._main_thread = ThreadPoolExecutor(1, "lakefeed-writer")
        self._commit_thread = ThreadPoolExecutor(1, "lakefeed-commit")
        self._jobs: deque[Future[None]] = deque()
        self._background_commits: list[Future[None]] = []  # at most one

    def decode(self, job: Job) -> Future[None]:
        """For a job that may run beside a commit in the background."""
        self._wait_until(jobs_left=_QUEUED_JOBS)
        self._jobs.append(self._main_thread.submit(job, self._connection))
        return self._jobs[-1]

    def run(self, job: Job) -> Future[None]:
        """For a job that must wait for the commit in the background."""

        def after_commit(connection: duckdb.DuckDBPyConnection) -> None:
            wait(self._background_commits)
            job(connection)

        return self.decode(after_commit)

    def commit_in_background(self, close: Job, commit: Job) -> Future[None]:
        """The future is done once the batch is closed."""

        def hand_over(connection: duckdb.DuckDBPyConnection) -> None:
            close(connection)
            self._background_commits = [self._commit_thread.submit(commit, self._commit_connection)]

        return self.run(hand_over)

    def finish(self) -> None:
        """Waits for every job."""
        self._wait_until(jobs_left=0)
        wait(self._background_commits)

    def close(self) -> None:
        self._main_thread.shutdown()
        self._commit_thread.shutdown()
        self._connection.close()

    def _wait_until(self, jobs_left: int) -> None:
        while len(self._jobs) > jobs_left:
            self._jobs.popleft().result()
            self._on_progress()
