"""The merged table: its retained versions, their untransformed files and folders for Hive, its feed and its log.

The current version gets new files by an ordinary commit, so it can be read at every moment. All other files are then
replaced under their own names, which keeps the retained days, the feed and time travel as they were.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from lakefeed import clock, retry
from lakefeed.catalogs import catalogs_of
from lakefeed.erase.base import Erasure, Keys
from lakefeed.erase.typed.base import TypedPlace
from lakefeed.erase.typed.feed import Feed
from lakefeed.erase.typed.keyless import find_by_source
from lakefeed.erase.typed.range_starts import RangeStarts, without_starts
from lakefeed.erase.typed.rewriting import Replacements, rewrite, without
from lakefeed.erase.typed.search import Found
from lakefeed.erase.typed.versions import HiveFolder, Stock, StoredVersion
from lakefeed.lake import paths
from lakefeed.lake.delta.actions import AddChanges
from lakefeed.lake.delta.feed import reserved_name
from lakefeed.lake.erasures import Trace
from lakefeed.lake.log_rewrite import LogRewrite
from lakefeed.lake.merged import DataFile, Manifest, MergedTable
from lakefeed.lake.typed_files import WrittenFile
from lakefeed.table.feed.files import write_changes


class MergedPlace(TypedPlace):
    name = "merged"
    layer = paths.MERGED

    def versions(self) -> Iterator[str]:
        stock = self._stock()
        yield from self.search.versions({**stock.data_files(), **stock.unneeded_rows()})
        for version in stock.versions:
            if stock.is_whole(version):
                yield from RangeStarts(self.stored, self.search, version).versions()

    def held_keys(self) -> Iterator[str]:
        yield from self.versions()
        yield from self.search.versions(self._stock().hive_files())

    def require_removable(self, keys: Keys) -> None:
        self._stock().require_searchable()

    def count(self, keys: Keys) -> int:
        return self._count(keys, self._stock())

    def count_left(self, erasure: Erasure) -> int:
        stock = self._stock()
        return self._count(erasure.keys, stock) + self._log_rewrite({}).count()

    def fence(self, erasure: Erasure) -> None:
        def commit() -> None:
            if (merged := self._table()).state:
                merged.save(merged.state)

        retry.retried(commit, policy=retry.MERGED_COMMIT)

    def remove(self, erasure: Erasure) -> None:
        stock, store = self._stock(), self.stored.store
        stock.require_searchable()
        store.delete(unneeded := stock.unneeded())
        store.storage.delete_empty_folders(sorted(set(map(paths.parent_of, unneeded)), reverse=True))
        if stock.merged.state is None:
            return
        found = self._find(erasure.keys, stock)
        renamed = self._write_current_files(erasure, stock.current, found)
        self._commit(erasure, stock, found)
        catalogs_of(self.stored.config, store).follow_erasure(self.stored.table, self.layer)
        replacements = self._draft(stock, found, renamed)
        stock.merged.delta.checkpoint()
        self._log_rewrite(replacements.drafts).run()
        listed = stock.listed | {file.path for file in renamed.values()}
        for version in stock.versions:
            self._update_manifest(erasure.keys, version, replacements.drafts, listed)
        for folder in stock.hive:
            self._update_hive_index(folder, replacements.drafts)
        copies, untransformed = stock.hive_files(), f"{paths.untransformed(self.stored.name)}/"
        replacements.apply(lambda path: -1 if path in copies else int(path.startswith(untransformed)))

    def traces(self) -> list[Trace]:
        # A sweep spares the change files of the last day, which may belong to a merge that is under way.
        return self._feed().traces(self.name, max(self.feed_kept_ms, clock.DAY_MS))

    def remove_traces(self) -> None:
        self._feed().remove_traces()

    def _indexed_columns(self, manifest: Manifest) -> Sequence[str]:
        return manifest.key

    def _table(self) -> MergedTable:
        return MergedTable(self.stored.store, self.stored.name, self.layer)

    def _stock(self) -> Stock:
        return Stock(self._table(), self.search)

    def _listed(self) -> set[str]:
        return {entry.path for entry in self.stored.store.list(paths.delta_table(self.layer, self.stored.name))}

    def _feed(self) -> Feed:
        return Feed(self._table().delta, self._listed())

    def _log_rewrite(self, replaced: Mapping[str, WrittenFile]) -> LogRewrite:
        listed, folder = self._listed(), paths.delta_table(self.layer, self.stored.name)
        return LogRewrite(self.stored.store, folder, replaced, lambda path: path not in listed)

    def _count(self, keys: Keys, stock: Stock) -> int:
        found = self._find(keys, stock) | self.search.find(keys, stock.unneeded_rows())
        starts = (RangeStarts(self.stored, self.search, version).of(keys) for version in stock.versions)
        return sum(map(len, found.values())) + sum(map(len, starts))

    def _find(self, keys: Keys, stock: Stock) -> Found:
        found = self.search.find(keys, {**stock.data_files(), **stock.hive_files()})
        for version in stock.versions:
            if version.source and stock.is_whole(version) and stock.is_whole(version.source):
                found |= find_by_source(self.stored, self.search, version, found)
        return found

    def _write_current_files(self, erasure: Erasure, version: StoredVersion, found: Found) -> dict[str, WrittenFile]:
        """Puts new files into the manifest. Returns them by the paths of those that they stand for."""
        side, manifest, folder = version.side, version.manifest, paths.version_of_erasure(erasure.id)
        renamed: dict[str, WrittenFile] = {}
        files, superseded = [], list(manifest.superseded)
        for file in manifest.files:
            path = side.path(file.path)
            if path not in found:
                files.append(file)
                continue
            superseded.append(file)
            if len(found[path]) < file.rows:
                target = side.path(paths.copied_file(file.path, folder))
                renamed[path] = rewrite(side.store, path, target, without(found[path]), self._indexed_columns(manifest))
                files.append(replace(_as_written(file, renamed[path]), folder=folder, name=paths.name_of(target)))
        self._save(version, replace(manifest, files=without_starts(files, ()), superseded=superseded))
        return renamed

    def _commit(self, erasure: Erasure, stock: Stock, found: Found) -> None:
        """Makes Delta show what the manifest names, which an erasure that was cut short may have changed already."""
        merged, version = stock.merged, stock.current
        assert merged.state
        shown = {merged.path(added["path"]) for added in merged.delta.added_files()}
        has_new_files = shown != set(merged.paths_of(version.manifest.files))
        changes: list[AddChanges] = []
        if self.layer == paths.MERGED and not reserved_name(version.manifest.schema.names):
            if version.source:
                changes = self._gap_in_feed(version) if has_new_files else []
            elif has_new_files or not stock.feed.has_trace(erasure):
                files = stock.data_files()
                seen = {path: files[path] for path in found if path in shown or path in stock.feed_files}
                manifest = version.manifest
                changes = stock.feed.write_trace(erasure, self.search, seen, manifest.schema, manifest.key)
        if has_new_files or changes:
            merged.switch(merged.state, version.manifest, changes)

    def _gap_in_feed(self, version: StoredVersion) -> list[AddChanges]:
        """Without a key no delete can be told. A change file that is gone stops every follower, so none misses it."""
        changes = write_changes(version.side.store, version.side.folder, version.manifest.columns, []).files
        version.side.store.delete(version.side.path(file.path) for file in changes)
        return changes

    def _draft(self, stock: Stock, found: Found, renamed: dict[str, WrittenFile]) -> Replacements:
        replacements, copies = Replacements(self.stored.store), stock.hive_files()
        manifests = {own.side.path(file.path): own.manifest for own in stock.versions for file in own.files}
        for path, numbers in found.items():
            if path in renamed:
                replacements.copy(path, renamed[path])
            elif path not in copies:
                key = self._indexed_columns(manifests[path]) if path in manifests else ()
                replacements.rewrite(path, without(numbers), key)
        _draft_hive_files(stock.hive, found, replacements)
        return replacements

    def _update_manifest(
        self, keys: Keys, version: StoredVersion, drafts: Mapping[str, WrittenFile], listed: set[str]
    ) -> None:
        def updated(files: Iterable[DataFile]) -> list[DataFile]:
            return [_as_written(file, drafts.get(version.side.path(file.path))) for file in files]

        files = updated(version.manifest.files)
        files = [file if version.side.path(file.path) in listed else replace(file, stats="") for file in files]
        starts = RangeStarts(self.stored, self.search, version).to_give_up(keys)
        superseded = [*updated(version.manifest.superseded), *(file for file in files if not file.rows)]
        manifest = replace(
            version.manifest,
            files=without_starts([file for file in files if file.rows], starts),
            superseded=[replace(file, start=[], stats="") for file in superseded],
        )
        self._save(version, manifest)

    def _update_hive_index(self, folder: HiveFolder, drafts: Mapping[str, WrittenFile]) -> None:
        files = [_as_written(file, drafts.get(folder.path(file))) for file in folder.index.files]
        if files != folder.index.files:
            self.stored.store.write_document(folder.index_path, replace(folder.index, files=files))

    def _save(self, version: StoredVersion, manifest: Manifest) -> None:
        if manifest != version.manifest:
            version.side.write_manifest(version.folder, manifest)
            version.manifest = manifest


def _draft_hive_files(folders: list[HiveFolder], found: Found, replacements: Replacements) -> None:
    """Each is made again from the file that it stands for. Versions that share a file share its new twin."""
    twins: dict[str, WrittenFile] = {}
    for folder in folders:
        for file in folder.index.files:
            path, source = folder.path(file), folder.version.side.path(file.source)
            new = replacements.drafts.get(source)
            if new and not folder.are_twins:
                replacements.copy(path, new)
            elif new and source in twins:
                replacements.copy(path, twins[source])
            elif new:
                replacements.convert_to_int96(path, new.path, folder.version.manifest.key)
                twins[source] = replacements.drafts[path]
            elif path in found:
                replacements.rewrite(path, without(found[path]))


def _as_written(file: DataFile, written: WrittenFile | None) -> DataFile:
    return replace(file, size=written.size, rows=written.rows, stats=file.stats and written.stats) if written else file
