"""A copy of the end of a table's log in a temporary folder, which delta-rs reads in the table's place.

On an object store, delta-rs would fetch each commit several times, with credentials, pauses and encryption settings of
its own. On a disk there are paths that it cannot open.
"""

import re
import shutil
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow.parquet as pq

from lakefeed.errors import Conflict
from lakefeed.lake import paths
from lakefeed.lake.store import Store
from lakefeed.retry import LOG_READ, retried
from lakefeed.storage.schemes import is_bucket_url
from lakefeed.temp_folders import TempFolder, remove_abandoned

# delta-rs decodes a table's path twice, however it is spelt, and takes a backslash for a slash.
_MISREAD = re.compile(r"%[0-9A-Fa-f]{2}|\\")
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\..*parquet)")
_LAST_CHECKPOINT = "_last_checkpoint"

# One for all of a lake's tables, since each keeps a file open.
_temporary_folders: weakref.WeakKeyDictionary[Store, TempFolder] = weakref.WeakKeyDictionary()


class _LastCheckpoint(msgspec.Struct):
    version: int
    size: int = 0  # in actions


def needs_copy(store: Store) -> bool:
    return is_bucket_url(store.root) or bool(_MISREAD.search(store.root))


class LogCopy:
    """Holds the last checkpoint and the commits from its version on. Given `until`, it ends at that version."""

    def __init__(self, store: Store, table_folder: str, until: int | None = None) -> None:
        self._store, self._table, self._until = store, table_folder, until
        self._log = paths.delta_log(table_folder)
        self._parent = _temporary_folders.get(store) or _new_temporary_folder(store)
        self._parent.path.mkdir(mode=0o700, exist_ok=True)  # systems clear old temporary files
        self.url = tempfile.mkdtemp(dir=self._parent.path)
        weakref.finalize(self, shutil.rmtree, self.url, ignore_errors=True)
        self._folder = Path(paths.delta_log(self.url))
        self._tags: dict[str, str] = {}  # of the files that were copied, by name
        self._start: int | None = None if until is None else 0

    def refresh(self) -> bool:
        """Makes the copy equal to the lake's log. False if that took a file away, so that open handles are useless.

        Each file's tag is compared, since an erasure rewrites a log and `drop` starts it anew.
        """
        return retried(self._refresh, policy=LOG_READ)

    def _refresh(self) -> bool:
        start, stored = self._stored()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        present = {file.name for file in self._folder.iterdir()}
        kept = {name for name in present & stored.keys() if self._tags.get(name) == stored[name]}
        fetched = self._fetch_all(sorted(stored.keys() - kept))
        has_only_grown = kept == present == self._tags.keys()
        self._tags = {}  # until the folder is in order again
        for name in present - kept:
            (self._folder / name).unlink()
        for name, data in fetched.items():
            (self._folder / name).write_bytes(data)
        self._start, self._tags = start, stored
        return has_only_grown

    def _fetch_all(self, names: list[str]) -> dict[str, bytes]:
        if len(names) < 2:  # the usual case
            return {name: self._fetch(name) for name in names}
        with ThreadPoolExecutor(self._store.parallel_reads) as pool:
            return dict(zip(names, pool.map(self._fetch, names), strict=True))

    def _fetch(self, name: str) -> bytes:
        if (data := self._store.read(paths.join(self._log, name))) is None:
            raise Conflict(f"The log of {self._table} was trimmed or dropped while it was read.", "Try again.")
        return data

    def _stored(self) -> tuple[int, dict[str, str]]:
        """The version of the last checkpoint, or 0, and the tags of the files from there on."""
        start = self._announced_checkpoint() if self._start is None else self._start
        tags = self._list(start)
        if start and not self._checkpoints(tags):
            tags = self._list(0)
        start = max(self._checkpoints(tags), default=0)
        return start, {name: tag for name, tag in tags.items() if _version(name) >= start}

    def _announced_checkpoint(self) -> int:
        """Only a hint, which spares listing a long log whole."""
        with suppress(msgspec.DecodeError):
            hint = self._store.read(paths.join(self._log, _LAST_CHECKPOINT)) or b""
            return msgspec.json.decode(hint, type=_LastCheckpoint).version
        return 0

    def _list(self, start: int) -> dict[str, str]:
        tags = self._store.storage.list_tags(self._log, after=f"{start:020}" if start else "")
        return {
            name: tag
            for name, tag in tags.items()
            if _LOG_FILE.fullmatch(name) and (self._until is None or _version(name) <= self._until)
        }

    def _checkpoints(self, tags: dict[str, str]) -> list[int]:
        """Those of one file. Another tool's checkpoint of several may still lack some."""
        return [_version(name) for name in tags if name == self._checkpoint_name(_version(name))]

    def _checkpoint_name(self, version: int) -> str:
        return paths.name_of(paths.delta_checkpoint(self._table, version))

    def commit(self, version: int) -> bytes | None:
        """As of the last `refresh`. None if the copy does not have it."""
        name = paths.name_of(paths.delta_commit(self._table, version))
        return (self._folder / name).read_bytes() if name in self._tags else None

    def publish_checkpoint(self, version: int) -> None:
        """Copies to the lake the checkpoint that delta-rs wrote here."""
        checkpoint = self._folder / self._checkpoint_name(version)
        if checkpoint.name in self._tags or not checkpoint.exists():
            return
        self._store.write_if_absent(paths.join(self._log, checkpoint.name), checkpoint.read_bytes())
        hint = _LastCheckpoint(version, pq.read_metadata(checkpoint).num_rows)
        self._store.write_document(paths.join(self._log, _LAST_CHECKPOINT), hint)


def _new_temporary_folder(store: Store) -> TempFolder:
    """Every process that is killed leaves some, so they would pile up on a host that restarts it often."""
    remove_abandoned(None)
    return _temporary_folders.setdefault(store, TempFolder())


def _version(name: str) -> int:
    return int(name.partition(".")[0])
