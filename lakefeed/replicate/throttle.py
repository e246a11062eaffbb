"""When a request to a target may go: within its `rate`, after a pause if the last one failed, and under the lease."""

import threading
from collections.abc import Callable

from lakefeed import retry
from lakefeed.config.targets import TargetSettings
from lakefeed.errors import Unavailable
from lakefeed.rate_limit import RateLimiter

_BURST_SECONDS = 0.25


class StopRequested(Exception):
    """The process was asked to stop while it waited."""


class TargetThrottle:
    """Shared by all the workers of one target."""

    def __init__(
        self,
        settings: TargetSettings,
        stop: threading.Event,
        *,
        require_lease: Callable[[], None] = lambda: None,
        on_retry: Callable[[], None] = lambda: None,
    ) -> None:
        """`require_lease` is called after every wait, and raises if another process may now be the target's writer."""
        self.stop, self.require_lease = stop, require_lease
        self.retry_for = settings.retry_for.total_seconds()
        self._limiter, self._on_retry = RateLimiter(settings.rate), on_retry

    def rows_at_once(self, most: int) -> int:
        """How many rows to send together, so that a low rate does not come in bursts."""
        return self._limiter.chunk_rows(most, _BURST_SECONDS)

    def admit(self, rows: int) -> None:
        """Waits until that many rows may be sent. A stop does not cut it short, so the writes under way finish."""
        self._limiter.pay(rows)
        self.require_lease()

    def wait_to_retry(self, seconds: float) -> None:
        self._on_retry()
        if self.stop.wait(seconds):
            raise StopRequested
        self.require_lease()


class RequestRetries:
    """The pauses between the attempts at one request, or at one batch of them."""

    def __init__(self, throttle: TargetThrottle) -> None:
        self._throttle = throttle
        self._backoff = retry.Backoff(retry.TARGET_REQUEST, time_limit=throttle.retry_for)

    def progressed(self) -> None:
        """A part of the batch got through, so the pauses and `retry_for` start again."""
        self._backoff.reset()

    def wait(self, reason: str, at_least: float = 0) -> None:
        """Pauses after a failure. Raises Unavailable, with `reason`, once the failures have lasted for `retry_for`."""
        pause = self._backoff.next_pause()
        if pause is None:
            raise Unavailable(
                f"The target did not answer or kept refusing for {self._throttle.retry_for:g} s: {reason}",
                "Check that it is up, raise its capacity or set a lower `rate`. Progress is saved.",
            )
        self._throttle.wait_to_retry(max(pause, at_least))
