"""The databases that Debezium captures, read directly."""

from lakefeed.connectors.discovery import closing_all, is_relational, open_sources
from lakefeed.connectors.key_ranges import Key, KeyRange
from lakefeed.connectors.source import Source, SourcePosition

__all__ = ["Key", "KeyRange", "Source", "SourcePosition", "closing_all", "is_relational", "open_sources"]
