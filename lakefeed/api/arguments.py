"""Reads the API's arguments. Each takes the command line's text as well as Python's own type."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial, wraps
from pathlib import Path
from typing import Generic, ParamSpec, TypedDict, TypeVar
from zoneinfo import ZoneInfo

from lakefeed import clock
from lakefeed.api.report import Report, explaining_errors, for_each_name
from lakefeed.config import Config, Table
from lakefeed.config.values import parse_duration
from lakefeed.errors import LakefeedError, UsageError

Names = str | Iterable[str] | None
TimeSpan = str | float | timedelta  # such as "5m", or seconds

Change = TypeVar("Change")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class InitKeywords(TypedDict, total=False):
    """The options of `lakefeed init`."""

    bootstrap_servers: str | None
    lake: str | Path | None
    kafka: Mapping[str, str] | None  # librdkafka's properties
    schema_registry: str | None
    connect: str | None
    metastore: str | None
    glue: str | None  # its region
    timezone: str | None
    source: str | None
    ddl: str | Path | None
    topics: str | None
    exclude: str | None
    shards: bool | None


class Consent(TypedDict, Generic[Change], total=False):
    """The keywords of a change that cannot be undone."""

    dry_run: bool
    yes: bool
    confirm: Callable[[Change], bool] | None


def public_call(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes the function raise only lakefeed's errors, and `UsageError` for arguments that do not fit its signature."""

    @wraps(function)
    def call(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            inspect.signature(function).bind(*args, **keywords)
        except TypeError as error:
            raise UsageError(f"{function.__name__}(): {error}.", "docs/python.md lists its arguments.") from None
        with explaining_errors():
            return function(*args, **keywords)

    return call


def require_init_keywords(given: Iterable[str]) -> None:
    known = InitKeywords.__annotations__
    for name in given:
        if name not in known:
            raise UsageError(f"init() has no option {name!r}.", f"Its options are {', '.join(known)}.")


def require_one_name(table: object) -> None:
    if not isinstance(table, str):
        raise UsageError(f"`table` cannot be {table!r}.", "This method takes one name. Call it for each table.")


def names_of(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def tables_of(config: Config, table: Names) -> list[Table]:
    """None stands for all tables. An empty list does not, since it is more likely a caller's mistake."""
    names = names_of(table)
    if table is not None and not names:
        raise UsageError("`table` is an empty list.", "Name a table, or leave it out for all.")
    return config.select(names)


def day_of(day: date | str, zone: str) -> date:
    if day == "yesterday":
        return clock.day_of(clock.now_ms(), zone) - timedelta(1)
    try:
        return date.fromisoformat(str(day))  # This refuses a datetime, whose day depends on the zone.
    except ValueError:
        raise UsageError(f"{str(day)!r} is not a day.", "Write it as 2026-01-31, or `yesterday`.") from None


def start_of_changes(since: date | str | None, from_version: int | None, zone: str) -> date | int:
    """The first version, or the day since whose end changes are wanted. Today has no end yet, so it means its start."""
    if (since is None) == (from_version is None):
        raise UsageError("Say where the changes begin.", "Give either --since DAY or --from-version N.")
    if since is None:
        if not isinstance(from_version, int) or from_version < 0:
            raise UsageError(f"--from-version cannot be {from_version!r}.", "Give a whole number from 0 on.")
        return from_version
    today = clock.day_of(clock.now_ms(), zone)
    day = today if since == "today" else day_of(since, zone)
    if day > today:
        raise UsageError(f"{day} has not begun in {zone}.", f"Give a day up to {today}.")
    return min(day, today - timedelta(1))


def seconds_of(option: str, span: TimeSpan) -> float:
    if isinstance(span, int | float) and span >= 0:
        return span
    try:
        return parse_duration(f"{span}s" if isinstance(span, str) and span.isdigit() else span).total_seconds()
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None


def as_of_ms(moment: datetime | date | str, zone: str) -> int:
    """A day means its last millisecond, and a time without an offset is in the config's zone."""
    text = str(day_of(moment, zone) if moment == "yesterday" else moment)
    with suppress(ValueError, OverflowError):
        return clock.end_of(date.fromisoformat(text), zone) - 1
    try:
        parsed = datetime.fromisoformat(text)
        return _milliseconds(parsed.replace(tzinfo=parsed.tzinfo or ZoneInfo(zone)))
    except (ValueError, OverflowError):
        raise UsageError(f"--as-of: {text!r} is not a time.", "Write it as 2026-01-31T09:00Z.") from None


def taken_at_ms(moment: datetime | str | None) -> int:
    example = "such as --taken-at 2025-03-01T02:00:00Z or 2025-03-01T11:00+09:00."
    if moment is None:
        raise UsageError("An export needs its place among the changes.", f"Say when it began, {example}")
    with suppress(ValueError):
        parsed = datetime.fromisoformat(str(moment).strip().replace(" UTC", "Z"))
        if parsed.tzinfo is not None and parsed.year >= 1971:
            return _milliseconds(parsed)
    raise UsageError(f"{str(moment)!r} is not a time with an offset.", f"Give one, {example}")


def _milliseconds(moment: datetime) -> int:
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)


def require_range(name: str, value: float | None, least: float, most: float | None = None) -> None:
    if value is not None and not least <= value <= (value if most is None else most):
        allowed = f"at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise UsageError(f"`{name}` cannot be {value}.", f"Give a number that is {allowed}.")


def require_choice(name: str, value: str | None, *choices: str) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"`{name}` cannot be {value!r}.", f"Give one of {', '.join(choices)}.")


def require_consent(change: Change, yes: bool, confirm: Callable[[Change], bool] | None) -> None:
    """Stands before a change that cannot be undone."""
    if yes:
        return
    if confirm is None:
        raise UsageError("Nothing was changed, since this cannot be undone.", "Confirm with yes=True.")
    if not confirm(change):
        raise LakefeedError("Nothing was changed.")


def with_consent(
    table: str | Iterable[str],
    change: Callable[[str, bool, Callable[[Change], None]], Change],
    *,
    dry_run: bool,
    yes: bool,
    confirm: Callable[[Change], bool] | None,
) -> Change | Report[Change]:
    """`change` takes a name, `dry_run` and the consent. Of several tables, none is changed unless all have consent."""
    consent = partial(require_consent, yes=yes, confirm=confirm)
    if isinstance(table, str):
        return change(table, dry_run, consent)
    if not (names := list(dict.fromkeys(names_of(table)))):
        raise UsageError("No table is named.", "Give a name, or a list of names.")
    planned = [change(name, True, consent) for name in names]
    if dry_run:
        return Report(planned)
    for report in planned:
        consent(report)
    return for_each_name(names, lambda name: change(name, False, lambda _: None))
