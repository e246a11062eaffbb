"""Follows a column by its number in the database's catalog, which it keeps when it is renamed and no other gets.

Messages have only names, but list them in the order of the numbers. So a run of rows is matched with the logged
definitions from just before and just after it, which says which column each of its names stood for.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lakefeed.config import Table
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.lake.definitions import LoggedDefinition
from lakefeed.lake.merged import Manifest
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import Column
from lakefeed.table.schema.statements import DISPLACED
from lakefeed.transforms.mask import DROPPED

Number = tuple[int, int]  # as `Column.number`
_Names = dict[Number, str]  # of one definition


class Identity(NamedTuple):
    """Which column a name stood for."""

    number: Number
    is_sure: bool  # if not, it stood for several, or may have. `number` is the latest of them
    is_lost: bool = False  # columns were renamed to each other's names more often than the log shows


class ColumnNumbers:
    """Knows nothing, and renames nothing, for a log without numbers."""

    def __init__(
        self,
        table: Table,
        raw: RawTable,
        log: list[LoggedDefinition],
        *,
        cutoff_ms: int | None,
        merged: Manifest | None,
        speaks_for_all: bool,
    ) -> None:
        """`speaks_for_all` is false if `source` has several tables, since the log has only the first."""
        self._table, self._raw, self.log, self.speaks_for_all = table, raw, log, speaks_for_all
        self._names = [{c.number: c.name for c in entry.definition.columns if c.number} for entry in log]
        self._columns = {c.number: c for entry in log for c in entry.definition.columns if c.number}
        self._ever_named = {pair for names in self._names for pair in names.items()}
        ever_sent = {unescape(name, table.debezium) for id in raw.state.schema_ids for name in raw.schema(id).names}
        self._ever_sent = {number for number, name in self._ever_named if name in ever_sent}
        self.target = len(log) - 1  # the index of the definition whose names are published
        if cutoff_ms is not None and len(log) > 1:
            self.target = self._last_by(cutoff_ms, merged)

    def of_rows(self, shard: str, schema: Schema, first: bytes, last: bytes) -> dict[str, Identity]:
        """By the name that they have in rows of this schema. A name that nothing explains is left out."""
        if not self._columns:
            return {}
        since, until = self.first_entry_after(shard, first), self.first_entry_after(shard, last)
        windows = self._windows(since, until)
        if schema.loaded:  # which has recorded the numbers that it read
            read = {c.name: Identity(c.number, True) for c in schema.columns if c.number and self._is_own(c)}
            return self._by_name([column.name for column in schema.columns if column.name not in read], windows) | read
        names = [unescape(name, self._table.debezium) for name in schema.names]
        if schema.key_only:
            return self._by_name(names, windows, keys_first=True)
        left_out = {unescape(name, self._table.debezium) for name, how in schema.hidden if how == DROPPED}
        first_ms = self._raw.state.shards[shard].schemas[schema.id].first_ms
        # A clock that is off or a replica that lags may misplace rows a little. Another shard migrates when it will.
        slack = 1 if self.speaks_for_all else len(self.log)
        return (
            self._in_order(names, left_out, windows)
            or self._by_place(names, left_out, windows, first_ms)
            or self._in_order(names, left_out, self._windows(max(since - slack, 1), min(until + slack, len(self.log))))
            or self._without_order(names, windows)
        )

    def of_merged(self, merged: Manifest) -> dict[str, Identity]:
        """By the source's names of a version's columns. One from before numbers were stored is matched as rows are."""
        if stored := {c.source_name: Identity(c.number, True) for c in merged.columns if c.number}:
            return stored
        if not (self._columns and merged.through):
            return {}
        entry = min(self.first_entry_after(shard, order) for shard, order in merged.through.items())
        names, windows = [column.source_name for column in merged.columns], self._windows(entry, entry)
        return self._in_order(names, set(), windows) or self._by_name(names, windows)

    def of_entry(self, index: int) -> dict[str, Identity]:
        return {name: Identity(number, True) for number, name in self._names[index].items()}

    def present_names(self, names: Sequence[str], identities: dict[str, Identity]) -> dict[str, str]:
        """What each of a row's names has become. A column that was dropped gets a name that no other has."""
        wanted = {name: self._name_now(identities[name].number, name) for name in names if name in identities}
        claims = Counter(wanted.values())
        staying = {name for name in names if wanted.get(name, name) == name or claims[wanted[name]] > 1}
        return {name: name if name in staying or wanted[name] in staying else wanted[name] for name in names}

    def number_of(self, name: str) -> Number | None:
        """Of the column that is published with this name of the source's."""
        return (
            self.of_entry(self.target)[name].number if self.log and name in self._names[self.target].values() else None
        )

    def latest_column(self, number: Number) -> Column | None:
        """As the last definition that had it declared it."""
        return self._columns.get(self._carried(number))

    def former_names(self, name: str) -> list[str]:
        """Those of the column that has this name now, the latest first."""
        number = self.number_of(name)
        had = (names[number] for names in reversed(self._names) if number in names)
        return [former for former in dict.fromkeys(had) if former != name]

    def first_entry_after(self, shard: str, order: bytes) -> int:
        """The index of the first change that was seen after the row at that order, or the length of the log."""
        for at, entry in enumerate(self.log[1:], 1):
            if entry.seen.generation == self._raw.state.generation and order <= entry.seen.orders.get(shard, b""):
                return at
        return len(self.log)

    def _windows(self, first: int, last: int) -> list[tuple[int, int]]:
        """The pairs of definitions between which some rows were written, from the changes that followed them."""
        if any(entry.seen.generation != self._raw.state.generation for entry in self.log[1:]):
            first = 1  # After a reset, the topics bring rows of any age again.
        windows = []
        for at in range(first, last + 1):
            if at == len(self.log):
                windows.append((at - 1, at - 1))
            elif _table_of(self._names[at - 1]) == _table_of(self._names[at]):
                windows.append((at - 1, at))
            else:
                windows += [(at - 1, at - 1), (at, at)]
        return windows

    def _in_order(self, names: list[str], left_out: set[str], windows: list[tuple[int, int]]) -> dict[str, Identity]:
        """If the names are those of ascending numbers, and lack no column that was there all the time."""
        found: dict[str, list[Number]] = {}
        for start, end in windows:
            before, after = self._without(start, left_out), self._without(end, left_out)
            own = [name for name in names if name not in self._generated(start, end)]
            matches: list[tuple[Number, ...]] = [()]
            for number in sorted(before | after):
                called = (before.get(number), after.get(number))
                longer = [
                    (*so_far, number) for so_far in matches if len(so_far) < len(own) and own[len(so_far)] in called
                ]
                matches = longer if all(called) and number in self._ever_sent else matches + longer
            for match in sorted(match for match in matches if len(match) == len(own)):
                for name, number in zip(own, match, strict=True):
                    unseen = (number[0], number[1] - 1)
                    # The number before a new column's was taken by one that no definition shows. It may be this one.
                    may_be_unseen = number not in before and unseen not in self._columns and number[1] > 1
                    found.setdefault(name, []).extend([unseen, number] if may_be_unseen else [number])
        return {name: self._identity(name, numbers) for name, numbers in found.items()}

    def _by_place(
        self, names: list[str], left_out: set[str], windows: list[tuple[int, int]], first_ms: int
    ) -> dict[str, Identity]:
        """For a name that no definition shows, as in a chain of renames. With no column dropped, its place tells."""
        if len(windows) != 1 or windows[0][0] == windows[0][1] or not self.speaks_for_all:
            return {}
        [(start, end)] = windows
        before, after = self._without(start, left_out), self._without(end, left_out)
        own = [name for name in names if name not in self._generated(start, end)]
        places = [place for _, place in self._names[end]]
        never_lost_one = places == list(range(1, len(places) + 1))
        lost_none_since = first_ms >= self.log[0].read_ms and list(before) == list(after)
        if not ((never_lost_one or lost_none_since) and before.keys() <= after.keys() & self._ever_sent):
            return {}
        placed = dict(zip(own, after, strict=False))
        known = {*before.values(), *after.values()}
        agrees = all(name in (before.get(at), after[at]) for name, at in placed.items() if name in known)
        fits = len(before) <= len(own) <= len(after)
        return {name: Identity(number, True) for name, number in placed.items()} if agrees and fits else {}

    def _without_order(self, names: list[str], windows: list[tuple[int, int]]) -> dict[str, Identity]:
        """A name is enough if one column had it at about that time, and no other that the table had beside it."""
        found = self._by_name(names, windows)
        claims = Counter(identity.number for identity in found.values())
        near = [self._names[at] for window in windows for at in window]
        for name, identity in found.items():
            had_it = {number for own in near for number in own if own[number] == name}
            is_shared = claims[identity.number] > 1 or any(len(had_it & own.keys()) > 1 for own in near)
            if is_shared or (self.speaks_for_all and not had_it):
                found[name] = Identity(identity.number, is_sure=False, is_lost=True)
        return found

    def _by_name(
        self, names: list[str], windows: list[tuple[int, int]], keys_first: bool = False
    ) -> dict[str, Identity]:
        near = [at for window in windows for at in window]
        found = {}
        for name in names:
            keyed = [at for at in near if keys_first and name in self.log[at].definition.key]
            for entries in (keyed, near, range(len(self.log))):
                if numbers := [number for at in entries for number, own in self._names[at].items() if own == name]:
                    found[name] = self._identity(name, numbers)
                    break
        return found

    def _identity(self, name: str, numbers: list[Number]) -> Identity:
        """`numbers` are those that the name may stand for, oldest first."""
        return Identity(numbers[-1], len(set(map(self._carried, numbers))) == 1)

    def _carried(self, number: Number) -> Number:
        """A table that is made again numbers its columns anew. They are then taken for those of the same names."""
        for before, after in pairwise(self._names):
            if number in before and _table_of(before) != _table_of(after):
                number = next((new for new, name in after.items() if name == before[number]), number)
        return number

    def _name_now(self, number: Number, name: str) -> str:
        up_to_target = self._names[: self.target + 1]
        for own in (number, self._carried(number)):
            if own in up_to_target[-1]:
                return up_to_target[-1][own]
        # A column that only later definitions have is not dropped. Nor need it be in the source's other tables.
        had = [names[number] for names in up_to_target if number in names]
        if not (had and up_to_target[-1] and self.speaks_for_all):
            return had[-1] if had else name
        return f"{had[-1]}{DISPLACED}number {number[1]})"

    def _is_own(self, column: Column) -> bool:
        """Whether a load's column is of the table that the log follows, and not of another shard."""
        return self.speaks_for_all and column.number in self._columns

    def _without(self, index: int, left_out: set[str]) -> _Names:
        return {number: name for number, name in self._names[index].items() if name not in left_out}

    def _generated(self, *indexes: int) -> set[str]:
        """Only a snapshot's rows have them, and the definitions do not number them."""
        return {name for at in indexes for name in self.log[at].definition.generated}

    def _last_by(self, cutoff_ms: int, merged: Manifest | None) -> int:
        """The last definition that was read by the cutoff, or that rows from before it show to have been in force."""
        shown = [self.of_merged(merged)] if merged else []
        for name, shard in self._raw.state.shards.items():
            spans = {id: span for id, span in shard.schemas.items() if span.first_ms < cutoff_ms}
            shown += [self.of_rows(name, self._raw.schema(id), span.first, span.last) for id, span in spans.items()]
        pairs = {(identity.number, name) for identities in shown for name, identity in identities.items()}
        first_with = (
            next(at for at, names in enumerate(self._names) if names.get(number) == name)
            for number, name in pairs & self._ever_named
        )
        return max([0, *first_with, *(at for at, entry in enumerate(self.log) if entry.read_ms < cutoff_ms)])


def _table_of(names: _Names) -> int | None:
    return next((oid for oid, _ in names), None)
