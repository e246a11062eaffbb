"""Spark waits for ever on a cluster that grants it no executors. This gives up."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lakefeed.errors import Unavailable

_PATIENCE_SECONDS = 900  # enough for a cluster that must start machines first
_LOOKS = 180  # within that time


@contextmanager
def unless_starved(context: Any, patience: float = _PATIENCE_SECONDS) -> Iterator[None]:
    """Cancels this thread's jobs once stages have waited that long with no task running or ending."""
    tag, done, starved = f"lakefeed-{uuid.uuid4().hex}", threading.Event(), threading.Event()

    def watch() -> None:
        last, since = None, time.monotonic()
        while not done.wait(patience / _LOOKS):
            with suppress(Exception):  # a driver that has died fails the merge itself
                waiting = _waiting_stages(context.statusTracker())
                if not waiting or waiting != last:
                    last, since = waiting, time.monotonic()
                elif time.monotonic() - since >= patience:
                    starved.set()
                    context.cancelJobsWithTag(tag)

    context.addJobTag(tag)
    threading.Thread(target=watch, name="lakefeed-spark-watch", daemon=True).start()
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
        done.set()
        with suppress(Exception):
            context.removeJobTag(tag)


def _waiting_stages(tracker: Any) -> dict[int, int]:
    """How many tasks each active stage has ended; nothing while any task runs."""
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    if any(stage.numActiveTasks for stage in stages):
        return {}
    return {stage.stageId: stage.numCompletedTasks + stage.numFailedTasks for stage in stages}
