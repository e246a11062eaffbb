"""The databases that Debezium captures, read directly."""

from lakefeed.sources.base import Position, Source
from lakefeed.sources.discovery import closing_all, is_relational, open_sources
from lakefeed.sources.ranges import Key, KeyRange

__all__ = ["Key", "KeyRange", "Position", "Source", "closing_all", "is_relational", "open_sources"]
