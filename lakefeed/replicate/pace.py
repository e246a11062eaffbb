"""How fast a target is written: the rate limit, and the waits after it pushes back."""

import random
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from lakefeed.errors import Unavailable

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 10.0


class Stopped(Exception):
    """The process was asked to stop while it waited."""


class Pace:
    """Shared by all workers of one target."""

    def __init__(self, rate: float | None, patience: timedelta, stop: threading.Event) -> None:
        self.rate, self.patience, self.stop = rate, patience.total_seconds(), stop
        self.retries = 0
        self.on_retry: Callable[[], None] = lambda: None
        self.require_lease: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._free_at = 0.0

    def portion(self, most: int) -> int:
        """How many rows to send at once, so that a low rate does not come in bursts."""
        return max(1, min(most, int(self.rate / 4))) if self.rate else most

    def admit(self, rows: int) -> None:
        if self.rate:
            with self._lock:
                now = time.monotonic()
                turn = max(now, self._free_at)
                self._free_at = turn + rows / self.rate
            time.sleep(turn - now)
        self.require_lease()

    def wait_to_retry(self, seconds: float) -> None:
        with self._lock:
            self.retries += 1
        self.on_retry()
        if self.stop.wait(seconds):
            raise Stopped
        self.require_lease()


class Backoff:
    """The waits of one request. They double until it gets somewhere, and end when the patience does."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self.progressed()

    def progressed(self) -> None:
        self._ceiling, self._waited = _FIRST_WAIT, 0.0
        self._since = time.monotonic()

    def wait(self, reason: str, at_least: float = 0) -> None:
        if self._waited and time.monotonic() - self._since > self._pace.patience:
            raise Unavailable(
                f"The target did not answer or kept refusing for {self._pace.patience:g} s: {reason}",
                "Check that it is up, raise its capacity or set a lower `rate`. Progress is saved.",
            )
        seconds = max(at_least, random.uniform(self._ceiling / 2, self._ceiling))
        self._ceiling, self._waited = min(self._ceiling * 2, _LONGEST_WAIT), self._waited + seconds
        self._pace.wait_to_retry(seconds)
