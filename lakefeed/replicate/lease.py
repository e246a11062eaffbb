"""One writer for each target: a second could put an older row over a newer one."""

import fcntl
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lakefeed import clock
from lakefeed.errors import Conflict, NotReady
from lakefeed.replicate.pace import Stopped
from lakefeed.replicate.progress import TargetFolder

RENEW_SECONDS = 3.0
_VALID_FOR, _ABANDONED_AFTER = 5, 10  # renewals


class Busy(NotReady):
    def __init__(self) -> None:
        super().__init__("Another `lakefeed replicate` is writing this target.", "Let it go on, or stop it first.")


@contextmanager
def lease(folder: TargetFolder, stop: threading.Event) -> Iterator[Callable[[], None]]:
    """Gives the check to make before each write. It raises once the lease may be another's."""
    if not folder.lake.is_local:
        with _renewed(folder, stop) as check:
            yield check
        return
    path = Path(folder.lake.native(f"{folder.path}/lock"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy from None

        def still_there() -> None:
            if not path.exists():
                raise Conflict("The target's progress was removed from the lake.")

        yield still_there


def is_held(folder: TargetFolder) -> bool:
    if not folder.lake.is_local:
        files = folder.lake.list(folder.path, recursive=False)
        since_ms = clock.now_ms() - _ABANDONED_AFTER * RENEW_SECONDS * 1000
        return any(file.path.endswith("/lease.json") and file.modified_ms > since_ms for file in files)
    try:
        with Path(folder.lake.native(f"{folder.path}/lock")).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def _renewed(folder: TargetFolder, stop: threading.Event) -> Iterator[Callable[[], None]]:
    """S3 has no locks. The holder keeps changing a file, and one that stays unchanged is taken over."""
    lake, path, me = folder.lake, f"{folder.path}/lease.json", uuid.uuid4().hex
    valid_until, released = 0.0, threading.Event()

    def read() -> list[str] | None:
        return lake.read_document(path, list[str])

    def renew() -> None:
        nonlocal valid_until
        began = time.monotonic()
        lake.write_document(path, [me, uuid.uuid4().hex])
        valid_until = began + _VALID_FOR * RENEW_SECONDS

    def is_mine() -> bool:
        return time.monotonic() < valid_until and (read() or [""])[0] == me

    def keep() -> None:
        nonlocal valid_until
        while valid_until and not released.wait(RENEW_SECONDS):
            with suppress(OSError):  # The next turn may still be in time.
                if is_mine():
                    renew()
                else:
                    valid_until = 0

    def check() -> None:
        if time.monotonic() >= valid_until:
            raise Conflict("The lease on the target ran out, since the lake or this process stalled.")

    seen = read()
    for _ in range(_ABANDONED_AFTER if seen else 0):
        if stop.wait(RENEW_SECONDS):
            raise Stopped
        if (now := read()) is None:
            break
        if now != seen:
            raise Busy
    renew()
    time.sleep(RENEW_SECONDS / 3)  # Of two that start together, the last to write stays.
    if not is_mine():
        raise Busy
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield check
    finally:
        released.set()
        keeper.join()
        with suppress(OSError):
            lake.delete([path] if is_mine() else [])
