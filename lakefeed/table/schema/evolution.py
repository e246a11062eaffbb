"""The columns that a table publishes after all its schema changes, or the reason why that is not known."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import cast, get_args

from lakefeed.config import Table
from lakefeed.connectors.ddl.declared import declared_column
from lakefeed.debezium.readings import BINARY_AS_TEXT, UNDECLARED
from lakefeed.debezium.schemas import UNKNOWN
from lakefeed.errors import TableStopped, UsageError
from lakefeed.lake.declaration_log import just_below
from lakefeed.lake.merged import OWN_COLUMNS
from lakefeed.model.types import Column, Kind, Type, common_type
from lakefeed.table.schema.absent_columns import require_none_absent
from lakefeed.table.schema.added_columns import AddedColumn, UnknownValue
from lakefeed.table.schema.declarations import DISPLACED, Declarations
from lakefeed.table.schema.layouts import Layout, Namer, declared_as_published, dropped_as_published
from lakefeed.table.schema.replaced_columns import moved_columns

Life = list[tuple[bytes, Layout | None]]  # a column's history in one shard: None where the table lacked it


@dataclass
class UnknownType:
    """Rows whose value of a column is not known. The table stops if one of them is current."""

    through: dict[str, bytes]  # by shard, the order of the last of them
    error: TableStopped
    even_merged: bool = False  # the value that a merge gave them is in doubt too


@dataclass
class Field:
    """A published column."""

    name: str
    source_name: str
    type: Type
    nullable: bool
    default: Column | None = None  # holds the value of rows from before it was added
    reborn: dict[str, bytes] = field(default_factory=dict)
    unknown: UnknownType | None = None  # in place of `default`
    # By shard, the last row that takes `backfill`. It rises while a shard lacks the column, which is no reason for
    # `replicate` to compare every row again, so it is not in the repr.
    backfilled: dict[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def backfill(self) -> str:
        """The setting's value as JSON, or "" without one. It is read from `default`, which a mask has hashed."""
        return ((self.default and self.default.default) or "null") if self.backfilled else ""


class Evolution:
    def __init__(self, table: Table, layouts: list[Layout], declarations: Declarations, namer: Namer) -> None:
        self._table, self._declarations, self._namer = table, declarations, namer
        self._resnapshot = f"or load the table anew with `lakefeed snapshot {table.name}`"
        self._all = layouts
        # A schema can come back, so each has two places in its shard's history: its first row and its last.
        self._history: dict[str, list[tuple[bytes, Layout]]] = {}
        for layout in layouts:
            if not (layout.key_only or layout.unlikely):
                self._history.setdefault(layout.shard, []).extend([(layout.first, layout), (layout.last, layout)])
        for history in self._history.values():
            history.sort(key=lambda entry: entry[0])
        self._drops = {
            shard: [
                (just_below(item.order), dropped_as_published(shard, item, namer))
                for item in declarations.statements(shard)
                if item.dropped
            ]
            for shard in self._history
        }

    def fields(self) -> list[Field]:
        latest = [history[-1][1] for history in self._history.values()]
        source_names = {
            name: layout.source_names[name]
            for layout in latest
            for name in layout.columns
            if not self._is_gone(name, layout)
        }
        self._require_distinct(list(source_names))
        for layout in self._all:
            for name in layout.key if layout.key_only else layout.columns:
                if name in source_names and name in layout.doubts:
                    raise layout.doubts[name]
                if name in source_names and name in layout.columns:
                    self._require_readable(name, layout.columns[name])
        for shard, history in self._history.items():
            for (since, old), (until, new) in pairwise(history):
                if old is not new:
                    self._require_no_rename(shard, since, old, until, new)
            layouts = [layout for order, layout in history if order == layout.first]
            require_none_absent(self._table, shard, layouts, self._declarations, self._namer)
        fields = [self._field(name, source_name) for name, source_name in source_names.items()]
        for shard in filter(self._declarations.is_postgres, self._history):
            self._mark_replaced(shard, fields)
        if self._table.mask or any(layout.hidden for layout in self._all):
            from lakefeed.table.schema.masked_columns import masked_fields

            return masked_fields(self._table, fields, self._all)
        return fields

    def key(self) -> list[str]:
        latest = max((history[-1] for history in self._history.values()), key=lambda entry: entry[0])[1]
        key = self._namer.name(self._table.primary_key, [])
        wanted = [published for _, published in key.values()] or latest.key
        for layout in self._all:
            if not self._table.primary_key and set(layout.key) != set(wanted):
                raise TableStopped(
                    f"The key of {self._table.name} changed from ({', '.join(layout.key)}) to ({', '.join(wanted)}).",
                    f"If a column was renamed, say so in `renames`; else set `primary_key`, {self._resnapshot}.",
                )
            if lacking := [name for name in wanted if name not in layout.columns or name in layout.absent]:
                raise TableStopped(
                    f"Some rows of {self._table.name} lack the key column {lacking[0]!r}.",
                    f"Check `primary_key` and the connector's column.exclude.list, {self._resnapshot}.",
                )
        return wanted

    def stored_type(self, target: Field, stored: Type) -> Type:
        """The type of a column that the merged table already has."""
        now_declared = stored.element.kind == "text" and target.type.element.kind in ("decimal", "numeric")
        if self._setting(self._table.types, target.name, target.source_name) or now_declared:
            return target.type
        self._require_known_scale(target, stored)
        self._require_not_narrowed(target, stored)
        found = self._common(stored, target.type) or self._common(target.type, stored)
        if found is None:
            raise self._type_change(target.name, str(stored), str(target.type))
        return found

    def _is_gone(self, name: str, layout: Layout) -> bool:
        """Whether a column of the latest rows has been dropped since."""
        if layout.columns[name].declared != UNDECLARED or name in layout.key:
            return DISPLACED in name
        if DISPLACED in name or self._table.renames.get(layout.source_names[name], name) is None:
            return True
        # A column that is new to the rows may just not have reached the replica that `source` names.
        always = all(name in other.columns for _, other in self._history[layout.shard])
        return always and self._declarations.has_only({*layout.columns, *layout.source_names.values()})

    def _life(self, shard: str, name: str) -> Life:
        """A statement shows a drop even if no row came before the name was back."""
        history = self._history[shard]
        life: Life = [(order, layout if name in layout.columns else None) for order, layout in history]
        drops = (order for order, names in self._drops[shard] if name in names)
        life += [(order, None) for order in drops if history[0][0] <= order < history[-1][0]]
        return sorted(life, key=lambda entry: entry[0])

    def _common(self, old: Type, new: Type) -> Type | None:
        """MySQL's BOOLEAN is an integer, which the connector sends as a boolean if it saw the column being made."""
        other = new if old.kind == "boolean" else old if new.kind == "boolean" else None
        if other and other.kind.startswith("int") and any(map(self._declarations.is_mysql, self._history)):
            return other
        return common_type(old, new)

    def _field(self, name: str, source_name: str) -> Field:
        having = [layout.columns[name] for layout in self._all if name in layout.columns and not layout.key_only]
        result = Field(name, source_name, self._type(name, source_name), any(column.nullable for column in having))
        for shard in self._history:
            life = self._life(shard, name)
            lacking = [at for at, (_, layout) in enumerate(life) if layout is None]
            if lacking and any(layout for _, layout in life[: lacking[-1]]):
                result.reborn[shard] = life[lacking[-1]][0]
        through = dict(result.reborn)
        for layout in self._all:
            if not layout.key_only and (name not in layout.columns or name in layout.absent):
                through[layout.shard] = max(through.get(layout.shard, b""), layout.last)
        try:
            result.default = self._default(result) if through else None
        except UnknownValue as what:
            error = TableStopped(
                f"Column {name!r} of {self._table.name} has {what}, so its value in older rows is not known.",
                f"Give it with `backfill: {{{name}: VALUE}}` (null is allowed), {self._resnapshot}.",
            )
            if self._table.mode == "history":  # which publishes the older versions of every row
                raise error from None
            result.unknown = UnknownType(through, error)
        if self._setting(self._table.backfill, name, source_name):
            result.backfilled = {shard: self._last_older(result, shard, last) for shard, last in through.items()}
        return result

    def _last_older(self, target: Field, shard: str, last_lacking: bytes) -> bytes:
        """A repair may lack a column that the rows before it have."""
        own = (layout for layout in self._all if layout.shard == shard and not layout.key_only)
        having = (layout.first for layout in own if target.name in layout.columns.keys() - layout.absent)
        return min([last_lacking, *(just_below(at) for at in having if at > target.reborn.get(shard, b""))])

    def _mark_replaced(self, shard: str, fields: list[Field]) -> None:
        """Where the messages show no time without the column, they cannot show which rows have the new one's values."""
        history, renumbered = self._history[shard], self._declarations.renumbered(shard)
        moved = {
            name: order
            for (order, old), (_, new) in pairwise(entry for entry in history if not entry[1].loaded)
            for name in moved_columns(list(old.columns), list(new.columns))
        }
        for item in fields:
            reborn, through = item.reborn.get(shard, b""), moved.get(item.name, b"")
            if not through and item.source_name in renumbered:
                merged, seen = renumbered[item.source_name]
                through = seen if reborn <= merged else b""
            # A key that is replaced, as to widen it, keeps its values.
            if through > reborn and item.name not in history[-1][1].key:
                error = TableStopped(
                    f"Column {item.name!r} of {self._table.name} was replaced by another of that name, so its value "
                    "in older rows is not known.",
                    f"Load the table anew with `lakefeed snapshot {self._table.name}`.",
                )
                bounds = item.unknown.through if item.unknown else {}
                item.unknown = UnknownType(
                    bounds | {shard: max(through, bounds.get(shard, b""))}, error, even_merged=True
                )

    def _type(self, name: str, source_name: str) -> Type:
        if chosen := self._setting(self._table.types, name, source_name):
            return chosen_type(self._table.name, name, self._table.types[chosen])
        types = []
        for shard in self._history:
            current: tuple[Layout, Type] | None = None
            for _, layout in self._life(shard, name):
                if layout is None:
                    current = None
                    continue
                column = layout.columns[name]
                if current is None or current[0] is layout:
                    current = current or (layout, column.type)
                    continue
                before, was = current[0], current[0].columns[name]
                type = self._common(current[1], column.type) if was.type != column.type else current[1]
                if before.loaded:  # an export has the types of today's `ddl`, which may be ahead of the stream
                    type = type or common_type(column.type, current[1])
                elif was.digits is not None and column.digits is not None and column.digits < was.digits:
                    raise self._type_change(name, f"{was.type}({was.digits})", f"{column.type}({column.digits})")
                if type is None:
                    raise self._type_change(name, str(was.type), str(column.type))
                current = layout, type
            types += [current[1]] if current else []
        result = types[0]
        for other in types[1:]:
            if (common := self._common(result, other) or self._common(other, result)) is None:
                raise self._type_change(name, f"{result} in one shard", f"{other} in another")
            result = common
        return result

    def _default(self, target: Field) -> Column | None:
        """The value that the database gave the existing rows when the column was added."""
        if chosen := self._setting(self._table.backfill, target.name, target.source_name):
            value = self._table.backfill[chosen]
            given = value if target.type.item and isinstance(value, str) else json.dumps(value)
            return None if value is None else Column(target.name, target.type, default=given)
        name = target.name
        having = [shard for shard, history in self._history.items() if name in history[-1][1].columns]
        shard = next((shard for shard in having if shard in target.reborn), having[0])
        life = self._life(shard, name)
        start = max((at + 1 for at, (_, layout) in enumerate(life) if layout is None), default=0)
        layouts = [layout for _, layout in life[start:] if layout]
        order, after = life[start][0], life[start - 1][0] if start else None
        statements = (item for item in self._declarations.statements(shard) if (after or order) < item.order <= order)
        published = ((item, declared_as_published(shard, item, self._namer)) for item in statements)
        return AddedColumn(
            self._table,
            self._declarations,
            shard,
            name,
            target.source_name,
            target.type,
            layouts,
            stated=[(item, columns[name][1]) for item, columns in published if name in columns],
            after=after,
            reborn=target.reborn.get(shard, b""),
        ).value()

    def _require_no_rename(self, shard: str, since: bytes, old: Layout, until: bytes, new: Layout) -> None:
        dropped = [name for name in old.columns if name not in new.columns and name not in old.absent]
        dropped = [name for name in dropped if self._table.renames.get(old.source_names[name], name) is not None]
        added = [name for name in new.columns if name not in old.columns or name in old.absent]
        between = [item for item in self._declarations.statements(shard) if since < item.order <= until]
        if between and all(item.action == "alter" for item in between):
            return  # the statements say what happened
        for gone in dropped:
            for came in added:
                was, now = old.columns[gone], new.columns[came]
                if (
                    was.declared.startswith(UNKNOWN)
                    or self._common(was.type, now.type)
                    or was.type.kind == now.type.kind
                ):
                    gone = old.source_names[gone]
                    raise TableStopped(
                        f"Column {gone!r} of {self._table.name} disappeared as {came!r} appeared, which may be "
                        "a rename.",
                        f"If it is one, set `renames: {{{gone}: {came}}}`; if not, `renames: {{{gone}: null}}`.",
                    )

    def _require_known_scale(self, target: Field, stored: Type) -> None:
        """For a version that was merged before declarations were recorded."""
        name, old, new = target.name, stored.element, target.type.element
        columns = (layout.columns[name] for layout in self._all if name in layout.columns)
        if old.scale not in (None, new.scale) and any(c.assumed and c.wire == "unscaled" for c in columns):
            raise TableStopped(
                f"Column {name!r} of {self._table.name} changed from {old} to {new}, and its messages do not say "
                "which scale each value has.",
                f"If every row from before the change has been merged, set `types: {{{name}: '{target.type}'}}`; "
                f"{self._resnapshot}.",
            )

    def _require_not_narrowed(self, target: Field, stored: Type) -> None:
        """A stored type that holds none of those in the messages came from a setting of `types` that is gone."""
        columns = [layout.columns[target.name] for layout in self._all if target.name in layout.columns]
        # A declared type is today's, and says nothing of what the column was.
        explained = (bool(column.declared) or self._common(column.type, stored) == stored for column in columns)
        if stored != target.type and not any(explained):
            raise TableStopped(
                f"Column {target.name!r} of {self._table.name} was merged as {stored}, which may have altered its "
                f"{target.type} values.",
                f"Put `types: {{{target.name}: '{stored}'}}` back, {self._resnapshot}.",
            )

    def _require_readable(self, name: str, column: Column) -> None:
        where = f"Column {name!r} of {self._table.name}"
        if column.declared == UNDECLARED and self._declarations.current:
            raise TableStopped(
                f"{where} has no known type: it is in messages, but not in the table's `ddl` or `source`.",
                f"If it is new, add it to `ddl`; if it was renamed, set `renames: {{{name}: NEW_NAME}}`; "
                f"if it was dropped, `renames: {{{name}: null}}`.",
            )
        if column.declared == UNDECLARED:
            raise TableStopped(
                f"{where} has no known type: its messages do not say how to read it.",
                "Set `ddl` to a file with the table's current CREATE TABLE, or `source` to the database.",
            )
        if column.declared == BINARY_AS_TEXT:
            raise TableStopped(
                f"{where} is binary, but arrives as text.",
                "Copy the connector's `binary.handling.mode` to the table's `debezium` settings.",
            )
        if column.declared.startswith(UNKNOWN) and not self._setting(self._table.types, name):
            raise TableStopped(
                f"{where} has the type {column.declared.removeprefix(UNKNOWN)}, which lakefeed does not know.",
                f"Publish its values as they are sent with `types: {{{name}: {column.type}}}`.",
            )

    def _require_distinct(self, names: list[str]) -> None:
        taken = set(OWN_COLUMNS.names)
        for name in names:
            if name.lower() in taken:
                raise TableStopped(
                    f"Column {name!r} of {self._table.name} has the name of another column, if case is ignored.",
                    f"Publish it under another with `renames: {{{name}: NEW_NAME}}`.",
                )
            taken.add(name.lower())

    def _type_change(self, name: str, old: str, new: str) -> TableStopped:
        return TableStopped(
            f"Column {name!r} of {self._table.name} changed from {old} to {new}, which may have changed or lost "
            "values.",
            f"Convert them with `types: {{{name}: TYPE}}`, {self._resnapshot}.",
        )

    @staticmethod
    def _setting(settings: Mapping[str, object], *names: str) -> str | None:
        return next((name for name in names if name in settings), None)


def chosen_type(table: str, name: str, text: str) -> Type:
    """lakefeed's own name for a type, or PostgreSQL's."""
    element = text.lower().removesuffix("[]")
    if element in get_args(Kind) and element not in ("decimal", "array"):
        type = Type(cast(Kind, element))
        return Type("array", item=type) if element != text.lower() else type
    try:
        return declared_column(name, "postgres", text).type
    except TableStopped:
        raise UsageError(f"tables.{table}.types.{name}: {text} is not a type.", "See docs/types.md.") from None
