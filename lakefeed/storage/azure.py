"""A lake on Azure Data Lake Storage Gen2 or Blob Storage, both through the Blob service.

A key or a SAS in the environment comes first. Otherwise azure-identity finds a service principal, a workload or managed
identity, or the CLI's login. obstore is then given the same.
"""

import os
import re
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import httpx
import obstore
from azure.core.exceptions import AzureError
from azure.identity import DefaultAzureCredential
from obstore.store import AzureStore

from lakefeed.errors import StorageOutage, UsageError, keep_secret
from lakefeed.retry import STORAGE_REQUEST_ATTEMPTS, Backoff, RetryPolicy, retried
from lakefeed.storage.lease import LeaseTiming
from lakefeed.storage.obstore_storage import RETRIES, ObstoreStorage, client_options
from lakefeed.storage.tokens import RenewedToken, Token

_BUCKET = re.compile(r"([a-z0-9-]+)@([a-z0-9]+)\.dfs\.(core\.[a-z0-9.]+)")
_SCOPE = "https://storage.azure.com/.default"
_COPY_WAIT, _COPY_SECONDS = RetryPolicy(first_pause=0.2, longest_pause=5), 900
_SINGLE_DELETE = RetryPolicy(errors=(StorageOutage,), attempts=STORAGE_REQUEST_ATTEMPTS, first_pause=1, longest_pause=2)
_MOVE_BLOCK_BYTES = 8 << 20


class _Settings(NamedTuple):
    key: str
    sas: str
    endpoint: str


class AzureStorage(ObstoreStorage):
    hadoop_scheme = "abfss"
    wrong_etag = '"0x8D0000000000000"'

    def __init__(self, root: str, lease_timing: LeaseTiming | None = None) -> None:
        super().__init__(root, lease_timing)
        if not (parts := _BUCKET.fullmatch(self.bucket)) or re.search(r"[?&]sig=", root):
            raise UsageError(
                f"{root} is not of the form abfss://container@account.dfs.core.windows.net/prefix.",
                "Write it so, in lower case up to the prefix. A SAS belongs in AZURE_STORAGE_SAS_TOKEN.",
            )
        if "\\" in root:
            raise UsageError(f"{root} has a backslash, which Azure takes for a slash.", "Take it out.")
        self._container, self._account, cloud = parts.groups()
        settings = _settings_for(self._account)
        self._endpoint = settings.endpoint.rstrip("/") or f"https://{self._account}.blob.{cloud}"
        self._key_or_sas = {"access_key": settings.key} if settings.key else {"sas_token": settings.sas}
        self._token = None
        if not (settings.key or settings.sas):
            self._token = _log_in(frozenset(item for item in os.environ.items() if item[0].startswith("AZURE_")))
        with self._explaining():
            self._client = AzureStore(
                self._container,
                config={"account_name": self._account, "endpoint": self._endpoint},
                credential_provider=self._credential,
                client_options=client_options(self._endpoint),
                retry_config=RETRIES,
            )

    @property
    def server(self) -> str:
        return f"{urlsplit(self._endpoint).netloc.rpartition('@')[2]}/{self._container}"

    @property
    def client(self) -> AzureStore:
        self._credential()  # here a failure keeps its message, which it would not within obstore
        return self._client

    def copy(self, source: str, target: str) -> None:
        """Azure may answer before it has copied, and the target is empty until then."""
        size, backoff = self._size(source), Backoff(_COPY_WAIT, time_limit=_COPY_SECONDS)
        super().copy(source, target)
        while self._size(target) != size:
            if not backoff.wait():
                self.delete([target])
                raise self.outage(f"the copy of {source} did not finish in {_COPY_SECONDS} s")

    def move(self, source: str, target: str) -> None:
        """Uploads the file again, since a copy would first empty a target that readers are using."""
        with self.open(source) as file, self._explaining():
            upload = obstore.open_writer(self.client, self._key(target))
            shutil.copyfileobj(file, upload, _MOVE_BLOCK_BYTES)
            upload.close()  # only this replaces the target
        self.delete([source])

    def delete(self, paths: Iterable[str]) -> None:
        """obstore deletes in batches, which are requests to the whole container, and a SAS may not cover that."""
        if not self._key_or_sas.get("sas_token"):
            return super().delete(paths)
        with ThreadPoolExecutor(self.parallel_reads) as pool:
            tuple(pool.map(lambda path: retried(lambda: self._delete_with_sas(path), policy=_SINGLE_DELETE), paths))

    def delete_folder(self, folder: str) -> None:
        super().delete_folder(folder)
        self._delete_empty_tree(folder)

    def delete_empty_folders(self, folders: Iterable[str]) -> None:
        """With a hierarchical namespace a folder is an object, which Azure refuses to delete while it holds any."""
        for folder in folders:
            with suppress(OSError):
                self.delete([folder])

    def _delete_empty_tree(self, folder: str) -> None:
        with self._explaining():
            subfolders = obstore.list_with_delimiter(self.client, self._key(folder))["common_prefixes"]
        for key in subfolders:
            self._delete_empty_tree(key.removeprefix(self._key("")))
        self.delete_empty_folders([folder] if folder else [])

    def _delete_with_sas(self, path: str) -> None:
        url = f"{self._endpoint}/{self._container}/{quote(self._key(path))}?{self._key_or_sas['sas_token']}"
        try:
            answer = _http().delete(url)
        except httpx.HTTPError as error:
            raise self.outage(f"cannot reach {self.server}: {type(error).__name__}") from None
        code = answer.headers.get("x-ms-error-code", str(answer.status_code))
        if not answer.is_success and code not in ("BlobNotFound", "PathNotFound", "DirectoryIsNotEmpty"):
            raise self.outage(f"a delete was answered with {code}")

    def _size(self, path: str) -> int:
        with self._explaining():
            return obstore.head(self.client, self._key(path))["size"]

    def _credential(self) -> Any:
        return self._token.for_obstore() if self._token else self._key_or_sas | {"expires_at": None}


def _settings_for(account: str) -> _Settings:
    """From the environment. What is marked there as another account's is passed over."""

    def variable(*names: str) -> str:
        return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}", "").strip() for name in names)), "")

    pairs = (part.partition("=") for part in variable("CONNECTION_STRING").split(";"))
    connection = {name.strip().lower(): value for name, _, value in pairs}
    endpoint = connection.get("blobendpoint", "")
    if connection.get("accountname") != account and account not in re.split(r"[/.]", endpoint):
        connection, endpoint = {}, ""
    key, sas = connection.get("accountkey", ""), connection.get("sharedaccesssignature", "")
    if variable("ACCOUNT_NAME", "ACCOUNT") in ("", account):
        key = variable("ACCOUNT_KEY", "ACCESS_KEY", "KEY") or key
        sas = variable("SAS_TOKEN", "SAS_KEY") or sas
        endpoint = variable("ENDPOINT") or endpoint
    keep_secret(key)
    return _Settings(key, sas.removeprefix("?"), endpoint)


@cache
def _http() -> httpx.Client:
    return httpx.Client(timeout=60)


@cache
def _log_in(_environment: frozenset[tuple[str, str]]) -> RenewedToken:
    """Once for each process. azure-identity itself reads the variables."""
    keep_secret(os.environ.get("AZURE_CLIENT_SECRET", ""))
    try:
        credential = DefaultAzureCredential()
    except (ValueError, OSError) as error:
        raise UsageError(f"The Azure settings are wrong: {error}", "Check the AZURE_ variables.") from None

    def fetch() -> Token:
        try:
            token = credential.get_token(_SCOPE)
        except AzureError as error:
            raise StorageOutage(
                "Azure gave no access token. Set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN, give the "
                f"process an identity, or run `az login`. {error.message}"
            ) from None
        return Token(token.token, datetime.fromtimestamp(token.expires_on, UTC))

    return RenewedToken(fetch)
