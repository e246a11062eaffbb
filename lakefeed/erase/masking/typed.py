"""Masks the merged, history and live tables, in three steps.

1. An ordinary commit gives the current version masked files under new names, so it can be read at every moment.
2. All other files are replaced under their own names, which keeps the retained days and the feed.
3. Manifests and the log get the new columns, sizes and statistics, as if they had always had them.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from lakefeed import retry
from lakefeed.catalogs import catalogs_of
from lakefeed.catalogs.hive.twins import HiveFiles
from lakefeed.erase.masking.base import MaskedPlace
from lakefeed.erase.masking.typed_files import FileMasks, Made, Origin
from lakefeed.lake import paths
from lakefeed.lake.delta.actions import FileAction
from lakefeed.lake.delta.feed import commits, reserved_name
from lakefeed.lake.delta.table import StatefulTable
from lakefeed.lake.live import LiveFile, LiveSchema, LiveState, LiveTable, removing
from lakefeed.lake.live_progress import progress_of
from lakefeed.lake.log_rewrite import ColumnEdits, LogRewrite
from lakefeed.lake.merged import DataFile, Manifest, MergedState, MergedTable, StoredColumn, Version
from lakefeed.lake.typed_files import WrittenFile
from lakefeed.table.feed.files import write_changes
from lakefeed.table.history.files import indexed_columns
from lakefeed.table.live.files import with_first_and_last_keys
from lakefeed.transforms.hashes import hasher, looks_hashed
from lakefeed.transforms.mask import DROPPED

Origins = dict[str, Origin]  # by a file's path in the lake


class _TypedPlace(MaskedPlace):
    @abstractmethod
    def _folders(self) -> list[str]:
        """The Delta table's is first."""

    @abstractmethod
    def _origins(self) -> Origins:
        """Of the files that are needed."""

    @cached_property
    def _masks(self) -> FileMasks:
        return FileMasks(self.stored, self.change, self.erasure_id)

    def count(self) -> int:
        origins = self._origins()
        return sum(self._masks.clear_rows(path, origins.get(path, Origin(Made()))) for path in self._files_of_rows())

    def _files_of_rows(self) -> list[str]:
        listed = (entry.path for folder in self._folders() for entry in self.store.list(folder))
        return [path for path in listed if not paths.is_in_delta_log(path) and ".parquet" in paths.name_of(path)]

    def _delete_unneeded(self, origins: Origins) -> None:
        drafts = (entry.path for own in self._folders() for entry in self.store.list(own))
        self.store.delete({*filter(paths.is_unfinished, drafts), *self._files_of_rows()} - origins.keys())

    def _replace_files(self, origins: Origins, shown: set[str]) -> dict[str, WrittenFile]:
        """Returns all that this erasure has replaced, also before a kill. Those that are `shown` are masked already."""
        replaced = {}
        for path in sorted((origins.keys() - shown).intersection(self._files_of_rows())):
            key = self._indexed(origins[path].rows.key)
            if self._masks.steps(path, origins[path]):
                self._masks.rewrite(path, draft := paths.hidden_draft_of(path), origins[path], key)
                self.store.storage.move(draft, path)
            if written := self._masks.as_masked(path, key):
                replaced[path] = written
        return replaced

    def _indexed(self, key: Sequence[str]) -> Sequence[str]:
        return key

    def _feed_origins(self, delta: StatefulTable[Any], made_by: Callable[[Any], Made]) -> Origins:
        origins: Origins = {}
        before = Made()
        for commit in reversed(list(commits(self.store, delta.folder))):
            if state := delta.state_in(commit):
                made = made_by(state)
                origins |= dict.fromkeys(commit.feed_files, Origin(made, before if commit.change_files else None))
                before = made
        return origins

    def _rewrite_log(
        self, replaced: Mapping[str, WrittenFile], edit_state: Callable[[dict[str, Any]], dict[str, Any]]
    ) -> None:
        folder = self._folders()[0]
        listed = {entry.path for entry in self.store.list(folder)}

        def edit_columns(fields: list[dict[str, Any]]) -> list[dict[str, Any]]:
            hows = ((field, self._masks.how(field["name"])) for field in fields)
            return [field | {"type": "string"} if how else field for field, how in hows if how != DROPPED]

        LogRewrite(
            self.store, folder, replaced, lambda path: path not in listed, ColumnEdits(edit_columns, edit_state)
        ).run()


class Merged(_TypedPlace):
    name = "merged"
    layer = paths.MERGED

    def fence(self) -> None:
        def commit() -> None:
            if (merged := self._table()).state:
                merged.save(merged.state)

        retry.retried(commit, policy=retry.MERGED_COMMIT)

    def apply(self) -> None:
        self._delete_unneeded(origins := self._origins())
        if (merged := self._table()).state is None:
            return
        self._show_masked_files(merged, merged.state, origins)
        catalogs_of(self.stored.config, self.store).follow_erasure(self.stored.table, self.layer)
        shown = {merged.path(added["path"]) for added in merged.delta.added_files()}
        replaced = self._replace_files(origins, shown)
        for side, folder, manifest, made in self._versions():
            side.write_manifest(folder, self._masked_manifest(side, manifest, made, replaced))
            for path, index in self._hive_indexes(side, folder):
                files = [_as_written(file, replaced.get(side.path(index.folder, file.name))) for file in index.files]
                self.store.write_document(path, replace(index, files=files))
        merged.save(_with_stale_transforms(merged.state) if self.change.record.documents else merged.state)
        merged.delta.checkpoint()
        names = {name for commit in commits(self.store, merged.folder) for name in commit.columns or ()}
        names.update(column.name for _, _, manifest, _ in self._versions() for column in manifest.columns)
        self._rewrite_log(replaced, partial(self._masked_state, sorted(names)))

    def _table(self) -> MergedTable:
        return MergedTable(self.store, self.stored.name, self.layer)

    def _folders(self) -> list[str]:
        untransformed = [paths.untransformed(self.stored.name)] if self.layer == paths.MERGED else []
        return [paths.delta_table(self.layer, self.stored.name), *untransformed]

    def _origins(self) -> Origins:
        origins = self._feed_origins(self._table().delta, _made_by_merge) if self.layer == paths.MERGED else {}
        for side, folder, manifest, made in self._versions():
            copies = (
                paths.join(own.folder, file.name) for _, own in self._hive_indexes(side, folder) for file in own.files
            )
            origins |= dict.fromkeys(map(side.path, (*manifest.paths, *copies)), Origin(made))
        return origins

    def _versions(self) -> Iterator[tuple[MergedTable, str, Manifest, Made]]:
        """Each manifest on either side, also of the merges that were never published."""
        published, *others = self._table().sides()
        listed = {side.folder: {entry.path for entry in self.store.list(side.folder)} for side in (published, *others)}
        for side in (published, *others):
            for folder in sorted({paths.child_of(side.folder, path) for path in listed[side.folder]}):
                if paths.is_version(folder) and (manifest := side.find_manifest(folder)):
                    has_other_side = any(own.path(paths.manifest(folder)) in listed[own.folder] for own in others)
                    is_published = side is published
                    made = Made(manifest.derived, manifest.key, is_published and has_other_side, not is_published)
                    yield side, folder, manifest, made

    def _hive_indexes(self, side: MergedTable, folder: str) -> Iterator[tuple[str, HiveFiles]]:
        for path in map(side.path, (paths.twins_index(folder), paths.copies_index(folder))):
            if index := self.store.read_document(path, HiveFiles):
                yield path, index

    def _show_masked_files(self, merged: MergedTable, state: MergedState, origins: Origins) -> None:
        """The manifest keeps its `derived` for now, which still has to say how the superseded files were made."""
        manifest, folder = merged.manifest(state.current), paths.version_of_erasure(self.erasure_id)
        files, superseded = [], list(manifest.superseded)
        for file in manifest.files:
            if self._masks.steps(path := merged.path(file.path), origins[path]):
                superseded.append(file)
                target = merged.path(paths.copied_file(file.path, folder))
                written = self._masks.rewrite(path, target, origins[path], self._indexed(manifest.key))
                file = replace(_as_written(file, written), folder=folder, name=paths.name_of(target))
            files.append(file)
        manifest = replace(manifest, columns=self._columns(manifest), files=files, superseded=superseded)
        merged.write_manifest(state.current.folder, manifest)
        if {added["path"] for added in merged.delta.added_files()} != {file.path for file in files}:
            has_feed = self.layer == paths.MERGED and not reserved_name(manifest.schema.names)
            no_changes = write_changes(self.store, merged.folder, manifest.columns, []).files if has_feed else []
            merged.switch(state, manifest, no_changes)

    def _columns(self, manifest: Manifest) -> list[StoredColumn]:
        kept = (column for column in manifest.columns if self._masks.how(column.name) != DROPPED)
        return [replace(column, type=self._masks.new_type(column.name, column.type)) for column in kept]

    def _masked_manifest(
        self, side: MergedTable, manifest: Manifest, made: Made, replaced: Mapping[str, WrittenFile]
    ) -> Manifest:
        columns = self._columns(manifest)
        derived = self._masks.derived(made, [column.name for column in columns])
        is_resorted = self.change.record.hashes_key and any(map(self._masks.how, manifest.key))
        # Without its `source`, the next merge transforms a file anew.
        is_stale = made.is_transformed and self.change.record.changes_transform

        def masked(file: DataFile) -> DataFile:
            written = replaced.get(side.path(file.path))
            is_gone = not written and side.path(file.path) not in stored
            file = replace(file, stats="") if is_gone else _as_written(file, written)
            return replace(file, start=[] if is_resorted else file.start, source="" if is_stale else file.source)

        stored = self._stored_files
        return replace(
            manifest,
            columns=[self._with_hashed_backfill(column, made) for column in columns],
            files=list(map(masked, manifest.files)),
            superseded=[replace(masked(file), start=[], stats="") for file in manifest.superseded],
            clustered=manifest.clustered and not is_resorted,
            derived=derived,
        )

    @cached_property
    def _stored_files(self) -> set[str]:
        """For when all files are masked."""
        return set(self._files_of_rows())

    def _with_hashed_backfill(self, column: StoredColumn, made: Made) -> StoredColumn:
        how = self._masks.how(column.name)
        if how is None or column.backfill in ("", "null"):
            return column
        value = str(msgspec.json.decode(column.backfill))
        if (made.derived is None or column.name in made.derived) and looks_hashed(how, value):
            return column
        return replace(column, backfill=f'"{hasher(self.change.rule(how))(value)}"')

    def _masked_state(self, columns: list[str], state: dict[str, Any]) -> dict[str, Any]:
        derived = self._masks.derived(_made_by_merge(msgspec.convert(state, MergedState)), columns)
        return state if derived is None else state | {"derived": derived}


class History(Merged):
    """Raw's schemas have new ids, so the next merge with changes builds it anew."""

    name = "history"
    layer = paths.HISTORY

    def _indexed(self, key: Sequence[str]) -> Sequence[str]:
        return indexed_columns(list(key))


class Live(_TypedPlace):
    """Files that have left the table are deleted, unless they are a commit's feed."""

    name = "live"

    def fence(self) -> None:
        def commit() -> None:
            if (live := self._table()).state:
                live.save(live.state.position)

        retry.retried(commit, policy=retry.LIVE_BATCH)

    def apply(self) -> None:
        self._delete_unneeded(origins := self._origins())
        if (live := self._table()).state is None:
            return
        self._show_masked_files(live, live.state, origins)
        self._delete_unneeded(origins := self._origins())
        replaced = self._replace_files(origins, set(map(live.path, live.files)))
        # The next update compares all rows. So it sorts them by a key that is now hashed, and applies the transform.
        state, progress = live.state, progress_of(live.state)
        progress = replace(progress, position=replace(progress.position, rules=""))
        position = replace(state.position, progress=msgspec.Raw(msgspec.json.encode(progress)))
        derived = self._masks.derived(_made_by_batch(state), [name for name, _ in state.schema.types])
        live.commit_batch(
            live.start(), replace(state.schema, derived=derived or {}), position, state.added_columns, list
        )
        live.delta.checkpoint()
        self._rewrite_log(replaced, self._masked_state)

    def _table(self) -> LiveTable:
        return LiveTable(self.store, self.stored.name)

    def _folders(self) -> list[str]:
        return [paths.live(self.stored.name)]

    def _origins(self) -> Origins:
        if (live := self._table()).state is None:
            return {}
        current = dict.fromkeys(map(live.path, live.files), Origin(_made_by_batch(live.state)))
        return self._feed_origins(live.delta, _made_by_batch) | current

    def _show_masked_files(self, live: LiveTable, state: LiveState, origins: Origins) -> None:
        start, schema = live.start(), self._schema(state.schema)
        going = [file for file in live.files if self._masks.steps(live.path(file), origins[live.path(file)])]
        new = []
        for file in going:
            path, target = live.path(file), paths.new_live_file(live.name)
            written = LiveFile.of(self._masks.rewrite(path, target, origins[path], schema.key), file.tag)
            add = replace(written.add, deletion_vector=file.add.deletion_vector, data_change=False)
            new.append(written._replace(add=add))
        new = with_first_and_last_keys(self.stored.connection, live, new, schema, state.added_columns)
        actions: list[FileAction] = [*removing(going, data_change=False), *(file.add for file in new)]
        live.commit_batch(start, schema, state.position, state.added_columns, lambda: actions)

    def _schema(self, schema: LiveSchema) -> LiveSchema:
        kept = (column for column in schema.types if self._masks.how(column[0]) != DROPPED)
        return replace(schema, types=tuple((name, self._masks.new_type(name, type)) for name, type in kept))

    def _masked_state(self, state: dict[str, Any]) -> dict[str, Any]:
        old = msgspec.json.decode(msgspec.json.encode(state), type=LiveState)
        derived = self._masks.derived(_made_by_batch(old), [name for name, _ in old.schema.types])
        return state | {"schema": replace(self._schema(old.schema), derived=derived or {})}


def _with_stale_transforms(state: MergedState) -> MergedState:
    """A typed column may have been emptied. Once the config has it again, a merge must not find the version current."""

    def stale(version: Version) -> Version:
        return replace(version, transform=version.transform and "masked")

    return replace(state, current=stale(state.current), days=list(map(stale, state.days)))


def _made_by_merge(state: MergedState) -> Made:
    return Made(state.derived, state.key, bool(state.current.transform))


def _made_by_batch(state: LiveState) -> Made:
    return Made(state.schema.derived, state.schema.key, bool(progress_of(state).transform))


def _as_written(file: DataFile, written: WrittenFile | None) -> DataFile:
    return replace(file, size=written.size, rows=written.rows, stats=file.stats and written.stats) if written else file
