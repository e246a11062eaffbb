"""When a table was last polled to the end. Reading it needs no driver."""

from msgspec import Struct

from lakefeed import clock
from lakefeed.config import Table
from lakefeed.lake.store import Store


class LastPoll(Struct):
    started_ms: int
    finished_ms: int


def last_poll(store: Store, table: Table) -> LastPoll | None:
    return store.read_document(_path(table), LastPoll)


def note_poll(store: Store, table: Table, started_ms: int) -> None:
    store.write_document(_path(table), LastPoll(started_ms, clock.now_ms()))


def _path(table: Table) -> str:
    return f"state/{table.name}/polled.json"
