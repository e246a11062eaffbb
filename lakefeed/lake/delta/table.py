"""A Delta table whose every commit carries lakefeed's state, and lands only on the version that it was built on.

The state, such as the Kafka offsets, is JSON in the commit's metadata. So it changes in one step with the files.
"""

import json
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError

from lakefeed import clock
from lakefeed.errors import Conflict, LakefeedError, NotReady
from lakefeed.lake import paths
from lakefeed.lake.delta.actions import FileAction
from lakefeed.lake.delta.definition import Definition, lines_that_set
from lakefeed.lake.delta.feed import Commit
from lakefeed.lake.delta.log_copy import LogCopy, needs_copy
from lakefeed.lake.store import FORMAT_VERSION, Store, newer_format

_log = logging.getLogger(__name__)
_STATE_KEY = "lakefeed"
_ID_KEY = "lakefeedCommit"
_VERSION_DIGITS = 20  # at the start of the name of each file in a Delta log
# A handle keeps the log files that it has read, so it is replaced after this many commits, before they are trimmed.
_COMMITS_PER_HANDLE = 10
# The fewest commits that trimming leaves in a log. A writer that stalls just before its commit must still find its
# version taken. Commits are kept for a set time, which normally ensures that, but the config can make that time short.
_KEPT_COMMITS, _FEWEST_KEPT_MERGES = 15, 5


class HasGeneration(Protocol):
    @property
    def generation(self) -> str:
        """Changes when the table is started anew."""


State = TypeVar("State", bound=HasGeneration)


class _LogFile(NamedTuple):
    version: int
    path: str
    modified_ms: int

    @property
    def is_commit(self) -> bool:
        return self.path.endswith(".json")

    @property
    def is_checkpoint(self) -> bool:
        return ".checkpoint." in paths.name_of(self.path)


class StatefulTable(Generic[State]):
    """Shows the table as of the last `refresh` or `commit`."""

    def __init__(self, store: Store, folder: str, state_type: type[State]) -> None:
        self.store, self.folder = store, folder
        self._state_type = state_type
        self._delta: DeltaTable | None = None
        self._state_json: str | None = None
        self._last_commit: bytes | None = None
        self._opened_version = 0
        self._is_handle_usable = False
        self._log_copy = LogCopy(store, folder) if needs_copy(store) else None
        self._url = self._log_copy.url if self._log_copy else store.url(folder)

    @property
    def version(self) -> int | None:
        """None if the table does not exist."""
        return self._delta.version() if self._delta else None

    def state(self) -> State | None:
        """A copy of the state as of the last `refresh`, for the caller to change and commit."""
        return msgspec.json.decode(self._state_json, type=self._state_type) if self._state_json else None

    def state_in(self, commit: Commit) -> State | None:
        """None for another tool's commit."""
        stored = commit.info.get(_STATE_KEY)
        return msgspec.json.decode(_split_format_version(stored)[1], type=self._state_type) if stored else None

    def fields(self) -> list[dict[str, Any]]:
        """The columns, as the log spells them. There are none if the table does not exist."""
        return list(json.loads(self._delta.schema().to_json())["fields"]) if self._delta else []

    def column_names(self, version: int) -> list[str]:
        with self._as_of(version) as delta:
            return [field.name for field in delta.schema().fields] if delta else []

    def refresh(self) -> None:
        if self._log_copy and not self._log_copy.refresh():
            self._is_handle_usable = False
        if self._is_handle_usable and self._catch_up():
            return
        delta = self._open()
        self._state_json, self._last_commit = self._read_state(delta.version()) if delta else (None, None)
        self._delta = delta
        self._opened_version, self._is_handle_usable = self.version or 0, True

    def _catch_up(self) -> bool:
        """Reads only the new commits into the open handle. False if the table must be opened anew."""
        known = self.state()
        if not (self._delta and known) or self._delta.version() - self._opened_version > _COMMITS_PER_HANDLE:
            return False
        try:
            self._delta.update_incremental()
            self._state_json, self._last_commit = self._read_state(self._delta.version())
        except (DeltaError, LakefeedError, OSError):  # its log was trimmed or dropped under this handle
            return False
        state = self.state()
        return state is not None and state.generation == known.generation

    def added_files(self, version: int | None = None) -> list[dict[str, Any]]:
        with self._as_of(version) as delta:
            return list(pa.table(delta.get_add_actions(flatten=True)).to_pylist()) if delta else []

    @contextmanager
    def _as_of(self, version: int | None) -> Iterator[DeltaTable | None]:
        if version is None:
            yield self._delta
        elif self._log_copy and self._log_copy.commit(version) is None:
            earlier = LogCopy(self.store, self.folder, until=version)
            earlier.refresh()
            yield _open_url(earlier.url, version)
        else:
            yield self._open(version)

    def commit(
        self, state: State, actions: Sequence[FileAction], definition: Definition, operation: str = "WRITE"
    ) -> None:
        """Raises Conflict if another commit came first. After any other failure, only `refresh` knows the outcome.

        `operation` is what other tools show in the table's history.
        """
        version = 0 if self._delta is None else self._delta.version() + 1
        lines = [
            {"commitInfo": _new_commit_info(msgspec.json.encode(state).decode(), operation)},
            *lines_that_set(definition, self._delta),
            *({action.line_name: action} for action in actions),
        ]
        if not (self._log_continues_at(version) and self._write(version, msgspec.json.Encoder().encode_lines(lines))):
            raise Conflict(f"Another process wrote to {self.folder} at the same time.", "Try again.")
        self.store.make_durable(self._commit_path(version))
        self.refresh()
        if (version + 1) % definition.checkpoint_interval == 0:
            self._try_checkpoint()

    def withdraw_if_first(self, require_valid: Callable[[], None]) -> None:
        """Follows a commit. Before a table's first, no other process could stop the writer by committing first."""
        if self.version == 0:
            try:
                require_valid()
            except (Conflict, NotReady):
                self.store.delete([self._commit_path(0)])
                self._delta = None
                self.refresh()
                raise

    def _log_continues_at(self, version: int) -> bool:
        """A version's name is also free if the log was trimmed or dropped while this writer stalled."""
        if version == 0:
            return not any(file.is_commit for file in self._log_files())
        return self.store.read(self._commit_path(version - 1)) == self._last_commit

    def _write(self, version: int, commit: bytes) -> bool:
        try:
            return self.store.write_if_absent(self._commit_path(version), commit)
        except OSError:
            # Only the reply may have been lost.
            if (landed := self.store.read(self._commit_path(version))) is None:
                raise
            return landed == commit

    def checkpoint(self) -> None:
        """Writes the table's files into one file of the log, from which readers start."""
        assert self._delta
        self._delta.create_checkpoint()
        if self._log_copy:
            self._log_copy.publish_checkpoint(self._delta.version())

    def _try_checkpoint(self) -> None:
        """The commit has landed either way, and the next checkpoint makes up for this one."""
        try:
            self.checkpoint()
        except (DeltaError, OSError) as error:
            _log.warning("no checkpoint of %s was written: %s", self.folder, error)

    def _commit_path(self, version: int) -> str:
        return paths.delta_commit(self.folder, version)

    def version_at(self, moment_ms: int) -> int | None:
        """The version that a reader saw at that moment, if the log goes back so far."""
        earlier = (file.version for file in self._log_files() if file.is_commit and file.modified_ms <= moment_ms)
        return max(earlier, default=None)

    def states_since(self, moment_ms: int) -> Iterator[State]:
        """The states of the commits from that moment on that the log still has, oldest first."""
        for file in self._log_files():
            commit = self.store.read(file.path) if file.is_commit and file.modified_ms >= moment_ms else None
            if commit and (state := _commit_info(commit).get(_STATE_KEY)):
                yield msgspec.json.decode(_split_format_version(state)[1], type=self._state_type)

    def trim_log(self, needed_from_ms: int) -> None:
        """Deletes the log's files before the last checkpoint that a reader from that time could start from."""
        kept = _FEWEST_KEPT_MERGES if paths.is_versioned(self.folder) else _KEPT_COMMITS
        oldest = min(self.version_at(needed_from_ms) or 0, (self.version or 0) - kept)
        files = self._log_files()
        start = max((file.version for file in files if file.is_checkpoint and file.version <= oldest), default=0)
        self.store.delete(file.path for file in files if file.version < start)

    def thin_checkpoints(self, until_ms: int, spacing_ms: int) -> None:
        """Of the checkpoints from before then, keeps the first in each span of time. The last few always stay."""
        last = (self.version or 0) - _KEPT_COMMITS
        checkpoints = [file for file in self._log_files() if file.is_checkpoint][:-1]
        old = [file for file in checkpoints if file.modified_ms < until_ms and file.version < last]
        kept = {file.modified_ms // spacing_ms: file.version for file in reversed(old)}.values()
        self.store.delete(file.path for file in old if file.version not in kept)

    def _log_files(self) -> list[_LogFile]:
        files = []
        for file in self.store.list(paths.delta_log(self.folder)):
            digits = paths.name_of(file.path)[:_VERSION_DIGITS]
            if digits.isdigit():
                files.append(_LogFile(int(digits), file.path, file.modified_ms))
        return files

    def _open(self, version: int | None = None) -> DeltaTable | None:
        if self.store.storage.is_known_empty(paths.delta_log(self.folder)):
            return None
        return _open_url(self._url, version)

    def _read_state(self, version: int) -> tuple[str, bytes]:
        """The state as of a version, and that version's commit."""
        last = b""
        for number in range(version, -1, -1):  # skips the commits of other tools, which hold no state
            commit = (self._log_copy and self._log_copy.commit(number)) or self.store.read(self._commit_path(number))
            if commit is None:
                break
            last = last or commit
            if state := _commit_info(commit).get(_STATE_KEY):
                format_version, encoded = _split_format_version(state)
                if format_version > FORMAT_VERSION:
                    raise newer_format(self.store.url(self.folder), format_version)
                return encoded, last
        raise LakefeedError(
            f"{self.store.url(self.folder)} is a Delta table that lakefeed did not write.",
            "Move it away, or give the table another name.",
        )


def _open_url(url: str, version: int | None) -> DeltaTable | None:
    try:
        return DeltaTable(url, version)
    except TableNotFoundError:
        return None


def _commit_info(commit: bytes) -> dict[str, Any]:
    lines = (line for line in commit.splitlines() if line.startswith(b'{"commitInfo"'))
    return next((dict(json.loads(line)["commitInfo"]) for line in lines), {})


def _split_format_version(stored: str) -> tuple[int, str]:
    """The format version and the state. Format 1 stored the state alone."""
    if not stored.startswith("["):
        return 1, stored
    format_version, state = msgspec.json.decode(stored, type=tuple[int, msgspec.Raw])
    return format_version, bytes(state).decode()


def with_edited_state(info: dict[str, Any], edit: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    """`info` is a past commit's. One of format 1, or of another tool, stays as it is."""
    if not info.get(_STATE_KEY, "").startswith("["):
        return info
    format_version, state = msgspec.json.decode(info[_STATE_KEY])
    return info | {_STATE_KEY: msgspec.json.encode([format_version, edit(state)]).decode()}


def _new_commit_info(state: str, operation: str) -> dict[str, Any]:
    return {
        "timestamp": clock.now_ms(),
        "operation": operation,
        "operationParameters": {},
        "engineInfo": "lakefeed",
        _ID_KEY: uuid.uuid4().hex,  # so that no two writers' commits have the same bytes
        # An older lakefeed that is still running cannot read this pair, so it cannot commit a state that lacks the
        # fields that it does not know. Under another key it would look past this commit, and use an earlier state.
        _STATE_KEY: f"[{FORMAT_VERSION},{state}]",
    }
