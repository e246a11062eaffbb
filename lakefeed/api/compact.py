"""`compact`."""

from threading import Event

from lakefeed.api.report import Report, for_each_table
from lakefeed.config import Config, Table
from lakefeed.lake.store import Store
from lakefeed.maintain.compact import Compaction
from lakefeed.maintain.upkeep import compact_table


def compact(config: Config, tables: list[Table], stop: Event | None) -> Report[Compaction]:
    store = Store(config.lake)
    return for_each_table(tables, lambda table: compact_table(config, store, table), stop)
