"""Writes one version of a merged table into a new folder. Nothing is visible until the job publishes it."""

from contextlib import suppress
from typing import NamedTuple

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.errors import TableStopped
from lakefeed.lake import paths
from lakefeed.lake.merged import Manifest, MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.table.engines.base import WrittenVersion
from lakefeed.table.plan import Plan
from lakefeed.table.transformed import write_transformed
from lakefeed.table_models import model_of


class BuiltVersion(NamedTuple):
    folder: str
    manifest: Manifest
    # The counts are of whole rows, before any `transform`.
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
        if table.transform:
            # If this process is killed, the marker leads compaction to the untransformed files, so they are deleted.
            merged.store.write_document(merged.path(paths.transformed_marker(folder)), True)
        written = model_of(table).write_version(config, plan, raw, untransformed, folder, engine)
        manifest = _manifest(plan, written)
        untransformed.write_manifest(folder, manifest)
        deleted = (plan.previous.rows if plan.previous else 0) + written.inserted - manifest.rows
        if table.transform:
            manifest = write_transformed(config, table.transform, merged, folder, manifest)
    except BaseException:
        merged.delete(folder)
        _require_base_files(plan, merged)
        raise
    return BuiltVersion(folder, manifest, written.inserted, written.updated, deleted)


def _require_base_files(plan: Plan, merged: MergedTable) -> None:
    """Names a file that was deleted by hand, which an engine would report just like an outage of the storage."""
    with suppress(OSError):
        if plan.base and plan.base.paths and MergedTable(merged.store, plan.table).state == merged.state:
            stored = {entry.path for entry in merged.store.list(paths.parent_of(plan.base.paths[0]))}
            if lost := [path for path in plan.base.paths if path not in stored]:
                raise TableStopped(
                    f"{merged.store.url(lost[0])} is gone.",
                    f"Restore it, and never VACUUM a merged table; or run `lakefeed reset {plan.table}`.",
                )


def _manifest(plan: Plan, written: WrittenVersion) -> Manifest:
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
        source_ms=max(newest, plan.previous.source_ms if plan.previous and plan.merged else 0),
        floors={shard: floor.order for shard, floor in plan.floors.items()},
        through=plan.through,
        renames=plan.renames,
        resnapshots=plan.resnapshots,
    )
