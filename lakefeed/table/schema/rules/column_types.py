"""The type under which a column is published, after every type that it has had."""

from typing import cast, get_args

from lakefeed.config import Table
from lakefeed.debezium.schemas import UNKNOWN
from lakefeed.errors import TableStopped, UsageError
from lakefeed.model.types import Column, Kind, Type, common_type
from lakefeed.remedies import LoadShards
from lakefeed.table.schema.advice import name_in, or_load_anew
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.definition_readers import column_of_setting
from lakefeed.table.schema.fields import Field
from lakefeed.table.schema.layout_history import LayoutHistory
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.readings import BINARY_AS_TEXT, UNDECLARED


def chosen_type(table: str, name: str, text: str) -> Type:
    """The type that a setting of `types` names, by lakefeed's own name for it or by PostgreSQL's."""
    element = text.lower().removesuffix("[]")
    if element in get_args(Kind) and element not in ("decimal", "array"):
        type = Type(cast(Kind, element))
        return Type("array", item=type) if element != text.lower() else type
    if column := column_of_setting(name, text):
        return column.type
    raise UsageError(f"tables.{table}.types.{name}: {text} is not a type.", "See docs/types.md.")


class ColumnTypes:
    """Its methods raise TableStopped where a change of type may have altered values."""

    def __init__(self, table: Table, history: LayoutHistory, declarations: Declarations) -> None:
        self._table, self._history, self._declarations = table, history, declarations

    def published(self, name: str, source_name: str) -> Type:
        if chosen := name_in(self._table.types, name, source_name):
            return chosen_type(self._table.name, name, self._table.types[chosen])
        result, *others = filter(None, (self._in_shard(shard, name) for shard in self._history.by_shard))
        for other in others:
            common = self.common(result, other) or self.common(other, result)
            if common is None:
                raise self._changed(name, f"{result} in one shard", f"{other} in another")
            result = common
        return result

    def with_stored(self, target: Field, stored: Type) -> Type:
        """The type of a column that the merged table already has as `stored`."""
        is_now_declared = stored.element.kind == "text" and target.type.element.kind in ("decimal", "numeric")
        if name_in(self._table.types, target.name, target.source_name) or is_now_declared:
            return target.type
        self._require_known_scale(target, stored)
        self._require_not_narrowed(target, stored)
        found = self.common(stored, target.type) or self.common(target.type, stored)
        if found is None:
            raise self._changed(target.name, str(stored), str(target.type))
        return found

    def common(self, old: Type, new: Type) -> Type | None:
        """As `common_type`. MySQL's BOOLEAN is an integer, but is sent as a boolean if the connector saw it made."""
        if "boolean" in (old.kind, new.kind):
            other = new if old.kind == "boolean" else old
            connectors = map(self._declarations.connector, self._history.by_shard)
            if other.kind.startswith("int") and any(connector.boolean_is_integer for connector in connectors):
                return other
        return common_type(old, new)

    def require_readable(self, name: str, column: Column) -> None:
        where = f"Column {name!r} of {self._table.name}"
        if column.declared == UNDECLARED and self._declarations.current:
            raise TableStopped(
                f"{where} has no known type: it is in messages, but not in the table's `ddl` or `source`.",
                self._declarations.with_copy_advice(
                    f"If it is new, add it to `ddl`; if it was renamed, set `renames: {{{name}: NEW_NAME}}`; "
                    f"if it was dropped, `renames: {{{name}: null}}`."
                ),
                remedy=LoadShards(),
            )
        if column.declared == UNDECLARED:
            raise TableStopped(
                f"{where} has no known type: its messages do not say how to read it.",
                self._declarations.with_copy_advice(
                    "Set `ddl` to a file with the table's current CREATE TABLE, or `source` to the database."
                ),
            )
        if column.declared == BINARY_AS_TEXT:
            raise TableStopped(
                f"{where} is binary, but arrives as text.",
                "Copy the connector's `binary.handling.mode` to the table's `debezium` settings.",
            )
        if column.declared.startswith(UNKNOWN) and name not in self._table.types:
            raise TableStopped(
                f"{where} has the type {column.declared.removeprefix(UNKNOWN)}, which lakefeed does not know.",
                f"Publish its values as they are sent with `types: {{{name}: {column.type}}}`.",
            )

    def _in_shard(self, shard: str, name: str) -> Type | None:
        """The type that holds its values since it was last added, or None if the shard lacks it now."""
        previous: Layout | None = None
        type: Type | None = None
        for _, layout in self._history.of_column(shard, name):
            if layout is None:
                type = None
            elif previous is None or type is None:
                type = layout.columns[name].type
            elif layout is not previous:
                type = self._widened(name, type, previous, layout.columns[name])
            previous = layout
        return type

    def _widened(self, name: str, so_far: Type, previous: Layout, column: Column) -> Type:
        was = previous.columns[name]
        type = so_far if was.type == column.type else self.common(so_far, column.type)
        if previous.loaded:  # an export has the types of today's `ddl`, which may be ahead of the stream
            type = type or common_type(column.type, so_far)
        elif was.digits is not None and column.digits is not None and column.digits < was.digits:
            raise self._changed(name, f"{was.type}({was.digits})", f"{column.type}({column.digits})")
        if type is None:
            raise self._changed(name, str(was.type), str(column.type))
        return type

    def _require_known_scale(self, target: Field, stored: Type) -> None:
        """For a version that was merged before definitions were logged."""
        name, old, new = target.name, stored.element, target.type.element
        has_assumed_scale = any(column.assumed and column.wire == "unscaled" for column in self._columns(name))
        if old.scale not in (None, new.scale) and has_assumed_scale:
            raise TableStopped(
                f"Column {name!r} of {self._table.name} changed from {old} to {new}, and its messages do not say "
                "which scale each value has.",
                f"If every row from before the change has been merged, set `types: {{{name}: '{target.type}'}}`; "
                f"{or_load_anew(self._table)}.",
                remedy=LoadShards(),
            )

    def _require_not_narrowed(self, target: Field, stored: Type) -> None:
        """A stored type that holds none of those in the messages came from a setting of `types` that is gone."""
        # A declared type is today's, and says nothing of what the column was.
        is_explained = any(
            column.declared or self.common(column.type, stored) == stored for column in self._columns(target.name)
        )
        if stored != target.type and not is_explained:
            raise TableStopped(
                f"Column {target.name!r} of {self._table.name} was merged as {stored}, which may have altered its "
                f"{target.type} values.",
                f"Put `types: {{{target.name}: '{stored}'}}` back, {or_load_anew(self._table)}.",
                remedy=LoadShards(),
            )

    def _columns(self, name: str) -> list[Column]:
        return [layout.columns[name] for layout in self._history.layouts if name in layout.columns]

    def _changed(self, name: str, old: str, new: str) -> TableStopped:
        return TableStopped(
            f"Column {name!r} of {self._table.name} changed from {old} to {new}, which may have changed or lost "
            "values.",
            f"Convert them with `types: {{{name}: TYPE}}`, {or_load_anew(self._table)}.",
            remedy=LoadShards(),
        )
