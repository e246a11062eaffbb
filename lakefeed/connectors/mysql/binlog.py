"""Places in MySQL's binary log."""

from lakefeed.model.position import BINLOG_FILE_SHIFT, LogPosition


def binlog_position(file: str, offset: int) -> LogPosition:
    """The place just before the event that starts at `offset` in a file such as binlog.000042."""
    log, _, number = file.rpartition(".")
    return LogPosition((int(number) << BINLOG_FILE_SHIFT | offset) - 1, log)
