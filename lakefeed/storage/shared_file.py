"""A file that several threads read at once."""

import io
import threading

import pyarrow as pa


class SharedFile(io.RawIOBase):
    """DuckDB's threads each seek and then read on one handle, so each needs a position of its own."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self._positions: dict[int, int] = {}  # a thread-local would not outlive a call from a native thread

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = self._file.size() if whence == io.SEEK_END else self.tell() if whence == io.SEEK_CUR else 0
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
