"""Makes the plan of a relational table from the state of raw and merged. It reads no rows."""

from lakefeed.config import Table
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.errors import TableStopped
from lakefeed.lake.answers import with_answers
from lakefeed.lake.applied_mask import require_not_being_masked
from lakefeed.lake.merged import Manifest, MergeCursor, MergedTable, StoredColumn, Version
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor, RawState
from lakefeed.table.plan import (
    MergedBase,
    Plan,
    files_to_read,
    floors_of,
    require_unexpired,
    version_to_build_on,
    without_old_files,
)
from lakefeed.table.schema.chosen_types import with_present_names
from lakefeed.table.schema.column_numbers import ColumnNumbers
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.evolution import Evolution
from lakefeed.table.schema.layouts import Layout, layouts_of
from lakefeed.table.schema.mask_edits import require_never_dropped
from lakefeed.table.schema.renames import Namer
from lakefeed.table.statement_effects import RowsUnknown, unknown_rows
from lakefeed.table.unchanged_values import NullRules
from lakefeed.table.unsent_changes import mark_old_labels, open_changes, passed_relabellings, rewritten_rows


def make_plan(
    table: Table,
    raw: RawTable,
    merged: MergedTable,
    cutoff_ms: int | None = None,
    resnapshots: dict[str, Floor] | None = None,
    forgiving: bool = False,
) -> Plan | None:
    """See `TableModel.plan`. A `forgiving` plan goes on where a statement has left the rows unknown."""
    merged, state = merged.whole(), raw.state
    require_not_being_masked(raw)
    _require_named_shards(table, state)
    previous = merged.manifest(merged.state.current) if merged.state else None
    version = version_to_build_on(merged, state)
    manifest = previous if version else None
    accepted = manifest.resnapshots if manifest else {}
    accepted = accepted | {shard: floor.order for shard, floor in (resnapshots or {}).items()}

    declarations = Declarations(table, raw, cutoff_ms, manifest)
    declarations.wait_for_source_copy()
    table = with_present_names(with_answers(raw.store, table), declarations.numbers)
    statements = {name: declarations.statements(name) for name in state.shards}
    namer = Namer(table, statements)
    floors: dict[str, Floor] = {}
    layouts: list[Layout] = []
    unknown: RowsUnknown | None = None
    for name, shard in state.shards.items():
        own = floors_of(shard, statements[name], cutoff_ms) + ([Floor(accepted[name], 0)] if name in accepted else [])
        if version is None:
            require_unexpired(table, shard, own)
        if own:
            floors[name] = max(own, key=lambda floor: max(floor.order, floor.last_covered_order))
        # The columns of a shard that was retired with its rows count only while the table has no other shard.
        if not (shard.is_removed(cutoff_ms) and state.active_shards):
            layouts += layouts_of(table, raw, name, declarations, namer, floors.get(name), cutoff_ms)
        if name in state.active_shards:
            unknown = unknown or unknown_rows(table.name, shard, statements[name], floors.get(name), cutoff_ms)
    if unknown and not forgiving:
        raise unknown
    if all(layout.key_only for layout in layouts):
        return None
    evolution = Evolution(table, layouts, declarations, namer)
    fields = evolution.fields()
    key = [[item.name for item in fields].index(name) for name in evolution.key()]
    # After the columns, whose stops need a load that ends these too.
    unsent = open_changes(table, raw, declarations, floors, cutoff_ms)
    unknown = unknown or rewritten_rows(table, unsent, even_harmless=False)
    if unknown and not forgiving:
        raise unknown
    mark_old_labels(fields, unsent, declarations, manifest)

    base = None
    if version and manifest and not _all_rows_removed(manifest, floors):
        base = _merged_base(merged, version, manifest, namer, declarations.numbers)
        for item in fields:
            stored = base.columns.get(item.name)
            if stored and stored.readded_at == item.readded_at:
                item.type = evolution.stored_type(item, stored.type)
            elif not (
                stored or item.readded_at or any(own.source_name == item.source_name for own in manifest.columns)
            ):
                require_never_dropped(table, state, item.name, layouts, manifest, version.cursor)

    held = version.cursor if version else None
    if manifest and _floor_moved_down(manifest, floors):
        held = MergeCursor(0)  # so that the rows which the floor removed in error are applied again
    files = files_to_read(raw, held, cutoff_ms)
    plan = Plan(
        table=table.name,
        fields=fields,
        key=key,
        shards=list(state.shards),
        floors=floors,
        base=base,
        previous=previous,
        cursor=MergeCursor(state.stamp, cutoff_ms),
        merged=held,
        pending=files.pending,
        remembered=files.remembered,
        earliest=files.earliest,
        declarations=declarations,
        layouts=layouts,
        renames=namer.step_ids() + passed_relabellings(unsent, raw, cutoff_ms),
        resnapshots=accepted,
        through=_last_orders(state),
        declared_ms=max((item.source_ms for own in statements.values() for item in own), default=0),
        placeholder=Placeholder(table.debezium) if state.partial else None,
        missing_row_fix=max((declarations.connector(name).missing_row_fix for name in state.shards), default=""),
        null_rules=NullRules(table, raw, declarations) if state.partial else None,
        unknown_rows=unknown,
    )
    return without_old_files(plan, raw) if table.mode == "history" else plan


def _require_named_shards(table: Table, state: RawState) -> None:
    if len(state.shards) > 1 and any(shard.guessed for shard in state.active_shards.values()):
        raise TableStopped(
            f"{table.name} has several shards, and a snapshot that names none.",
            f"Load each with `lakefeed snapshot {table.name} --shard NAME`; they are {', '.join(state.shards)}.",
        )


def _merged_base(
    merged: MergedTable, version: Version, manifest: Manifest, namer: Namer, numbers: ColumnNumbers
) -> MergedBase:
    columns = columns_by_present_name(manifest, namer, numbers)
    return MergedBase(version, manifest, columns, merged.paths_of(manifest.files))


def columns_by_present_name(manifest: Manifest, namer: Namer, numbers: ColumnNumbers) -> dict[str, StoredColumn]:
    """Follows the renames since the version was written."""
    present = numbers.present_names([column.source_name for column in manifest.columns], numbers.of_merged(manifest))
    names = namer.name(list(present.values()), namer.unapplied(manifest.renames))
    return {names[present[column.source_name]].published: column for column in manifest.columns}


def _all_rows_removed(manifest: Manifest, floors: dict[str, Floor]) -> bool:
    """True if every shard has been truncated or loaded anew since the version's last change."""
    return all(shard in floors and floors[shard].order > last for shard, last in manifest.through.items())


def _floor_moved_down(manifest: Manifest, floors: dict[str, Floor]) -> bool:
    return any(shard not in floors or floors[shard].order < order for shard, order in manifest.floors.items())


def _last_orders(state: RawState) -> dict[str, bytes]:
    return {
        name: max(span.last for span in shard.schemas.values()) for name, shard in state.shards.items() if shard.schemas
    }
