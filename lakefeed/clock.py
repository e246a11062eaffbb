"""The wall clock and the calendar. Times are milliseconds since 1970, as Debezium stamps them."""

import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

DAY_MS = 86_400_000


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def millis(span: timedelta) -> int:
    return span // timedelta(milliseconds=1)


def day_of(ms: int, zone: str) -> date:
    return datetime.fromtimestamp(ms // 1000, ZoneInfo(zone)).date()


def end_of(day: date, zone: str) -> int:
    """The first millisecond that no longer belongs to `day`."""
    return int(datetime.combine(day + timedelta(days=1), datetime.min.time(), ZoneInfo(zone)).timestamp()) * 1000


def iso(ms: int) -> str:
    return datetime.fromtimestamp(ms // 1000, UTC).isoformat().replace("+00:00", "Z")
