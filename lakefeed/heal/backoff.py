"""How long `run` and `monitor` wait before they heal a cause again. `lakefeed heal` never waits.

The unit is the monitor's interval, or the time that the last attempt took if that is longer. So a large table is not
read over and over. The journal holds all that is needed, so the pauses outlast a restart.
"""

import re

from lakefeed import clock
from lakefeed.lake.heal_journal import HealEntry

_MOST_UNITS = {"failed": 16, "left": 1440}
_REMEMBERED_UNITS = 60  # A cause that stayed away for longer counts as new.


def after_failure(entry: HealEntry, attempt_ms: int, interval_ms: int) -> int:
    """When to try again. `entry` has failed or is left to a person."""
    units = min(1 << min(entry.attempts - 1, 20), _MOST_UNITS[entry.state])
    return entry.finished_ms + min(units * max(interval_ms, attempt_ms), max(clock.DAY_MS, attempt_ms))


def due_ms(journal: list[HealEntry], wanted: HealEntry, interval_ms: int) -> int:
    """The earliest time for the `wanted` remedy. Only a read of whole shards waits after a success."""
    if journal and journal[-1].state != "healed" and journal[-1].cause == wanted.cause:
        return journal[-1].retry_ms
    reads = [
        entry
        for entry in journal
        if entry.state == "healed" and entry.action in ("load", "repair") and _kind_of(entry) == _kind_of(wanted)
    ]
    if not reads:
        return 0
    unit_ms = max(interval_ms, reads[-1].finished_ms - reads[-1].started_ms)
    recent = sum(clock.now_ms() - entry.finished_ms < _REMEMBERED_UNITS * unit_ms for entry in reads)
    return reads[-1].finished_ms + ((1 << recent) - 2) * unit_ms


def _kind_of(entry: HealEntry) -> tuple[str, list[str]]:
    """A cause that has come back differs only in a time, an offset or a count."""
    return re.sub(r"\b\d[\d,:.TZ+-]*", "", entry.cause), entry.shards
