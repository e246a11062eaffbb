"""A connection to Cassandra, ScyllaDB or Cosmos DB, that retries while the store is overloaded."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cassandra
from cassandra.concurrent import execute_concurrent
from cassandra.protocol import ErrorMessage
from cassandra.query import SimpleStatement

from lakefeed.cassandra.source.connection import PASSING, connect, reason
from lakefeed.config.targets import Cql
from lakefeed.errors import TableStopped
from lakefeed.replicate.throttle import RequestRetries, TargetThrottle

_PAGE_ROWS = 1000


class CqlSession:
    def __init__(self, settings: Cql, throttle: TargetThrottle, workers: int) -> None:
        self._throttle, self._workers = throttle, workers
        self._where = ", ".join(settings.hosts)
        fix = "Check the target's `hosts`, `port`, `datacenter`, `tls`, `username` and `password`."
        self._session = connect(settings, fix)
        self.cluster = self._session.cluster

    def close(self) -> None:
        self.cluster.shutdown()

    def prepare(self, text: str) -> Any:
        return self._with_retries(lambda: self._session.prepare(text))

    def execute(self, text: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        return list(self.rows(text, parameters))

    def rows(self, text: str, parameters: Sequence[Any] | None = None) -> Iterator[Any]:
        statement = SimpleStatement(text, fetch_size=_PAGE_ROWS)

        def page(state: bytes | None) -> Any:
            return self._with_retries(lambda: self._session.execute(statement, parameters, paging_state=state))

        found = page(None)
        yield from found.current_rows
        while found.paging_state:
            found = page(found.paging_state)
            yield from found.current_rows

    def run_all(self, count: int, request: Callable[[int, int], tuple[Any, Sequence[Any]]]) -> list[Any]:
        """Runs `request(index, attempt)` for each index. Gives its result, or the reason why it is invalid."""
        results: list[Any] = [None] * count
        size = self._throttle.rows_at_once(count) or 1
        for start in range(0, count, size):
            left = list(range(start, min(start + size, count)))
            attempt, retries = 0, RequestRetries(self._throttle)
            self._throttle.admit(len(left))
            while left:
                # After a refusal, a few requests find out whether the store is back.
                sent = left[: self._workers * 4] if attempt else left
                answers = execute_concurrent(
                    self._session, [request(at, attempt) for at in sent], self._workers, raise_on_first_error=False
                )
                failed = []
                for at, (succeeded, answer) in zip(sent, answers, strict=True):
                    if succeeded:
                        results[at] = answer
                    elif isinstance(answer, PASSING):
                        failed.append((at, answer))
                    else:
                        results[at] = self._refusal_reason(answer)
                left, attempt = left[len(sent) :] + [at for at, _ in failed], attempt + 1
                if len(failed) < len(sent):
                    retries.progressed()
                if failed:
                    retries.wait(reason(failed[0][1]), max(_requested_pause(error) for _, error in failed))
        return results

    def _refusal_reason(self, error: Exception) -> str:
        """Why one row was refused. Raises if the fault is not the row's."""
        about_the_table = re.search(
            r"does not exist|unconfigured|undefined column|unknown identifier", str(error), re.I
        )
        if isinstance(error, cassandra.InvalidRequest) and not about_the_table:
            return f"the store refused the row: {reason(error)}"
        if isinstance(error, TypeError | ValueError):  # The driver's text quotes the value.
            return "a value does not fit its column's type"
        raise self._stopped(error)

    def _with_retries(self, request: Callable[[], Any]) -> Any:
        retries = RequestRetries(self._throttle)
        while True:
            try:
                return request()
            except PASSING as error:
                retries.wait(reason(error), _requested_pause(error))
            except (cassandra.DriverException, ErrorMessage) as error:
                raise self._stopped(error) from None

    def _stopped(self, error: Exception) -> TableStopped:
        return TableStopped(f"{self._where}: {reason(error)}", "Check the target's settings, table and permissions.")


def _requested_pause(error: Exception) -> float:
    """Cosmos DB says in the text of its Overloaded error when to come back."""
    asked = re.search(r"RetryAfterMs=(\d{1,5})", str(error))
    return int(asked[1]) / 1000 if asked else 0
