"""A read-only connection to MySQL or MariaDB, and its failures in an operator's words."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pymysql
from pymysql.connections import Connection
from pymysql.cursors import SSCursor

from lakefeed.connectors.address import Address
from lakefeed.errors import LakefeedError, Unavailable, UsageError

_TLS_OPTIONS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key")
_TLS_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_GRANT = "Grant the user SELECT on the table and REPLICATION CLIENT (in MariaDB, BINLOG MONITOR and SLAVE MONITOR)."
_FIXES: dict[object, str] = {
    **dict.fromkeys((1045, 1698), "Check the user and the password in `source`."),
    **dict.fromkeys((1044, 1142, 1143, 1227), _GRANT),
    **dict.fromkeys((1049, 1146), "Check the database and the table in `source`."),
}


def connect(address: Address) -> "Connection[SSCursor]":
    connection = pymysql.connect(
        host=address.host,
        port=address.port,
        user=address.user,
        password=(address.password or "").encode(),
        charset="utf8mb4",
        use_unicode=False,
        conv={},  # Arrow parses the values, a column at a time.
        cursorclass=SSCursor,
        autocommit=True,
        connect_timeout=address.connect_timeout,
        read_timeout=address.connect_timeout,
        write_timeout=address.query_timeout,
        program_name="lakefeed",
        **_tls(address),
    )
    # The driver has one timeout for the greeting and for results, and no way to change it.
    connection._read_timeout = address.query_timeout + 5  # type: ignore[attr-defined]
    limit = f"max_execution_time = {address.query_timeout * 1000}"
    if is_mariadb(connection):
        limit = f"max_statement_time = {address.query_timeout}"
    with connection.cursor() as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute(
            f"SET time_zone = '+00:00', sql_mode = '', sql_select_limit = {2**64 - 1}, sql_auto_is_null = 0, "
            f"net_write_timeout = {address.query_timeout}, {limit}"
        )
    return connection


def is_mariadb(connection: "Connection[SSCursor]") -> bool:
    return "mariadb" in str(connection.get_server_info()).lower()


@contextmanager
def explaining(address: Address) -> Iterator[None]:
    try:
        yield
    except pymysql.MySQLError as error:
        code, detail = (*error.args, "", "")[:2]
        kind: type[LakefeedError] = UsageError if code in _FIXES else Unavailable
        fix = _FIXES.get(code, "Check that the server is up and that `source` leads to it, then run the command again.")
        raise kind(f"MySQL at {address.server}, reading {address.name}: {detail or code}.", fix) from None


def _tls(address: Address) -> dict[str, Any]:
    options = {name.replace("_", "-"): value for name, value in address.options.items()}
    if unknown := sorted(options.keys() - _TLS_OPTIONS):
        raise UsageError(
            f"A MySQL `source` has no option {unknown[0]!r}.",
            f"The options are {', '.join(_TLS_OPTIONS)}, connect_timeout and query_timeout.",
        )
    implied = "verify_identity" if "ssl-ca" in options else "required" if options else "preferred"
    mode = options.get("ssl-mode", implied).lower().replace("-", "_")
    if mode not in _TLS_MODES:
        raise UsageError(f"ssl-mode in a `source` is {mode!r}.", f"Use one of {', '.join(_TLS_MODES)}.")
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    try:
        context = ssl.create_default_context(cafile=options.get("ssl-ca"))
        if "ssl-cert" in options:
            context.load_cert_chain(options["ssl-cert"], options.get("ssl-key"), password="")
    except OSError as error:
        raise UsageError(
            f"Cannot load the TLS files of the source at {address.server}: {error}.",
            "Give ssl-ca, ssl-cert and ssl-key as paths of PEM files.",
        ) from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the certificates that MySQL makes itself fail
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    return {"ssl": context}
