"""Which failures lakefeed tries again, how often, and after what pause. Every retry loop takes its policy from here.

The kind of error decides (`errors.explained` sorts a library's exception into these kinds):

    Conflict      another writer was first     start again from the stored state, at once
    Unavailable   an outage                    repeat the same call, after pauses that grow
    NotReady      something must happen first  ask again later, if the caller is one that waits
    any other     a person must act            a command fails; a service looks again now and then

There are three ways to follow a policy. `retried` repeats a call. `Backoff` serves a loop that changes its request
between attempts. A scheduler, which must not block, asks `RetryPolicy.pause` when the work is due again.
"""

import logging
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from lakefeed.errors import Conflict, LakefeedError, NotReady, TableStopped, Unavailable

_log = logging.getLogger(__name__)
_MOST_GROWTH_STEPS = 64  # any pause has reached its limit by then, and a higher power could overflow

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """Pauses are in seconds. Each is `growth` times the one before, up to `longest_pause`."""

    errors: tuple[type[Exception], ...] = (Unavailable,)  # the kinds that are tried again
    attempts: int | None = None  # in all, the first included; None for no limit
    first_pause: float = 0
    longest_pause: float = 0
    growth: float = 2
    jitter: bool = False  # shortens each pause by up to half, so that rivals do not come back together
    warns: bool = False  # `retried` logs each failure that it tries again

    def pause(self, failures: int) -> float:
        """How long to wait after that many failures in a row, counted from 1."""
        steps = min(failures - 1, _MOST_GROWTH_STEPS)
        seconds = min(self.first_pause * self.growth**steps, self.longest_pause)
        return random.uniform(seconds / 2, seconds) if self.jitter else seconds

    def is_exhausted(self, failures: int) -> bool:
        return self.attempts is not None and failures >= self.attempts


# Another writer was first. The more an attempt costs, the fewer are made.
RAW_COMMIT = RetryPolicy(errors=(Conflict,), attempts=30, first_pause=0.01, longest_pause=0.3, growth=1.5, jitter=True)
MERGED_COMMIT = RetryPolicy(errors=(Conflict,), attempts=10)
CATALOG_SYNC = RetryPolicy(errors=(Conflict,), attempts=5)
LEDGER_READ = RetryPolicy(errors=(Conflict,), attempts=5)
LOG_READ = RetryPolicy(errors=(Conflict,), attempts=5)
LIVE_BATCH = RetryPolicy(errors=(Conflict,), attempts=5)
WHOLE_MERGE = RetryPolicy(errors=(Conflict,), attempts=3)
LOCK = RetryPolicy(errors=(Conflict,), first_pause=0.1, longest_pause=0.5, growth=1.1)
ERASE_SEARCH = RetryPolicy(errors=(Conflict, OSError), attempts=5, first_pause=0.1, longest_pause=1)
LIVE_UPDATE = RetryPolicy(errors=(Conflict, Unavailable, OSError), attempts=3, first_pause=0.1, longest_pause=0.5)

# One request met an outage. Where no attempts are given, the caller sets a time limit, such as `retry_for`.
SOURCE_READ = RetryPolicy(attempts=4, first_pause=0.2, longest_pause=3, growth=5, warns=True)
CASSANDRA_READ = RetryPolicy(first_pause=0.2, longest_pause=10)
TARGET_REQUEST = RetryPolicy(first_pause=0.05, longest_pause=10, jitter=True)
CATALOG_REQUEST = RetryPolicy(attempts=6, first_pause=0.1, longest_pause=2, jitter=True)
LEADER_ELECTION = RetryPolicy(first_pause=0.2, longest_pause=0.2)
MONITOR_PROBE = RetryPolicy(errors=(Unavailable, OSError), attempts=2, first_pause=1, longest_pause=1)
# The storage's client libraries make these attempts. Ingest outlasts longer outages, where they hold up no other table.
STORAGE_REQUEST_ATTEMPTS = 3
# A store that asks for patience gets about half a minute of it.
STORAGE_BUSY = RetryPolicy(errors=(OSError,), attempts=9, first_pause=0.25, longest_pause=10, jitter=True)
STORAGE_STREAM_ATTEMPTS = 7  # Arrow's, whose random pauses double from about half a second and so add up to as much

# A whole job failed.
SOURCE_COPY = RetryPolicy(errors=(LakefeedError,), first_pause=1, longest_pause=60)  # of a table's definition
MERGE_WAIT = RetryPolicy(errors=(NotReady, Unavailable), first_pause=0.5, longest_pause=15)


def is_transient(error: BaseException) -> bool:
    """True if the cause can go away with nobody's help."""
    return isinstance(error, Unavailable | NotReady | Conflict)


def for_ingest(error: LakefeedError | None) -> RetryPolicy:
    """Only `ingest --drain` heeds the attempts. A service keeps trying, since the cause may have been mended."""
    if isinstance(error, TableStopped):
        attempts = 1
    elif isinstance(error, Conflict):
        attempts = 20  # each conflict means that another process made progress
    else:
        attempts = 5
    return RetryPolicy(errors=(LakefeedError,), attempts=attempts, first_pause=0.5, longest_pause=30)


def for_scheduled_job(error: LakefeedError) -> RetryPolicy:
    """For `lakefeed run`. A failure may have cost a whole merge, while asking whether a table is ready is cheap."""
    longest_pause = 300 if isinstance(error, NotReady) else 1800
    return RetryPolicy(errors=(LakefeedError,), first_pause=2, longest_pause=longest_pause)


def for_replication(error: LakefeedError) -> RetryPolicy:
    if isinstance(error, NotReady):
        return RetryPolicy(errors=(NotReady,), first_pause=3, longest_pause=3)
    return RetryPolicy(errors=(LakefeedError,), first_pause=1, longest_pause=60)


class Backoff:
    """Counts the failures in a row of one piece of work, and waits between its attempts."""

    def __init__(
        self, policy: RetryPolicy, stop: threading.Event | None = None, time_limit: float | None = None
    ) -> None:
        """`stop` ends a pause early. `time_limit` is in seconds from the first failure, which is always retried."""
        self.failures = 0
        self._policy, self._time_limit = policy, time_limit
        self._stop = stop or threading.Event()
        self._first_failure_at = 0.0

    def reset(self) -> None:
        """The work got further, so the next failure counts as the first."""
        self.failures = 0

    def next_pause(self) -> float | None:
        """Counts a failure. Returns the pause before the next attempt, or None if there is to be none."""
        self.failures += 1
        if self.failures == 1:
            self._first_failure_at = time.monotonic()
        elif self._time_limit is not None and time.monotonic() - self._first_failure_at > self._time_limit:
            return None
        return None if self._policy.is_exhausted(self.failures) else self._policy.pause(self.failures)

    def wait(self) -> bool:
        """Counts a failure and pauses. False if the work is to be given up, or `stop` was set."""
        pause = self.next_pause()
        return pause is not None and not self._stop.wait(pause)


def retried(action: Callable[[], T], stop: threading.Event | None = None, *, policy: RetryPolicy = SOURCE_READ) -> T:
    """Calls `action` until it succeeds. Raises its last error once the attempts are used up, or `stop` is set."""
    backoff = Backoff(policy, stop)
    while True:
        try:
            return action()
        except policy.errors as error:
            if policy.warns and not policy.is_exhausted(backoff.failures + 1):
                _log.warning("trying again: %s", error.cause if isinstance(error, LakefeedError) else error)
            if not backoff.wait():
                raise
