"""`status`."""

from contextlib import closing

from lakefeed.config import Config, Table
from lakefeed.monitor.status import Status, StatusReader


def status(config: Config, tables: list[Table]) -> Status:
    with closing(StatusReader(config, tables)) as reader:
        return reader.read()
