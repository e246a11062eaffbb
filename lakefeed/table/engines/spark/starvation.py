"""Spark waits for ever on a cluster that grants it no executors. This makes the merge fail after a while instead."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lakefeed.errors import Unavailable
from lakefeed.scheduler import Scheduler

_PATIENCE_SECONDS = 900  # enough for a cluster that must start machines first
_CHECKS = 180  # within that time


@contextmanager
def unless_starved(context: Any, patience: float = _PATIENCE_SECONDS) -> Iterator[None]:
    """Cancels this thread's jobs once stages have waited that long with no task running or ending."""
    tag, starved = f"lakefeed-{uuid.uuid4().hex}", threading.Event()
    interval = patience / _CHECKS
    last_waiting: dict[int, int] = {}
    since = time.monotonic()

    def check() -> float:
        nonlocal last_waiting, since
        with suppress(Exception):  # a driver that has died fails the merge itself
            waiting = _waiting_stages(context.statusTracker())
            if not waiting or waiting != last_waiting:
                last_waiting, since = waiting, time.monotonic()
            elif time.monotonic() - since >= patience:
                starved.set()
                context.cancelJobsWithTag(tag)
        return interval

    context.addJobTag(tag)
    scheduler = Scheduler()
    scheduler.add("spark-watch", check, first_after=interval)
    try:
        yield
    except Exception:
        if not starved.is_set():
            raise
        raise Unavailable(
            f"Spark started no task for {patience:g} s.",
            "Check that the cluster has room for executors of the size in `spark.conf`, and they reach the driver.",
        ) from None
    finally:
        scheduler.close(timeout=0)
        with suppress(Exception):
            context.removeJobTag(tag)


def _waiting_stages(tracker: Any) -> dict[int, int]:
    """How many tasks each active stage has ended; nothing while any task runs."""
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    if any(stage.numActiveTasks for stage in stages):
        return {}
    return {stage.stageId: stage.numCompletedTasks + stage.numFailedTasks for stage in stages}
