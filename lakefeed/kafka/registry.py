"""A Confluent schema registry."""

import ssl
import time
from functools import cached_property

from lakefeed.config.model import Registry
from lakefeed.errors import TableStopped, Unavailable

_NO_SUCH_SCHEMA = 40403
_TIMEOUT = 10
_QUIET_SECONDS = 30  # after a timeout, in which requests fail at once: each wait holds up the other tables


class SchemaRegistry:
    def __init__(self, settings: Registry | None) -> None:
        self._settings = settings
        self._schemas: dict[int, str] = {}
        self._silent_until = 0.0

    def schema(self, id: int) -> str | None:
        """None only if the registry itself says that it has no such schema: an outage is no fault of the record."""
        if id not in self._schemas:
            if (found := self._fetch(id)) is None:
                return None
            self._schemas[id] = found
        return self._schemas[id]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        assert self._settings
        context = ssl.create_default_context(cafile=self._settings.ca_file)
        if self._settings.cert_file:
            context.load_cert_chain(self._settings.cert_file, self._settings.key_file)
        return context

    def _fetch(self, id: int) -> str | None:
        import httpx

        settings = self._settings
        if settings is None:
            raise TableStopped("The records are Avro, and the config names no registry.", "Set `schema_registry.url`.")
        auth = (settings.username, settings.password or "") if settings.username else None
        url = f"{settings.url.rstrip('/')}/schemas/ids/{id}"
        if time.monotonic() < self._silent_until:
            raise _unavailable(settings, id, "timed out")
        try:
            reply = httpx.get(url, auth=auth, verify=self._tls, timeout=_TIMEOUT)
            if reply.status_code == httpx.codes.NOT_FOUND and str(_NO_SUCH_SCHEMA) in reply.text:
                return None
            if reply.is_success:
                return str(reply.json()["schema"])
            reason = f"HTTP {reply.status_code}"
        except httpx.TimeoutException:
            reason, self._silent_until = "timed out", time.monotonic() + _QUIET_SECONDS
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, KeyError, TypeError) as error:
            reason = f"{type(error).__name__}: {error}"
        raise _unavailable(settings, id, reason)


def _unavailable(settings: Registry, id: int, reason: str) -> Unavailable:
    return Unavailable(
        f"The schema registry at {settings.url} did not give schema {id}: {reason}.",
        "Check that it runs, and the settings under `schema_registry`.",
    )
