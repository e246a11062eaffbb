"""A place in a database's log, as one number."""

from msgspec import Struct

# Where a log is a series of files, a position holds the file's number above these bits and the offset below them.
BINLOG_FILE_SHIFT = 32


class LogPosition(Struct, frozen=True):
    """Every change at or before `position` is visible to a read that starts after it was noted."""

    position: int  # as the connector's `source_block` gives it for events
    log: str = ""  # the log's name, where a database can have several
