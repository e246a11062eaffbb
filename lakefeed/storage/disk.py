"""A lake in a folder, on a local disk or a shared file system.

It does without obstore, whose local store never calls fsync, and can neither list nor delete the unfinished files that
a killed delta-rs leaves.
"""

import fcntl
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.fs

from lakefeed.storage.base import ListedFile, LockTaken, Storage, list_with_arrow

_LOCK_FILE = "lock"


class DiskStorage(Storage):
    parallel_reads = 1

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._filesystem = pyarrow.fs.LocalFileSystem()

    def read(self, path: str) -> bytes | None:
        try:
            with self.open(path) as file:
                return bytes(file.read())
        except FileNotFoundError:
            return None

    def write(self, path: str, data: bytes) -> None:
        self.move(self._write_draft(path, data), path)

    def rewrite(self, path: str, data: bytes) -> None:
        before = self._file(path).stat()
        draft = self._write_draft(path, data)
        os.utime(self._file(draft), ns=(before.st_atime_ns, before.st_mtime_ns))
        self.move(draft, path)

    def write_if_absent(self, path: str, data: bytes) -> bool:
        draft = self._write_draft(path, data)
        try:
            os.link(self._file(draft), self._file(path))  # unlike a rename, a link refuses a name that is taken
        except FileExistsError:
            return False
        finally:
            self.delete([draft])
        return True

    def open(self, path: str) -> pa.NativeFile:
        return self._filesystem.open_input_file(self.url(path))

    @contextmanager
    def create(self, path: str) -> Iterator[pa.NativeFile]:
        self._file(path).parent.mkdir(parents=True, exist_ok=True)
        try:
            with pa.OSFile(self.url(path), "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            self.delete([path])
            raise

    def copy(self, source: str, target: str) -> None:
        self._file(target).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(self._file(source), self._file(target))
        except OSError:  # some file systems have no hard links
            shutil.copyfile(self._file(source), self._file(target))
            self.make_durable(target)

    def move(self, source: str, target: str) -> None:
        self._file(source).replace(self._file(target))

    def make_durable(self, path: str) -> None:
        for written in (self._file(path), self._file(path).parent):
            descriptor = os.open(written, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def list(self, folder: str, recursive: bool = True) -> Sequence[ListedFile]:
        return list_with_arrow(self._filesystem, self.root, folder, recursive)

    def is_known_empty(self, folder: str) -> bool:
        return not self.list(folder, recursive=False)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._file(path).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        while self._file(folder).exists():
            with suppress(FileNotFoundError):  # another process is deleting it too
                shutil.rmtree(self._file(folder))

    def delete_empty_folders(self, folders: Iterable[str]) -> None:
        for folder in folders:
            with suppress(OSError):
                self._file(folder).rmdir()

    @property
    def server(self) -> str:
        return ""

    def require_conditional_writes(self, probe_path: str) -> None:
        """A file system that cannot make a link fails the write, so there is nothing to test."""

    @contextmanager
    def lock(self, folder: str, stop: threading.Event) -> Iterator[Callable[[], bool]]:
        lock_file = self._file(folder) / _LOCK_FILE
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        with lock_file.open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LockTaken from None
            yield lock_file.exists  # once it is deleted, another process can lock a new file of its name

    def is_locked(self, folder: str) -> bool:
        try:
            with (self._file(folder) / _LOCK_FILE).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def hadoop_url(self, path: str) -> str:
        return f"file:{self.url(path)}"

    def duckdb_url(self, path: str) -> str:
        return self.url(path)

    def attach(self, connection: duckdb.DuckDBPyConnection) -> None:
        """DuckDB reads a disk by itself."""

    def _file(self, path: str) -> Path:
        return Path(self.url(path))

    def _write_draft(self, path: str, data: bytes) -> str:
        """Writes `data` beside `path`, under a name that `compact` deletes if a kill leaves it there."""
        draft = f"{path}.{uuid.uuid4().hex}.tmp"
        with self.create(draft) as file:
            file.write(data)
        return draft
