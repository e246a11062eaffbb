"""Reads and writes Iceberg's manifests, and the lists of them that make a snapshot."""

from collections.abc import Iterable, Sequence

from pyiceberg.manifest import (
    ManifestEntry,
    ManifestFile,
    read_manifest_list,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.schema import Schema

from lakefeed.catalogs.iceberg.lake_io import LakeFile, LakeIO, io_properties
from lakefeed.lake.store import Store


def read_list(store: Store, location: str) -> list[ManifestFile]:
    return list(read_manifest_list(LakeFile(store, location)))


def live_entries(store: Store, manifest: ManifestFile) -> list[ManifestEntry]:
    return manifest.fetch_manifest_entry(LakeIO(io_properties(store)))


def write_entries(
    store: Store, location: str, schema: Schema, snapshot_id: int, entries: Sequence[ManifestEntry]
) -> ManifestFile:
    file = LakeFile(store, location)
    with write_manifest(2, UNPARTITIONED_PARTITION_SPEC, schema, file, snapshot_id, "deflate") as writer:
        for entry in entries:
            writer.add_entry(entry)
    return writer.to_manifest_file()


def write_list(
    store: Store, location: str, snapshot_id: int, parent_id: int | None, number: int, manifests: Iterable[ManifestFile]
) -> None:
    """`number` is the snapshot's sequence number."""
    with write_manifest_list(2, LakeFile(store, location), snapshot_id, parent_id, number, "deflate") as writer:
        writer.add_manifests(list(manifests))
