"""A Delta table whose every commit carries lakefeed's state, and lands only on the version that it was built on."""

import json
import uuid
from collections.abc import Sequence
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, TableFeatures
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from lakefeed.errors import Conflict, LakefeedError
from lakefeed.lake.log_copy import LogCopy, needs_copy
from lakefeed.lake.store import FORMAT_VERSION, Store, newer_format

_STATE_KEY = "lakefeed"
_ID_KEY = "lakefeedCommit"
_CHECKPOINT_COMMITS = 10
_MERGED_CHECKPOINT_COMMITS = 5  # they have few commits, and a log is trimmed only at a checkpoint
_HOOKS = PostCommitHookProperties(create_checkpoint=True, cleanup_expired_logs=False)
# A writer that stalls between its last look and its commit must still find its version taken. It is the age of the
# commits that sees to that; this is for when the config makes the age short.
_KEPT_COMMITS = 15
_MERGED_KEPT_COMMITS = 5  # it has about one a day


class Generational(Protocol):
    generation: str


State = TypeVar("State", bound=Generational)


class StatefulTable(Generic[State]):
    def __init__(self, store: Store, folder: str, state_type: type[State]) -> None:
        self.store, self.folder = store, folder
        self._state_type = state_type
        self._delta: DeltaTable | None = None
        self._encoded: str | None = None
        self._opened: tuple[int, dict[str, str]] = (0, {})  # the handle's first version and its credentials
        self._copy = LogCopy(store, folder) if needs_copy(store) else None
        self._url = self._copy.url if self._copy else store.delta_url(folder)

    @property
    def version(self) -> int | None:
        return self._delta.version() if self._delta else None

    @property
    def _options(self) -> dict[str, str]:
        return {} if self._copy else self.store.delta_options

    def state(self) -> State | None:
        """A copy of the state as of the last `refresh`, for the caller to change and commit."""
        return msgspec.json.decode(self._encoded, type=self._state_type) if self._encoded else None

    def refresh(self) -> None:
        options = self.store.delta_options
        if self._copy:
            self._copy.refresh()
        if self._copy or not (options == self._opened[1] and self._catch_up()):
            delta = self._open()
            self._delta, self._encoded = delta, self._read_state(delta.version()) if delta else None
            self._opened = (self.version or 0, options)

    def _catch_up(self) -> bool:
        known = self.state()
        # A handle keeps the log files that it has read, so it is replaced long before they are trimmed.
        if not (self._delta and known) or self._delta.version() - self._opened[0] > _CHECKPOINT_COMMITS:
            return False
        try:
            self._delta.update_incremental()
            self._encoded = self._read_state(self._delta.version())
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
        id, version = uuid.uuid4().hex, 0 if self._delta is None else self._delta.version() + 1
        properties = _properties(msgspec.json.encode(state).decode(), id)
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
            self._publish(version)
        except (DeltaError, OSError):
            # delta-rs fails alike on a lost race, a full disk, a lost reply and a checkpoint that came after.
            landed = self.store.read(self._commit_path(version))
            if landed is None and not self._log_reached(version):
                raise
            if landed is None or _commit_info(landed).get(_ID_KEY) != id:
                raise Conflict(f"Another process wrote to {self.folder} at the same time.", "Try again.") from None
        self.store.sync(self._commit_path(version))
        self.refresh()

    def _publish(self, version: int) -> None:
        if self._copy:
            self._copy.publish(version)

    def _commit_path(self, version: int) -> str:
        return f"{self.folder}/_delta_log/{version:020}.json"

    def _log_reached(self, version: int) -> bool:
        return any(number >= version for number, name, _ in self._log_files() if name.endswith(".json"))

    def version_at(self, moment_ms: int) -> int | None:
        """The version that a reader saw at that moment, if the log goes back so far."""
        return max((v for v, name, at in self._log_files() if name.endswith(".json") and at <= moment_ms), default=None)

    def trim_log(self, needed_from_ms: int) -> None:
        kept = _KEPT_COMMITS if self.folder.startswith("raw/") else _MERGED_KEPT_COMMITS
        oldest = min(self.version_at(needed_from_ms) or 0, (self.version or 0) - kept)
        files = self._log_files()
        start = max((version for version, name, _ in files if ".checkpoint." in name and version <= oldest), default=0)
        self.store.delete(name for version, name, _ in files if version < start)

    def _log_files(self) -> list[tuple[int, str, int]]:
        entries = [
            (entry, entry.path.rpartition("/")[2][:20]) for entry in self.store.list(f"{self.folder}/_delta_log")
        ]
        return [(int(number), entry.path, entry.modified_ms) for entry, number in entries if number.isdigit()]

    def _open(self, version: int | None = None) -> DeltaTable | None:
        if self.store.is_local and not self.store.list(f"{self.folder}/_delta_log", recursive=False):
            return None
        try:
            return DeltaTable(self._url, version, self._options)
        except TableNotFoundError:
            return None

    def _read_state(self, version: int) -> str:
        for number in range(version, -1, -1):  # past commits of other tools
            commit = self.store.read(self._commit_path(number))
            if commit is None:
                break
            if state := _commit_info(commit).get(_STATE_KEY):
                format_version, encoded = _unwrapped(state)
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
        interval = _CHECKPOINT_COMMITS if self.folder.startswith("raw/") else _MERGED_CHECKPOINT_COMMITS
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
        needed = '"timestamp_ntz"' in Schema.from_arrow(schema).to_json()
        if needed and "timestampNtz" not in (delta.protocol().writer_features or []):
            delta.alter.add_feature(
                TableFeatures.TimestampWithoutTimezone,
                allow_protocol_versions_increase=True,
                commit_properties=_properties(self._encoded or "", uuid.uuid4().hex),
                post_commithook_properties=_HOOKS,
            )
            self._publish(delta.version())


def _commit_info(commit: bytes) -> dict[str, Any]:
    lines = (line for line in commit.splitlines() if line.startswith(b'{"commitInfo"'))
    return next((dict(json.loads(line)["commitInfo"]) for line in lines), {})


def _unwrapped(stored: str) -> tuple[int, str]:
    """The format version and the state. Format 1 stored the state alone."""
    if not stored.startswith("["):
        return 1, stored
    format_version, state = msgspec.json.decode(stored, type=tuple[int, msgspec.Raw])
    return format_version, bytes(state).decode()


def _properties(state: str, id: str) -> CommitProperties:
    # An older lakefeed that is still running cannot read this pair, so it cannot commit a state that lacks the fields
    # that it does not know. Under another key it would look past this commit, and go on from an earlier state.
    stored = f"[{FORMAT_VERSION},{state}]"
    # delta-rs would retry on top of the commit that won, without asking whether ours still holds.
    return CommitProperties(custom_metadata={_STATE_KEY: stored, _ID_KEY: id}, max_commit_retries=0)
