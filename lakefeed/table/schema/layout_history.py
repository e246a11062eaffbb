"""A table's layouts in the order in which each shard had them."""

from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.orders import just_below
from lakefeed.table.schema.renames import Namer

Timeline = list[tuple[bytes, Layout]]  # sorted by order
ColumnTimeline = list[tuple[bytes, Layout | None]]  # the same for one column, with None where the table lacked it


class LayoutHistory:
    def __init__(self, layouts: list[Layout], declarations: Declarations, namer: Namer) -> None:
        self.layouts = layouts
        # Of whole rows only. A schema can come back, so each layout is there twice: at its first row and at its last.
        self.by_shard: dict[str, Timeline] = {}
        for layout in layouts:
            if not (layout.key_only or layout.unlikely):
                self.by_shard.setdefault(layout.shard, []).extend([(layout.first, layout), (layout.last, layout)])
        for timeline in self.by_shard.values():
            timeline.sort(key=lambda entry: entry[0])
        self._drops = {
            shard: [
                (just_below(statement.order), namer.dropped_by(shard, statement))
                for statement in declarations.statements(shard)
                if statement.dropped
            ]
            for shard in self.by_shard
        }

    def latest(self, shard: str) -> Layout:
        return self.by_shard[shard][-1][1]

    def of_column(self, shard: str, name: str) -> ColumnTimeline:
        """A statement shows that the column was dropped even if no row came before its name was back."""
        timeline = self.by_shard[shard]
        first, last = timeline[0][0], timeline[-1][0]
        found: ColumnTimeline = [(order, layout if name in layout.columns else None) for order, layout in timeline]
        found += [(order, None) for order, names in self._drops[shard] if name in names and first <= order < last]
        return sorted(found, key=lambda entry: entry[0])

    def readded_at(self, name: str) -> dict[str, bytes]:
        """For each shard that had the column and then lacked it, the last order at which it lacked it."""
        found = {}
        for shard in self.by_shard:
            timeline = self.of_column(shard, name)
            lacking = [at for at, (_, layout) in enumerate(timeline) if layout is None]
            if lacking and any(layout for _, layout in timeline[: lacking[-1]]):
                found[shard] = timeline[lacking[-1]][0]
        return found
