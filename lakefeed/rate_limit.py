"""The limit on how many rows a second are read from a source or written to a target."""

import threading
import time


class RateLimiter:
    """Threads that share one limiter share its rate. A rate of 0 or None is no limit."""

    def __init__(self, rows_per_second: float | None, within: "RateLimiter | None" = None) -> None:
        """Its rows also count against the limiter that it is `within`."""
        self._rate, self._within = rows_per_second, within
        self._lock = threading.Lock()
        self._paid_until = time.monotonic()  # when the rate will have allowed all the rows counted so far

    def chunk_rows(self, wanted: int, seconds: float = 1) -> int:
        """How many rows to take in one request. A request runs at full speed, so it gets only `seconds`' worth."""
        wanted = self._within.chunk_rows(wanted, seconds) if self._within else wanted
        return max(1, min(wanted, int(self._rate * seconds))) if self._rate else wanted

    def pay(self, rows: int, stop: threading.Event | None = None) -> None:
        """Counts `rows`, before or after their request, and waits until they are within the limit or `stop` is set."""
        (stop or threading.Event()).wait(self._count(rows))

    def _count(self, rows: int) -> float:
        """Returns the seconds until both limits allow the rows."""
        outer_delay = self._within._count(rows) if self._within else 0
        if not self._rate:
            return outer_delay
        with self._lock:
            now, seconds = time.monotonic(), rows / self._rate
            # Time that has passed covers at most a second of this request, so idling earns no later burst.
            self._paid_until = max(self._paid_until + seconds, now + max(seconds - 1, 0))
            return max(self._paid_until - now, outer_delay)
