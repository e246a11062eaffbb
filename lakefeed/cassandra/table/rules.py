"""Cassandra's rules for what a row holds: the last write wins in each cell, and a delete hides what is not newer.

Writes and deletes give the same result in any order, and however often they are applied. An *image*, which is a row
as a scan or a poll read it from the source, is different. It replaces all that was sent before its read began, because
the read also saw the changes that no connector reports.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lakefeed.cassandra.cql import binary
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.events.changes import MARKER, UNKNOWN, Bound, Cell, CellChange

NEVER = -(1 << 63)


@dataclass(slots=True)
class CellRow:
    """The cells of a row, or the static cells of a partition."""

    key: list[Any]
    cells: dict[str, Cell] = field(default_factory=dict)
    deleted: int = NEVER  # the write time of the latest delete of this row
    image_order: bytes = b""  # the order of the last image
    last_order: bytes = b""  # the greatest order of any change

    def apply(self, table: CqlTable, change: CellChange, order: bytes, covering_delete: int) -> None:
        """`covering_delete` is the write time of the latest range or partition delete that covers the row."""
        if change.kind == "delete":
            self.deleted = max(self.deleted, change.written)
        if order <= self.image_order:
            return
        if change.kind == "image":
            self._replace(change.cells, order)
        elif change.kind == "delete":
            self.purge(change.written)
        else:
            for name, cell in change.cells.items():
                held = self.cells.get(name)
                if self.image_order and _is_same_collection_write(table, name, cell, held):
                    continue
                if cell.written > max(covering_delete, self.deleted) and _beats(table, name, cell, held):
                    self.cells[name] = cell
        self.last_order = max(self.last_order, order)

    def purge(self, written: int) -> None:
        if written != NEVER:
            self.cells = {name: cell for name, cell in self.cells.items() if cell.written > written}

    def expire(self, now: int) -> None:
        for name, cell in self.cells.items():
            if cell.expires is not None and cell.expires <= now:
                self.cells[name] = Cell(None, cell.written, cell.expires)

    @property
    def live(self) -> list[Cell]:
        return [cell for cell in self.cells.values() if cell.value is not None]

    def _replace(self, cells: dict[str, Cell], order: bytes) -> None:
        # A cell that the read did not find was deleted. It becomes a tombstone, so that its write does not count if it
        # is sent again. But if the row changed while the read ran, the cell may just be newer than the read.
        unchanged_during_read = self.last_order < order
        gone = {
            name: cell if cell.value is None else Cell(None, cell.written)
            for name, cell in self.cells.items()
            if cell.value is None or (unchanged_during_read and cell.written != UNKNOWN)
        }
        self.cells, self.image_order = gone | cells, order


def _is_same_collection_write(table: CqlTable, name: str, new: Cell, old: Cell | None) -> bool:
    """Removing elements leaves a collection's write time as it was, so a read knows more than a copy of the write."""
    if old is None or new.written != old.written or new.value is None or old.value is None:
        return False
    return name != MARKER and table.by_name[name].type.multi_cell


def _beats(table: CqlTable, name: str, new: Cell, old: Cell | None) -> bool:
    """The later write wins. In a tie a tombstone wins, then the later expiry, then the greater bytes."""
    if old is None or new.written != old.written:
        return old is None or new.written > old.written

    def rank(cell: Cell) -> tuple[bool, int, bytes]:
        has_bytes = cell.value is not None and name != MARKER
        data = binary.encode(table.by_name[name].type, cell.value) if has_bytes else b""
        return cell.value is None and cell.expires is None, cell.expires or 0, data

    return rank(new) > rank(old)


class Tombstone(NamedTuple):
    """A delete of a range of rows. With no `span`, it is of the whole partition and its static cells."""

    span: tuple[Bound, Bound] | None
    written: int
    order: bytes


class Tombstones:
    """The range and partition deletes of one partition."""

    def __init__(self, table: CqlTable) -> None:
        self._table = table
        self._by_span: dict[str, tuple[Tombstone, list[list[Any]]]] = {}

    def all(self) -> list[Tombstone]:
        return [tombstone for tombstone, _ in self._by_span.values()]

    def add(self, new: Tombstone) -> None:
        if known := self._by_span.get(name := repr(new.span)):
            new = Tombstone(new.span, max(new.written, known[0].written), max(new.order, known[0].order))
        self._by_span[name] = new, [self._sortable(bound.prefix) for bound in new.span or ()]

    def covering(self, clustering: list[Any] | None) -> list[Tombstone]:
        """The tombstones over the row with this clustering key. None stands for the static cells."""
        place = self._sortable(clustering) if clustering and self._by_span else None
        return [
            tombstone
            for tombstone, ends in self._by_span.values()
            if tombstone.span is None
            or (
                place is not None
                and self._compare(place, ends[0]) >= (0 if tombstone.span[0].inclusive else 1)
                and self._compare(place, ends[1]) <= (0 if tombstone.span[1].inclusive else -1)
            )
        ]

    def _sortable(self, values: list[Any]) -> list[Any]:
        columns = zip(self._table.clustering, values, strict=False)
        return [binary.sort_key(column.type, value) for column, value in columns]

    def _compare(self, place: list[Any], prefix: list[Any]) -> int:
        for column, own, other in zip(self._table.clustering, place, prefix, strict=False):
            if own != other:
                return 1 if (own > other) != column.descending else -1
        return 0


def apply_changes(
    table: CqlTable, row: CellRow, changes: list[tuple[bytes, CellChange]], tombstones: list[Tombstone], now: int
) -> None:
    """Brings a row up to date with its own changes, which are in order, and with the tombstones over it."""
    covering_delete = max((tombstone.written for tombstone in tombstones), default=NEVER)
    for order, change in changes:
        row.apply(table, change, order, covering_delete)
    row.purge(max((tombstone.written for tombstone in tombstones if tombstone.order > row.image_order), default=NEVER))
    row.expire(now)
