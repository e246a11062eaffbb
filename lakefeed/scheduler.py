"""The one scheduler for work that repeats in the background."""

import logging
import threading
import time
from collections.abc import Callable

from lakefeed.errors import explained

_log = logging.getLogger(__name__)

# Does one turn of work, and returns the seconds until the next turn, or None if there is to be none.
Job = Callable[[], float | None]


class Scheduler:
    """Runs jobs again and again until it is closed.

    Each job has a thread of its own, so a slow job holds up no other, and two turns of one job never overlap. A job
    that raises is logged and runs again later. No turn is interrupted: a long one should watch `closing`. The threads
    do not keep the process alive.
    """

    def __init__(self) -> None:
        self.closing = threading.Event()
        self._threads: list[tuple[str, threading.Thread]] = []

    def add(
        self,
        name: str,
        job: Job,
        *,
        first_after: float = 0,
        retry_after: float = 30,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        """Starts a job. Times are in seconds. `on_close` runs on the job's thread, after its last turn."""

        def repeat() -> None:
            pause: float | None = first_after
            while pause is not None and not self.closing.wait(pause):
                try:
                    pause = job()
                except Exception as error:
                    _log_failure(name, error)
                    pause = retry_after
            try:
                if on_close:
                    on_close()
            except Exception as error:
                _log_failure(name, error)

        thread = threading.Thread(target=repeat, name=f"lakefeed-{name}", daemon=True)
        self._threads.append((name, thread))
        thread.start()

    def close(self, timeout: float | None = None) -> list[str]:
        """Waits for the turns under way, and returns the names of the jobs that outlast `timeout` seconds."""
        self.closing.set()
        deadline = None if timeout is None else time.monotonic() + timeout
        for _, thread in self._threads:
            thread.join(None if deadline is None else max(0, deadline - time.monotonic()))
        return [name for name, thread in self._threads if thread.is_alive()]


def _log_failure(name: str, error: Exception) -> None:
    _log.debug("%s failed", name, exc_info=error)
    _log.warning("%s failed: %s", name, explained(error))
