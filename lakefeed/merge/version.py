"""Writes one version of a merged table into a new folder. Nothing is visible until the job publishes it."""

from contextlib import suppress
from typing import NamedTuple

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.errors import TableStopped
from lakefeed.lake.delta.actions import AddChanges
from lakefeed.lake.delta.feed import DELETE, INSERT, UPDATE_POSTIMAGE
from lakefeed.lake.merged import Manifest, MergedTable, Version
from lakefeed.lake.raw import RawTable
from lakefeed.table.engines.base import WrittenVersion
from lakefeed.table.feed.merged import write_feed
from lakefeed.table.feed.query import derived_columns
from lakefeed.table.plan import Plan
from lakefeed.table.transformed import fingerprint, write_transformed
from lakefeed.table_models import model_of


class BuiltVersion(NamedTuple):
    folder: str
    manifest: Manifest
    change_files: list[AddChanges]
    inserted: int
    updated: int
    deleted: int


def build_version(
    config: Config, table: Table, plan: Plan, raw: RawTable, merged: MergedTable, engine: str
) -> BuiltVersion:
    """A failure leaves no folder behind."""
    folder = merged.new_folder()
    untransformed = merged.untransformed() if table.transform else merged
    try:
        written = model_of(table).write_version(config, plan, raw, untransformed, folder, engine)
        manifest = _manifest(table, plan, written)
        untransformed.write_manifest(folder, manifest)
        deleted = (plan.previous.rows if plan.previous else 0) + written.inserted - manifest.rows
        _require_files(merged, untransformed, manifest)  # nothing has opened those that stay
        if table.transform:
            manifest = write_transformed(config, table.transform, merged, folder, manifest)
            _require_files(merged, merged, manifest)
        version = Version(folder, plan.cursor, clock.now_ms(), transform=fingerprint(table))
        feed = write_feed(config, merged, raw, version, engine, plan, written.touched)
    except BaseException:
        merged.delete(folder)
        _require_files(merged, merged.whole(), plan.base.manifest if plan.base else None)
        raise
    if feed is None:  # The engine's counts are of the changes that it applied, before any `transform`.
        return BuiltVersion(folder, manifest, [], written.inserted, written.updated, deleted)
    return BuiltVersion(
        folder, manifest, feed.files, *(feed.counts[kind] for kind in (INSERT, UPDATE_POSTIMAGE, DELETE))
    )


def _require_files(merged: MergedTable, side: MergedTable, manifest: Manifest | None) -> None:
    """Names a file that was deleted by hand, which an engine would report just like an outage of the storage.

    If the table has moved on, a sweep took the file, and this merge cannot be published anyway.
    """
    if manifest is None or merged.state is None:
        return
    with suppress(OSError):
        stored = {entry.path for entry in merged.store.list(side.folder)}
        lost = [path for path in map(side.path, manifest.paths) if path not in stored]
        if lost and MergedTable(merged.store, merged.name).state == merged.state:
            raise TableStopped(
                f"{merged.store.url(lost[0])} is gone.",
                f"Restore it, and never VACUUM a merged table; or run `lakefeed reset {merged.name}`.",
            )


def _manifest(table: Table, plan: Plan, written: WrittenVersion) -> Manifest:
    # A database session can give its changes any time. One in the future would make every day up to then count as
    # already merged, so the version's time is never later than now.
    newest = min(max([plan.declared_ms, *(file.last_ms for file in plan.pending)]), clock.now_ms())
    if plan.cursor.cutoff_ms is not None:
        newest = min(newest, plan.cursor.cutoff_ms - 1)
    return Manifest(
        columns=plan.columns,
        key=plan.key_names,
        files=written.files,
        clustered=written.clustered,
        working_files=written.working_files,
        source_ms=max(newest, plan.previous.source_ms if plan.previous and plan.merged else 0),
        floors={shard: floor.order for shard, floor in plan.floors.items()},
        through=plan.through,
        earlier_orders=plan.earlier_orders,
        renames=plan.renames,
        resnapshots=plan.resnapshots,
        derived=derived_columns(table, plan.columns),
    )
