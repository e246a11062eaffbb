"""Lets DuckDB read an object store through Arrow, since DuckDB's own extensions would have to be downloaded."""

import io
import threading
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.fs
from fsspec.implementations.arrow import ArrowFSWrapper

PROTOCOL = "lake"


class DuckDBFileSystem(ArrowFSWrapper):  # type: ignore[misc]
    """Serves the URLs `lake://bucket/key`."""

    protocol = PROTOCOL
    cachable = False

    def __init__(self, current_filesystem: Callable[[], pyarrow.fs.FileSystem]) -> None:
        """Asks for the file system at each use, since a long merge outlasts a role's credentials."""
        self._current_filesystem = current_filesystem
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
        return SharedFile(self.fs.open_input_file(path))

    def modified(self, path: str) -> Any:
        return self.info(path)["mtime"]


class SharedFile(io.RawIOBase):
    """DuckDB's threads each seek and then read on one handle, so each needs a position of its own."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self._positions: dict[int, int] = {}  # a thread-local would not outlive a call from a native thread

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = 0
        if whence == io.SEEK_END:
            start = self._file.size()
        elif whence == io.SEEK_CUR:
            start = self.tell()
        self._positions[threading.get_ident()] = start + offset
        return start + offset

    def read(self, size: int = -1) -> bytes:
        position = self.tell()
        data: bytes = self._file.read_at(self._file.size() - position if size < 0 else size, position)
        self.seek(position + len(data))
        return data

    def close(self) -> None:
        self._file.close()
        super().close()
