"""Changes of `source` or `ddl` after which the same JSON stands for another value, and which rows they reach.

A message without a schema does not show a decimal's scale or a timestamp's unit. Nor does anything show where in the
stream the database changed them: the definition may have been seen before that place, or long after it. So such a
change stops the table until it is loaded anew, or `types` confirms that the merged rows are just those from before.
"""

from dataclasses import dataclass
from itertools import pairwise

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors.ddl.declared import declared_column
from lakefeed.debezium.readings import read_as
from lakefeed.errors import TableStopped
from lakefeed.lake.declaration_log import DeclarationLog, Declared
from lakefeed.lake.definitions import stored_definition
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Shard
from lakefeed.model.types import Column, common_type


@dataclass
class ReadingChange:
    """Of one column, in one shard."""

    old: Column
    new: Column
    old_through: bytes  # the rows up to here were merged under the old reading
    new_from: bytes | None  # the rows from here on have the new one; None while that is not known
    can_confirm: bool

    def error(self, table: str) -> TableStopped:
        name, old, new = self.new.name, _spelled(self.old), _spelled(self.new)
        if old == new:
            old, new = f"{old} sent as {self.old.wire}", f"{new} sent as {self.new.wire}"
        fix = f"Load the table anew with `lakefeed snapshot {table}`."
        if self.can_confirm:
            condition = "the merged rows are exactly those from before the change"
            condition = condition if self.old_through else "no row in the lake is from before the change"
            fix += f" Or, if {condition}, set `types: {{{name}: '{_spelled(self.new)}'}}`."
        return TableStopped(
            f"Column {name!r} of {table} was declared as {old} and now as {new}, and its messages do not say which "
            "scale or unit each value has.",
            fix,
        )


class ReadingChanges:
    """Those of one shard."""

    def __init__(self, table: Table, raw: RawTable, shard_name: str, entries: list[Declared]) -> None:
        self._changes: list[ReadingChange] = []  # oldest first
        shard = raw.state.shards[shard_name]
        for before, entry in pairwise(entries):
            if shard_name not in entry.seen.orders:
                continue
            # After a reset the topics are read again, and the orders of before say nothing.
            was_reset = entry.seen.generation != raw.state.generation
            merged = b"" if was_reset else entry.merged.get(shard_name, b"")
            for old, new in _changed(table, before, entry):
                is_real = new.name in entry.confirmed and bool(entry.merged)
                can_confirm = not (was_reset and is_real) and (not merged or _keeps_values(old, new))
                if can_confirm and (new.name in entry.confirmed or _types_confirm(table, new)):
                    new_from: bytes | None = merged and _just_above(merged)
                else:
                    new_from = self._reload(table, raw, shard, shard_name, entry, new)
                self._changes.append(ReadingChange(old, new, merged, new_from, can_confirm))

    def cuts(self) -> set[bytes]:
        """The orders at which a reading begins, or the doubt about one."""
        known = [change for change in self._changes if change.new_from]
        ends = {_just_above(change.old_through) for change in known if change.old_through}
        return ends | {change.new_from for change in known if change.new_from}

    def at(self, order: bytes, *names: str) -> Column | ReadingChange | None:
        """How a row's column is read: in an earlier way, in a way that a change leaves in doubt, or (None) as today."""
        own = [change for change in self._changes if change.new.name in names]
        if open_changes := [change for change in own if change.new_from is None]:
            return open_changes[0]
        for change in own:
            if change.new_from and order < change.new_from:
                return change.old if order <= change.old_through else change
        return None

    @staticmethod
    def _reload(table: Table, raw: RawTable, shard: Shard, name: str, entry: Declared, new: Column) -> bytes | None:
        """The order of the first load, snapshot or truncate that is known to have come after the change."""
        starts = [(floor.order, floor.covers, floor.source_ms) for floor in shard.floors]
        if table.resnapshot != "partial":
            starts += [(snapshot.order, b"", snapshot.source_ms) for snapshot in shard.snapshots]
        if entry.seen.generation != raw.state.generation:
            return min((max(at, covers) for at, covers, ms in starts if ms > entry.seen.source_ms), default=None)
        later = [max(at, covers) for at, covers, _ in starts if max(at, covers) >= entry.seen.orders[name]]
        # A scan of the source has the types of its time, however late the change was noticed.
        scans = {floor.order for floor in shard.floors if floor.loaded and floor.taken_ms is None}
        for id, span in shard.schemas.items():
            if span.last in scans and span.last > entry.merged.get(name, b""):
                scanned = (column for column in raw.schema(id).columns if column.name == new.name)
                later += [span.last for column in scanned if _spelled(column) == _spelled(new)]
        return min(later, default=None)


def record_merge(table: Table, raw: RawTable) -> None:
    """Keeps the definition that a merge is about to publish under, and the changes that `types` has confirmed."""
    if table.is_wide_column or not (defined := stored_definition(table, raw)):
        return
    log = DeclarationLog(table, raw)
    entries = log.ending_with(defined)
    for at, (before, entry) in enumerate(pairwise(list(entries)), 1):
        if entry.seen.generation == raw.state.generation:
            named = (new.name for _, new in _changed(table, before, entry) if _types_confirm(table, new))
            entries[at] = replace(entry, confirmed=tuple(sorted({*entry.confirmed, *named})))
    log.save(entries)


def _changed(table: Table, before: Declared, after: Declared) -> list[tuple[Column, Column]]:
    """Each column that is read differently, as it was read and as it is."""
    # Settings that no merge has used were only a first try at copying the connector's.
    settings = before.settings if after.merged != before.merged else after.settings
    pairs = []
    for column in after.definition.columns:
        if earlier := before.column(column.name, *(old for old, new in table.renames.items() if new == column.name)):
            old = read_as(column.name, None, earlier, before.dialect, settings)
            new = read_as(column.name, None, column, after.dialect, after.settings)
            pairs += [(old, new)] * (not _read_alike(old, new))
    return pairs


def _read_alike(old: Column, new: Column) -> bool:
    kinds = old.type.element.kind, new.type.element.kind
    if kinds[0].startswith("int") and new.wire == "unscaled":
        return True  # an integer is a JSON number, and a decimal is text
    if kinds == ("float", "double") or (new.digits or 0) < (old.digits or 0):
        return False  # the database gave the older rows other digits
    return (old.wire, old.wire_scale) == (new.wire, new.wire_scale)


def _keeps_values(old: Column, new: Column) -> bool:
    return common_type(old.type, new.type) is not None and (new.digits or 0) >= (old.digits or 0)


def _types_confirm(table: Table, new: Column) -> bool:
    chosen = table.types.get(new.name) or table.types.get(table.renames.get(new.name) or "")
    if not chosen or chosen == _spelled(new):
        return bool(chosen)
    try:
        return _spelled(declared_column(new.name, "postgres", chosen)) == _spelled(new)
    except TableStopped:
        return False


def _spelled(column: Column) -> str:
    """The type as `types` takes it, with the digits of a time."""
    type, brackets = column.type.element, "[]" * bool(column.type.item)
    if name := {"datetime": "timestamp", "instant": "timestamptz", "time": "time"}.get(type.kind):
        return f"{name}({column.digits or 0}){brackets}"
    if type.kind == "numeric" and type.precision:  # as `source` gives a decimal that is named in `types`
        return f"decimal({type.precision},{type.scale}){brackets}"
    return str(column.type)


def _just_above(order: bytes) -> bytes:
    return (int.from_bytes(order) + 1).to_bytes(len(order))
