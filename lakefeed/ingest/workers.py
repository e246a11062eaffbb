"""The threads behind the consumer's loop. Jobs take effect in the order of their submission."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import duckdb

from lakefeed import sql
from lakefeed.config import Config
from lakefeed.ingest.feed import Job

_SQL_MEMORY = 256 << 20
_RESERVED_A_BYTE = 80  # DuckDB's JSON functions count so much against the limit, and touch little of it
_QUEUED_JOBS = 1


class Workers:
    """One thread does all the work, but under a backlog it hands a closed batch to a second and decodes on."""

    def __init__(self, config: Config, on_progress: Callable[[], None]) -> None:
        self._on_progress = on_progress
        self._connection = sql.connect(
            _SQL_MEMORY + _RESERVED_A_BYTE * config.ingest.max_record_size, 1, config.merge.temp_dir
        )
        self._second_connection = self._connection.cursor()
        self._first, self._second = ThreadPoolExecutor(1, "lakefeed-writer"), ThreadPoolExecutor(1, "lakefeed-commit")
        self._jobs: deque[Future[None]] = deque()
        self._handed_over: list[Future[None]] = []

    def decode(self, job: Job) -> Future[None]:
        self._wait(_QUEUED_JOBS)
        self._jobs.append(self._first.submit(job, self._connection))
        return self._jobs[-1]

    def run(self, job: Job) -> Future[None]:
        return self.decode(lambda connection: self._after_commit(job, connection))

    def commit_aside(self, close: Job, commit: Job) -> Future[None]:
        """Done once the batch is closed."""

        def hand_over(connection: duckdb.DuckDBPyConnection) -> None:
            self._after_commit(close, connection)
            self._handed_over = [self._second.submit(commit, self._second_connection)]

        return self.decode(hand_over)

    def finish(self) -> None:
        self._wait(0)
        wait(self._handed_over)

    def close(self) -> None:
        self._first.shutdown()
        self._second.shutdown()
        self._connection.close()

    def _after_commit(self, job: Job, connection: duckdb.DuckDBPyConnection) -> None:
        wait(self._handed_over)
        job(connection)

    def _wait(self, leaving: int) -> None:
        while len(self._jobs) > leaving:
            self._jobs.popleft().result()
            self._on_progress()
