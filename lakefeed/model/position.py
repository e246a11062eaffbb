"""A place in a database's log, as one number."""

from msgspec import Struct

BINLOG_FILE_SHIFT = 32


class LogPosition(Struct, frozen=True):
    """Every change at or before `position` is visible to a read that starts after it was noted."""

    position: int  # PostgreSQL's LSN, or `binlog_position`
    log: str = ""  # a binlog file's name without its number


def binlog_position(file: str, offset: int) -> LogPosition:
    """The place just before the event that starts at `offset`."""
    log, _, number = file.rpartition(".")
    return LogPosition((int(number) << BINLOG_FILE_SHIFT | offset) - 1, log)
