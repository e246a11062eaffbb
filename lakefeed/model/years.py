"""Text for dates outside the years 1 to 9999, which Python's own types do not hold.

The calendar repeats itself every 400 years, so such a date is printed as its like near 1970, under another year.
"""

_CYCLE_YEARS, _CYCLE_DAYS = 400, 146_097


def near_epoch(ticks: int, ticks_a_day: int) -> tuple[int, int]:
    """For ticks since 1970: those of the like moment that Python holds, and how many years later the true one is."""
    cycles, near = divmod(ticks, _CYCLE_DAYS * ticks_a_day)
    return near, cycles * _CYCLE_YEARS


def years_later(text: str, years: int) -> str:
    """`text` starts with a year of four digits. As in ISO 8601, the year 0 is 1 BC."""
    year = int(text[:4]) + years
    sign = "-" if year < 0 else ""
    return f"{sign}{abs(year):04}{text[4:]}"
