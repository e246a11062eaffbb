"""The lake's files: its `Storage`, with the check of the lake's format, and JSON documents."""

import builtins
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import duckdb
import msgspec
import pyarrow as pa

from lakefeed.errors import LakefeedError
from lakefeed.lake import paths
from lakefeed.sql import literal
from lakefeed.storage.base import ListedFile
from lakefeed.storage.schemes import open_storage

FORMAT_VERSION = 2

T = TypeVar("T")


class _Format(msgspec.Struct, omit_defaults=True):
    format_version: int
    tested_store: str = ""  # the `Storage.server` that proved to honour conditional writes


def newer_format(what: str, version: int) -> LakefeedError:
    return LakefeedError(
        f"{what} has format version {version}, and this lakefeed reads up to version {FORMAT_VERSION}.",
        "Upgrade lakefeed.",
    )


class Store:
    """Refuses a lake of a newer format, and marks the lake's format before the first write.

    Paths come from `lake.paths`. A method with no docstring is `Storage`'s, whose contract it has.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.storage = open_storage(root)
        self._format = _Format(FORMAT_VERSION, self.storage.server)
        self._is_marked = self._is_tested = self._read_format() == self._format

    # The format

    def mark_format(self) -> None:
        """Comes before the first write, so that an older lakefeed refuses the lake from then on."""
        if not self._is_marked:
            if self._read_format() != self._format:  # Another process may have marked it since.
                self.require_conditional_writes()
                self.write_document(paths.FORMAT_FILE, self._format)
            self._is_marked = self._is_tested = True

    def require_conditional_writes(self) -> None:
        """Without them, two commits could take one version, and the rows of the first would be lost."""
        if not self._is_tested:
            self.storage.require_conditional_writes(paths.new_probe())
            self._is_tested = True

    def _read_format(self) -> _Format | None:
        found = self.read_document(paths.FORMAT_FILE, _Format)
        if found and found.format_version > FORMAT_VERSION:
            raise newer_format(f"The lake at {self.root}", found.format_version)
        return found

    def _before_writing(self, path: str) -> None:
        if path != paths.FORMAT_FILE and not paths.is_scratch(path):
            self.mark_format()

    # JSON documents

    def read_document(self, path: str, type: type[T]) -> T | None:
        """None if there is no such file."""
        data = self.read(path)
        try:
            return None if data is None else msgspec.json.decode(data, type=type)
        except msgspec.DecodeError as error:
            raise LakefeedError(f"{self.url(path)} is damaged: {error}.", "Restore it from a backup.") from None

    def read_documents(self, folder: str, type: type[T]) -> builtins.list[T]:
        """All the JSON files in a folder, in the order of their names."""
        found = (self.read_document(file.path, type) for file in self.list(folder) if file.path.endswith(".json"))
        return [document for document in found if document is not None]

    def write_document(self, path: str, document: object) -> None:
        """Creates or replaces a small JSON file in one step."""
        self._before_writing(path)
        self.storage.write(path, msgspec.json.encode(document))

    # Writing

    def write_if_absent(self, path: str, data: bytes) -> bool:
        self._before_writing(path)
        return self.storage.write_if_absent(path, data)

    def create(self, path: str) -> AbstractContextManager[pa.NativeFile]:
        self._before_writing(path)
        return self.storage.create(path)

    def copy(self, source: str, target: str) -> None:
        self._before_writing(target)
        self.storage.copy(source, target)

    def lock(self, folder: str, stop: threading.Event) -> AbstractContextManager[Callable[[], bool]]:
        self.mark_format()
        return self.storage.lock(folder, stop)

    def make_durable(self, path: str) -> None:
        self.storage.make_durable(path)

    def delete(self, files: Iterable[str]) -> None:
        self.storage.delete(files)

    def delete_folder(self, folder: str) -> None:
        self.storage.delete_folder(folder)

    # Reading

    def read(self, path: str) -> bytes | None:
        return self.storage.read(path)

    def open(self, path: str) -> pa.NativeFile:
        return self.storage.open(path)

    def list(self, folder: str, recursive: bool = True) -> Sequence[ListedFile]:
        return self.storage.list(folder, recursive)

    @property
    def parallel_reads(self) -> int:
        return self.storage.parallel_reads

    # The lake for other engines

    def url(self, path: str) -> str:
        return self.storage.url(path)

    def hadoop_url(self, path: str) -> str:
        return self.storage.hadoop_url(path)

    def attach(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.storage.attach(connection)

    def scan(self, files: Iterable[str], options: str = "") -> str:
        """The SQL that reads these Parquet files, on a connection that was given to `attach`."""
        return scan_files(map(self.storage.duckdb_url, files), options)


class DryRunStore(Store):
    """Keeps the documents that are written in memory, so that a dry run sees them and no later command does."""

    def __init__(self, root: str) -> None:
        self._written: dict[str, bytes] = {}
        super().__init__(root)

    def write_document(self, path: str, document: object) -> None:
        self._written[path] = msgspec.json.encode(document)

    def read(self, path: str) -> bytes | None:
        return self._written.get(path) or super().read(path)


def scan_files(urls: Iterable[str], options: str = "") -> str:
    """The SQL that reads exactly these Parquet files. `options` are further arguments of DuckDB's `read_parquet`."""
    files = ", ".join(literal(_escape_wildcards(url)) for url in urls)
    further = f", {options}" if options else ""
    return f"read_parquet([{files}], hive_partitioning = false{further})"


def _escape_wildcards(url: str) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in url)
