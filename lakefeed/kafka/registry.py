"""A Confluent schema registry, through confluent-kafka's client."""

import ssl
import time
from functools import cached_property
from typing import Any

from lakefeed.config.model import Registry
from lakefeed.errors import TableStopped, Unavailable

_NO_SUCH_SCHEMA = 40403  # the registry's own error code
_TIMEOUT_SECONDS = 10
# For this long after a timeout, requests fail at once, since each wait holds up the other tables.
_FAIL_FAST_SECONDS = 30


class SchemaRegistry:
    def __init__(self, settings: Registry | None) -> None:
        self._settings = settings
        self._schemas: dict[int, str] = {}  # These are served also while requests fail at once.
        self._fail_fast_until = 0.0

    def schema(self, id: int) -> str | None:
        """None only if the registry itself says that it has no such schema: an outage is no fault of the record."""
        if id not in self._schemas:
            if (found := self._fetch(id)) is None:
                return None
            self._schemas[id] = found
        return self._schemas[id]

    def _fetch(self, id: int) -> str | None:
        if self._settings is None:
            raise TableStopped("The records are Avro, and the config names no registry.", "Set `schema_registry.url`.")
        started = time.monotonic()
        if started < self._fail_fast_until:
            raise _unavailable(self._settings, id, "timed out")
        try:
            if text := self._client.get_schema(id).schema_str:
                return str(text)
            self._client.clear_caches()  # or it would keep that answer
            reason = "its answer holds no schema"
        except Exception as error:  # The client passes on the errors of HTTP, of TLS and of an answer that is no JSON.
            if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
                return None
            if status := getattr(error, "http_status_code", None):
                reason = f"HTTP {status}"
            elif time.monotonic() - started >= _TIMEOUT_SECONDS:
                reason, self._fail_fast_until = "timed out", time.monotonic() + _FAIL_FAST_SECONDS
            else:
                reason = f"{type(error).__name__}: {error}"
        raise _unavailable(self._settings, id, reason)

    @cached_property
    def _client(self) -> Any:
        # For the CLI's start-up: this import takes a third of a second, and only Avro needs it.
        from confluent_kafka.schema_registry import SchemaRegistryClient  # noqa: PLC0415

        settings, system = self._settings, ssl.get_default_verify_paths()
        assert settings
        optional = {
            # Left to itself, the client would trust certifi's authorities in place of the system's.
            "ssl.ca.location": settings.ca_file or system.cafile or system.capath,
            "ssl.certificate.location": settings.cert_file,
            "ssl.key.location": settings.cert_file and settings.key_file,
            "basic.auth.user.info": settings.username and f"{settings.username}:{settings.password or ''}",
        }
        # Ingest tries again itself, and meanwhile serves the other tables.
        fixed = {"url": settings.url, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        return SchemaRegistryClient(fixed | {name: str(value) for name, value in optional.items() if value})


def _unavailable(settings: Registry, id: int, reason: str) -> Unavailable:
    return Unavailable(
        f"The schema registry at {settings.url} did not give schema {id}: {reason}.",
        "Check that it runs, and the settings under `schema_registry`.",
    )
