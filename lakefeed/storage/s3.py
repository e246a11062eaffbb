"""A lake on Amazon S3 or a compatible store.

botocore, the core of boto3, finds the credentials, the region and the endpoint, since it alone knows all of profiles,
SSO and `credential_process`. obstore, Arrow and delta-rs are then given the same.
"""

import os
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import botocore.session
import pyarrow.fs
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import create_loader
from obstore.store import S3Store

from lakefeed.errors import UsageError
from lakefeed.retry import STORAGE_REQUEST_ATTEMPTS
from lakefeed.storage.lease import LeaseTiming
from lakefeed.storage.object_storage import ObjectStorage

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config

_SERVICE_MODELS = create_loader()  # AWS's descriptions of its services, which are slow to load
_CONNECT_TIMEOUT = timedelta(seconds=10)
_SILENCE_TIMEOUT = timedelta(seconds=60)
_REQUEST_TIMEOUT = timedelta(minutes=15)  # of a whole request; the copy of a large file is the longest


class _Clients(NamedTuple):
    keys: Any  # the credentials that both were made with
    obstore: S3Store
    arrow: pyarrow.fs.S3FileSystem


class S3Storage(ObjectStorage):
    hadoop_scheme = "s3a"

    def __init__(self, root: str, lease_timing: LeaseTiming | None = None) -> None:
        super().__init__(root, lease_timing)
        self._ca_bundle = os.environ.get("AWS_CA_BUNDLE")
        try:
            session = botocore.session.get_session()
            session.register_component("data_loader", _SERVICE_MODELS)
            if "AWS_REGION" in os.environ:  # botocore itself reads only AWS_DEFAULT_REGION
                session.set_config_variable("region", os.environ["AWS_REGION"])
            region = session.get_config_variable("region")
            self._credentials = session.get_credentials()
            if self._credentials is None:
                raise UsageError(
                    f"No AWS credentials were found for s3://{self.bucket}.",
                    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the process a role.",
                )
            endpoint = urlsplit(session.create_client("s3").meta.endpoint_url)
        except (BotoCoreError, ValueError) as error:
            raise UsageError(
                f"The AWS settings are wrong: {error}.", "Check AWS_PROFILE, AWS_REGION and AWS_ENDPOINT_URL."
            ) from None
        is_amazon = (endpoint.hostname or "").startswith("s3.") and endpoint.netloc.endswith(".amazonaws.com")
        self._custom_endpoint = None if is_amazon else endpoint
        self._region = region or (pyarrow.fs.resolve_s3_region(self.bucket) if is_amazon else "us-east-1")
        self._clients: _Clients | None = None

    @property
    def server(self) -> str:
        if self._custom_endpoint is None:
            return self.bucket
        host = self._custom_endpoint.netloc.rpartition("@")[2]  # without any password
        return f"{host}/{self.bucket}"

    @property
    def client(self) -> S3Store:
        return self._current_clients().obstore

    @property
    def filesystem(self) -> pyarrow.fs.FileSystem:
        return self._current_clients().arrow

    @property
    def delta_options(self) -> dict[str, str]:
        options = {f"aws_{name}": str(value) for name, value in self._settings(self._keys()).items()}
        options["max_retries"] = str(STORAGE_REQUEST_ATTEMPTS)
        if endpoint := self._custom_endpoint:
            options["aws_endpoint_url"] = options.pop("aws_endpoint")
            options["allow_http"] = str(endpoint.scheme == "http").lower()
        return options

    def _keys(self) -> Any:
        """botocore renews temporary credentials here, well before they expire."""
        try:
            return self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise self.outage(str(error)) from None

    def _current_clients(self) -> _Clients:
        keys, clients = self._keys(), self._clients
        if clients is None or clients.keys != keys:
            clients = self._clients = _Clients(keys, self._connect_obstore(keys), self._connect_arrow(keys))
        return clients

    def _settings(self, keys: Any) -> "S3Config":
        """For the Rust client that obstore and delta-rs are both built on."""
        settings: S3Config = {
            "region": self._region,
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "conditional_put": "etag",
        }
        if keys.token:
            settings["session_token"] = keys.token
        if self._custom_endpoint:
            settings["endpoint"] = self._custom_endpoint.geturl()
        return settings

    def _connect_obstore(self, keys: Any) -> S3Store:
        options: ClientConfig = {
            "allow_http": self._custom_endpoint is not None and self._custom_endpoint.scheme == "http",
            "connect_timeout": _CONNECT_TIMEOUT,
            "read_timeout": _SILENCE_TIMEOUT,
            "timeout": _REQUEST_TIMEOUT,
        }
        if self._ca_bundle:
            options["root_certificate"] = Path(self._ca_bundle).read_bytes()
        with self._explaining():
            return S3Store(
                self.bucket,
                config=self._settings(keys),
                client_options=options,
                retry_config={"max_retries": STORAGE_REQUEST_ATTEMPTS - 1},
            )

    def _connect_arrow(self, keys: Any) -> pyarrow.fs.S3FileSystem:
        options = {}
        if endpoint := self._custom_endpoint:
            options = {"endpoint_override": endpoint.netloc + endpoint.path.rstrip("/"), "scheme": endpoint.scheme}
        return pyarrow.fs.S3FileSystem(
            access_key=keys.access_key,
            secret_key=keys.secret_key,
            session_token=keys.token,
            region=self._region,
            allow_delayed_open=True,  # a small file then takes one request, not three
            retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(STORAGE_REQUEST_ATTEMPTS),
            request_timeout=_SILENCE_TIMEOUT.total_seconds(),
            tls_ca_file_path=self._ca_bundle,
            **options,
        )
