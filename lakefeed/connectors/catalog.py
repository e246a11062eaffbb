"""What a database's catalog says of how a table is stored, and what two such readings show to have happened to it.

Some statements change a table's rows and send no event: TRUNCATE under Debezium's defaults, ALTER ... USING, a renamed
enum label. They leave traces in the catalog, which is read without touching a row.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.errors import TableStopped
from lakefeed.model.types import Type, common_type


class CatalogColumn(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str  # in the database's words
    version: str = ""  # changes with each statement that alters the column
    keeps_added_value: bool = False  # for older rows. Any rewrite of the table ends that, and so changes `version`
    labels: dict[str, str] = {}  # of its enum, by an id that a label keeps when it is renamed
    is_set: bool = False  # a value is the text of several labels, in the order of `labels`


class CatalogFile(Struct, frozen=True, omit_defaults=True):
    """Where the rows of a table, or of one of its partitions, are."""

    name: str  # of the table or the partition
    number: int  # changes whenever all its rows are written anew, or removed; 0 if it is not known
    side_table: int = 0  # holds its large values. VACUUM FULL keeps it, and an ALTER that rewrites the rows does not
    is_from_truncate: bool = False
    has_index: bool = False
    was_attached: bool = False  # a partition that began as a table of its own
    counter: int = 0  # the next generated key, where removing all rows sets that back; 0 if it is not known
    last_altered: str = ""  # where the database tells: changes with every rewrite, and not with a truncate

    def has_replaced(self, old: "CatalogFile") -> bool:
        return bool(old.number and self.number and old.number != self.number) or 0 < self.counter < old.counter

    def shows_truncate_since(self, old: "CatalogFile") -> bool:
        """For a file that `has_replaced` the old one."""
        # A table with no index looks truncated after an ALTER too. Only that replaces its side table by a later one.
        if not self.has_index and old.side_table not in (0, self.side_table) and self.side_table > self.number:
            return False
        return self.is_from_truncate or bool(self.last_altered and self.last_altered == old.last_altered)


class TableCatalog(Struct, frozen=True, omit_defaults=True):
    name: str  # as in Debezium's topic names
    index: int | None  # of the URL in the table's `source` that names it
    read_ms: int  # by the database's clock
    columns: dict[str, CatalogColumn]  # by an id that a column keeps when it is renamed, if the database has one
    id: int = 0  # a table that is made again has another; 0 if there is none, or the database has no ids
    files: dict[str, CatalogFile] = {}  # by the id of the table or the partition
    # What a connector needs to capture the table, and the database lacks. None if this server cannot tell.
    lacks: tuple[str, ...] | None = None


# After "uncaptured", a scan from before lacks the changes up to then.
# "relabelled" concerns only the rows that hold certain labels. After "retyped", the lake's column has the wrong type.
ChangeKind = Literal["emptied", "rewritten", "retyped", "relabelled", "uncaptured"]


class UnsentChange(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Something that changed a table's rows, or may have, between two readings of the catalog."""

    kind: ChangeKind
    what: str  # continues "The table ..."
    table: str
    index: int | None
    partitions: tuple[str, ...] = ()  # those that it concerns
    after_ms: int  # the times of the two readings
    by_ms: int
    may_be_harmless: bool = False  # it usually leaves all values as they were, and only a comparison can tell
    column: str = ""  # the id of the one that is relabelled or retyped
    labels: tuple[str, ...] = ()  # those that are gone


def changes_between(old: TableCatalog, new: TableCatalog, ddl: DdlDialect) -> list[UnsentChange]:
    return list(_Comparison(old, new, ddl).changes())


class _Comparison:
    def __init__(self, old: TableCatalog, new: TableCatalog, ddl: DdlDialect) -> None:
        self._old, self._new, self._ddl = old, new, ddl
        self._kept = {id: (old.columns[id], column) for id, column in new.columns.items() if id in old.columns}

    def changes(self) -> Iterator[UnsentChange]:
        old, new = self._old, self._new
        if old.id != new.id:
            before, after = ([(item.name, item.type) for item in own.columns.values()] for own in (old, new))
            kind: ChangeKind = "rewritten" if before == after else "retyped"
            what = "was dropped and made again, or another took its name" if new.id else "was dropped or renamed"
            yield self._change(kind, what if old.id else "was made, or another took its name", list(new.files))
            return
        if new.lacks is not None and (gained := [what for what in old.lacks or () if what not in new.lacks]):
            what = f"got a {gained[0]}, without which no connector had captured its changes"
            yield self._change("uncaptured", what, list(new.files))
        if gone := [file.name for id, file in old.files.items() if id not in new.files]:
            yield self._change("rewritten", f"lost its partition {gone[0]}", [])
        if came := [file.name for id, file in new.files.items() if id not in old.files and file.was_attached]:
            yield self._change("rewritten", f"had {came[0]} attached as a partition", [], may_be_harmless=True)
        yield from self._new_files()
        yield from self._new_labels()

    def _new_files(self) -> Iterator[UnsentChange]:
        old, new = self._old.files, self._new.files
        moved = [id for id, file in new.items() if id in old and file.has_replaced(old[id])]
        if emptied := [id for id in moved if new[id].shows_truncate_since(old[id])]:
            yield self._change("emptied", "was truncated", emptied)
        if not moved:
            return
        for id, (was, column) in self._kept.items():
            if common_type(self._type(was), self._type(column)) is None:
                what = f"was rewritten to change {column.name!r} from {was.type} to {column.type}"
                yield self._change("retyped", what, moved, column=id)
        if copied := [id for id in moved if id not in emptied]:
            has_new_side_table = any(new[id].side_table != old[id].side_table for id in copied)
            rules_out_alter = not has_new_side_table and all(new[id].side_table for id in copied)
            altered = [] if rules_out_alter else self._altered_columns(has_new_side_table)
            what = f"was rewritten by an ALTER of {altered[0]!r}" if altered else "was rewritten"
            yield self._change("rewritten", what, copied, may_be_harmless=not altered)

    def _altered_columns(self, has_new_side_table: bool) -> list[str]:
        """Those whose ALTER may be what rewrote the table, and has then no other purpose than to change values."""
        retyped = [column for was, column in self._kept.values() if self._type(was) != self._type(column)]
        has_other_cause = bool(retyped) or bool(self._new.columns.keys() - self._kept.keys())
        return [
            column.name
            for was, column in self._kept.values()
            if was.version != column.version and column not in retyped
            if not was.keeps_added_value or (has_new_side_table and not has_other_cause)
        ]

    def _new_labels(self) -> Iterator[UnsentChange]:
        for id, (was, column) in self._kept.items():
            old, new, files = was.labels, column.labels, list(self._new.files)
            what = f"had labels of {column.name!r} renamed or removed"
            # Where a label has gone to another, a row that holds it may be right or wrong.
            is_swapped = any(new.get(own, label) != label and label in new.values() for own, label in old.items())
            is_reordered = [own for own in old if own in new] != [own for own in new if own in old]
            if is_swapped or (column.is_set and is_reordered):
                yield self._change("rewritten", f"had labels of {column.name!r} exchanged", files)
            elif new and (gone := tuple(label for label in old.values() if label not in new.values())):
                yield self._change("relabelled", what, files, column=id, labels=gone)

    def _type(self, column: CatalogColumn) -> Type:
        with suppress(TableStopped):
            return self._ddl.column(column.name, column.type).type
        return Type("text")  # as for an enum, and every type that is not known

    def _change(
        self,
        kind: ChangeKind,
        what: str,
        files: list[str],
        *,
        may_be_harmless: bool = False,
        column: str = "",
        labels: tuple[str, ...] = (),
    ) -> UnsentChange:
        new = self._new
        return UnsentChange(
            kind=kind,
            what=what,
            table=new.name,
            index=new.index,
            partitions=tuple(new.files[id].name for id in files if new.files[id].name != new.name),
            after_ms=self._old.read_ms,
            by_ms=new.read_ms,
            may_be_harmless=may_be_harmless,
            column=column,
            labels=labels,
        )
