"""CQL's scalars in the lake: the one spelling of those that are kept as text, and the range of the others."""

import ipaddress
import re
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from lakefeed import clock

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS = range((date.min - _EPOCH.date()).days, (date.max - _EPOCH.date()).days + 1)
_SECOND = 10**9
_LONGEST_FRACTION = 1000
_NANOS = {"h": 3600 * _SECOND, "m": 60 * _SECOND, "s": _SECOND, "ms": 10**6, "us": 1000, "µs": 1000, "ns": 1}
_DURATION_PART = r"(\d+)(y|mo|w|d|h|ms|us|µs|ns|m|s)"


class UnfitForLake(ValueError):
    """A value that the lake cannot hold. The message says why, and never quotes the value."""


def days(count: int) -> int:
    if count not in _DAYS:
        raise UnfitForLake("a date or timestamp is outside the years 1 to 9999")
    return count


def timestamp(millis: int) -> int:
    days(millis // clock.DAY_MS)
    return millis * 1000


def parse_timestamp(text: str) -> int:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise UnfitForLake("a timestamp has no offset")
    return timestamp((moment - _EPOCH) // timedelta(milliseconds=1))


def parse_date(text: str) -> int:
    return (date.fromisoformat(text) - _EPOCH.date()).days


def single(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def decimal(number: Decimal) -> str:
    """Keeps the scale, which is part of a key's bytes. Only a negative or a huge scale takes an exponent."""
    exponent = number.as_tuple().exponent
    if not isinstance(exponent, int):
        raise UnfitForLake("a decimal is not a number")
    return format(number if number else number.copy_abs(), "f" if -_LONGEST_FRACTION <= exponent <= 0 else "E")


def scaled(unscaled: int, scale: int) -> str:
    sign, digits, _ = Decimal(unscaled).as_tuple()
    return decimal(Decimal((sign, digits, -scale)))


def time(nanos: int) -> str:
    seconds, fraction = divmod(nanos, _SECOND)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"


def parse_time(text: str) -> int:
    if not (parts := re.fullmatch(r"([01]\d|2[0-3]):([0-5]\d):([0-5]\d)(?:\.(\d{1,9}))?", text)):
        raise ValueError(text)
    return (int(parts[1]) * 3600 + int(parts[2]) * 60 + int(parts[3])) * _SECOND + int((parts[4] or "").ljust(9, "0"))


def duration(months: int, days: int, nanos: int) -> str:
    sign = "-" if min(months, days, nanos) < 0 else ""
    return f"{sign}{abs(months)}mo{abs(days)}d{abs(nanos)}ns"


def parse_duration(text: str) -> tuple[int, int, int]:
    if not re.fullmatch(f"-?({_DURATION_PART})*", text):
        raise ValueError(text)
    sign = -1 if text.startswith("-") else 1
    count = {unit: sign * int(number) for number, unit in re.findall(_DURATION_PART, text)}.get
    nanos = sum(count(unit, 0) * size for unit, size in _NANOS.items())
    return 12 * count("y", 0) + count("mo", 0), 7 * count("w", 0) + count("d", 0), nanos


def inet(address: str | bytes) -> str:
    # Java prints an address as host/address.
    return str(ipaddress.ip_address(address.rpartition("/")[2] if isinstance(address, str) else address))
