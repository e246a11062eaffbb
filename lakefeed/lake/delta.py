"""A Delta table whose every commit carries lakefeed's state, and lands only on the version that it was built on.

The state, such as the Kafka offsets, is JSON in the commit's metadata. So it changes in one step with the files.
"""

import json
import uuid
from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, TableFeatures
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from lakefeed.errors import Conflict, LakefeedError
from lakefeed.lake import paths
from lakefeed.lake.log_copy import LogCopy, needs_copy
from lakefeed.lake.store import FORMAT_VERSION, Store, newer_format

_STATE_KEY = "lakefeed"
_ID_KEY = "lakefeedCommit"
_VERSION_DIGITS = 20  # at the start of the name of each file in a Delta log
# Commits from one checkpoint to the next. A merged table has few commits, and a log is trimmed only at a checkpoint.
_RAW_CHECKPOINT_INTERVAL, _MERGED_CHECKPOINT_INTERVAL = 10, 5
_HOOKS = PostCommitHookProperties(create_checkpoint=True, cleanup_expired_logs=False)
# The fewest commits that trimming leaves in a log. A writer that stalls just before its commit must still find its
# version taken. Commits are kept for a set time, which normally ensures that, but the config can make that time short.
_RAW_KEPT_COMMITS, _MERGED_KEPT_COMMITS = 15, 5


class HasGeneration(Protocol):
    generation: str  # changes when the table is started anew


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
        # The version and the credentials that `_delta` was opened with.
        self._opened_version = 0
        self._opened_options: dict[str, str] = {}
        self._log_copy = LogCopy(store, folder) if needs_copy(store) else None
        self._url = self._log_copy.url if self._log_copy else store.storage.delta_url(folder)

    @property
    def version(self) -> int | None:
        """None if the table does not exist."""
        return self._delta.version() if self._delta else None

    @property
    def _options(self) -> dict[str, str]:
        return {} if self._log_copy else self.store.delta_options

    def state(self) -> State | None:
        """A copy of the state as of the last `refresh`, for the caller to change and commit."""
        return msgspec.json.decode(self._state_json, type=self._state_type) if self._state_json else None

    def refresh(self) -> None:
        options = self.store.delta_options
        if self._log_copy:
            self._log_copy.refresh()
        elif options == self._opened_options and self._catch_up():
            return
        delta = self._open()
        self._state_json = self._read_state(delta.version()) if delta else None
        self._delta = delta
        self._opened_version, self._opened_options = self.version or 0, options

    def _catch_up(self) -> bool:
        """Reads only the new commits into the open handle. False if the table must be opened anew."""
        known = self.state()
        # A handle keeps the log files that it has read, so it is replaced long before they are trimmed.
        if not (self._delta and known) or self._delta.version() - self._opened_version > _RAW_CHECKPOINT_INTERVAL:
            return False
        try:
            self._delta.update_incremental()
            self._state_json = self._read_state(self._delta.version())
        except (DeltaError, LakefeedError, OSError):  # its log was trimmed or dropped under this handle
            return False
        state = self.state()
        return state is not None and state.generation == known.generation

    def added_files(self, version: int | None = None) -> list[dict[str, Any]]:
        delta = self._delta if version is None else self._open(version)
        return list(pa.table(delta.get_add_actions(flatten=True)).to_pylist()) if delta else []

    def commit(
        self,
        state: State,
        actions: Sequence[AddAction | RemoveAction],
        schema: pa.Schema,
        partition_by: list[str],
        mode: Literal["append", "overwrite"] = "append",
    ) -> None:
        """Raises Conflict if another commit came first. After any other failure, only `refresh` knows the outcome."""
        self.store.mark_format()
        commit_id = uuid.uuid4().hex
        version = 0 if self._delta is None else self._delta.version() + 1
        properties = _commit_properties(msgspec.json.encode(state).decode(), commit_id)
        try:
            if self._delta is None:
                self._create(properties, [a for a in actions if isinstance(a, AddAction)], schema, partition_by)
            else:
                self._allow_naive_timestamps(self._delta, schema)
                version = self._delta.version() + 1
                self._delta.create_write_transaction(
                    list(actions),
                    mode,
                    Schema.from_arrow(schema),
                    partition_by,
                    commit_properties=properties,
                    post_commithook_properties=_HOOKS,
                )
            self._publish_copied_commit(version)
        except (DeltaError, OSError):
            # delta-rs raises the same errors for a lost race, a full disk, a lost reply, and a failed checkpoint after
            # a commit that succeeded. Only the log can say which it was.
            landed = self.store.read(self._commit_path(version))
            if landed is None and not self._log_reached(version):
                raise
            if landed is None or _commit_info(landed).get(_ID_KEY) != commit_id:
                raise Conflict(f"Another process wrote to {self.folder} at the same time.", "Try again.") from None
        self.store.make_durable(self._commit_path(version))
        self.refresh()

    def _publish_copied_commit(self, version: int) -> None:
        if self._log_copy:
            self._log_copy.publish(version)

    def _commit_path(self, version: int) -> str:
        return paths.delta_commit(self.folder, version)

    def _log_reached(self, version: int) -> bool:
        return any(file.is_commit and file.version >= version for file in self._log_files())

    def version_at(self, moment_ms: int) -> int | None:
        """The version that a reader saw at that moment, if the log goes back so far."""
        earlier = (file.version for file in self._log_files() if file.is_commit and file.modified_ms <= moment_ms)
        return max(earlier, default=None)

    def trim_log(self, needed_from_ms: int) -> None:
        """Deletes the log's files before the last checkpoint that a reader from that time could start from."""
        kept = _RAW_KEPT_COMMITS if paths.is_raw(self.folder) else _MERGED_KEPT_COMMITS
        oldest = min(self.version_at(needed_from_ms) or 0, (self.version or 0) - kept)
        files = self._log_files()
        start = max((file.version for file in files if file.is_checkpoint and file.version <= oldest), default=0)
        self.store.delete(file.path for file in files if file.version < start)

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
        try:
            return DeltaTable(self._url, version, self._options)
        except TableNotFoundError:
            return None

    def _read_state(self, version: int) -> str:
        for number in range(version, -1, -1):  # skips the commits of other tools, which hold no state
            commit = self.store.read(self._commit_path(number))
            if commit is None:
                break
            if state := _commit_info(commit).get(_STATE_KEY):
                format_version, encoded = _split_format_version(state)
                if format_version > FORMAT_VERSION:
                    raise newer_format(self.store.url(self.folder), format_version)
                return encoded
        raise LakefeedError(
            f"{self.store.url(self.folder)} is a Delta table that lakefeed did not write.",
            "Move it away, or give the table another name.",
        )

    def _create(
        self, properties: CommitProperties, actions: list[AddAction], schema: pa.Schema, partition_by: list[str]
    ) -> None:
        interval = _RAW_CHECKPOINT_INTERVAL if paths.is_raw(self.folder) else _MERGED_CHECKPOINT_INTERVAL
        create_table_with_add_actions(
            self._url,
            Schema.from_arrow(schema),
            actions,
            "error",
            partition_by,
            configuration={
                "delta.checkpointInterval": str(interval),
                "delta.deletedFileRetentionDuration": "interval 1 days",
            },
            storage_options=self._options,
            commit_properties=properties,
            post_commithook_properties=_HOOKS,
        )

    def _allow_naive_timestamps(self, delta: DeltaTable, schema: pa.Schema) -> None:
        """Delta allows a timestamp without a zone only after a commit that turns that feature on."""
        needed = '"timestamp_ntz"' in Schema.from_arrow(schema).to_json()
        if needed and "timestampNtz" not in (delta.protocol().writer_features or []):
            delta.alter.add_feature(
                TableFeatures.TimestampWithoutTimezone,
                allow_protocol_versions_increase=True,
                commit_properties=_commit_properties(self._state_json or "", uuid.uuid4().hex),
                post_commithook_properties=_HOOKS,
            )
            self._publish_copied_commit(delta.version())


def _commit_info(commit: bytes) -> dict[str, Any]:
    lines = (line for line in commit.splitlines() if line.startswith(b'{"commitInfo"'))
    return next((dict(json.loads(line)["commitInfo"]) for line in lines), {})


def _split_format_version(stored: str) -> tuple[int, str]:
    """The format version and the state. Format 1 stored the state alone."""
    if not stored.startswith("["):
        return 1, stored
    format_version, state = msgspec.json.decode(stored, type=tuple[int, msgspec.Raw])
    return format_version, bytes(state).decode()


def _commit_properties(state: str, commit_id: str) -> CommitProperties:
    # An older lakefeed that is still running cannot read this pair, so it cannot commit a state that lacks the fields
    # that it does not know. Under another key it would look past this commit, and go on from an earlier state.
    stored = f"[{FORMAT_VERSION},{state}]"
    # delta-rs would retry on top of the commit that won, without asking whether ours still holds.
    return CommitProperties(custom_metadata={_STATE_KEY: stored, _ID_KEY: commit_id}, max_commit_retries=0)
