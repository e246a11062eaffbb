"""Joins a table's layouts into the columns that it publishes, or raises the reason why those are not known."""

from itertools import pairwise

from lakefeed.config import Table
from lakefeed.debezium.schemas import UNKNOWN
from lakefeed.errors import TableStopped
from lakefeed.lake.merged import OWN_COLUMNS
from lakefeed.model.types import Column, Type
from lakefeed.remedies import LoadShards
from lakefeed.table.schema.advice import or_load_anew
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.fields import Field
from lakefeed.table.schema.layout_history import LayoutHistory
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.readings import UNDECLARED
from lakefeed.table.schema.renames import Namer
from lakefeed.table.schema.rules.absent_columns import require_none_absent
from lakefeed.table.schema.rules.backfill import Backfill
from lakefeed.table.schema.rules.column_types import ColumnTypes
from lakefeed.table.schema.rules.masked_columns import masked_fields, require_masks_follow_renames
from lakefeed.table.schema.rules.replaced_columns import ReplacedColumns
from lakefeed.table.schema.statements import DISPLACED


class Evolution:
    """Its methods raise TableStopped for a change that leaves values in doubt, with the setting that settles it."""

    def __init__(self, table: Table, layouts: list[Layout], declarations: Declarations, namer: Namer) -> None:
        self._table, self._layouts, self._declarations, self._namer = table, layouts, declarations, namer
        self._history = LayoutHistory(layouts, declarations, namer)
        self._types = ColumnTypes(table, self._history, declarations)
        self._backfill = Backfill(table, self._history, declarations, namer)

    def fields(self) -> list[Field]:
        """Raises NotReady if the lake's copy of the definition in `source` is too old for the rows."""
        self._declarations.require_source_copy()
        source_names = self._present_columns()
        self._require_distinct(list(source_names))
        self._require_readable(set(source_names))
        for shard, timeline in self._history.by_shard.items():
            require_masks_follow_renames(self._table, shard, timeline, self._declarations, self._namer)
            for (since, old), (until, new) in pairwise(timeline):
                if old is not new:
                    self._require_no_rename(shard, since, old, until, new)
            layouts = [layout for order, layout in timeline if order == layout.first]
            require_none_absent(self._table, shard, layouts, self._declarations, self._namer)
        fields = [self._field(name, source_name) for name, source_name in source_names.items()]
        for shard, timeline in self._history.by_shard.items():
            if self._declarations.connector(shard).keeps_column_order:
                ReplacedColumns(self._table, shard, timeline, self._declarations).mark(fields)
        if self._table.mask or any(layout.hidden for layout in self._layouts):
            return masked_fields(self._table, fields, self._layouts)
        return fields

    def key(self) -> list[str]:
        """The published names of the key's columns."""
        _, latest = max((timeline[-1] for timeline in self._history.by_shard.values()), key=lambda entry: entry[0])
        configured = self._namer.name(self._table.primary_key, [])
        wanted = [names.published for names in configured.values()] or latest.key
        keys = [wanted] if self._table.primary_key else [layout.key for layout in self._layouts]
        if dropped := [name.partition(DISPLACED)[0] for key in keys for name in key if DISPLACED in name]:
            raise TableStopped(
                f"The key column {dropped[0]!r} of {self._table.name} was dropped.",
                f"Load the table anew with `lakefeed snapshot {self._table.name}`.",
                remedy=LoadShards(),
            )
        for layout in self._layouts:
            if not self._table.primary_key and set(layout.key) != set(wanted):
                raise TableStopped(
                    f"The key of {self._table.name} changed from ({', '.join(layout.key)}) to ({', '.join(wanted)}).",
                    "If a column was renamed, say so in `renames`; else set `primary_key`, "
                    f"{or_load_anew(self._table)}.",
                    remedy=LoadShards(),
                )
            if lacking := [name for name in wanted if name not in layout.columns or name in layout.absent]:
                raise TableStopped(
                    f"Some rows of {self._table.name} lack the key column {lacking[0]!r}.",
                    f"Check `primary_key` and the connector's column.exclude.list, {or_load_anew(self._table)}.",
                    remedy=LoadShards((layout.shard,)),
                )
        return wanted

    def stored_type(self, target: Field, stored: Type) -> Type:
        """The type of a column that the merged table already has as `stored`."""
        return self._types.with_stored(target, stored)

    def _present_columns(self) -> dict[str, str]:
        """From published name to the source's name, for the columns that any shard has now."""
        latest = map(self._history.latest, self._history.by_shard)
        return {
            name: layout.source_names[name]
            for layout in latest
            for name in layout.columns
            if not self._was_dropped(name, layout)
        }

    def _was_dropped(self, name: str, latest: Layout) -> bool:
        """Whether a column of the latest rows has been dropped since."""
        if DISPLACED in name:
            return True
        if latest.columns[name].declared != UNDECLARED or name in latest.key:
            return False
        if self._is_said_to_be_dropped(latest.source_names[name]):
            return True
        # A column that is new to the rows may just not have reached the replica that `source` names.
        was_always_there = all(name in layout.columns for _, layout in self._history.by_shard[latest.shard])
        names = {*latest.columns, *latest.source_names.values()}
        return was_always_there and self._declarations.has_only(names, latest.shard, latest.first)

    def _is_said_to_be_dropped(self, source_name: str) -> bool:
        """By `renames: {name: null}`."""
        return self._table.renames.get(source_name, source_name) is None

    def _field(self, name: str, source_name: str) -> Field:
        having = (layout for layout in self._layouts if name in layout.columns and not layout.key_only)
        field = Field(
            name=name,
            source_name=source_name,
            type=self._types.published(name, source_name),
            nullable=any(layout.columns[name].nullable for layout in having),
            readded_at=self._history.readded_at(name),
            number=self._declarations.numbers.number_of(source_name),
        )
        self._backfill.apply(field)
        return field

    def _require_distinct(self, names: list[str]) -> None:
        taken = set(OWN_COLUMNS.names)
        for name in names:
            if name.lower() in taken:
                raise TableStopped(
                    f"Column {name!r} of {self._table.name} has the name of another column, if case is ignored.",
                    f"Publish it under another with `renames: {{{name}: NEW_NAME}}`.",
                )
            taken.add(name.lower())

    def _require_readable(self, published: set[str]) -> None:
        for layout in self._layouts:
            for name in layout.key if layout.key_only else layout.columns:
                if name in published and name in layout.doubts:
                    raise layout.doubts[name]
                if name in published and name in layout.columns:
                    self._types.require_readable(name, layout.columns[name])

    def _require_no_rename(self, shard: str, since: bytes, old: Layout, until: bytes, new: Layout) -> None:
        """Without a statement, a column that goes as another of a like type comes may be that other one."""
        between = [item for item in self._declarations.statements(shard) if since < item.order <= until]
        if between and all(item.action == "alter" and item.change.statement for item in between):
            return  # the statements say what happened
        dropped = [name for name in old.columns if name not in new.columns and name not in old.absent]
        added = [name for name in new.columns if name not in old.columns or name in old.absent]
        for name in dropped:
            gone = old.source_names[name]
            if self._is_said_to_be_dropped(gone) or DISPLACED in name:
                continue
            for came in added:
                if self._could_be_one_column(old.columns[name], new.columns[came]):
                    raise self._possible_rename(shard, gone, came)

    def _possible_rename(self, shard: str, gone: str, came: str) -> TableStopped:
        appeared = repr(came)
        fix = f"If it is one, set `renames: {{{gone}: {came}}}`; if not, `renames: {{{gone}: null}}`."
        if DISPLACED in came:  # `renames` has no name for it
            appeared = f"a column {came.partition(DISPLACED)[0]!r}, which has since been dropped,"
            fix = f"Load the rows again with `lakefeed snapshot {self._table.name}`."
        return TableStopped(
            f"Column {gone!r} of {self._table.name} disappeared as {appeared} appeared, which may be a rename.",
            fix,
            remedy=LoadShards((shard,)),
        )

    def _could_be_one_column(self, old: Column, new: Column) -> bool:
        if old.declared.startswith(UNKNOWN) or old.type.kind == new.type.kind:
            return True
        return self._types.common(old.type, new.type) is not None
