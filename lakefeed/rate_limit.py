"""A limit on the rows read from a source each second."""

import threading
import time


class RateLimiter:
    """Shared by threads. A rate of 0 is no limit."""

    def __init__(self, rows_per_second: float) -> None:
        self._rate = rows_per_second
        self._lock = threading.Lock()
        self._paid_until = time.monotonic()

    def chunk_rows(self, wanted: int) -> int:
        """A query runs at full speed, so it reads no more than a second's worth."""
        return max(1, min(wanted, int(self._rate))) if self._rate else wanted

    def pay(self, rows: int, stop: threading.Event | None = None) -> None:
        """Wait until reading `rows` is within the limit."""
        if self._rate:
            with self._lock:
                now, cost = time.monotonic(), rows / self._rate
                # Idle time is no credit for a later burst.
                self._paid_until = max(self._paid_until + cost, now + max(cost - 1, 0))
                delay = self._paid_until - now
            (stop or threading.Event()).wait(delay)
