"""A connection to Cassandra, ScyllaDB or Cosmos DB, and its answers under load."""

import re
import ssl
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cassandra
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.concurrent import execute_concurrent
from cassandra.connection import ConnectionException
from cassandra.policies import DCAwareRoundRobinPolicy, FallthroughRetryPolicy, TokenAwarePolicy
from cassandra.protocol import ErrorMessage, IsBootstrappingErrorMessage, OverloadedErrorMessage, ServerError
from cassandra.query import SimpleStatement, tuple_factory

from lakefeed.config.targets import Cql, Tls
from lakefeed.errors import TableStopped, Unavailable, UsageError
from lakefeed.replicate.pace import Backoff, Pace

_PASSING = (
    OverloadedErrorMessage,
    IsBootstrappingErrorMessage,
    ServerError,
    ConnectionException,
    NoHostAvailable,
    cassandra.Unavailable,
    cassandra.Timeout,
    cassandra.OperationTimedOut,
    cassandra.CoordinationFailure,
)
# Cosmos DB can retry a throttled request itself, for up to 60 s.
_TIMEOUT, _COSMOS_TIMEOUT = 30, 90
_PAGE_ROWS = 1000


class CqlSession:
    def __init__(self, settings: Cql, pace: Pace, workers: int) -> None:
        self._pace, self._workers = pace, workers
        self._where = ", ".join(settings.hosts)
        profile = ExecutionProfile(
            TokenAwarePolicy(DCAwareRoundRobinPolicy(settings.datacenter or "")),
            # Retries are made here, after a wait.
            FallthroughRetryPolicy(),
            cassandra.ConsistencyLevel.name_to_value[settings.consistency],
            request_timeout=_COSMOS_TIMEOUT if settings.cosmos else _TIMEOUT,
            row_factory=tuple_factory,
        )
        tls = settings.tls or (Tls() if settings.cosmos and "tls" not in settings.model_fields_set else None)
        try:
            self.cluster = Cluster(
                settings.hosts,
                settings.port or (10350 if settings.cosmos else 9042),
                protocol_version=4,  # the one that all three speak
                execution_profiles={EXEC_PROFILE_DEFAULT: profile},
                auth_provider=settings.username and PlainTextAuthProvider(settings.username, settings.password or ""),
                ssl_context=tls and _tls_context(tls),
                ssl_options=tls and _tls_options(tls, settings.hosts),
                connect_timeout=_TIMEOUT,
                control_connection_timeout=_TIMEOUT,
            )
        except cassandra.UnresolvableContactPoints:
            raise Unavailable(f"No address is known for {self._where}.", "Check the target's `hosts`.") from None
        try:
            self._session = self.cluster.connect()
        except NoHostAvailable as error:
            self.cluster.shutdown()
            reasons = "; ".join(dict.fromkeys(map(str, error.errors.values()))) or "no node is in the `datacenter`"
            raise Unavailable(
                f"Cannot connect to {self._where}: {reasons[:400]}.",
                "Check the target's `hosts`, `port`, `datacenter`, `tls`, `username` and `password`.",
            ) from None

    def close(self) -> None:
        self.cluster.shutdown()

    def prepare(self, text: str) -> Any:
        return self._patiently(lambda: self._session.prepare(text))

    def execute(self, text: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        return list(self.rows(text, parameters))

    def rows(self, text: str, parameters: Sequence[Any] | None = None) -> Iterator[Any]:
        statement = SimpleStatement(text, fetch_size=_PAGE_ROWS)

        def page(state: bytes | None) -> Any:
            return self._patiently(lambda: self._session.execute(statement, parameters, paging_state=state))

        found = page(None)
        yield from found.current_rows
        while found.paging_state:
            found = page(found.paging_state)
            yield from found.current_rows

    def run_all(self, count: int, request: Callable[[int, int], tuple[Any, Sequence[Any]]]) -> list[Any]:
        """Runs `request(index, attempt)` for each index. Gives its result, or the reason why it is invalid."""
        results: list[Any] = [None] * count
        size = self._pace.portion(count) or 1
        for start in range(0, count, size):
            left, attempt, backoff = list(range(start, min(start + size, count))), 0, Backoff(self._pace)
            self._pace.admit(len(left))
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
                    elif isinstance(answer, _PASSING):
                        failed.append((at, answer))
                    else:
                        results[at] = self._invalid(answer)
                left, attempt = left[len(sent) :] + [at for at, _ in failed], attempt + 1
                if len(failed) < len(sent):
                    backoff.progressed()
                if failed:
                    backoff.wait(_reason(failed[0][1]), max(_asked_wait(error) for _, error in failed))
        return results

    def _invalid(self, error: Exception) -> str:
        """Why one row was refused. Raises if the fault is not the row's."""
        about_the_table = re.search(
            r"does not exist|unconfigured|undefined column|unknown identifier", str(error), re.I
        )
        if isinstance(error, cassandra.InvalidRequest) and not about_the_table:
            return f"the store refused the row: {_reason(error)}"
        if isinstance(error, TypeError | ValueError):  # The driver's text quotes the value.
            return "a value does not fit its column's type"
        raise self._stopped(error)

    def _patiently(self, request: Callable[[], Any]) -> Any:
        backoff = Backoff(self._pace)
        while True:
            try:
                return request()
            except _PASSING as error:
                backoff.wait(_reason(error), _asked_wait(error))
            except (cassandra.DriverException, ErrorMessage) as error:
                raise self._stopped(error) from None

    def _stopped(self, error: Exception) -> TableStopped:
        return TableStopped(f"{self._where}: {_reason(error)}", "Check the target's settings, table and permissions.")


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") + "."


def _asked_wait(error: Exception) -> float:
    """Cosmos DB says in the text of its Overloaded error when to come back."""
    asked = re.search(r"RetryAfterMs=(\d{1,5})", str(error))
    return int(asked[1]) / 1000 if asked else 0


def _tls_options(tls: Tls, hosts: Sequence[str]) -> dict[str, str] | None:
    """The driver checks each node's certificate against its address, which a hosted service's does not hold."""
    is_one_name = len(hosts) == 1 and not re.fullmatch(r"[\d.]+|.*:.*", hosts[0])
    name = tls.server_name or (hosts[0] if is_one_name else None)
    return {"server_hostname": name} if name else None


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file)
    except OSError as error:
        raise UsageError(f"Cannot load the files under `tls`: {error}.", "They must be PEM files.") from None
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
