"""Lets DuckDB read an object store, since DuckDB's own extensions would have to be downloaded."""

import io
import threading
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow.fs
from fsspec.implementations.arrow import ArrowFSWrapper

from lakefeed.errors import StorageOutage

PROTOCOL = "lake"
TAIL_BYTES = 64 << 10  # enough for most footers
_KEPT_TAILS = 256


class FilePart(NamedTuple):
    data: bytes
    file_size: int
    etag: str
    modified: datetime


class RangeReader:
    """Remembers the end of each file, since DuckDB asks for a file's size and footer many times in each query.

    A file may be replaced under its name, as an erasure does. So the storage calls `forget` at each listing, with which
    any reader learns of its files, and a read fails if its file is no longer the one whose footer was read.
    """

    def __init__(self, read_tail: Callable[[str], FilePart], read_range: Callable[[str, int, int], FilePart]) -> None:
        self._read_tail, self._read_range = read_tail, read_range
        self.forget()

    def forget(self) -> None:
        self.tail = lru_cache(_KEPT_TAILS)(self._read_tail)  # a new one, which no read that is under way can fill

    def read(self, path: str, tail: FilePart, start: int, end: int) -> bytes:
        tail_start = tail.file_size - len(tail.data)
        if start >= min(tail_start, end):
            return tail.data[start - tail_start : end - tail_start]
        try:
            part = self._read_range(path, start, end)
            if part.etag != tail.etag:
                raise StorageOutage(f"{path} was replaced while it was read. Try again.")
        except OSError:
            self.forget()
            raise
        return part.data


class DuckDBFileSystem(ArrowFSWrapper):  # type: ignore[misc]
    """Serves the URLs `lake://bucket/key`. Arrow only lists, for a name that looks like a pattern."""

    protocol = PROTOCOL
    cachable = False

    def __init__(self, current_filesystem: Callable[[], pyarrow.fs.FileSystem], reader: RangeReader) -> None:
        """Asks for the file system at each use, since a long merge outlasts a role's credentials."""
        self._current_filesystem, self._reader = current_filesystem, reader
        super().__init__(current_filesystem())

    @property
    def fs(self) -> pyarrow.fs.FileSystem:
        return self._current_filesystem()

    @fs.setter
    def fs(self, _: pyarrow.fs.FileSystem) -> None:
        """The base class sets it once, and that one must not be kept."""

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.removeprefix(f"{PROTOCOL}://")  # fsspec would take the bucket for a host

    def _open(self, path: str, *_: Any, **__: Any) -> "SharedFile":
        return SharedFile(self._reader, path)

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        tail = self._reader.tail(path)
        return {"name": path, "size": tail.file_size, "type": "file", "mtime": tail.modified}

    def modified(self, path: str) -> Any:
        return self.info(path)["mtime"]


class SharedFile(io.RawIOBase):
    """DuckDB's threads each seek and then read on one handle, so each needs a position of its own."""

    def __init__(self, reader: RangeReader, path: str) -> None:
        self._reader, self._path, self._tail = reader, path, reader.tail(path)
        self._positions: dict[int, int] = {}  # a thread-local would not outlive a call from a native thread

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = 0
        if whence == io.SEEK_END:
            start = self._tail.file_size
        elif whence == io.SEEK_CUR:
            start = self.tell()
        self._positions[threading.get_ident()] = start + offset
        return start + offset

    def read(self, size: int = -1) -> bytes:
        start = self.tell()
        data = self._reader.read(self._path, self._tail, start, self._tail.file_size if size < 0 else start + size)
        self.seek(start + len(data))
        return data
