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
# A status is reused for ten times as long as it took to read, so that requests cannot take over the process.
_REUSE_FACTOR = 10
_LEAST_REUSE_SECONDS, _MOST_REUSE_SECONDS = 1, 30
_TEXT = "text/plain; charset=utf-8"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Loop(Protocol):
    """The work that /healthz and /readyz report on: the consumer or the monitor."""

    progress_at: float  # when it last made progress, by time.monotonic
    ready: bool


class _LatestStatus:
    """Caches the status. If the lake is slow, a request gets the previous status and does not wait."""

    def __init__(self, config: Config, tables: Sequence[Table], patience: float) -> None:
        self._config, self._tables, self._patience = config, tables, patience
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
            self._reading.join(self._patience)
        return self._status

    def close(self) -> None:
        if self._reading:
            self._reading.join(self._patience)
            if self._reading.is_alive():  # The lake hangs, and the reader is still in use.
                return
        if self._reader:
            self._reader.close()

    def _read(self) -> None:
        began = time.monotonic()
        try:
            self._reader = self._reader or StatusReader(self._config, self._tables)
            self._status = self._reader.read()
        except Exception as error:
            _log.warning("the status was not read: %s", explained(error))
        reuse = _REUSE_FACTOR * (time.monotonic() - began)
        self._fresh_until = time.monotonic() + min(max(reuse, _LEAST_REUSE_SECONDS), _MOST_REUSE_SECONDS)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, config: Config, latest: _LatestStatus, loop: Loop | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._config, self._loop, self._latest = config, loop, latest
        super().__init__((host, port), _Handler)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"

    def answer(self, path: str) -> tuple[int, str, bytes]:
        if path == "/healthz":
            idle = time.monotonic() - self._loop.progress_at if self._loop else 0
            return _health_answer(idle < _STALLED_SECONDS, f"no progress for {idle:.0f} s")
        if path == "/readyz":
            return _health_answer(not self._loop or self._loop.ready, "not ready")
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


def _health_answer(healthy: bool, otherwise: str) -> tuple[int, str, bytes]:
    return (200, _TEXT, b"ok\n") if healthy else (503, _TEXT, f"{otherwise}\n".encode())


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


def serve(
    listen: str, config: Config, tables: Sequence[Table], loop: Loop | None = None, patience: float = 5
) -> Server:
    """Answers on a background thread until `close`.

    A request waits at most `patience` seconds for a reading of the lake. Prometheus gives a scrape 10.
    """
    address = _ADDRESS.fullmatch(listen)
    if not address or int(address["port"]) > 65535:
        raise UsageError(
            f"--listen: {listen!r} is not an address.",
            "Write a port such as 9090 for this machine only, or HOST:PORT such as 0.0.0.0:9090.",
        )
    host, port = address["ipv6"] or address["host"] or "127.0.0.1", int(address["port"])
    try:
        server = Server(host, port, config, _LatestStatus(config, tables, patience), loop)
    except (OSError, TypeError) as error:  # the latter for a host that cannot be encoded
        raise LakefeedError(
            f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}.",
            "Give --listen a free port, and an address of this machine.",
        ) from None
    threading.Thread(target=server.serve_forever, args=(0.2,), name="lakefeed-http", daemon=True).start()
    _log.info("listening on %s", server.url)
    return server
