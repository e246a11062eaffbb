"""A session whose values are the server's own bytes, in both directions."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import cassandra
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.cqltypes import BytesType
from cassandra.protocol import ErrorMessage, ResultMessage, _ProtocolHandler, read_int

from lakefeed import retry
from lakefeed.cassandra.source.connection import PASSING, connect, reason
from lakefeed.config.targets import Cql
from lakefeed.errors import TableStopped, Unavailable

_log = logging.getLogger(__name__)
_FIX = "Check the table's `source`, and `datacenter` and `tls` under `cassandra`."
_LOOKUPS_AT_ONCE = 32

RawRow = list[bytes | None]


class _UndecodedResult(ResultMessage):  # type: ignore[misc]
    """The driver drops the connection over a value that it cannot decode, such as the TTLs of a collection."""

    def recv_results_rows(self, stream: Any, _: int, user_types: Any, known_columns: Any, *__: Any) -> None:
        self.recv_results_metadata(stream, user_types)
        columns = self.column_metadata or known_columns
        self.column_names, self.column_types = [column[2] for column in columns], [BytesType] * len(columns)
        self.parsed_rows = [self.recv_row(stream, len(columns)) for _ in range(read_int(stream))]


class _Handler(_ProtocolHandler):  # type: ignore[misc]
    message_types_by_opcode = _ProtocolHandler.message_types_by_opcode | {ResultMessage.opcode: _UndecodedResult}


class _InvalidStatement(TableStopped):
    """The server does not take the statement."""


class Session:
    """May be used by several threads. `stop` ends their waits."""

    def __init__(self, settings: Cql, page_rows: int, retry_for: timedelta, stop: threading.Event) -> None:
        self.stop = stop
        self._hosts, self._page_rows, self._retry_for = ", ".join(settings.hosts), page_rows, retry_for
        self._session = connect(settings, _FIX)
        self._session.client_protocol_handler = _Handler

    def close(self) -> None:
        self._session.cluster.shutdown()

    def prepare(self, text: str) -> Any:
        statement = self._retrying(lambda _: self._session.prepare(text))
        statement.column_metadata = [column._replace(type=BytesType) for column in statement.column_metadata or ()]
        return statement

    def accepts(self, text: str) -> bool:
        """True if the server can prepare the statement."""
        try:
            self.prepare(text)
        except _InvalidStatement:
            return False
        return True

    def rows(self, text: str, *names: str) -> list[RawRow]:
        pages = self.pages(self.prepare(text), [name.encode() for name in names])
        return [row for page in pages for row in page]

    def pages(self, statement: Any, values: Sequence[bytes], most_rows: int | None = None) -> Iterator[list[RawRow]]:
        state = None

        def read(failures: int) -> Any:
            bound = statement.bind(values)
            # A page that timed out may be too large, so each new attempt asks for a quarter as many rows.
            bound.fetch_size = max(1, min(self._page_rows, most_rows or self._page_rows) // 4**failures)
            return self._session.execute(bound, paging_state=state)

        while True:
            page = self._retrying(read)
            yield page.current_rows
            if not (state := page.paging_state):
                return

    def look_up(self, statement: Any, keys: Sequence[Sequence[bytes]]) -> list[RawRow | None]:
        """The one row, if any, of each key."""

        rows: dict[int, RawRow | None] = {}

        def read_the_rest(failures: int) -> None:
            left, at_once = [at for at in range(len(keys)) if at not in rows], max(1, _LOOKUPS_AT_ONCE // 2**failures)
            answers = execute_concurrent_with_args(
                self._session, statement, [keys[at] for at in left], at_once, raise_on_first_error=False
            )
            rows.update((at, next(iter(found), None)) for at, (ok, found) in zip(left, answers, strict=True) if ok)
            if errors := [error for ok, error in answers if not ok]:
                raise errors[0]

        self._retrying(read_the_rest)
        return [rows[at] for at in range(len(keys))]

    def _retrying(self, request: Callable[[int], Any]) -> Any:
        """`request` is told how many times it has failed so far, so that it can ask for less."""
        backoff = retry.Backoff(retry.CASSANDRA_READ, self.stop, self._retry_for.total_seconds())
        while True:
            try:
                return request(backoff.failures)
            except PASSING as error:
                _log.warning("%s: %s", self._hosts, reason(error))
                if not backoff.wait():
                    raise Unavailable(
                        f"{self._hosts} kept failing: {reason(error)}",
                        "Check the cluster, or lower `consistency` or `page_rows` under `cassandra`, and run it again.",
                    ) from None
            except cassandra.InvalidRequest as error:
                raise _InvalidStatement(f"{self._hosts}: {reason(error)}", _FIX) from None
            except (cassandra.DriverException, ErrorMessage) as error:
                raise TableStopped(f"{self._hosts}: {reason(error)}", "Check the user's permissions.") from None
