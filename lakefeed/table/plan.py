"""What makes up a table's current state: which files, read how, into which columns."""

from dataclasses import dataclass, field, replace

from lakefeed.config import Table
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.errors import TableStopped
from lakefeed.lake.merged import Manifest, MergeCursor, MergedTable, StoredColumn, Version
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.raw_state import Floor, Shard
from lakefeed.table.schema.declarations import Declarations, Statement
from lakefeed.table.schema.evolution import Evolution, Field
from lakefeed.table.schema.layouts import Layout, Namer, layouts_of
from lakefeed.table.schema.mask_edits import require_never_dropped
from lakefeed.table.statement_effects import RowsUnknown, emptying, unknown_rows
from lakefeed.table.unchanged_values import NullRules


@dataclass
class MergedBase:
    """The merged version that the changes go on top of."""

    version: Version
    manifest: Manifest
    columns: dict[str, StoredColumn]  # by the name that each has now
    paths: list[str]


@dataclass
class Plan:
    table: str
    fields: list[Field]
    key: list[int]  # indexes into `fields`
    layouts: list[Layout]
    shards: list[str]
    floors: dict[str, Floor]
    base: MergedBase | None
    cursor: MergeCursor  # what the result will hold
    merged: MergeCursor | None  # what the base holds
    pending: list[RawFile]  # the files with rows that the base does not hold
    remembered: list[RawFile]  # merged files that may hold a change newer than a pending one
    earliest: bytes  # no pending row has a lower order
    placeholder: Placeholder | None  # set if rows may be partial images
    renames: list[str] = field(default_factory=list)
    resnapshots: dict[str, bytes] = field(default_factory=dict)
    through: dict[str, bytes] = field(default_factory=dict)
    previous: Manifest | None = None  # the published version's, even if none of its rows is left
    declared_ms: int = 0  # the source time of the last schema change or truncate that it applies
    wide_column: bool = False  # made by merge.cells, which alone can carry it out
    unknown_rows: RowsUnknown | None = None  # the stop that a forgiving plan passed over
    null_rules: NullRules | None = None  # set if rows may be partial images

    def keys_only(self) -> "Plan":
        return replace(self, fields=[self.fields[at] for at in self.key], key=list(range(len(self.key))))

    @property
    def files(self) -> list[RawFile]:
        return self.pending + self.remembered

    @property
    def columns(self) -> list[StoredColumn]:
        return [
            StoredColumn(item.name, item.type, item.source_name, item.reborn, item.backfill) for item in self.fields
        ]

    @property
    def new_floors(self) -> dict[str, bytes]:
        """By shard, the least order of the base's rows that stay.

        A statement is placed anew in each plan, so its order may have moved down as well as up. An export that was
        loaded ahead of ingest lies below events that it covers, which an earlier day's merge may have taken in.
        """
        applied = self.base.manifest.floors if self.base else {}
        new = {shard: floor for shard, floor in self.floors.items() if floor.order != applied.get(shard)}
        return {shard: max(floor.order, floor.covers + b"\0") for shard, floor in new.items()}

    @property
    def rewrites_base(self) -> bool:
        if self.base is None or self.base.manifest.has_int96:
            return True
        return bool(self.new_floors) or self.columns != self.base.manifest.columns

    def column_changes(self) -> list[str]:
        if self.previous is None:
            return [f"add {item.name} {item.type}" for item in self.fields]
        stored = self.base.columns if self.base else {column.name: column for column in self.previous.columns}
        now = {item.name: item for item in self.fields}
        changes = [f"drop {column.name}" for name, column in stored.items() if name not in now]
        for name, item in now.items():
            if name not in stored:
                changes.append(f"add {name} {item.type}")
                continue
            changes += [f"rename {stored[name].name} to {name}"] * (stored[name].name != name)
            changes += [f"change {name} from {stored[name].type} to {item.type}"] * (stored[name].type != item.type)
        return changes


def make_plan(
    table: Table,
    raw: RawTable,
    merged: MergedTable,
    cutoff_ms: int | None = None,
    resnapshots: dict[str, Floor] | None = None,
    forgiving: bool = False,
) -> Plan | None:
    """None if the table has neither events nor a snapshot. Open `merged` before `raw`, which must be no older.

    A `forgiving` plan goes on where a statement has left the rows unknown, so that they can be compared and mended.
    """
    merged = merged.whole()
    if table.is_wide_column:
        from lakefeed.cassandra.table.plan import plan_cells

        if not (merged.state and merged.state.generation == raw.state.generation):
            for shard in raw.state.shards.values():
                _require_unexpired(table, shard, shard.floors)
        return plan_cells(table, raw, merged, cutoff_ms)
    state = raw.state
    if len(state.shards) > 1 and any(shard.guessed for shard in state.active_shards.values()):
        raise TableStopped(
            f"{table.name} has several shards, and a snapshot that names none.",
            f"Load each with `lakefeed snapshot {table.name} --shard NAME`; they are {', '.join(state.shards)}.",
        )
    previous = merged.manifest(merged.state.current) if merged.state else None
    version = merged.state.current if merged.state and merged.state.generation == state.generation else None
    manifest = previous if version else None
    accepted = manifest.resnapshots if manifest else {}
    accepted = accepted | {shard: floor.order for shard, floor in (resnapshots or {}).items()}

    declarations = Declarations(table, raw, cutoff_ms)
    statements = {name: declarations.statements(name) for name in state.shards}
    namer = Namer(table, statements)
    floors: dict[str, Floor] = {}
    layouts: list[Layout] = []
    unknown: RowsUnknown | None = None
    for name, shard in state.shards.items():
        own = floors_of(shard, statements[name], cutoff_ms) + ([Floor(accepted[name], 0)] if name in accepted else [])
        if version is None:
            _require_unexpired(table, shard, own)
        if own:
            floors[name] = max(own, key=lambda floor: max(floor.order, floor.covers))
        # The columns of a shard that was retired with its rows count only while the table has no other.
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

    base = None
    if version and manifest and not _all_gone(manifest, floors):
        names = namer.name([column.source_name for column in manifest.columns], namer.unapplied(manifest.renames))
        stored = {names[column.source_name][1]: column for column in manifest.columns}
        base = MergedBase(
            version, manifest, stored, [merged.path(version.folder, file.name) for file in manifest.files]
        )
        for item in fields:
            if item.name in stored and stored[item.name].reborn == item.reborn:
                item.type = evolution.stored_type(item, stored[item.name].type)
            elif item.name not in stored and not item.reborn:
                require_never_dropped(table, state, item.name, layouts, manifest, version.cursor)

    held = version.cursor if version else None
    if manifest and any(shard not in floors or floors[shard].order < at for shard, at in manifest.floors.items()):
        held = MergeCursor(0)  # A floor has moved down, so the rows that it removed in error are applied again.
    files = [file for file in raw.files() if cutoff_ms is None or file.first_ms < cutoff_ms]
    pending = [file for file in files if not (held and held.holds(file))]
    earliest = min((raw.order_range(file)[0] for file in pending), default=b"") if held else b""
    remembered = [f for f in files if pending and held and held.holds(f) and raw.order_range(f)[1] > earliest]
    through = {
        name: max(span.last for span in shard.schemas.values()) for name, shard in state.shards.items() if shard.schemas
    }
    return Plan(
        table.name,
        fields,
        key,
        layouts,
        list(state.shards),
        floors,
        base,
        MergeCursor(state.stamp, cutoff_ms),
        held,
        pending,
        remembered,
        earliest,
        Placeholder(table.debezium) if state.partial else None,
        namer.step_ids(),
        accepted,
        through,
        previous,
        max((item.source_ms for own in statements.values() for item in own), default=0),
        unknown_rows=unknown,
        null_rules=NullRules(table, raw, declarations) if state.partial else None,
    )


def _require_unexpired(table: Table, shard: Shard, floors: list[Floor]) -> None:
    """With no merged table to build on, raw must hold all the rows."""
    if shard.expired and all(floor.order <= shard.expired for floor in floors):
        raise TableStopped(
            f"The merged table of {table.name} is gone, and it alone held the rows that have expired from raw.",
            f"Restore merged/{table.name}, or load the rows again with `lakefeed snapshot {table.name}`.",
        )


def floors_of(shard: Shard, statements: list[Statement], cutoff_ms: int | None) -> list[Floor]:
    own = [floor for floor in shard.floors if cutoff_ms is None or floor.source_ms < cutoff_ms]
    return own + emptying(shard, statements, cutoff_ms)


def _all_gone(manifest: Manifest, floors: dict[str, Floor]) -> bool:
    return all(shard in floors and floors[shard].order > last for shard, last in manifest.through.items())
