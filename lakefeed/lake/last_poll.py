"""When a table was last polled to the end."""

from msgspec import Struct

from lakefeed import clock
from lakefeed.config import Table
from lakefeed.lake import paths
from lakefeed.lake.store import Store


class LastPoll(Struct):
    started_ms: int
    finished_ms: int


def last_poll(store: Store, table: Table) -> LastPoll | None:
    return store.read_document(paths.last_poll(table.name), LastPoll)


def note_poll(store: Store, table: Table, started_ms: int) -> None:
    store.write_document(paths.last_poll(table.name), LastPoll(started_ms, clock.now_ms()))
