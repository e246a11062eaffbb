"""An access token that is renewed before it expires."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from lakefeed.errors import StorageOutage, keep_secret

# A machine's metadata service, and Azure's CLI, may hand out the same token until about four minutes before its end.
_RENEW_BEFORE = timedelta(minutes=3, seconds=30)
_BETWEEN_ATTEMPTS = timedelta(seconds=10)


class Token(NamedTuple):
    value: str
    expires_at: datetime


class RenewedToken:
    """Threads may share it. `fetch` raises StorageOutage, which is passed on only once the last token has expired."""

    def __init__(self, fetch: Callable[[], Token]) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        self._renew_at = datetime.now(UTC)
        self._token = Token("", self._renew_at)

    def current(self) -> Token:
        with self._lock:
            now = datetime.now(UTC)
            if now >= min(self._renew_at, self._token.expires_at):
                try:
                    self._token = self._fetch()
                except StorageOutage:
                    if now >= self._token.expires_at:
                        raise
                keep_secret(self._token.value)
                self._renew_at = max(self._token.expires_at - _RENEW_BEFORE, now + _BETWEEN_ATTEMPTS)
            return self._token

    def for_obstore(self) -> Any:
        """As a `credential_provider`, which obstore asks again in the middle of a long upload."""
        token = self.current()
        return {"token": token.value, "expires_at": token.expires_at}
