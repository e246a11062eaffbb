"""Notices a column that gave way to another of its name, which no event of PostgreSQL's says.

A migration may drop a column and add it again, or fill a new one and rename that. The older rows in the lake then
hold the values of a column that is gone. Two things show it: the column's place among the others in the messages,
and its number in the database's catalog. Where the numbers also tell which rows had which column, `layouts` has given
the old one a name of its own, and nothing is left to notice here.
"""

from itertools import pairwise

from lakefeed.config import Table
from lakefeed.errors import TableStopped
from lakefeed.remedies import LoadShards
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.fields import Field, UnknownValues
from lakefeed.table.schema.layout_history import Timeline


class ReplacedColumns:
    """Those of one shard, in a database that cannot move a column."""

    def __init__(self, table: Table, shard: str, timeline: Timeline, declarations: Declarations) -> None:
        self._table, self._shard, self._key = table, shard, timeline[-1][1].key
        self._renumbered = declarations.renumbered(shard)
        self._unidentified = {name for _, layout in timeline for name in layout.columns.keys() - layout.identified}
        streamed = (entry for entry in timeline if entry[1].schema_id and not entry[1].loaded)
        # By published name, the order of the last row before it moved.
        self._moved = {
            name: order
            for (order, old), (_, new) in pairwise(streamed)
            for name in _moved_columns(list(old.columns), list(new.columns))
        }

    def mark(self, fields: list[Field]) -> None:
        """Sets `unknown` for the rows that may hold a replaced column's values.

        Where the messages show a time without the column, they tell the old rows from the new, and nothing is marked.
        """
        for field in fields:
            last_old = self._last_old_row(field)
            # A key that is replaced, as to widen it, keeps its values.
            if last_old <= field.readded_at.get(self._shard, b"") or field.name in self._key:
                continue
            error = TableStopped(
                f"Column {field.name!r} of {self._table.name} was replaced by another of that name, so its value "
                "in older rows is not known.",
                f"Load the table anew with `lakefeed snapshot {self._table.name}`.",
                remedy=LoadShards((self._shard,)),
            )
            through = dict(field.unknown.through) if field.unknown else {}
            through[self._shard] = max(last_old, through.get(self._shard, b""))
            field.unknown = UnknownValues(through, error, even_merged=True)

    def _last_old_row(self, field: Field) -> bytes:
        """Empty if nothing shows that the column was replaced."""
        moved = self._moved.get(field.name, b"")
        renumbering = self._renumbered.get(field.source_name) if field.name in self._unidentified else None
        if renumbering and field.readded_at.get(self._shard, b"") <= renumbering.merged:
            return max(moved, renumbering.seen)
        return moved


def _moved_columns(old: list[str], new: list[str]) -> list[str]:
    """Those that now come after a column which followed them."""
    kept = [name for name in new if name in old]
    if kept == [name for name in old if name in kept]:
        return []
    return [name for at, name in enumerate(kept) if any(old.index(other) > old.index(name) for other in kept[:at])]
