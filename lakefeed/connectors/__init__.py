"""What lakefeed knows of each database that Debezium captures, behind the `Connector` interface.

Start with `base.py`, which states the contract. Each database has a folder, and `registry.py` lists them. The other
modules are what the folders share: the reader of SQL text (`ddl/`) and that of a live table (`source.py`, and
`sql_source.py` where the database speaks SQL).
"""

from lakefeed.connectors.base import Connector
from lakefeed.connectors.discovery import closing_all, is_relational, open_sources, parse_address
from lakefeed.connectors.key_ranges import Key, KeyRange
from lakefeed.connectors.registry import connector_for, connector_named, connector_of_url, source_blocks, source_schemes
from lakefeed.connectors.source import Source, SourcePosition

__all__ = [
    "Connector",
    "Key",
    "KeyRange",
    "Source",
    "SourcePosition",
    "closing_all",
    "connector_for",
    "connector_named",
    "connector_of_url",
    "is_relational",
    "open_sources",
    "parse_address",
    "source_blocks",
    "source_schemes",
]
