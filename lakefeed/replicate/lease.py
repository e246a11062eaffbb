"""One writer for each target: a second could put an older row over a newer one."""

import fcntl
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lakefeed import clock
from lakefeed.errors import Conflict, NotReady
from lakefeed.replicate.pace import Stopped
from lakefeed.replicate.progress import TargetFolder

if TYPE_CHECKING:
    from lakefeed.storage.s3 import Bucket

RENEW_SECONDS = 3.0
_VALID_FOR, _ABANDONED_AFTER = 5, 10  # renewals
_RELEASED = b"[]"


class Busy(NotReady):
    def __init__(self) -> None:
        super().__init__("Another `lakefeed replicate` is writing this target.", "Let it go on, or stop it first.")


@contextmanager
def lease(folder: TargetFolder, stop: threading.Event) -> Iterator[Callable[[], None]]:
    """Gives the check to make before each write. It raises once the lease may be another's."""
    folder.lake.mark_format()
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
        renewed = (file.path for file in files if file.path.endswith("/lease.json") and file.modified_ms > since_ms)
        return any(folder.lake.read(path) not in (None, _RELEASED) for path in renewed)
    try:
        with Path(folder.lake.native(f"{folder.path}/lock")).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def _renewed(folder: TargetFolder, stop: threading.Event) -> Iterator[Callable[[], None]]:
    """S3 has no locks. The holder keeps changing a file, and one that stays unchanged is taken over.

    Each write is conditional on the file as its writer last saw it, so of two that race, the store refuses one.
    """
    bucket, path, me = folder.lake.bucket, folder.lake.native(f"{folder.path}/lease.json"), uuid.uuid4().hex
    valid_until, released = 0.0, threading.Event()

    def write(over_etag: str | None) -> bool:
        nonlocal valid_until
        began = time.monotonic()
        written = bucket.write_if(path, json.dumps([me, uuid.uuid4().hex]).encode(), over_etag) is not None
        valid_until = began + _VALID_FOR * RENEW_SECONDS if written else 0
        return written

    def own_etag() -> str | None:
        content, etag = bucket.read_with_etag(path)
        return etag if content and me.encode() in content else None

    def keep() -> None:
        nonlocal valid_until
        while not released.wait(RENEW_SECONDS) and time.monotonic() < valid_until:
            with suppress(OSError):  # The next turn may still be in time.
                if not ((etag := own_etag()) and write(etag)):
                    valid_until = 0

    def check() -> None:
        if time.monotonic() >= valid_until:
            raise Conflict("The lease on the target ran out, since the lake or this process stalled.")

    if not write(_await_vacancy(bucket, path, stop)):
        raise Busy
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        # Commits need only If-None-Match, so the lake's own test of the store does not cover this header.
        if bucket.write_if(path, json.dumps([me, "test"]).encode(), f'"{uuid.uuid4().hex}"'):
            raise bucket.unconditional("If-Match")
        yield check
    finally:
        released.set()
        keeper.join()
        with suppress(OSError):
            if etag := own_etag():
                bucket.write_if(path, _RELEASED, etag)


def _await_vacancy(bucket: "Bucket", path: str, stop: threading.Event) -> str | None:
    """Returns the ETag of a lease that was released or abandoned, or None if there is no file."""
    content, etag = bucket.read_with_etag(path)
    for _ in range(_ABANDONED_AFTER):
        if content in (None, _RELEASED):
            break
        if stop.wait(RENEW_SECONDS):
            raise Stopped
        seen = content
        content, etag = bucket.read_with_etag(path)
        if content not in (None, _RELEASED, seen):
            raise Busy
    return etag
