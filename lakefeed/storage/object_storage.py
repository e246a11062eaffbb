"""All that the clouds' object stores have in common. A cloud's own file only says how to connect to it.

obstore makes the single requests: get, put, conditional put, copy, bulk delete and DuckDB's ranges. Arrow streams the
Parquet files, which it does without Python's lock. Arrow also lists, since obstore shows the empty objects that Hadoop
and Arrow leave for folders as if they were files.
"""

import re
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, ClassVar, Literal, TypeVar

import duckdb
import obstore
import pyarrow as pa
import pyarrow.fs
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import ObjectStore

from lakefeed import clock
from lakefeed.errors import LakefeedError, StorageOutage, UsageError
from lakefeed.retry import STORAGE_BUSY, Backoff
from lakefeed.storage.base import ListedFile, Storage, list_with_arrow
from lakefeed.storage.duckdb_files import PROTOCOL, TAIL_BYTES, DuckDBFileSystem, FilePart, RangeReader
from lakefeed.storage.lease import RELEASED, Lease, LeaseTiming, TaggedContent

if TYPE_CHECKING:
    from obstore import GetOptions, PutMode

T = TypeVar("T")

_LEASE_FILE = "lease.json"
_UNUSABLE_ROOT = re.compile(r"//|/\.\.?(/|$)|[\x00-\x1f\x7f]")
# obstore gives the server's answer only within the text of its exceptions.
_MISSING_BUCKET = re.compile(r"<Code>(NoSuchBucket|ContainerNotFound)<")
_NOT_IMPLEMENTED = "status code: 501"
_CONFLICT = "status code: 409"
_BUSY = re.compile(r"status code: (429|503)|SlowDown|ThrottlingException|OperationAborted")
_SERVER_ERROR = re.compile(r"<Code>(.*?)</Code>(?:\s*<Message>(.*?)\s*(?:RequestId:|</Message>))?", re.DOTALL)
_NETWORK_ERROR = re.compile(r'(?:message|error): "([^"]+)"|error: (InvalidCertificate)\(\s*(\w+)')
_REQUEST_DETAILS = re.compile(r"Error performing \w+ \S+ in .*? - ")


class ObjectStorage(Storage):
    """A root of the form `scheme://bucket/prefix`.

    A subclass gives `client`, `filesystem`, `server` and `hadoop_scheme`. The first two are asked for at each use,
    so that they can follow credentials that are renewed.
    """

    parallel_reads = 8
    hadoop_scheme: ClassVar[str]
    reads_from_end: ClassVar[bool] = False  # whether a range can be counted from the end of a file
    etag_field: ClassVar[Literal["e_tag", "version"]] = "e_tag"  # what the store's conditional writes compare
    wrong_etag = '"0123456789abcdef0123456789abcdef"'  # well formed, and no file's

    def __init__(self, root: str, lease_timing: LeaseTiming | None = None) -> None:
        super().__init__(root)
        self.scheme, _, self._bucket_and_prefix = root.partition("://")
        self.bucket = self._bucket_and_prefix.partition("/")[0]
        self._lease_timing = lease_timing or LeaseTiming()
        self._ranges = RangeReader(self._read_tail, self._read_range)
        if _UNUSABLE_ROOT.search(self._bucket_and_prefix):
            raise UsageError(
                f"The lake {root!r} has an empty part, a `.` or `..`, or a control character in its prefix.",
                "Take that out of `lake`.",
            )

    @property
    @abstractmethod
    def client(self) -> ObjectStore:
        """obstore's client for the whole bucket."""

    @property
    @abstractmethod
    def filesystem(self) -> pyarrow.fs.FileSystem:
        """Arrow's client, whose paths start with the bucket."""

    def read(self, path: str) -> bytes | None:
        found = self.read_with_etag(path)
        return found.data if found else None

    def read_with_etag(self, path: str) -> TaggedContent | None:
        """In one request, since a file may be replaced between two."""

        def get() -> TaggedContent:
            answer = obstore.get(self.client, self._key(path))
            etag = answer.meta[self.etag_field] or ""
            return TaggedContent(answer.bytes().to_bytes(), etag)

        with suppress(FileNotFoundError):
            return self._request(get)
        return None

    def write(self, path: str, data: bytes) -> None:
        self._request(lambda: obstore.put(self.client, self._key(path), data, use_multipart=False))

    def write_if_absent(self, path: str, data: bytes) -> bool:
        return self.write_if(path, data, None)

    def write_if(self, path: str, data: bytes, etag: str | None) -> bool:
        """Writes only if the file has that ETag or, given None, does not exist."""
        mode: PutMode = "create" if etag is None else {"e_tag": etag, "version": etag}

        def put() -> bool | None:
            """None if the write only collided with another that may yet fail."""
            try:
                obstore.put(self.client, self._key(path), data, mode=mode)
            except (AlreadyExistsError, PreconditionError) as error:
                found = self.read_with_etag(path)
                if _CONFLICT in str(error) and (found.etag if found else None) == etag:
                    return None
                # If a reply was lost, the request was sent again and refused because of its own first attempt.
                return found is not None and found.data == data
            except BaseError as error:
                if _NOT_IMPLEMENTED in str(error):
                    raise self.ignores_condition("If-None-Match" if etag is None else "If-Match") from None
                raise
            return True

        backoff = Backoff(STORAGE_BUSY)
        while (written := self._request(put)) is None:
            if not backoff.wait():
                raise self.outage("it keeps answering a conditional write with 409 Conflict")
        return written

    def open(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self._with_bucket(path))

    @contextmanager
    def create(self, path: str) -> Iterator[pa.NativeFile]:
        try:
            with self.filesystem.open_output_stream(self._with_bucket(path), compression=None) as file:
                yield file
        except BaseException:
            with suppress(OSError):  # Arrow uploads what it has when it closes, also after a failure
                self.delete([path])
            raise

    def copy(self, source: str, target: str) -> None:
        self._request(lambda: obstore.copy(self.client, self._key(source), self._key(target)))

    def move(self, source: str, target: str) -> None:
        self.copy(source, target)
        self.delete([source])

    def make_durable(self, path: str) -> None:
        """An object is durable once its upload has been answered."""

    def list(self, folder: str, recursive: bool = True) -> Sequence[ListedFile]:
        files = list_with_arrow(self.filesystem, self._bucket_and_prefix, folder, recursive)
        self._ranges.forget()
        return files

    def list_tags(self, folder: str, after: str = "") -> dict[str, str]:
        prefix = f"{self._key(folder)}/"
        offset = prefix + after if after else None
        files = self._request(lambda: obstore.list(self.client, prefix, offset=offset).collect())
        self._ranges.forget()
        named = {file["path"].removeprefix(prefix): file for file in files}
        return {
            name: f"{file['e_tag']} {file['size']} {file['last_modified']}"
            for name, file in named.items()
            if name > after and "/" not in name
        }

    def is_known_empty(self, folder: str) -> bool:
        return False

    def delete(self, paths: Iterable[str]) -> None:
        if keys := [self._key(path) for path in paths]:
            self._request(lambda: obstore.delete(self.client, keys))
            self._ranges.forget()

    def delete_folder(self, folder: str) -> None:
        self.delete(file.path for file in self.list(folder))

    def delete_empty_folders(self, folders: Iterable[str]) -> None:
        """A folder is only a prefix of its files' names."""

    def require_conditional_writes(self, probe_path: str) -> None:
        try:
            self.write_if_absent(probe_path, b"first")
            self.write_if_absent(probe_path, b"second")
            honoured = self.read(probe_path) == b"first"
        finally:
            with suppress(OSError):
                self.delete([probe_path])
        if not honoured:
            raise self.ignores_condition("If-None-Match")

    def ignores_condition(self, header: str) -> LakefeedError:
        return LakefeedError(
            f"The store of {self.scheme}://{self.bucket} does not honour conditional writes ({header}), "
            "so two writers could overwrite each other.",
            "Upgrade the store, let any proxy before it pass that header, or keep the lake on a disk or on Amazon S3.",
        )

    def lock(self, folder: str, stop: threading.Event) -> AbstractContextManager[Callable[[], bool]]:
        return Lease(self, f"{folder}/{_LEASE_FILE}", self._lease_timing).hold(stop)

    def is_locked(self, folder: str) -> bool:
        path, since_ms = f"{folder}/{_LEASE_FILE}", clock.now_ms() - self._lease_timing.abandoned_after_seconds * 1000
        renewed = any(file.path == path and file.modified_ms > since_ms for file in self.list(folder, recursive=False))
        return renewed and self.read(path) not in (None, RELEASED)

    def hadoop_url(self, path: str) -> str:
        return f"{self.hadoop_scheme}://{self._with_bucket(path)}"

    def duckdb_url(self, path: str) -> str:
        return f"{PROTOCOL}://{self._with_bucket(path)}"

    def attach(self, connection: duckdb.DuckDBPyConnection) -> None:
        if not connection.filesystem_is_registered(PROTOCOL):
            self._ranges.forget()
            connection.register_filesystem(DuckDBFileSystem(lambda: self.filesystem, self._ranges))

    def _read_tail(self, bucket_and_key: str) -> FilePart:
        if self.reads_from_end:
            return self._read_part(bucket_and_key, {"range": {"suffix": TAIL_BYTES}})
        size = self._request(lambda: obstore.head(self.client, bucket_and_key.partition("/")[2]))["size"]
        return self._read_part(bucket_and_key, {"range": {"offset": size - TAIL_BYTES}} if size > TAIL_BYTES else {})

    def _read_range(self, bucket_and_key: str, start: int, end: int) -> FilePart:
        return self._read_part(bucket_and_key, {"range": (start, end)})

    def _read_part(self, bucket_and_key: str, options: "GetOptions") -> FilePart:
        def get() -> FilePart:
            answer = obstore.get(self.client, bucket_and_key.partition("/")[2], options=options)
            file = answer.meta
            return FilePart(answer.bytes().to_bytes(), file["size"], file["e_tag"] or "", file["last_modified"])

        return self._request(get)

    def outage(self, reason: str) -> StorageOutage:
        where = f"{self.scheme}://{self.bucket}"
        return StorageOutage(f"{where}: {reason.rstrip('.')}. Check the bucket, the credentials and the endpoint.")

    def _with_bucket(self, path: str) -> str:
        return f"{self._bucket_and_prefix}/{path}"

    def _key(self, path: str) -> str:
        return self._with_bucket(path).partition("/")[2]

    def _request(self, send: Callable[[], T]) -> T:
        """Makes a call of obstore's, and repeats it after growing pauses while the store says that it is too busy."""
        backoff = Backoff(STORAGE_BUSY)
        with self._explaining():
            while True:
                try:
                    return send()
                except BaseError as error:
                    if not (backoff.wait() if _BUSY.search(str(error)) else self._follow_redirect(error)):
                        raise

    def _follow_redirect(self, error: BaseError) -> bool:
        """True if the error showed that the bucket is elsewhere, and the clients now go there."""
        return False

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turns obstore's failures into OSErrors. A missing bucket must not pass for a missing file."""
        try:
            yield
        except FileNotFoundError as error:
            if _MISSING_BUCKET.search(str(error)):
                raise self.outage(self._reason(error)) from None
            raise
        except BaseError as error:
            raise self.outage(self._reason(error)) from None

    def _reason(self, error: Exception) -> str:
        """Leaves out durations and request ids, so that an outage reads the same each time and is logged only once."""
        message, _, details = str(error).partition("Debug source:")
        if answer := _SERVER_ERROR.search(message):
            return ": ".join(filter(None, answer.groups()))
        if failure := _NETWORK_ERROR.search(details):
            return ": ".join(filter(None, [f"cannot reach {self.server}", *failure.groups()]))
        return " ".join(_REQUEST_DETAILS.sub("", message).split())
