"""A snapshot for each version of a merged table, which snapshots stay, and which metadata files then go."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from pyiceberg.manifest import DataFile, ManifestEntry, ManifestEntryStatus, ManifestFile
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, Summary, ancestors_of

from lakefeed import clock
from lakefeed.catalogs.base import location_of
from lakefeed.catalogs.iceberg import schemas
from lakefeed.catalogs.iceberg.footers import bare_file, described_files
from lakefeed.catalogs.iceberg.lake_io import MissingFile, path_of
from lakefeed.catalogs.iceberg.manifests import live_entries, read_list, write_entries, write_list
from lakefeed.lake import paths
from lakefeed.lake.merged import Manifest, MergedTable
from lakefeed.lake.store import Store

_FILES_PER_MANIFEST = 500


class Contents(NamedTuple):
    """What a snapshot shows. Its summary holds this, and that of another program's snapshot reads as empty."""

    version: str  # the version's folder
    erasure: str  # the id of the last one
    columns: str  # a hash
    files: str  # a hash

    @classmethod
    def of(cls, snapshot: Snapshot | None) -> "Contents":
        summary = snapshot.summary.additional_properties if snapshot and snapshot.summary else {}
        return cls(*(summary.get(f"lakefeed.{name}", "") for name in cls._fields))

    @classmethod
    def of_version(cls, folder: str, manifest: Manifest, schema: Schema, erasure_id: str) -> "Contents":
        files = sorted((file.path, file.size) for file in manifest.files)
        return cls(folder, erasure_id or "none", _hash(schemas.layout(schema)), _hash(files))


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]


class SnapshotWriter:
    """Writes the files of one snapshot. It reads the footers only of the data files that its parent lacks."""

    def __init__(self, merged: MergedTable, metadata: TableMetadata, schema: Schema, contents: Contents) -> None:
        self._merged, self._store, self._metadata = merged, merged.store, metadata
        self._schema, self._contents = schema, contents
        self._folder = path_of(self._store, metadata.location)
        self._id, self._number = metadata.new_snapshot_id(), metadata.next_sequence_number()
        self.written: list[str] = []

    def write(self, manifest: Manifest) -> Snapshot:
        parent = self._metadata.current_snapshot()
        before = Contents.of(parent)
        wanted = {location_of(self._store, path): path for path in self._merged.paths_of(manifest.files)}
        unseen, manifests, entries, removed = dict(wanted), [], [], []
        for old, old_entries in self._manifests_of(parent) if before.erasure == self._contents.erasure else ():
            staying = []
            for entry in old_entries:
                if before.columns == self._contents.columns and unseen.pop(entry.data_file.file_path, ""):
                    staying.append(entry)
                else:
                    removed.append(entry)
            if len(staying) == len(old_entries) >= _FILES_PER_MANIFEST // 2:
                manifests.append(old)
            else:
                entries += [_carried(entry) for entry in staying]
        added = described_files(self._store, list(unseen.values()), self._schema, manifest.key)
        entries += [self._added(file) for file in added]
        manifests += self._write_manifests(entries)
        manifests += self._write_manifests([self._deleted(entry) for entry in removed])

        parent_id = parent.snapshot_id if parent else None
        location = self._new_file(paths.new_iceberg_snapshot(self._folder))
        write_list(self._store, location, self._id, parent_id, self._number, manifests)
        only_adds = not parent or (not removed and before.erasure == self._contents.erasure)
        summary = self._summary(manifest, added, [entry.data_file for entry in removed])
        return Snapshot.model_validate(
            {
                "snapshot-id": self._id,
                "parent-snapshot-id": parent_id,
                "sequence-number": self._number,
                # Iceberg refuses a table whose times go backwards, as they would after a clock that was ahead.
                "timestamp-ms": max(clock.now_ms(), self._metadata.last_updated_ms + 1),
                "manifest-list": location,
                "summary": Summary(Operation.APPEND if only_adds else Operation.OVERWRITE, **summary),
                "schema-id": self._schema.schema_id,
            }
        )

    def _manifests_of(self, parent: Snapshot | None) -> list[tuple[ManifestFile, list[ManifestEntry]]]:
        """Empty if one was deleted by hand, so that all are written anew."""
        with suppress(MissingFile):
            listed = read_list(self._store, parent.manifest_list) if parent else []
            filled = (own for own in listed if own.has_added_files() or own.has_existing_files())
            return [(own, live_entries(self._store, own)) for own in filled]
        return []

    def _write_manifests(self, entries: list[ManifestEntry]) -> Iterator[ManifestFile]:
        for start in range(0, len(entries), _FILES_PER_MANIFEST):
            location = self._new_file(paths.new_iceberg_manifest(self._folder, self._contents.erasure))
            yield write_entries(
                self._store, location, self._schema, self._id, entries[start : start + _FILES_PER_MANIFEST]
            )

    def _new_file(self, path: str) -> str:
        self.written.append(path)
        return location_of(self._store, path)

    def _added(self, file: DataFile) -> ManifestEntry:
        return _entry(ManifestEntryStatus.ADDED, self._id, self._number, file)

    def _deleted(self, entry: ManifestEntry) -> ManifestEntry:
        file = entry.data_file
        bare = bare_file(file.file_path, file.file_size_in_bytes, file.record_count)
        return _entry(ManifestEntryStatus.DELETED, self._id, entry.sequence_number, bare)

    def _summary(self, manifest: Manifest, added: list[DataFile], removed: list[DataFile]) -> dict[str, str]:
        counts = {
            "added-data-files": len(added),
            "added-records": sum(file.record_count for file in added),
            "deleted-data-files": len(removed),
            "deleted-records": sum(file.record_count for file in removed),
            "total-data-files": len(manifest.files),
            "total-records": manifest.rows,
            "total-files-size": sum(file.size for file in manifest.files),
            "total-delete-files": 0,
            "total-position-deletes": 0,
            "total-equality-deletes": 0,
        }
        own = {f"lakefeed.{name}": value for name, value in self._contents._asdict().items()}
        return {name: str(number) for name, number in counts.items()} | own


def _carried(entry: ManifestEntry) -> ManifestEntry:
    return _entry(ManifestEntryStatus.EXISTING, entry.snapshot_id, entry.sequence_number, entry.data_file)


def _entry(status: ManifestEntryStatus, snapshot_id: int | None, number: int | None, file: DataFile) -> ManifestEntry:
    return ManifestEntry.from_args(
        status=status, snapshot_id=snapshot_id, sequence_number=number, file_sequence_number=number, data_file=file
    )


def expired_snapshots(metadata: TableMetadata, current: Snapshot, schema: Schema, keep_ms: int) -> list[int]:
    """A snapshot stays for `keep_ms` after the next one came, or for as long as someone's tag or branch names it.

    It goes at once, with its tags, if it would be misread: its files were replaced by an erasure, or the name mapping
    no longer leads to its columns.
    """
    tagged = {ref.snapshot_id for name, ref in metadata.refs.items() if name != "main"}
    older = [own for own in metadata.snapshots if own.snapshot_id != current.snapshot_id]
    older.sort(key=lambda own: own.sequence_number or 0)
    expired = []
    for own, following in zip(older, [*older[1:], current], strict=False):
        its_schema = None if own.schema_id is None else metadata.schema_by_id(own.schema_id)
        is_sound = (
            Contents.of(own).erasure == Contents.of(current).erasure
            and its_schema is not None
            and schemas.is_readable_under(its_schema, schema)
        )
        is_recent = keep_ms > 0 and following.timestamp_ms > clock.now_ms() - keep_ms
        if not (is_sound and (is_recent or own.snapshot_id in tagged)):
            expired.append(own.snapshot_id)
    return expired


def delete_unused_metadata(store: Store, table: Table, keep_ms: int) -> None:
    """Deletes what is older than the first of the unbroken line of snapshots, and is named by no snapshot.

    A commit under way has newer files, or else builds on an older snapshot and will fail. Readers have had `keep_ms`
    to leave the snapshots before that one.
    """
    metadata = table.metadata
    *later, first = ancestors_of(metadata.current_snapshot(), metadata)
    if keep_ms and first.timestamp_ms > clock.now_ms() - keep_ms:
        return
    stored = {location_of(store, file.path): file for file in store.list(path_of(store, metadata.location))}
    needed = {table.metadata_location, *(entry.metadata_file for entry in metadata.metadata_log)}
    needed.update(own.statistics_path for own in (*metadata.statistics, *metadata.partition_statistics))
    with suppress(MissingFile, KeyError):  # Another process has gone further.
        for snapshot in metadata.snapshots:
            needed.add(snapshot.manifest_list)
            if snapshot not in later:  # Each of those has only its parent's manifests, and newer ones.
                needed.update(manifest.manifest_path for manifest in read_list(store, snapshot.manifest_list))
        before_ms = stored[first.manifest_list].modified_ms
        store.delete(file.path for at, file in stored.items() if at not in needed and file.modified_ms < before_ms)
