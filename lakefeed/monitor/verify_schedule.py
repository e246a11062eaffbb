"""When each table is to be verified. It follows from the config and the lake, so a restart changes nothing."""

from lakefeed import clock
from lakefeed.config import Config, Table
from lakefeed.lake.last_verify import LastVerify

_HOUR_MS = 3_600_000
# A table that was not shown equal is looked at again after this long, if its next turn is later still.
_RETRY_MS = {"failed": _HOUR_MS, "waiting": _HOUR_MS, "different": clock.DAY_MS}
_LEAST_REST_FACTOR = 10  # Such a retry rests for at least ten times as long as the comparison took.
_GENTLE_ROWS_PER_SECOND = 10_000


class VerifySchedule:
    """Divides `monitor.verify` into equal slots, one for each table, which come round again in every period."""

    def __init__(self, config: Config) -> None:
        settings = config.monitor
        self._period_ms = max(clock.millis(settings.verify), 1) if settings.verify is not None else 0
        self._most_rows_per_second = settings.rows_per_second
        # A poll is a comparison itself, and between two polls the lake is meant to differ.
        names = [table.name for table in config.tables.values() if table.source and not table.poll]
        names = [name for name in names if self._period_ms and "verify" not in settings.watch(name).skip]
        self._slots = {name: number for number, name in enumerate(sorted(names))}

    def includes(self, table: Table) -> bool:
        return table.name in self._slots

    def due_ms(self, table: Table, last: LastVerify | None, scheduled_ms: int) -> int:
        """`scheduled_ms` is when the table joined the schedule."""
        if last and last.finished_ms > clock.now_ms() + _HOUR_MS:  # It was recorded by a clock that was ahead.
            last = None
        since_ms = max(scheduled_ms, last.finished_ms if last else 0)
        middle_ms = self._period_ms * (2 * self._slots[table.name] + 1) // (2 * len(self._slots))
        turn_ms = since_ms + self._period_ms - (since_ms - middle_ms) % self._period_ms
        if last and last.state in _RETRY_MS:
            rest_ms = max(_RETRY_MS[last.state], _LEAST_REST_FACTOR * (last.finished_ms - last.started_ms))
            return min(turn_ms, last.finished_ms + rest_ms)
        return turn_ms

    def overdue_ms(self, last: LastVerify | None, scheduled_ms: int) -> int:
        """When the table will have gone without a result for two turns."""
        return max(scheduled_ms, last.compared_ms if last else 0) + 2 * self._period_ms + _HOUR_MS

    def rows_per_second(self, rows: int) -> int:
        """A gentle rate, or that at which a large table takes half of its slot, as far as the limit allows."""
        rate = max(_GENTLE_ROWS_PER_SECOND, 2000 * rows * len(self._slots) // self._period_ms)
        return min(rate, self._most_rows_per_second or rate)
