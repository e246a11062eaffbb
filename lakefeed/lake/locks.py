"""Waiting for a lock that another process holds."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack

from lakefeed import retry
from lakefeed.lake.store import Store
from lakefeed.storage.base import LockTaken

_log = logging.getLogger(__name__)


def take_lock(
    store: Store, folder: str, held: ExitStack, stop: threading.Event, *, wait_seconds: float
) -> Callable[[], bool]:
    """Holds `Store.lock` until `held` closes. Raises LockTaken after `wait_seconds`, or once `stop` is set."""
    backoff = retry.Backoff(retry.LOCK, stop, wait_seconds)
    while True:
        try:
            return held.enter_context(store.lock(folder, stop))
        except LockTaken:
            if wait_seconds and not backoff.failures:
                _log.info("waiting for another process to release its lock", extra={"folder": folder})
            if not wait_seconds or not backoff.wait():
                raise
