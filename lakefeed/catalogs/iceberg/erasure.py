"""Takes the bounds out of the manifests from before an erasure, and gives them the data files' new sizes.

They are replaced under their own names. So this needs no catalog: it also cleans the table of one that is down or has
left the config, and that table can still be read.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from pyiceberg.avro.file import AvroFile
from pyiceberg.manifest import (
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
    DataFile,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
)
from pyiceberg.schema import Schema

from lakefeed.catalogs.base import location_of
from lakefeed.catalogs.iceberg.footers import bare_file, described_files
from lakefeed.catalogs.iceberg.lake_io import LakeFile, MissingFile, OutsideLake, path_of
from lakefeed.catalogs.iceberg.manifests import read_list, write_entries, write_list
from lakefeed.lake.store import Store


def count_bounds(store: Store, manifests: Iterable[str]) -> int:
    """How many of their entries have any."""
    count = 0
    for path in manifests:
        with suppress(MissingFile), _opened_manifest(store, path) as entries:
            count += sum(bool(entry.data_file.lower_bounds or entry.data_file.upper_bounds) for entry in entries)
    return count


def remove_bounds(store: Store, manifests: Iterable[str], lists: Iterable[str]) -> None:
    """A file that is gone was deleted by a sync that began earlier."""
    as_it_is_now = cache(partial(_as_it_is_now, store))
    rewritten: dict[str, ManifestFile] = {}
    for path in manifests:
        with suppress(MissingFile), _opened_manifest(store, path) as reader:
            entries, location = list(reader), location_of(store, path)
            for entry in entries:
                file = entry.data_file
                entry.data_file = as_it_is_now(file.file_path, file.file_size_in_bytes, file.record_count)
            schema = Schema.model_validate_json(reader.header.meta["schema"])
            if entries:
                rewritten[location] = write_entries(store, location, schema, entries[0].snapshot_id or 0, entries)
    for path in lists:
        with suppress(MissingFile):
            _update_list(store, location_of(store, path), rewritten)


@contextmanager
def _opened_manifest(store: Store, path: str) -> Iterator[AvroFile[ManifestEntry]]:
    file = LakeFile(store, location_of(store, path))
    types: dict[int, Any] = {-1: ManifestEntry, 2: DataFile}  # by the ids of Iceberg's fields
    with AvroFile[ManifestEntry](file, MANIFEST_ENTRY_SCHEMAS[2], types, {0: ManifestEntryStatus}) as reader:
        yield reader


def _as_it_is_now(store: Store, location: str, size: int, rows: int) -> DataFile:
    with suppress(FileNotFoundError, OutsideLake):
        [file] = described_files(store, [path_of(store, location)], Schema(), ())
        return file
    return bare_file(location, size, rows)


def _update_list(store: Store, location: str, rewritten: dict[str, ManifestFile]) -> None:
    """Readers take a manifest's length from here."""
    manifests = read_list(store, location)
    if rewritten.keys().isdisjoint(manifest.manifest_path for manifest in manifests):
        return
    with AvroFile[ManifestFile](LakeFile(store, location), MANIFEST_LIST_FILE_SCHEMAS[2]) as reader:
        header = reader.header.meta
    parent_id = int(header["parent-snapshot-id"]) if header["parent-snapshot-id"].isdigit() else None
    updated = [_in_place_of(old, rewritten.get(old.manifest_path, old)) for old in manifests]
    write_list(store, location, int(header["snapshot-id"]), parent_id, int(header["sequence-number"]), updated)


def _in_place_of(old: ManifestFile, new: ManifestFile) -> ManifestFile:
    names = (field.name for field in MANIFEST_LIST_FILE_SCHEMAS[2].fields)
    changed = {"manifest_length", "added_rows_count", "existing_rows_count", "deleted_rows_count"}
    return ManifestFile.from_args(**{name: getattr(new if name in changed else old, name) for name in names})
