"""The columns that a table publishes after all its schema changes, or the reason why that is not known."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import cast, get_args

from lakefeed.config import Table
from lakefeed.debezium.declared import declared_column
from lakefeed.debezium.readings import BINARY_AS_TEXT, UNDECLARED
from lakefeed.debezium.schemas import UNKNOWN
from lakefeed.debezium.types import Column, Kind, Type, common_type
from lakefeed.errors import TableStopped, UsageError
from lakefeed.lake.merged import OWN_COLUMNS
from lakefeed.merge.declarations import Declarations
from lakefeed.merge.layouts import Layout, Namer, declared_as_published

_NUMBERS = ("int8", "int16", "int32", "int64", "uint64", "float", "double", "decimal", "numeric", "time")


@dataclass
class Field:
    """A published column."""

    name: str
    source_name: str
    type: Type
    nullable: bool
    default: Column | None = None  # holds the value of rows from before it was added
    reborn: dict[str, bytes] = field(default_factory=dict)


class Evolution:
    def __init__(self, table: Table, layouts: list[Layout], declarations: Declarations, namer: Namer) -> None:
        self._table, self._declarations, self._namer = table, declarations, namer
        self._resnapshot = f"or load the table anew with `lakefeed snapshot {table.name}`"
        self._all = layouts
        # A schema can come back, so each has two places in its shard's history: its first row and its last.
        self._history: dict[str, list[tuple[bytes, Layout]]] = {}
        for layout in layouts:
            if not layout.key_only:
                self._history.setdefault(layout.shard, []).extend([(layout.first, layout), (layout.last, layout)])
        for history in self._history.values():
            history.sort(key=lambda entry: entry[0])

    def fields(self) -> list[Field]:
        latest = [history[-1][1] for history in self._history.values()]
        source_names = {name: layout.source_names[name] for layout in latest for name in layout.columns}
        self._require_distinct(list(source_names))
        for layout in self._all:
            for name in layout.key if layout.key_only else layout.columns:
                if name in source_names and name in layout.columns:
                    self._require_readable(name, layout.columns[name])
        for shard, history in self._history.items():
            for (since, old), (until, new) in pairwise(history):
                if old is not new:
                    self._require_no_rename(shard, since, old, until, new)
        fields = [self._field(name, source_name) for name, source_name in source_names.items()]
        if self._table.mask or any(layout.hidden for layout in self._all):
            from lakefeed.transforms.mask_fields import masked_fields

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
        found = common_type(stored, target.type) or common_type(target.type, stored)
        if found is None:
            raise self._type_change(target.name, str(stored), str(target.type))
        return found

    def _field(self, name: str, source_name: str) -> Field:
        having = [layout.columns[name] for layout in self._all if name in layout.columns and not layout.key_only]
        result = Field(name, source_name, self._type(name, source_name), any(column.nullable for column in having))
        for shard, history in self._history.items():
            lacking = [order for order, layout in history if name not in layout.columns]
            if lacking and any(order < lacking[-1] and name in layout.columns for order, layout in history):
                result.reborn[shard] = lacking[-1]
        if any(name not in layout.columns or name in layout.absent for layout in self._all if not layout.key_only):
            result.default = self._default(result)
        return result

    def _type(self, name: str, source_name: str) -> Type:
        if chosen := self._setting(self._table.types, name, source_name):
            return chosen_type(self._table.name, name, self._table.types[chosen])
        types = []
        for history in self._history.values():
            current: tuple[Layout, Type] | None = None
            for _, layout in history:
                if name not in layout.columns:
                    current = None
                    continue
                column = layout.columns[name]
                if current is None or current[0] is layout:
                    current = current or (layout, column.type)
                    continue
                before, was = current[0], current[0].columns[name]
                type = common_type(current[1], column.type) if was.type != column.type else current[1]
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
            if (common := common_type(result, other) or common_type(other, result)) is None:
                raise self._type_change(name, f"{result} in one shard", f"{other} in another")
            result = common
        return result

    def _default(self, target: Field) -> Column | None:
        """The value that the database gave the existing rows when the column was added."""
        if chosen := self._setting(self._table.backfill, target.name, target.source_name):
            value = self._table.backfill[chosen]
            given = value if target.type.item and isinstance(value, str) else json.dumps(value)
            return None if value is None else Column(target.name, target.type, default=given)
        shard, history = next((s, h) for s, h in self._history.items() if target.name in h[-1][1].columns)
        start = max((at + 1 for at, (_, layout) in enumerate(history) if target.name not in layout.columns), default=0)
        order, layout = history[start]
        sent = layout.columns[target.name]
        since = history[start - 1][0] if start else order
        statements = (item for item in self._declarations.statements(shard) if since < item.order <= order)
        stated = (declared_as_published(shard, item, self._namer).get(target.name) for item in statements)
        declared = next((found[1] for found in stated if found), None)
        if declared is None and sent.default is None and not sent.computed_default:
            declared = self._declarations.column(target.source_name, target.name)
        # A constant instant is declared in the server's zone, which only the message's schema has applied.
        in_zone = sent.type.kind == "instant" and sent.default is not None
        column = declared if declared and (declared.computed_default or not in_zone) else sent
        if column.computed_default:
            raise TableStopped(
                f"Column {target.name!r} of {self._table.name} has a computed default, so its value in older rows is "
                "not known.",
                f"Give one with `backfill: {{{target.name}: VALUE}}` (null is allowed), {self._resnapshot}.",
            )
        if column.default is None and not column.nullable and start and self._declarations.is_mysql(shard):
            return self._implicit_default(target, column)
        return column if column.default is not None else None

    def _implicit_default(self, target: Field, column: Column) -> Column | None:
        kind = target.type.kind
        if column.declared in ("enum", "binary", "json") or (kind == "binary" and target.type.precision):
            raise TableStopped(
                f"Column {target.name!r} of {self._table.name} was added as NOT NULL with no default.",
                f"Give the older rows' value with `backfill: {{{target.name}: VALUE}}`, {self._resnapshot}.",
            )
        value = "0" if kind in _NUMBERS else {"text": '""', "binary": '""', "boolean": "false"}.get(kind)
        return Column(target.name, target.type, default=value) if value else None  # a zero date is null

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
                    or common_type(was.type, now.type)
                    or was.type.kind == now.type.kind
                ):
                    gone = old.source_names[gone]
                    raise TableStopped(
                        f"Column {gone!r} of {self._table.name} disappeared as {came!r} appeared, which may be "
                        "a rename.",
                        f"If it is one, set `renames: {{{gone}: {came}}}`; if not, `renames: {{{gone}: null}}`.",
                    )

    def _require_readable(self, name: str, column: Column) -> None:
        where = f"Column {name!r} of {self._table.name}"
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
