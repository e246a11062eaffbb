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


class Written(NamedTuple):
    micros: int
    live: bool


Times = dict[str, Written]


def read_times(memo: str | None) -> Times:
    return {name: Written(*cell) for name, cell in json.loads(memo or "{}").items()}


def memo_of(times: Times) -> str:
    return json.dumps(times, separators=(",", ":"))


def after_put(
    known: Times,
    live: Mapping[str, bool],
    carried: Mapping[str, int],
    loose: Collection[str],
    appended: Collection[str],
) -> Times:
    """A null is written only over a cell that may be there.

    `loose` names the columns that are not frozen, whose write clears only older elements. `appended` are their lists.
    """
    newest = max(carried.values(), default=1)
    deleted = known.get(ROW, Written(0, False))
    times = {ROW: deleted}
    for name, is_live in live.items():
        before = known.get(name, deleted)
        if is_live:
            least = before.micros + (not before.live or name in loose)
            wanted = carried.get(name, newest)
            first = max(wanted, least + (before.live and wanted < before.micros))
            times[name] = Written(first + RETRY_ROOM * (name in appended), True)
        elif name in known or name in carried:
            times[name] = Written(max(carried.get(name, 0), before.micros + (name in loose)), False)
    return times


def after_delete(known: Times, now: int) -> Times:
    micros = max((cell.micros for cell in known.values()), default=now)
    return dict.fromkeys([ROW, *known], Written(micros, False))
