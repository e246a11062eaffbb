"""Makes one Iceberg table equal to a merged or history table. Columns, files and expiry change in one commit."""

import logging
from contextlib import suppress

from pyiceberg.schema import Schema
from pyiceberg.table import StagedTable, Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import TableRequirement, TableUpdate
from pyiceberg.types import BooleanType

from lakefeed import retry
from lakefeed.catalogs.iceberg import schemas
from lakefeed.catalogs.iceberg.connection import Damaged, Entry, Foreign, explained
from lakefeed.catalogs.iceberg.lake_io import path_of
from lakefeed.catalogs.iceberg.snapshots import Contents, SnapshotWriter, delete_unused_metadata, expired_snapshots
from lakefeed.errors import Conflict, LakefeedError, Unavailable
from lakefeed.lake.erasures import last_erasure
from lakefeed.lake.merged import Manifest, MergedTable, has_timestamps

_log = logging.getLogger(__name__)
_FIRST_PROPERTIES = {"write.metadata.previous-versions-max": "10"}
_PROPERTIES = {"gc.enabled": "false"}  # Engines then refuse to delete data files, which are the Delta table's too.
# Iceberg's vectorized reader in Spark fails on booleans in the RLE encoding, which PyArrow gives them.
_PROPERTIES_FOR_BOOLEANS = {"read.parquet.vectorization.enabled": "false"}


def sync_entry(entry: Entry, merged: MergedTable, keep_ms: int, *, is_erasing: bool) -> None:
    """During an erasure it does nothing, unless the erasure itself calls."""
    backoff = retry.Backoff(retry.CATALOG_SYNC)
    while True:
        with suppress(Conflict), explained():
            if _SyncPass(entry, merged, keep_ms).run(is_erasing):
                return
        if not backoff.wait():
            raise Conflict(f"Other processes kept changing {merged.name} and the Iceberg table {entry}.", "Try again.")


def pinned_folders(entry: Entry) -> set[str]:
    """Of the versions that its snapshots show."""
    with suppress(Foreign, Damaged):
        if table := entry.load():
            return {Contents.of(snapshot).version for snapshot in table.metadata.snapshots} - {""}
    return set()


class _SyncPass:
    def __init__(self, entry: Entry, merged: MergedTable, keep_ms: int) -> None:
        self._entry, self._merged, self._store, self._keep_ms = entry, merged, merged.store, keep_ms
        # The catalog is read before the lake, so that an older state never replaces a newer.
        self._table = self._load()
        self._erasure = last_erasure(self._store, merged.name)
        merged.refresh()

    def _load(self) -> Table | None:
        try:
            return self._entry.load()
        except Damaged:  # No engine can read it, and no commit can follow it.
            self._entry.drop()
            return None

    def run(self, is_erasing: bool) -> bool:
        """False if another version was published meanwhile, so that another pass is needed."""
        merged = self._merged
        if self._table is None and self._entry.is_former:
            return True
        if merged.state is None or (self._erasure and not self._erasure.finished and not is_erasing):
            return True
        version = merged.state.current
        manifest = merged.manifest(version)
        self._require_plain_timestamps(manifest)
        self._show(self._table or self._entry.stage(schemas.first_schema(manifest)), version.folder, manifest)
        merged.refresh()
        return merged.state is None or merged.state.current.folder == version.folder

    def _require_plain_timestamps(self, manifest: Manifest) -> None:
        if manifest.has_format1_times and has_timestamps(manifest.schema):
            raise LakefeedError(
                f"{self._merged.folder} has the INT96 timestamps of format 1, which Iceberg's readers can misread.",
                f"Run `lakefeed merge --table {self._merged.name}`, which rewrites them.",
            )

    def _show(self, table: Table, folder: str, manifest: Manifest) -> None:
        metadata, snapshot = table.metadata, table.metadata.current_snapshot()
        shown = Contents.of(snapshot)
        before = self._merged.find_manifest(shown.version) if shown.version not in ("", folder) else None
        schema = schemas.next_schema(metadata, manifest, before)
        contents = Contents.of_version(folder, manifest, schema, self._erasure.id if self._erasure else "")
        writer = SnapshotWriter(self._merged, metadata, schema, contents)
        updates = _creation(metadata) if isinstance(table, StagedTable) else []
        updates += _column_updates(metadata, schema)
        try:
            if snapshot is None or shown != contents:
                snapshot = writer.write(manifest)
                updates += _snapshot_updates(snapshot)
                # An erasure that begins after this check finds the manifests, and takes their bounds out.
                if last_erasure(self._store, self._merged.name) != self._erasure:
                    raise Conflict(f"Rows of {self._merged.name} were erased meanwhile.")
        except BaseException:
            self._store.delete(writer.written)
            raise
        if expired := expired_snapshots(metadata, snapshot, schema, self._keep_ms):
            self._warn_of_lost_tags(metadata, expired)
            # Some REST catalogs take only one in an update.
            updates += [update.RemoveSnapshotsUpdate(snapshot_ids=[id]) for id in expired]
        if updates:
            table = self._commit(table, updates, writer.written)
        if expired:
            delete_unused_metadata(self._store, table, self._keep_ms)

    def _commit(self, table: Table, updates: list[TableUpdate], written: list[str]) -> Table:
        try:
            return self._entry.commit(table, _requirements(table), updates)
        except Unavailable:  # It may yet land.
            raise
        except LakefeedError:
            self._discard_unless_landed(table, written)
            raise

    def _discard_unless_landed(self, table: Table, written: list[str]) -> None:
        """A client that repeats a request whose answer was lost reports a conflict with its own commit."""
        try:
            stored = self._entry.load()
        except (Foreign, Damaged):
            stored = None
        if isinstance(table, StagedTable) and not (stored and stored.location() == table.location()):
            self._store.delete_folder(path_of(self._store, table.location()))
        elif stored and stored.metadata_location == table.metadata_location:
            self._store.delete(written)

    def _warn_of_lost_tags(self, metadata: TableMetadata, expired: list[int]) -> None:
        for name, ref in metadata.refs.items():
            if name != "main" and ref.snapshot_id in expired:
                message = "removing the tag or branch %r of %s, whose snapshot can no longer be read as it was"
                _log.warning(message, name, self._entry, extra={"table": self._merged.name})


def _requirements(table: Table) -> list[TableRequirement]:
    """The table is still the one that was read, in all that the updates depend on."""
    if isinstance(table, StagedTable):
        return [update.AssertCreate()]
    metadata = table.metadata
    return [
        update.AssertTableUUID(uuid=metadata.table_uuid),
        update.AssertRefSnapshotId(ref="main", snapshot_id=metadata.current_snapshot_id),
        update.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
        update.AssertLastAssignedFieldId(last_assigned_field_id=metadata.last_column_id),
    ]


def _creation(metadata: TableMetadata) -> list[TableUpdate]:
    return [
        update.AssignUUIDUpdate(uuid=metadata.table_uuid),
        update.UpgradeFormatVersionUpdate(format_version=2),
        update.AddSchemaUpdate(schema_=metadata.schema()),
        update.SetCurrentSchemaUpdate(schema_id=-1),
        update.AddPartitionSpecUpdate(spec=metadata.spec()),
        update.SetDefaultSpecUpdate(spec_id=-1),
        update.AddSortOrderUpdate(sort_order=metadata.sort_order()),
        update.SetDefaultSortOrderUpdate(sort_order_id=-1),
        update.SetLocationUpdate(location=metadata.location),
        update.SetPropertiesUpdate(updates=metadata.properties | _FIRST_PROPERTIES),
    ]


def _column_updates(metadata: TableMetadata, schema: Schema) -> list[TableUpdate]:
    updates: list[TableUpdate] = []
    if metadata.schema_by_id(schema.schema_id) is None:
        updates += [update.AddSchemaUpdate(schema_=schema), update.SetCurrentSchemaUpdate(schema_id=-1)]
    elif schema.schema_id != metadata.current_schema_id:
        updates.append(update.SetCurrentSchemaUpdate(schema_id=schema.schema_id))
    properties = _PROPERTIES | {schemas.NAME_MAPPING: schemas.name_mapping(schema)}
    if any(isinstance(field.field_type, BooleanType) for field in schema.fields):
        properties |= _PROPERTIES_FOR_BOOLEANS
    if not properties.items() <= metadata.properties.items():
        updates.append(update.SetPropertiesUpdate(updates=properties))
    return updates


def _snapshot_updates(snapshot: Snapshot) -> list[TableUpdate]:
    main = {"ref-name": "main", "type": SnapshotRefType.BRANCH, "snapshot-id": snapshot.snapshot_id}
    return [
        update.AddSnapshotUpdate(snapshot=snapshot),
        update.SetSnapshotRefUpdate.model_validate(main),
    ]
