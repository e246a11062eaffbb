"""Connects to Cassandra, ScyllaDB or Cosmos DB, as a source or as a target."""

import re
import ssl
from collections.abc import Sequence
from typing import Any

import cassandra
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.connection import ConnectionException
from cassandra.policies import DCAwareRoundRobinPolicy, FallthroughRetryPolicy, TokenAwarePolicy
from cassandra.protocol import IsBootstrappingErrorMessage, OverloadedErrorMessage, ServerError
from cassandra.query import tuple_factory

from lakefeed.config.targets import Cql, Tls
from lakefeed.errors import Unavailable, UsageError

# The failures that are worth another try.
PASSING = (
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


def connect(settings: Cql, fix: str) -> Any:
    """The driver's session. `fix` tells the operator which settings to check."""
    where = ", ".join(settings.hosts)
    profile = ExecutionProfile(
        TokenAwarePolicy(DCAwareRoundRobinPolicy(settings.datacenter or "")),
        # The caller makes the retries, after a wait.
        FallthroughRetryPolicy(),
        cassandra.ConsistencyLevel.name_to_value[settings.consistency],
        request_timeout=_COSMOS_TIMEOUT if settings.cosmos else _TIMEOUT,
        row_factory=tuple_factory,
    )
    tls = settings.tls or (Tls() if settings.cosmos and "tls" not in settings.model_fields_set else None)
    try:
        cluster = Cluster(
            settings.hosts,
            settings.port or (10350 if settings.cosmos else 9042),
            protocol_version=4,  # Cassandra, ScyllaDB and Cosmos DB all speak it
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            auth_provider=settings.username and PlainTextAuthProvider(settings.username, settings.password or ""),
            ssl_context=tls and _tls_context(tls),
            ssl_options=tls and _tls_options(tls, settings.hosts),
            connect_timeout=_TIMEOUT,
            control_connection_timeout=_TIMEOUT,
        )
    except cassandra.UnresolvableContactPoints:
        raise Unavailable(f"No address is known for {where}.", fix) from None
    try:
        return cluster.connect()
    except NoHostAvailable as error:
        cluster.shutdown()
        reasons = "; ".join(dict.fromkeys(map(str, error.errors.values()))) or "no node is in the `datacenter`"
        raise Unavailable(f"Cannot connect to {where}: {reasons[:400]}.", fix) from None


def reason(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") + "."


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
