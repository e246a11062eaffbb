"""An object store that is reached through obstore alone, for streams and listings too.

Arrow's own clients for Azure and Google cannot be handed a token that is renewed. They would look for credentials by
rules of their own, and could end up with another identity than the rest of lakefeed.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import obstore
import pyarrow as pa
import pyarrow.fs

from lakefeed.storage.object_storage import ObjectStorage

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ClientConfig, RetryConfig

Explaining = Callable[[], AbstractContextManager[None]]

_WHOLE_FILE_BYTES = 1 << 20  # a file up to this size is read in one request
_WRITE_BUFFER_BYTES = 1 << 20
_PARALLEL_PARTS = 4  # of 10 MB each
# Both clouds throttle with 429 or 503, and Google does so at a second write to one name within a second.
RETRIES: "RetryConfig" = {
    "max_retries": 5,
    "backoff": {"init_backoff": timedelta(seconds=0.3), "max_backoff": timedelta(seconds=3), "base": 3},
}


def client_options(endpoint: str) -> "ClientConfig":
    return {
        "allow_http": endpoint.startswith("http://"),
        "connect_timeout": timedelta(seconds=10),
        "read_timeout": timedelta(seconds=60),
        "timeout": timedelta(minutes=15),
    }


class ObstoreStorage(ObjectStorage):
    """A subclass gives `client`, `server` and `hadoop_scheme`."""

    @cached_property
    def filesystem(self) -> pyarrow.fs.FileSystem:
        return pyarrow.fs.PyFileSystem(_Files(self, self._explaining))

    def delete(self, paths: Iterable[str]) -> None:
        """Unlike S3, these stores fail on a file that is already gone, and obstore then leaves the rest undone."""
        paths = tuple(paths)
        try:
            super().delete(paths)
        except FileNotFoundError:
            if len(paths) > 1:
                with ThreadPoolExecutor(self.parallel_reads) as pool:
                    tuple(pool.map(self.delete, ([path] for path in paths)))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with super()._explaining():
                yield
        except OSError as error:
            if type(error) is not OSError:  # obstore's streams raise a bare one
                raise
            raise self.outage(self._reason(error)) from None


class _Files(pyarrow.fs.FileSystemHandler):  # type: ignore[misc]
    """As much of an Arrow file system as `ObjectStorage` and DuckDB use. Its paths start with the bucket."""

    def __init__(self, storage: ObjectStorage, explaining: Explaining) -> None:
        self._storage, self._explaining = storage, explaining

    def get_type_name(self) -> str:
        return "obstore"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: Sequence[str]) -> list[pyarrow.fs.FileInfo]:
        return [self._find(path) for path in paths]

    def get_file_info_selector(self, selector: pyarrow.fs.FileSelector) -> list[pyarrow.fs.FileInfo]:
        prefix, client = _key(selector.base_dir), self._storage.client
        with self._explaining():
            if selector.recursive:
                objects = obstore.list(client, prefix).collect()
                folders = {found["path"].rpartition("/")[0] for found in objects}
            else:
                listing = obstore.list_with_delimiter(client, prefix)
                objects, folders = listing["objects"], set(listing["common_prefixes"])
        # Hadoop leaves an empty object for each folder, which obstore shows as a file of the folder's name.
        files = [self._info(found) for found in objects if found["size"] or found["path"] not in folders]
        own_path = f"{self._storage.bucket}/{prefix}"
        subfolders = () if selector.recursive else folders
        return [file for file in files if file.path != own_path] + [
            pyarrow.fs.FileInfo(f"{self._storage.bucket}/{name}", pyarrow.fs.FileType.Directory) for name in subfolders
        ]

    def open_input_file(self, path: str) -> pa.NativeFile:
        with self._explaining():
            answer = obstore.get(self._storage.client, _key(path))
            found = answer.meta
            if found["size"] > _WHOLE_FILE_BYTES:  # the rest of the answer is not fetched
                return pa.PythonFile(_Download(self._storage, self._explaining, found), "r")
            copy = pa.BufferOutputStream()  # Arrow's own memory, which its threads free without Python's lock
            copy.write(answer.bytes().to_bytes())
            return pa.BufferReader(copy.getvalue())

    def open_output_stream(self, path: str, metadata: object) -> pa.NativeFile:
        upload = obstore.open_writer(self._storage.client, _key(path), max_concurrency=_PARALLEL_PARTS)
        return pa.BufferedOutputStream(pa.PythonFile(_Upload(upload, self._explaining), "w"), _WRITE_BUFFER_BYTES)

    def _unused(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("`ObjectStorage` asks obstore itself for this.")

    open_input_stream = open_input_file
    create_dir = delete_dir = delete_dir_contents = delete_root_dir_contents = _unused
    delete_file = move = copy_file = open_append_stream = _unused

    def _find(self, path: str) -> pyarrow.fs.FileInfo:
        with suppress(FileNotFoundError), self._explaining():
            return self._info(obstore.head(self._storage.client, _key(path)))
        return pyarrow.fs.FileInfo(path, pyarrow.fs.FileType.NotFound)

    def _info(self, found: "ObjectMeta") -> pyarrow.fs.FileInfo:
        path = f"{self._storage.bucket}/{found['path']}"
        return pyarrow.fs.FileInfo(path, pyarrow.fs.FileType.File, mtime=found["last_modified"], size=found["size"])


class _Download(io.RawIOBase):
    """Reads by ranges. It fails if the file is replaced meanwhile, and so never mixes the bytes of two."""

    def __init__(self, storage: ObjectStorage, explaining: Explaining, found: "ObjectMeta") -> None:
        self._storage, self._explaining, self._found = storage, explaining, found
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._found["size"]}
        self._position = starts[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, length = self._position, self._found["size"]
        end = length if size < 0 else min(start + size, length)
        if end <= start:
            return b""
        options: Any = {"range": (start, end), "if_match": self._found["e_tag"]}
        with self._explaining():
            data = obstore.get(self._storage.client, self._found["path"], options=options).bytes().to_bytes()
        self._position = end
        return data


class _Upload:
    """The file appears, whole, at `close`."""

    def __init__(self, upload: "obstore.WritableFile", explaining: Explaining) -> None:
        self._upload, self._explaining = upload, explaining
        self._failure: OSError | None = None
        self.closed = False

    def write(self, data: bytes | pa.Buffer) -> None:
        if self._failure:  # a part is missing, and Arrow writes once more when it closes
            raise self._failure
        try:
            with self._explaining():
                self._upload.write(bytes(data))
        except OSError as error:
            self._failure = error
            raise

    def close(self) -> None:
        self.closed = True
        if self._failure:
            raise self._failure
        with self._explaining():
            self._upload.close()


def _key(path: str) -> str:
    return path.partition("/")[2].rstrip("/")
