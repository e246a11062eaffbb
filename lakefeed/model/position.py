"""A place in a database's log, as one number."""

from enum import IntEnum

from msgspec import Struct

# Where a log is a series of files, a position holds the file's number above these bits and the offset below them.
BINLOG_FILE_SHIFT = 32
POSITION_LIMIT = 1 << 62  # Every position is below it.
NO_IDENTITY = 0  # of an event that does not tell its change from the others at its position
EXACT_IDENTITY = 1  # the bit that no other change has this identity; without it, the changes next to it may share it


class Basis(IntEnum):
    """What an event's position is made of. That decides which evidence can show it to be a repeat."""

    LOG = 0  # where the change lies in the log
    COMMIT = 1  # its commit. Offsets order the changes of one commit, and identities show their repeats.
    ESTIMATE = 2  # something near its commit, so a new change may have a position that was passed before


class LogPosition(Struct, frozen=True):
    """Every change at or before `position` is visible to a read that starts after it was noted."""

    position: int  # as the connector's `source_block` gives it for events
    log: str = ""  # the log's name, where a database can have several
