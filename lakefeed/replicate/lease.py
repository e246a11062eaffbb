"""One writer for each target, since a second could put an older row over a newer one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from lakefeed.errors import Conflict, NotReady
from lakefeed.replicate.progress import TargetFolder
from lakefeed.replicate.throttle import StopRequested
from lakefeed.storage.base import LockTaken


class Busy(NotReady):
    def __init__(self) -> None:
        super().__init__("Another `lakefeed replicate` is writing this target.", "Let it go on, or stop it first.")


@contextmanager
def lease(folder: TargetFolder, stop: threading.Event) -> Iterator[Callable[[], None]]:
    """Gives the check to make before each write. It raises once the lease may be another's."""
    with ExitStack() as stack:
        try:
            is_still_held = stack.enter_context(folder.lake.lock(folder.path, stop))
        except LockTaken:
            raise (StopRequested if stop.is_set() else Busy) from None

        def require_lease() -> None:
            if not is_still_held():
                raise Conflict(
                    "The lease on the target was lost: the lake or this process stalled, "
                    "or the target's progress was removed from the lake."
                )

        yield require_lease


def is_held(folder: TargetFolder) -> bool:
    return folder.lake.storage.is_locked(folder.path)
