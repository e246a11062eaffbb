"""A lake on Google Cloud Storage. google-auth finds the Application Default Credentials."""

import os
from datetime import UTC
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import google.auth
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request
from obstore.store import GCSStore

from lakefeed.errors import StorageOutage, UsageError
from lakefeed.storage.lease import LeaseTiming
from lakefeed.storage.obstore_storage import RETRIES, ObstoreStorage, client_options
from lakefeed.storage.tokens import RenewedToken, Token

_ENDPOINT = "https://storage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class GoogleStorage(ObstoreStorage):
    hadoop_scheme = "gs"
    etag_field = "version"  # the object's generation
    wrong_etag = "1"

    def __init__(self, root: str, lease_timing: LeaseTiming | None = None) -> None:
        super().__init__(root, lease_timing)
        self._endpoint = (os.environ.get("GOOGLE_BASE_URL") or _ENDPOINT).rstrip("/")
        self._token = _log_in(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))
        with self._explaining():
            self._client = GCSStore(
                self.bucket,
                config={"base_url": self._endpoint},
                credential_provider=self._token.for_obstore,
                client_options=client_options(self._endpoint),
                retry_config=RETRIES,
            )

    @property
    def server(self) -> str:
        return f"{urlsplit(self._endpoint).netloc.rpartition('@')[2]}/{self.bucket}"

    @property
    def client(self) -> GCSStore:
        self._token.current()  # here a failure keeps its message, which it would not within obstore
        return self._client


@cache
def _log_in(_credentials_file: str | None) -> RenewedToken:
    """Once for each process. google-auth itself reads the variable that names the file."""
    credentials: Any
    try:
        credentials, _ = google.auth.default(scopes=[_SCOPE])
    except (GoogleAuthError, OSError, ValueError) as error:
        raise UsageError(
            f"No usable Google credentials were found: {str(error.args[0]).rstrip('.')}.",
            "Set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`, "
            "or give the machine or pod a service account.",
        ) from None

    def fetch() -> Token:
        try:
            credentials.refresh(Request())
        except (GoogleAuthError, OSError) as error:
            raise StorageOutage(f"Google gave no access token: {error.args[0]}. Check the credentials.") from None
        return Token(credentials.token, credentials.expiry.replace(tzinfo=UTC))

    return RenewedToken(fetch)
