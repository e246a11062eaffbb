"""The write times of a row that carries those of its source.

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
    micros: int
    live: bool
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
    loose: Collection[str],
    appended: Collection[str],
) -> Times:
    """A null is written only over a cell that may be there.

    `loose` names the columns that are not frozen, whose write clears only older elements. `appended` are their lists.
    """
    newest = max(carried.values(), default=1)
    deleted = known.get(ROW, WrittenCell(0, False))
    times = {ROW: deleted}
    for name, content in cells.items():
        before = known.get(name, deleted)
        if content:
            least = before.micros + (not before.live or name in loose)
            wanted = carried.get(name, newest)
            # Of two writes of one time, the store keeps the greater value and not the later.
            loses = wanted < before.micros or (wanted == before.micros and not before.holds(content))
            first = max(wanted, least + (before.live and loses))
            times[name] = WrittenCell(first + RETRY_ROOM * (name in appended), True, *content)
        elif name in known or name in carried:
            times[name] = WrittenCell(max(carried.get(name, 0), before.micros + (name in loose)), False)
    return times


def after_clearing(known: Times, cleared: Times) -> Times:
    """Adds a delete of the same key that was remembered elsewhere."""
    if not cleared:
        return known
    tombstone = cleared[ROW]
    return {ROW: tombstone} | {
        name: cell if cell.micros > tombstone.micros else tombstone for name, cell in known.items()
    }


def after_delete(known: Times, now: int) -> Times:
    micros = max((cell.micros for cell in known.values()), default=now)
    return dict.fromkeys([ROW, *known], WrittenCell(micros, False))
