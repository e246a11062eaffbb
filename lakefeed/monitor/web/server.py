"""The read-only HTTP endpoints behind `--listen`."""

import logging
import re
import socket
import socketserver
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from lakefeed.config import Config, Table
from lakefeed.errors import LakefeedError, UsageError, explained
from lakefeed.metrics import REGISTRY
from lakefeed.monitor.status import Status, StatusReader
from lakefeed.monitor.web.exporter import StatusMetrics
from lakefeed.monitor.web.page import render_page

_log = logging.getLogger(__name__)
_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[^:\[\]\s]*)):)?(?P<port>[0-9]{1,5})")
_STALLED_SECONDS = 300
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 1, 30
_PATIENCE_SECONDS = 5  # Prometheus gives a scrape 10
_REST_FACTOR = 10  # times as long as a reading took, which caps the share of the process that requests can take
_TEXT = "text/plain; charset=utf-8"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Loop(Protocol):
    """The work whose health is served."""

    progress_at: float  # of time.monotonic
    ready: bool


class _LatestStatus:
    """One reading serves all requests for a while, and a slow lake makes answers old rather than late."""

    def __init__(self, config: Config, tables: Sequence[Table]) -> None:
        self._config, self._tables = config, tables
        self._reader: StatusReader | None = None
        self._status: Status | None = None
        self._lock = threading.Lock()
        self._reading: threading.Thread | None = None
        self._fresh_until = 0.0

    def get(self) -> Status | None:
        with self._lock:
            if time.monotonic() >= self._fresh_until:
                self._fresh_until = float("inf")
                self._reading = threading.Thread(target=self._read, name="lakefeed-status", daemon=True)
                self._reading.start()
        if self._reading:
            self._reading.join(_PATIENCE_SECONDS)
        return self._status

    def close(self) -> None:
        if self._reading:
            self._reading.join()
        if self._reader:
            self._reader.close()

    def _read(self) -> None:
        began = time.monotonic()
        try:
            self._reader = self._reader or StatusReader(self._config, self._tables)
            self._status = self._reader.read()
        except Exception as error:
            _log.warning("the status was not read: %s", explained(error))
        rest = _REST_FACTOR * (time.monotonic() - began)
        self._fresh_until = time.monotonic() + min(max(rest, _LEAST_REST_SECONDS), _MOST_REST_SECONDS)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, config: Config, tables: Sequence[Table], loop: Loop | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._config, self._loop, self._latest = config, loop, _LatestStatus(config, tables)
        super().__init__((host, port), _Handler)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"

    def answer(self, path: str) -> tuple[int, str, bytes]:
        if path == "/healthz":
            idle = time.monotonic() - self._loop.progress_at if self._loop else 0
            return _verdict(idle < _STALLED_SECONDS, f"no progress for {idle:.0f} s")
        if path == "/readyz":
            return _verdict(not self._loop or self._loop.ready, "not ready")
        if path not in ("/", "/status.json", "/metrics"):
            return 404, _TEXT, b"Try /, /status.json, /metrics, /healthz or /readyz.\n"
        status = self._latest.get()
        if path == "/metrics":
            of_lake = generate_latest(StatusMetrics(status)) if status else b""
            return 200, CONTENT_TYPE_LATEST, generate_latest(REGISTRY) + of_lake
        if status is None:
            return 503, _TEXT, b"The lake has not been read yet. Try again, and see the log if this lasts.\n"
        if path == "/":
            return 200, "text/html; charset=utf-8", render_page(self._config, status).encode()
        return 200, "application/json", msgspec.json.encode(status)

    def handle_error(self, request: Any, client_address: Any) -> None:
        _log.debug("a request failed", exc_info=True)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self._latest.close()


def _verdict(well: bool, otherwise: str) -> tuple[int, str, bytes]:
    return (200, _TEXT, b"ok\n") if well else (503, _TEXT, f"{otherwise}\n".encode())


class _Handler(BaseHTTPRequestHandler):
    server: Server
    server_version, sys_version = "lakefeed", ""
    timeout = 10

    def do_GET(self) -> None:
        try:
            code, content_type, body = self.server.answer(self.path.partition("?")[0])
        except Exception as error:
            _log.warning("a request failed: %s", explained(error))
            code, content_type, body = 500, _TEXT, b"That failed; see the log.\n"
        with suppress(ConnectionError):
            self.send_response(code)
            for name, value in (_HEADERS | {"Content-Type": content_type, "Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


def serve(listen: str, config: Config, tables: Sequence[Table], consumer: Loop | None = None) -> Server:
    """Answers on a background thread until the process ends, or until `close`."""
    address = _ADDRESS.fullmatch(listen)
    if not address or int(address["port"]) > 65535:
        raise UsageError(
            f"--listen: {listen!r} is not an address.",
            "Write a port such as 9090 for this machine only, or HOST:PORT such as 0.0.0.0:9090.",
        )
    host, port = address["ipv6"] or address["host"] or "127.0.0.1", int(address["port"])
    try:
        server = Server(host, port, config, tables, consumer)
    except (OSError, TypeError) as error:  # the latter for a host that cannot be encoded
        raise LakefeedError(
            f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}.",
            "Give --listen a free port, and an address of this machine.",
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.2,), name="lakefeed-http", daemon=True).start()
    _log.info("listening on %s", server.url)
    return server
