"""A lake on Amazon S3 or a compatible store.

botocore, the core of boto3, finds the credentials, the region and the endpoint, since it alone knows all of profiles,
SSO and `credential_process`. obstore and Arrow are then given the same.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import botocore.session
import obstore
import pyarrow as pa
import pyarrow.fs
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import create_loader
from obstore.exceptions import BaseError
from obstore.store import S3Store

from lakefeed.errors import StorageOutage, UsageError
from lakefeed.retry import STORAGE_BUSY, STORAGE_REQUEST_ATTEMPTS, STORAGE_STREAM_ATTEMPTS
from lakefeed.storage.lease import LeaseTiming
from lakefeed.storage.object_storage import ObjectStorage
from lakefeed.storage.schemes import OSS_CAUSE, OSS_FIX, is_oss

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config

_SERVICE_MODELS = create_loader()  # AWS's descriptions of its services, which are slow to load
_CONNECT_TIMEOUT = timedelta(seconds=10)
_SILENCE_TIMEOUT = timedelta(seconds=60)
_REQUEST_TIMEOUT = timedelta(minutes=15)  # of a whole request; the copy of a large file is the longest
_WRONG_REGION = re.compile(r"redirect|AuthorizationHeaderMalformed|IllegalLocationConstraint|InvalidRegion", re.I)
_REGION_PROBE = "_region"  # need not exist
_TOO_LARGE_TO_COPY = re.compile(r"InvalidRequest|EntityTooLarge")
_COPY_PART_BYTES = 1 << 30
_MOST_PARTS = 10_000
_UPLOAD_PART_BYTES, _PARALLEL_PARTS = 16 << 20, 4
_KMS_ALGORITHMS = {"aws:kms": "SSE-KMS", "aws:kms:dsse": "DSSE-KMS"}  # with Hadoop's names
_ALGORITHMS = _KMS_ALGORITHMS | {"AES256": "AES256"}

_found_regions: dict[tuple[str, str], str] = {}  # by the configured endpoint and the bucket


class _Encryption(NamedTuple):
    algorithm: str
    key: str | None

    @classmethod
    def from_environment(cls) -> "_Encryption | None":
        """The variables are those that obstore and delta-rs read."""
        key = os.environ.get("AWS_SSE_KMS_KEY_ID") or None
        algorithm = os.environ.get("AWS_SERVER_SIDE_ENCRYPTION") or ("aws:kms" if key else None)
        if algorithm and algorithm not in (allowed := _KMS_ALGORITHMS if key else _ALGORITHMS):
            beside = " beside AWS_SSE_KMS_KEY_ID" if key else ""
            raise UsageError(
                f"AWS_SERVER_SIDE_ENCRYPTION cannot be {algorithm!r}{beside}.", f"Set it to {' or '.join(allowed)}."
            )
        return cls(algorithm, key) if algorithm else None


class _Clients(NamedTuple):
    keys: Any  # the credentials that both were made with
    obstore: S3Store
    arrow: pyarrow.fs.S3FileSystem


class S3Storage(ObjectStorage):
    hadoop_scheme = "s3a"
    reads_from_end = True

    def __init__(self, root: str, lease_timing: LeaseTiming | None = None) -> None:
        super().__init__(root, lease_timing)
        self._ca_bundle = os.environ.get("AWS_CA_BUNDLE")
        self._has_asked = False
        self._encryption = _Encryption.from_environment()
        try:
            session = self._session = botocore.session.get_session()
            session.register_component("data_loader", _SERVICE_MODELS)
            if "AWS_REGION" in os.environ:  # botocore itself reads only AWS_DEFAULT_REGION
                session.set_config_variable("region", os.environ["AWS_REGION"])
            region = session.get_config_variable("region") or "us-east-1"
            self._credentials = session.get_credentials()
            if self._credentials is None:
                raise UsageError(
                    f"No AWS credentials were found for s3://{self.bucket}.",
                    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the process a role.",
                )
            self._use_region(region)
        except (BotoCoreError, ValueError) as error:
            raise UsageError(
                f"The AWS settings are wrong: {error}.", "Check AWS_PROFILE, AWS_REGION and AWS_ENDPOINT_URL."
            ) from None
        self._place = (self._botocore.meta.endpoint_url, self.bucket)
        if found := _found_regions.get(self._place):
            self._use_region(found)

    def _use_region(self, region: str) -> None:
        config = Config(
            connect_timeout=_CONNECT_TIMEOUT.total_seconds(),
            read_timeout=_REQUEST_TIMEOUT.total_seconds(),
            retries={"mode": "standard", "total_max_attempts": STORAGE_BUSY.attempts},
        )
        self._botocore = self._session.create_client("s3", region, config=config)
        endpoint = urlsplit(self._botocore.meta.endpoint_url)
        if is_oss(endpoint.hostname):
            raise UsageError(OSS_CAUSE, OSS_FIX)
        is_amazon = (endpoint.hostname or "").startswith("s3.") and endpoint.netloc.endswith(".amazonaws.com")
        self._custom_endpoint = None if is_amazon else endpoint
        self._region = region
        self._clients: _Clients | None = None

    def _follow_redirect(self, error: BaseError) -> bool:
        if not _WRONG_REGION.search(str(error)):
            return False
        try:
            answer = self._botocore.head_bucket(Bucket=self.bucket)
        except ClientError as refusal:  # which names the region too
            answer = refusal.response
        except BotoCoreError:
            return False
        region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", self._region)
        if region == self._region:
            return False
        self._use_region(region)
        _found_regions[self._place] = region
        return True

    @contextmanager
    def create(self, path: str) -> Iterator[pa.NativeFile]:
        with self._create_encrypted(path) if self._encryption else super().create(path) as file:
            yield file

    @contextmanager
    def _create_encrypted(self, path: str) -> Iterator[pa.NativeFile]:
        """Arrow cannot ask for encryption, so obstore uploads the file from a temporary one that has no name."""

        def upload() -> None:
            spool.seek(0)
            obstore.put(
                self.client, self._key(path), spool, chunk_size=_UPLOAD_PART_BYTES, max_concurrency=_PARALLEL_PARTS
            )

        with tempfile.TemporaryFile() as spool:
            with pa.OSFile(os.dup(spool.fileno()), "w") as file:
                yield file
            self._request(upload)

    def copy(self, source: str, target: str) -> None:
        try:
            super().copy(source, target)
        except StorageOutage as refusal:
            if "InvalidArgument" in str(refusal):  # SeaweedFS's answer if there is no source
                self._request(lambda: obstore.head(self.client, self._key(source)))
            if not _TOO_LARGE_TO_COPY.search(str(refusal)):
                raise
            try:
                self._copy_in_parts(self._key(source), self._key(target))
            except (BotoCoreError, ClientError) as error:
                raise self.outage(str(error)) from None

    def _copy_in_parts(self, source: str, target: str) -> None:
        """One request copies at most 5 GB. A part takes half of a smaller file, for a store with a lower limit."""
        s3, origin = self._botocore, {"Bucket": self.bucket, "Key": source}
        file = s3.head_object(**origin)
        size = file["ContentLength"]
        part_size = max(min(_COPY_PART_BYTES, size // 2), size // _MOST_PARTS + 1, 5 << 20)
        upload = {"Bucket": self.bucket, "Key": target}
        names = ("ServerSideEncryption", "SSEKMSKeyId")
        encryption = {name: value for name, value in zip(names, self._encryption or (), strict=False) if value}
        upload["UploadId"] = s3.create_multipart_upload(**upload, **encryption)["UploadId"]
        try:
            parts = []
            for number, start in enumerate(range(0, size, part_size), 1):
                copied = s3.upload_part_copy(
                    **upload,
                    PartNumber=number,
                    CopySource=origin,
                    CopySourceIfMatch=file["ETag"],
                    CopySourceRange=f"bytes={start}-{min(start + part_size, size) - 1}",
                )
                parts.append({"PartNumber": number, "ETag": copied["CopyPartResult"]["ETag"]})
            s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except BaseException:
            with suppress(BotoCoreError, ClientError):
                s3.abort_multipart_upload(**upload)
            raise

    @property
    def hadoop_settings(self) -> dict[str, str]:
        settings = {"endpoint.region": self._region}
        if self._custom_endpoint:
            settings |= {"endpoint": self._custom_endpoint.geturl(), "path.style.access": "true"}
        if encryption := self._encryption:
            settings["encryption.algorithm"] = _ALGORITHMS[encryption.algorithm]
            settings |= {"encryption.key": encryption.key} if encryption.key else {}
        return {f"fs.s3a.{name}": value for name, value in settings.items()}

    @property
    def server(self) -> str:
        if self._custom_endpoint is None:
            return self.bucket
        host = self._custom_endpoint.netloc.rpartition("@")[2]  # without any password
        return f"{host}/{self.bucket}"

    @property
    def client(self) -> S3Store:
        self._has_asked = True
        return self._current_clients().obstore

    @property
    def filesystem(self) -> pyarrow.fs.FileSystem:
        """Arrow follows no redirect, so obstore must have made a request first, which finds the region."""
        if not self._has_asked:
            with suppress(OSError):
                self.read(_REGION_PROBE)
        return self._current_clients().arrow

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
        settings: S3Config = {
            "region": self._region,
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "conditional_put": "etag",
        }
        if keys.token:
            settings["session_token"] = keys.token
        if encryption := self._encryption:
            settings["server_side_encryption"] = encryption.algorithm
            if encryption.key:
                settings["sse_kms_key_id"] = encryption.key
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
            retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(STORAGE_STREAM_ATTEMPTS),
            request_timeout=_SILENCE_TIMEOUT.total_seconds(),
            tls_ca_file_path=self._ca_bundle,
            **options,
        )
