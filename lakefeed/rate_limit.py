"""The limit on how many rows a second are read from a source or written to a target."""

import threading
import time


class RateLimiter:
    """Threads that share one limiter share its rate. A rate of 0 or None is no limit."""

    def __init__(self, rows_per_second: float | None) -> None:
        self._rate = rows_per_second
        self._lock = threading.Lock()
        self._paid_until = time.monotonic()  # when the rate will have allowed all the rows counted so far

    def chunk_rows(self, wanted: int, seconds: float = 1) -> int:
        """How many rows to take in one request. A request runs at full speed, so it gets only `seconds`' worth."""
        return max(1, min(wanted, int(self._rate * seconds))) if self._rate else wanted

    def pay(self, rows: int, stop: threading.Event | None = None) -> None:
        """Counts `rows`, before or after their request, and waits until they are within the limit or `stop` is set."""
        if not self._rate:
            return
        with self._lock:
            now, seconds = time.monotonic(), rows / self._rate
            # Time that has passed covers at most a second of this request, so idling earns no later burst.
            self._paid_until = max(self._paid_until + seconds, now + max(seconds - 1, 0))
            delay = self._paid_until - now
        (stop or threading.Event()).wait(delay)
