"""The lake's files, on a disk or on S3. Paths are relative to the lake."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.fs

from lakefeed.errors import LakefeedError
from lakefeed.sql import literal
from lakefeed.storage.base import ListedFile as ListedFile
from lakefeed.storage.shared_file import SharedFile

if TYPE_CHECKING:
    from lakefeed.storage.s3 import Bucket

FORMAT_VERSION = 2
_FORMAT_FILE = "lakefeed.json"
# What `check`, `verify` and `query` write for their own use. It leaves the lake's format as it is.
_SCRATCH = re.compile(r"\.check-|state/[^/]+/(verify/|source_definition\.json)")

T = TypeVar("T")


class _Format(msgspec.Struct, omit_defaults=True):
    format_version: int
    tested_store: str = ""  # the S3 endpoint and bucket that proved to honour conditional writes


def newer_format(what: str, version: int) -> LakefeedError:
    return LakefeedError(
        f"{what} has format version {version}, and this lakefeed reads up to version {FORMAT_VERSION}.",
        "Upgrade lakefeed.",
    )


class Store:
    def __init__(self, root: str) -> None:
        self.root = root
        self.is_local = not root.startswith("s3://")
        self._base = root.removeprefix("s3://")
        self._disk = pyarrow.fs.LocalFileSystem()
        self._bucket: Bucket | None = None
        if not self.is_local:
            from lakefeed.storage import s3

            self._bucket = s3.Bucket(self._base.partition("/")[0])
        self._format = _Format(FORMAT_VERSION, self._bucket.address if self._bucket else "")
        self._marked = self._tested = self._read_format() == self._format

    @property
    def files(self) -> Any:
        return self._bucket.files if self._bucket else self._disk

    @property
    def delta_options(self) -> dict[str, str]:
        return self._bucket.delta_options if self._bucket else {}

    @property
    def bucket(self) -> "Bucket":
        """Only a lake on S3 has one."""
        assert self._bucket
        return self._bucket

    def mark_format(self) -> None:
        """Comes before the first write, so that an older lakefeed refuses the lake from then on."""
        if not self._marked:
            if self._read_format() != self._format:  # Another process may have marked it since.
                self.require_conditional_writes()
                self.write_document(_FORMAT_FILE, self._format)
            self._marked = self._tested = True

    def require_conditional_writes(self) -> None:
        """Without them, two commits could take one version, and the rows of the first would be lost."""
        if self._bucket and not self._tested:
            probe = f".check-{uuid.uuid4().hex}"
            try:
                self.write_if_absent(probe, b"first")
                self.write_if_absent(probe, b"second")
                self._tested = self.read(probe) == b"first"
            finally:
                with suppress(OSError):
                    self.delete([probe])
            if not self._tested:
                raise self._bucket.unconditional("If-None-Match")

    def _read_format(self) -> _Format | None:
        found = self.read_document(_FORMAT_FILE, _Format)
        if found and found.format_version > FORMAT_VERSION:
            raise newer_format(f"The lake at {self.root}", found.format_version)
        return found

    def _before_writing(self, path: str) -> None:
        if not (self._marked or path.startswith(_FORMAT_FILE) or _SCRATCH.match(path)):
            self.mark_format()

    def url(self, path: str) -> str:
        """The path as the config spells it."""
        return f"{self.root}/{path}"

    def delta_url(self, path: str) -> str:
        """The path as delta-rs takes it. Unescaped, a # or ? would end an S3 prefix."""
        return self.url(path) if self.is_local else "s3://" + quote(self.native(path))

    def hadoop_url(self, path: str) -> str:
        """The path as Spark, Hive and Trino all take it."""
        return ("file:" if self.is_local else "s3a://") + self.native(path)

    @property
    def parallel_reads(self) -> int:
        """How many threads are worth using to read many small files."""
        return 1 if self.is_local else 8

    def make_durable(self, path: str) -> None:
        self.sync(path)

    def native(self, path: str) -> str:
        """The path as `files` takes it."""
        return f"{self._base}/{path}"

    def open(self, path: str) -> pa.NativeFile:
        return self.files.open_input_file(self.native(path))

    def read(self, path: str) -> bytes | None:
        if self._bucket:
            return self._bucket.read(self.native(path))
        try:
            with self.open(path) as file:
                return bytes(file.read())
        except FileNotFoundError:
            return None

    def read_document(self, path: str, type: type[T]) -> T | None:
        data = self.read(path)
        try:
            return None if data is None else msgspec.json.decode(data, type=type)
        except msgspec.DecodeError as error:
            raise LakefeedError(f"{self.url(path)} is damaged: {error}.", "Restore it from a backup.") from None

    def read_documents(self, folder: str, type: type[T]) -> Sequence[T]:
        """All the JSON files in a folder, in the order of their names."""
        found = (self.read_document(file.path, type) for file in self.list(folder) if file.path.endswith(".json"))
        return [document for document in found if document is not None]

    def write_document(self, path: str, document: object) -> None:
        """Replaces a small JSON file in one step."""
        draft = f"{path}.{uuid.uuid4().hex}.tmp" if self.is_local else path
        with self.create(draft) as file:
            file.write(msgspec.json.encode(document))
        if self.is_local:
            Path(self.native(draft)).replace(self.native(path))

    def write_if_absent(self, path: str, data: bytes) -> bool:
        """Creates a small file in one step. False if the name is taken."""
        self._before_writing(path)
        if self._bucket:
            return self._bucket.write_if(self.native(path), data, None) is not None
        draft = f"{path}.{uuid.uuid4().hex}.tmp"
        with self.create(draft) as file:
            file.write(data)
        try:
            os.link(self.native(draft), self.native(path))
        except FileExistsError:
            return False
        finally:
            self.delete([draft])
        return True

    @contextmanager
    def create(self, path: str) -> Iterator[pa.NativeFile]:
        """A new file, durable once the block ends. A failure leaves none behind to fill the disk."""
        self._before_writing(path)
        if self.is_local:
            Path(self.native(path)).parent.mkdir(parents=True, exist_ok=True)
        try:
            native = self.native(path)
            with pa.OSFile(native, "wb") if self.is_local else self.files.open_output_stream(native, None) as file:
                yield file
                if self.is_local:
                    file.flush()
                    os.fsync(file.fileno())
        except BaseException:
            if self.is_local:
                self.delete([path])
            raise

    def sync(self, path: str) -> None:
        """Makes a file that another library wrote outlast a power cut."""
        for written in (path, path.rpartition("/")[0]) if self.is_local else ():
            descriptor = os.open(self.native(written), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def copy(self, source: str, target: str) -> None:
        self._before_writing(target)
        if self.is_local:
            Path(self.native(target)).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # some file systems have no hard links
                return os.link(self.native(source), self.native(target))
        self.files.copy_file(self.native(source), self.native(target))

    def list(self, folder: str, recursive: bool = True) -> list[ListedFile]:
        selector = pyarrow.fs.FileSelector(self.native(folder), allow_not_found=True, recursive=recursive)
        return sorted(
            ListedFile(info.path.removeprefix(self._base + "/"), info.size, info.mtime_ns // 1_000_000)
            for info in self.files.get_file_info(selector)
            if info.is_file
        )

    def size(self, path: str) -> int:
        return int(self.files.get_file_info(self.native(path)).size)

    def delete(self, paths: Iterable[str]) -> None:
        if self._bucket:
            return self._bucket.delete(map(self.native, paths))
        for path in paths:
            Path(self.native(path)).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        if self._bucket:
            return self.delete(entry.path for entry in self.list(folder))
        while Path(self.native(folder)).exists():
            with suppress(FileNotFoundError):  # another process deletes it too
                shutil.rmtree(self.native(folder))

    def delete_empty(self, folders: Iterable[str]) -> None:
        for folder in folders if self.is_local else ():
            with suppress(OSError):
                Path(self.native(folder)).rmdir()

    def attach(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Lets DuckDB read the lake without an extension that it would have to download."""
        if not self.is_local and not connection.filesystem_is_registered("lake"):
            from fsspec.implementations.arrow import ArrowFSWrapper

            store = self

            class LakeFiles(ArrowFSWrapper):  # type: ignore[misc]
                protocol = "lake"
                # A long merge outlasts a role's credentials.
                fs = property(lambda _: store.files, lambda *_: None)

                @classmethod
                def _strip_protocol(cls, path: str) -> str:
                    return path.removeprefix("lake://")  # fsspec would take the bucket for a host

                def _open(self, path: str, *_: Any, **__: Any) -> SharedFile:
                    return SharedFile(self.fs.open_input_file(path))

                def modified(self, path: str) -> Any:
                    return self.info(path)["mtime"]

            connection.register_filesystem(LakeFiles(self.files, skip_instance_cache=True))

    def scan(self, paths: Iterable[str], options: str = "") -> str:
        """The SQL that reads Parquet files in an attached connection."""
        prefix = "" if self.is_local else "lake://"
        return scan_files((prefix + self.native(path) for path in paths), options)


def scan_files(paths: Iterable[str], options: str = "") -> str:
    files = ", ".join(literal(_unglobbed(path)) for path in paths)
    return f"read_parquet([{files}], hive_partitioning = false{options and ', ' + options})"


def _unglobbed(path: str) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in path)
