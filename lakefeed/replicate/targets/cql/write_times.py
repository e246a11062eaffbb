"""Chooses the write times for a row that carries those of its source.

Such times lie in the past, so a write or a delete at the present time would hide the source's next change. The
ledger remembers the time of each cell that was written, and a time is raised only as far as is needed to beat it.
"""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

ROW = ""  # stands for the row as a whole
# A list that is not frozen gets its elements twice from two writes of one time, so each attempt has a later one.
# What is remembered of such a cell is the last time that an attempt may have used.
RETRY_ROOM = 999
_EXPIRY_SLACK = 5  # seconds; two reads of one cell give expiries that are a moment apart


class Content(NamedTuple):
    digest: int  # of the value
    expires: int | None


class WrittenCell(NamedTuple):
    """Stored in the ledger's memos as an array, so the order of the fields is part of the lake's format."""

    micros: int  # its write time
    live: bool  # it was written with a value, not deleted
    digest: int = 0
    expires: int | None = None

    def holds(self, content: Content) -> bool:
        return self.digest == content.digest and abs((self.expires or 0) - (content.expires or 0)) <= _EXPIRY_SLACK


Times = dict[str, WrittenCell]


def read_times(memo: str | None) -> Times:
    return {name: WrittenCell(*cell) for name, cell in json.loads(memo or "{}").items()}


def memo_of(times: Times) -> str:
    return json.dumps(times, separators=(",", ":"))


def after_put(
    known: Times,
    cells: Mapping[str, Content | None],
    carried: Mapping[str, int],
    unfrozen: Collection[str],
    unfrozen_lists: Collection[str],
) -> Times:
    """The times at which to write `cells`, given those `known` from the last write and those `carried` by the row.

    A null is written only over a cell that may be there. The write of an `unfrozen` column clears only the elements
    that are older than it, so it always needs a later time.
    """
    newest = max(carried.values(), default=1)
    deleted = known.get(ROW, WrittenCell(0, False))
    times = {ROW: deleted}
    for name, content in cells.items():
        before = known.get(name, deleted)
        if content:
            least = before.micros + 1 if name in unfrozen or not before.live else before.micros
            wanted = carried.get(name, newest)
            # Of two writes of one time, the store keeps the greater value and not the later.
            loses = wanted < before.micros or (wanted == before.micros and not before.holds(content))
            if before.live and loses:
                least += 1
            room = RETRY_ROOM if name in unfrozen_lists else 0
            times[name] = WrittenCell(max(wanted, least) + room, True, *content)
        elif name in known or name in carried:
            least = before.micros + 1 if name in unfrozen else before.micros
            times[name] = WrittenCell(max(carried.get(name, 0), least), False)
    return times


def after_repair(known: Times, repair: Times) -> Times:
    """Adds the delete with which a repair removed an extra row of the same key."""
    if not repair:
        return known
    tombstone = repair[ROW]
    return {ROW: tombstone} | {
        name: cell if cell.micros > tombstone.micros else tombstone for name, cell in known.items()
    }


def after_delete(known: Times, now: int) -> Times:
    micros = max((cell.micros for cell in known.values()), default=now)
    return dict.fromkeys([ROW, *known], WrittenCell(micros, False))
