"""Finds the rows that are older than a column, and gives them the value of `backfill` or that of the database."""

import json

from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column
from lakefeed.remedies import LoadShards
from lakefeed.table.schema.advice import name_in, or_load_anew
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.fields import Field, UnknownValues
from lakefeed.table.schema.layout_history import LayoutHistory
from lakefeed.table.schema.orders import just_below
from lakefeed.table.schema.renames import Namer
from lakefeed.table.schema.rules.added_columns import AddedColumn, UnknownValue


class Backfill:
    def __init__(self, table: Table, history: LayoutHistory, declarations: Declarations, namer: Namer) -> None:
        self._table, self._history, self._declarations, self._namer = table, history, declarations, namer

    def apply(self, field: Field) -> None:
        """Sets the field's `default` and `backfilled`, or else its `unknown`, if any row lacks the column."""
        last_lacking = self._last_rows_without(field)
        if not last_lacking:
            return
        if chosen := name_in(self._table.backfill, field.name, field.source_name):
            field.default = self._configured(field, chosen)
            field.backfilled = {shard: self._last_older(field, shard, last) for shard, last in last_lacking.items()}
            return
        try:
            field.default = self._added_column(field).value()
        except UnknownValue as what:
            fix = f"Give it with `backfill: {{{field.name}: VALUE}}` (null is allowed), {or_load_anew(self._table)}."
            error = TableStopped(
                f"Column {field.name!r} of {self._table.name} has {what}, so its value in older rows is not known.",
                fix if self._declarations.source_has(field.source_name) else self._declarations.with_copy_advice(fix),
                remedy=LoadShards(tuple(last_lacking)),
            )
            if self._table.mode == "history":  # which publishes the older versions of every row
                raise error from None
            field.unknown = UnknownValues(last_lacking, error)

    def _last_rows_without(self, field: Field) -> dict[str, bytes]:
        """By shard, the order of the last row that lacks the column."""
        found = dict(field.readded_at)
        for layout in self._history.layouts:
            if not layout.key_only and (field.name not in layout.columns or field.name in layout.absent):
                found[layout.shard] = max(found.get(layout.shard, b""), layout.last)
        return found

    def _last_older(self, field: Field, shard: str, last_lacking: bytes) -> bytes:
        """The last row from before the column. A repair may lack a column that the rows before it have."""
        layouts = (layout for layout in self._history.layouts if layout.shard == shard and not layout.key_only)
        starts = (layout.first for layout in layouts if field.name in layout.columns.keys() - layout.absent)
        return min([last_lacking, *(just_below(start) for start in starts if start > field.readded_at.get(shard, b""))])

    def _configured(self, field: Field, setting: str) -> Column | None:
        value = self._table.backfill[setting]
        if value is None:
            return None
        is_json = field.type.item is not None and isinstance(value, str)  # an array is written as JSON
        return Column(field.name, field.type, default=str(value) if is_json else json.dumps(value))

    def _added_column(self, field: Field) -> AddedColumn:
        """The column as one shard that has it saw it being added."""
        having = [shard for shard in self._history.by_shard if field.name in self._history.latest(shard).columns]
        shard = next((shard for shard in having if shard in field.readded_at), having[0])
        timeline = self._history.of_column(shard, field.name)
        start = max((at + 1 for at, (_, layout) in enumerate(timeline) if layout is None), default=0)
        first_with = timeline[start][0]
        last_without = timeline[start - 1][0] if start else None
        stated = []
        for statement in self._declarations.statements(shard):
            if last_without and last_without < statement.order <= first_with:
                declared = self._namer.declared_by(shard, statement)
                if field.name in declared:
                    stated.append((statement, declared[field.name][1]))
        return AddedColumn(
            table=self._table,
            declarations=self._declarations,
            shard=shard,
            field=field,
            layouts=[layout for _, layout in timeline[start:] if layout],
            stated=stated,
            follows_rows_without=last_without is not None,
        )
