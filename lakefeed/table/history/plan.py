"""The plan of a table's whole history: a merge's plan, plus the rows that truncates and loads have removed."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.debezium.schemas import UNKNOWN
from lakefeed.errors import TableStopped
from lakefeed.lake.answers import with_answers
from lakefeed.lake.merged import StoredColumn
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor
from lakefeed.model.types import Column, Type, common_type, holds_documents
from lakefeed.table.plan import Plan, files_to_read, floors_of
from lakefeed.table.schema.chosen_types import with_present_names
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.evolution import Evolution
from lakefeed.table.schema.fields import Field
from lakefeed.table.schema.layouts import Layout, layouts_of
from lakefeed.table.schema.readings import BINARY_AS_TEXT, UNDECLARED
from lakefeed.table.schema.renames import Namer
from lakefeed.table.statement_effects import RowsUnknown, unknown_rows
from lakefeed.table.unsent_changes import open_changes, rewritten_rows
from lakefeed.transforms.mask import Mask

_ASK_FOR_ANOTHER_TIME = "Ask for a time before that, or after the load that mended the rows."
_ADDED = {
    "_valid_from": Type("instant"),
    "_valid_to": Type("instant"),
    "_op": Type("text"),
    "_unknown": Type("text"),
}
ADDED_COLUMNS = [StoredColumn(name, type, name) for name, type in _ADDED.items()]


@dataclass
class HistoryPlan:
    plan: Plan  # has no floors and no base, and all of raw is pending
    floors: dict[str, list[Floor]]
    shards_with_own_positions: list[str]  # where each change has a log position of its own
    unreadable: dict[int, list[Layout]] = field(default_factory=dict)  # by field, the old layouts that lack it
    since_ms: int = 0  # older rows had another key, and are left out


def plan_history(table: Table, raw: RawTable, plan: Plan, resnapshots: dict[str, list[Floor]]) -> HistoryPlan:
    _require_possible(table, raw, plan)
    cutoff_ms = plan.cursor.cutoff_ms
    declarations = plan.declarations  # the same as for the current rows, even if ingest has copied a newer one since
    assert declarations
    table = with_present_names(with_answers(raw.store, table), declarations.numbers)
    statements = {name: declarations.statements(name) for name in raw.state.shards}
    namer = Namer(table, statements)
    floors = {
        name: floors_of(shard, statements[name], cutoff_ms) + resnapshots.get(name, [])
        for name, shard in raw.state.shards.items()
    }
    files = files_to_read(raw, merged=None, cutoff_ms=cutoff_ms).pending
    whole = replace(plan, floors={}, base=None, merged=None, pending=files, remembered=[], layouts=list(plan.layouts))
    shards = raw.state.shards.items()
    own_positions = [name for name, shard in shards if connector_for(shard.dialect).has_position_per_change]
    history = HistoryPlan(whole, floors, own_positions)

    def layouts(above: dict[str, Floor]) -> list[Layout]:
        """Makes new objects on each call, because `Evolution` changes those that it is given."""
        return [
            layout
            for name in raw.state.shards
            for layout in layouts_of(table, raw, name, declarations, namer, above.get(name), cutoff_ms)
        ]

    def old_layouts() -> list[Layout]:
        present = {(layout.shard, layout.schema_id, layout.low) for layout in plan.layouts}
        return [old for old in layouts({}) if old.schema_id and (old.shard, old.schema_id, old.low) not in present]

    if not (old := old_layouts()):
        return history
    with suppress(TableStopped):
        every = layouts(plan.floors) + old
        evolution = Evolution(table, every, declarations, namer)
        fields, key = evolution.fields(), evolution.key()
        if [item.name for item in fields] == [item.name for item in plan.fields] and len(key) == len(plan.key):
            whole.fields, whole.layouts = fields, every
            return history
    # The old and new layouts conflict, so the table was loaded anew to get past a change of its schema or mask.
    # From the older rows, the history takes the columns that still fit.
    for layout in old_layouts():
        _add_readable_columns(table, history, layout, plan.floors[layout.shard])
    return history


def require_known_rows(table: Table, raw: RawTable, resnapshots: dict[str, list[Floor]], cutoff_ms: int) -> None:
    """Raises if the cutoff lies between a statement that changed rows without events and the load that mended them."""
    declarations = Declarations(table, raw, cutoff_ms)
    last_floors: dict[str, Floor] = {}
    for name, shard in raw.state.active_shards.items():
        statements = declarations.statements(name)
        floors = floors_of(shard, statements, cutoff_ms)
        floors += [floor for floor in resnapshots.get(name, []) if floor.source_ms < cutoff_ms]
        last = max(floors, key=lambda floor: floor.order, default=None)
        if unknown := unknown_rows(table.name, shard, statements, last, cutoff_ms):
            raise RowsUnknown(unknown.cause, _ASK_FOR_ANOTHER_TIME)
        last_floors |= {name: last} if last else {}
    unsent = open_changes(table, raw, declarations, last_floors, cutoff_ms)
    if unknown := rewritten_rows(table, unsent, even_harmless=False):
        raise RowsUnknown(unknown.cause, _ASK_FOR_ANOTHER_TIME)


def _add_readable_columns(table: Table, history: HistoryPlan, layout: Layout, floor: Floor) -> None:
    plan = history.plan
    fitting = {item.name: column for item in plan.fields if (column := _readable_column(table, layout, item))}
    key = {plan.fields[at].name for at in plan.key}
    if not key <= fitting.keys() or (not table.primary_key and key != set(layout.key)):
        history.since_ms = max(history.since_ms, floor.source_ms)
        return
    plan.layouts.append(replace(layout, columns=fitting))
    for at, item in enumerate(plan.fields):
        if item.name not in fitting and not layout.key_only:
            history.unreadable.setdefault(at, []).append(layout)


def _readable_column(table: Table, layout: Layout, target: Field) -> Column | None:
    """How to read a field from an old layout's rows, if it can be read from them."""
    column = layout.columns.get(target.name)
    if column is None or target.name in layout.absent or column.declared in (UNDECLARED, BINARY_AS_TEXT):
        return None
    if target.name in layout.doubts:
        return None
    hidden = layout.hidden.get(column.name)
    if hidden != Mask(table).how(target.source_name):
        return None  # a value from before the mask must not be published in the clear
    if holds_documents([column]) and Mask(table).edited_paths(layout.hidden):
        return None
    if hidden:
        return Column(column.name, target.type)
    chosen = target.name in table.types or target.source_name in table.types
    widens = not column.declared.startswith(UNKNOWN) and common_type(column.type, target.type) == target.type
    return column if chosen or widens else None


def _require_possible(table: Table, raw: RawTable, plan: Plan) -> None:
    if taken := [item.name for item in plan.fields if item.name.lower() in _ADDED]:
        raise TableStopped(
            f"Column {taken[0]!r} of {table.name} has a name that its history table needs.",
            f"Publish it under another with `renames: {{{taken[0]}: NEW_NAME}}`.",
        )
    for name, shard in raw.state.shards.items():
        if shard.expired and not (name in plan.floors and plan.floors[name].order > shard.expired):
            raise TableStopped(
                f"Changes of {table.name} expired from raw before it had `mode: history`, so its history lacks rows.",
                f"Begin the history with `lakefeed snapshot {table.name}`.",
            )
