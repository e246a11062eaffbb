"""Fetches an export from a bucket, since an export is read more than once."""

import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from lakefeed.errors import LakefeedError, UsageError
from lakefeed.storage.base import ListedFile, Storage
from lakefeed.storage.schemes import is_bucket_url, open_storage
from lakefeed.table.access.progress import require_not_stopped
from lakefeed.temp_folders import TempFolder

_BLOCK_BYTES = 16 << 20


@contextmanager
def local_export(location: str, table: str, temp_dir: Path | None, stop: threading.Event | None) -> Iterator[Path]:
    """The export's file or folder on this machine. A copy keeps the files' times, and errors name the originals."""
    if not is_bucket_url(location):
        yield Path(location)
        return
    storage, name, files = _find(location.rstrip("/"))
    with closing(TempFolder(temp_dir)) as temporary:
        folder = temporary.path / "export"
        for file in files:
            require_not_stopped(stop, table)
            _download(storage, file, folder)
        try:
            yield folder / name
        except LakefeedError as error:
            error.cause = error.cause.replace(str(folder), storage.root)
            raise


def _find(url: str) -> tuple[Storage, str, Sequence[ListedFile]]:
    """The storage that holds the files, and the path of the export in it."""
    storage = open_storage(url)
    if files := storage.list(""):
        return storage, "", files
    parent, _, name = url.rpartition("/")
    if is_bucket_url(parent):
        storage = open_storage(parent)
        if files := [file for file in storage.list("", recursive=False) if file.path == name]:
            return storage, name, files
    raise UsageError(f"{url} does not exist.", "Give --from the URL of a file or a folder.")


def _download(storage: Storage, file: ListedFile, folder: Path) -> None:
    if {"", ".", ".."} & set(file.path.split("/")):
        raise UsageError(f"{storage.url(file.path)} has a name that no file can have.", "Remove it from the export.")
    target = folder / file.path
    target.parent.mkdir(parents=True, exist_ok=True)
    with storage.open(file.path) as source, target.open("wb") as copy:
        shutil.copyfileobj(source, copy, _BLOCK_BYTES)
    os.utime(target, ns=(file.modified_ms * 1_000_000,) * 2)
