"""A lock for object stores, which have none of their own.

The holder keeps changing a small file, and a file that stays unchanged is taken over. Each write is conditional on the
file as its writer last saw it, so of two that race, the store refuses one. No two machines' clocks are compared.
"""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from lakefeed.errors import LakefeedError
from lakefeed.scheduler import Scheduler
from lakefeed.storage.base import LockTaken

RELEASED = b"[]"


class TaggedContent(NamedTuple):
    data: bytes
    etag: str


class ConditionalFiles(Protocol):
    """What a lease needs from `ObjectStorage`."""

    wrong_etag: str

    def read_with_etag(self, path: str) -> TaggedContent | None: ...

    def write_if(self, path: str, data: bytes, etag: str | None) -> bool: ...

    def ignores_condition(self, header: str) -> LakefeedError: ...


@dataclass(frozen=True)
class LeaseTiming:
    """The holder gives its lease up well before another takes it over, which leaves time for its last write."""

    renew_seconds: float = 3
    valid_seconds: float = 15  # from the start of the last renewal that succeeded
    abandoned_after_renewals: int = 10

    @property
    def abandoned_after_seconds(self) -> float:
        return self.abandoned_after_renewals * self.renew_seconds


class Lease:
    def __init__(self, files: ConditionalFiles, path: str, timing: LeaseTiming) -> None:
        self._files, self._path, self._timing = files, path, timing
        self._holder = uuid.uuid4().hex
        self._valid_until = 0.0

    @contextmanager
    def hold(self, stop: threading.Event) -> Iterator[Callable[[], bool]]:
        """See `Storage.lock`."""
        if not self._write(self._await_vacancy(stop)):
            raise LockTaken
        scheduler = Scheduler()
        scheduler.add("lease", self._renew, first_after=self._timing.renew_seconds)
        try:
            self._require_if_match()
            yield self._is_valid
        finally:
            scheduler.close()
            with suppress(OSError):  # then it is taken over once it has stayed unchanged
                if etag := self._own_etag():
                    self._files.write_if(self._path, RELEASED, etag)

    def _await_vacancy(self, stop: threading.Event) -> str | None:
        """Returns the ETag of a lease that was released or abandoned, or None if there is no file."""
        found = self._files.read_with_etag(self._path)
        for _ in range(self._timing.abandoned_after_renewals):
            if found is None or found.data == RELEASED:
                break
            if stop.wait(self._timing.renew_seconds):
                raise LockTaken
            seen, found = found.data, self._files.read_with_etag(self._path)
            if found and found.data not in (RELEASED, seen):
                raise LockTaken
        return found.etag if found else None

    def _require_if_match(self) -> None:
        """Commits need only If-None-Match, so the lake's own test of the store does not cover this header."""
        if self._files.write_if(self._path, self._new_content(), self._files.wrong_etag):
            raise self._files.ignores_condition("If-Match")

    def _renew(self) -> float | None:
        if not self._is_valid():
            return None
        with suppress(OSError):  # the next renewal may still be in time
            if etag := self._own_etag():
                self._write(etag)
            else:
                self._valid_until = 0
        return self._timing.renew_seconds

    def _write(self, over_etag: str | None) -> bool:
        began = time.monotonic()
        written = self._files.write_if(self._path, self._new_content(), over_etag)
        self._valid_until = began + self._timing.valid_seconds if written else 0
        return written

    def _new_content(self) -> bytes:
        return json.dumps([self._holder, uuid.uuid4().hex]).encode()

    def _own_etag(self) -> str | None:
        found = self._files.read_with_etag(self._path)
        return found.etag if found and self._holder.encode() in found.data else None

    def _is_valid(self) -> bool:
        return time.monotonic() < self._valid_until
