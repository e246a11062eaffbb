"""`Storage`: what the lake needs from a disk or an object store."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.fs


class ListedFile(NamedTuple):
    path: str
    size: int
    modified_ms: int


class LockTaken(Exception):
    """Another process, or another thread of this one, holds the lock."""


class Storage(ABC):
    """The files under one root. tests/storage/test_contract.py checks these promises on every implementation.

    - A path is relative to the root, has "/" between its parts, and is taken literally: nothing in it is a pattern or
      an escape. Folders need not be made, and a missing folder is an empty one.
    - What a call has written or deleted is at once visible to all processes, in listings too.
    - Of several processes that call `write_if_absent` on one path, exactly one succeeds.
    - A failure of the storage is an `OSError`. After one, a write may or may not have happened. Calls block, and
      outlast only a brief outage: the caller's retry policy deals with longer ones.
    - Threads may share an instance.
    """

    parallel_reads: ClassVar[int]  # how many threads are worth using to read many small files

    def __init__(self, root: str) -> None:
        self.root = root  # as the config spells it, with no "/" at its end

    # Small files, whole

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """None if there is no such file. Beside a `write`, it gives all of the old content or all of the new."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Creates or replaces a file in one step."""

    def rewrite(self, path: str, data: bytes) -> None:
        """As `write`. Where it can, it keeps the file's time, by which Delta's readers date a commit."""
        self.write(path, data)

    @abstractmethod
    def write_if_absent(self, path: str, data: bytes) -> bool:
        """Creates a file in one step. False if the name is taken.

        A file that already holds exactly `data` may count as the caller's own, written by a request whose reply was
        lost. So rivals must write different bytes.
        """

    # Large files, as streams

    @abstractmethod
    def open(self, path: str) -> pa.NativeFile:
        """Opens a file for random access. Raises FileNotFoundError if there is none."""

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[pa.NativeFile]:
        """A new file, which is durable once the block ends. If the block raises, the file is removed.

        Others may see a part of it until then, and after a kill. So it must count only once a commit names it.
        """

    @abstractmethod
    def copy(self, source: str, target: str) -> None:
        """Copies to a new name, without reading the file. The two may share their bytes, so neither may be changed.

        Raises FileNotFoundError if there is no `source`.
        """

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Renames a file within its folder. `target` appears whole, and a kill may leave `source` beside it."""

    @abstractmethod
    def make_durable(self, path: str) -> None:
        """Makes a file that another library has written outlast a power cut."""

    # Folders

    @abstractmethod
    def list(self, folder: str, recursive: bool = True) -> Sequence[ListedFile]:
        """The files in a folder, sorted by path. Folders themselves are never listed."""

    def list_tags(self, folder: str, after: str = "") -> dict[str, str]:
        """By name, the files directly in a folder whose names sort after `after`. A tag changes with the content."""
        files = {file.path.rpartition("/")[2]: file for file in self.list(folder, recursive=False)}
        return {name: f"{file.size} {file.modified_ms}" for name, file in files.items() if name > after}

    @abstractmethod
    def is_known_empty(self, folder: str) -> bool:
        """True if no file lies directly in the folder, and that can be told without a request to a server."""

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None:
        """Deletes files. Those that are already gone are no error."""

    @abstractmethod
    def delete_folder(self, folder: str) -> None:
        """Deletes all that is under a folder, though not in one step."""

    @abstractmethod
    def delete_empty_folders(self, folders: Iterable[str]) -> None:
        """Where folders exist apart from their files, removes those of these that hold nothing."""

    # Keeping writers apart

    @property
    @abstractmethod
    def server(self) -> str:
        """Names the endpoint and bucket, so that a lake can remember which it has tested. Empty if there is none."""

    @abstractmethod
    def require_conditional_writes(self, probe_path: str) -> None:
        """Raises LakefeedError if the server, or a proxy before it, would let `write_if_absent` overwrite a file."""

    @abstractmethod
    def lock(self, folder: str, stop: threading.Event) -> AbstractContextManager[Callable[[], bool]]:
        """Holds the folder's one lock, in a file there. The lock of a process that was killed comes free by itself.

        Raises LockTaken if another holds it. Finding that out may take a while, which `stop` cuts short. A holder
        that stalls can lose the lock, so before each write it must call the function that it is given, which says
        whether it still holds it.
        """

    @abstractmethod
    def is_locked(self, folder: str) -> bool:
        """True if some process holds the folder's lock, or did a moment ago and was killed."""

    # The same files for other engines

    def url(self, path: str) -> str:
        """The path as the config spells it, for messages."""
        return f"{self.root}/{path}"

    @abstractmethod
    def hadoop_url(self, path: str) -> str:
        """The path as Spark, Hive and Trino all take it."""

    @property
    def hadoop_settings(self) -> dict[str, str]:
        """What Hadoop's client needs to reach the lake and write to it as lakefeed does, apart from credentials."""
        return {}

    @abstractmethod
    def duckdb_url(self, path: str) -> str:
        """The path as DuckDB takes it, on a connection that was given to `attach`."""

    @abstractmethod
    def attach(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Lets DuckDB read the files, without an extension that it would have to download. May be repeated."""


def list_with_arrow(filesystem: pyarrow.fs.FileSystem, base: str, folder: str, recursive: bool) -> list[ListedFile]:
    """`Storage.list`, for a storage whose root is `base` in one of Arrow's file systems."""
    selector = pyarrow.fs.FileSelector(f"{base}/{folder}", allow_not_found=True, recursive=recursive)
    return sorted(
        ListedFile(info.path.removeprefix(f"{base}/"), info.size, info.mtime_ns // 1_000_000)
        for info in filesystem.get_file_info(selector)
        if info.is_file
    )
