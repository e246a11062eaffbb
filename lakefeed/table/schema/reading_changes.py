"""Changes of `source` or `ddl` after which the same JSON stands for another value, and which rows they reach.

A message without a schema does not show a decimal's scale or a timestamp's unit. Nor does anything show where in the
stream the database changed them: the definition may have been seen before that place, or long after it. So such a
change stops the table until it is loaded anew, or `types` confirms that the merged rows are just those from before.
"""

from dataclasses import dataclass
from itertools import pairwise

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.lake.definitions import LoggedDefinition
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import Column, common_type
from lakefeed.remedies import LoadShards
from lakefeed.table.schema.column_numbers import Identity
from lakefeed.table.schema.definition_readers import column_of_setting
from lakefeed.table.schema.orders import just_above
from lakefeed.table.schema.readings import read_as

_TIME_TYPES = {"datetime": "timestamp", "instant": "timestamptz", "time": "time"}


@dataclass
class ReadingChange:
    """Of one column, in one shard."""

    old: Column
    new: Column
    old_through: bytes  # the rows up to here were merged under the old reading
    new_from: bytes | None  # the rows from here on have the new one; None while that is not known
    can_confirm: bool  # whether a setting of `types` could settle it

    def error(self, table: str) -> TableStopped:
        name, old, new = self.new.name, _spelled(self.old), _spelled(self.new)
        if old == new:
            old, new = f"{old} sent as {self.old.wire}", f"{new} sent as {self.new.wire}"
        fix = f"Load the table anew with `lakefeed snapshot {table}`."
        if self.can_confirm:
            if self.old_through:
                condition = "the merged rows are exactly those from before the change"
            else:
                condition = "no row in the lake is from before the change"
            fix += f" Or, if {condition}, set `types: {{{name}: '{_spelled(self.new)}'}}`."
        return TableStopped(
            f"Column {name!r} of {table} was declared as {old} and now as {new}, and its messages do not say which "
            "scale or unit each value has.",
            fix,
            remedy=LoadShards(),
        )


class ReadingChanges:
    """Those of one shard."""

    def __init__(self, table: Table, raw: RawTable, shard: str, log: list[LoggedDefinition]) -> None:
        self._table, self._raw, self._shard = table, raw, shard
        self._changes = [  # oldest first
            self._change(entry, old, new)
            for before, entry in pairwise(log)
            if shard in entry.seen.orders
            for old, new in _changed(table, before, entry)
        ]

    def cuts(self) -> set[bytes]:
        """The orders at which a reading begins, or the doubt about one."""
        known = [change for change in self._changes if change.new_from]
        ends = {just_above(change.old_through) for change in known if change.old_through}
        return ends | {change.new_from for change in known if change.new_from}

    def at(self, order: bytes, identity: Identity | None, *names: str) -> Column | ReadingChange | None:
        """How a row's column is read: in an earlier way, in a way that a change leaves in doubt, or (None) as today."""
        own = [change for change in self._changes if _is_of(change, identity, names)]
        if open_changes := [change for change in own if change.new_from is None]:
            return open_changes[0]
        for change in own:
            if change.new_from and order < change.new_from:
                return change.old if order <= change.old_through else change
        return None

    def _change(self, entry: LoggedDefinition, old: Column, new: Column) -> ReadingChange:
        # After a reset the topics are read again, and the orders of before say nothing.
        was_reset = entry.seen.generation != self._raw.state.generation
        merged = b"" if was_reset else entry.merged.get(self._shard, b"")
        # If rows were merged under the old reading, the first definition was no mistake, and Kafka has both kinds.
        has_both_kinds_again = was_reset and new.name in entry.confirmed and bool(entry.merged)
        can_confirm = not has_both_kinds_again and (not merged or _keeps_values(old, new))
        new_from: bytes | None
        if can_confirm and (new.name in entry.confirmed or _types_confirm(self._table, new)):
            new_from = just_above(merged) if merged else b""
        else:
            new_from = self._first_load_after(entry, new)
        return ReadingChange(old=old, new=new, old_through=merged, new_from=new_from, can_confirm=can_confirm)

    def _first_load_after(self, entry: LoggedDefinition, new: Column) -> bytes | None:
        """The order of the first load, snapshot or truncate that is known to have come after the change."""
        shard = self._raw.state.shards[self._shard]
        starts = [(max(floor.order, floor.last_covered_order), floor.source_ms) for floor in shard.floors]
        if self._table.resnapshot != "partial":
            starts += [(snapshot.order, snapshot.source_ms) for snapshot in shard.snapshots]
        if entry.seen.generation != self._raw.state.generation:
            return min((order for order, source_ms in starts if source_ms > entry.seen.source_ms), default=None)
        later = [order for order, _ in starts if order >= entry.seen.orders[self._shard]]
        # A scan of the source has the types of its time, however late the change was noticed.
        scans = {floor.order for floor in shard.floors if floor.loaded and floor.taken_ms is None}
        for id, span in shard.schemas.items():
            if span.last in scans and span.last > entry.merged.get(self._shard, b""):
                scanned = (column for column in self._raw.schema(id).columns if column.name == new.name)
                later += [span.last for column in scanned if _spelled(column) == _spelled(new)]
        return min(later, default=None)


def with_confirmations(table: Table, raw: RawTable, log: list[LoggedDefinition]) -> list[LoggedDefinition]:
    """The log with the changes that `types` confirms noted in it, so that the setting can go after a merge."""
    entries = log[:1]
    for before, entry in pairwise(log):
        confirmed = set(entry.confirmed)
        if entry.seen.generation == raw.state.generation:
            confirmed.update(new.name for _, new in _changed(table, before, entry) if _types_confirm(table, new))
        entries.append(replace(entry, confirmed=tuple(sorted(confirmed))))
    return entries


def _changed(table: Table, before: LoggedDefinition, after: LoggedDefinition) -> list[tuple[Column, Column]]:
    """Each column that is read differently, as it was read and as it is."""
    # Settings that no merge has used were only a first try at copying the connector's.
    settings = before.settings if after.merged != before.merged else after.settings
    pairs = []
    for column in after.definition.columns:
        names = [column.name, *(old for old, new in table.renames.items() if new == column.name)]
        numbered = (old for old in before.definition.columns if column.number and old.number == column.number)
        if earlier := next(numbered, None) or before.column(*names):
            old = read_as(column.name, None, earlier, before.dialect, settings)
            new = read_as(column.name, None, column, after.dialect, after.settings)
            is_from_source = before.read_ms and after.read_ms
            if not _read_alike(old, new) or (is_from_source and not _holds_older_rows(table, old, new)):
                pairs.append((old, new))
    return pairs


def _is_of(change: ReadingChange, identity: Identity | None, names: tuple[str, ...]) -> bool:
    """Within one table of the catalog, the numbers say so. They may show that two columns merely had one name."""
    old, new = change.old.number, change.new.number
    if identity and old and new and identity.number[0] == old[0] == new[0]:
        return identity.number == new and (old == new or not identity.is_sure)
    return change.new.name in names


def _holds_older_rows(table: Table, old: Column, new: Column) -> bool:
    """Whether the rows from before a change in `source` can be read as its new type. A history keeps them all."""
    common = common_type(old.type, new.type)
    return new.name in table.types or (common == new.type if table.mode == "history" else common is not None)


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
    if not chosen:
        return False
    column = column_of_setting(new.name, chosen)
    return _spelled(new) in (chosen, column and _spelled(column))


def _spelled(column: Column) -> str:
    """The type as `types` takes it, with the digits of a time."""
    type, brackets = column.type.element, "[]" if column.type.item else ""
    if name := _TIME_TYPES.get(type.kind):
        return f"{name}({column.digits or 0}){brackets}"
    if type.kind == "numeric" and type.precision:  # as `source` gives a decimal that is named in `types`
        return f"decimal({type.precision},{type.scale}){brackets}"
    return str(column.type)
