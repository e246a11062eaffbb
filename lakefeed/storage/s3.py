"""A lake's bucket. boto3 finds the credentials and the endpoint, and Arrow and delta-rs are told the same."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import boto3
import pyarrow.fs
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from lakefeed.errors import LakefeedError, StorageOutage, UsageError

_ATTEMPTS = 3  # longer outages are retried a level up, where they hold up no other table
_KEYS_PER_REQUEST = 1000
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class Bucket:
    """Takes paths that start with the bucket's name, as Arrow does. Failures are OSErrors, as on a disk."""

    def __init__(self, name: str) -> None:
        self._name = name
        settings = Config(
            retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
            connect_timeout=10,
            request_checksum_calculation="when_required",  # not every S3-compatible store takes them
        )
        try:
            session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
            self._credentials = session.get_credentials()
            if self._credentials is None:
                raise UsageError(
                    f"No AWS credentials were found for s3://{name}.",
                    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the process a role.",
                )
            self._client = session.client("s3", config=settings)
        except (BotoCoreError, ValueError) as error:
            raise UsageError(
                f"The AWS settings are wrong: {error}.", "Check AWS_PROFILE, AWS_REGION and AWS_ENDPOINT_URL."
            ) from None
        endpoint = urlsplit(self._client.meta.endpoint_url)
        usual = (endpoint.hostname or "").startswith("s3.") and endpoint.netloc.endswith(".amazonaws.com")
        self._endpoint = None if usual else endpoint
        self.address = name if usual else f"{endpoint.netloc.rpartition('@')[2]}/{name}"
        self._region = session.region_name or (pyarrow.fs.resolve_s3_region(name) if usual else "us-east-1")
        self._files: tuple[Any, Any] = (None, None)

    @property
    def files(self) -> Any:
        """Made again whenever a role's credentials were renewed."""
        keys = self._keys()
        if keys != self._files[0]:
            options = {"access_key": keys.access_key, "secret_key": keys.secret_key, "session_token": keys.token}
            if endpoint := self._endpoint:
                options |= {"endpoint_override": endpoint.netloc + endpoint.path.rstrip("/"), "scheme": endpoint.scheme}
            files = pyarrow.fs.S3FileSystem(
                region=self._region,
                allow_delayed_open=True,
                retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
                request_timeout=60,
                tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE"),
                **options,
            )
            self._files = keys, files
        return self._files[1]

    @property
    def delta_options(self) -> dict[str, str]:
        keys = self._keys()
        options = {"max_retries": str(_ATTEMPTS), "aws_conditional_put": "etag", "aws_region": self._region}
        options |= {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
        if keys.token:
            options["aws_session_token"] = keys.token
        if endpoint := self._endpoint:
            options |= {"aws_endpoint_url": endpoint.geturl(), "allow_http": str(endpoint.scheme == "http").lower()}
        return options

    def read(self, path: str) -> bytes | None:
        return self.read_with_etag(path)[0]

    def read_with_etag(self, path: str) -> tuple[bytes, str] | tuple[None, None]:
        """In one request, since a document may be replaced between two."""
        with self._explaining():
            try:
                answer = self._client.get_object(Bucket=self._name, Key=_key(path))
            except self._client.exceptions.NoSuchKey:
                return None, None
            return bytes(answer["Body"].read()), str(answer["ETag"])

    def write_if(self, path: str, data: bytes, etag: str | None) -> str | None:
        """Writes if the object has that ETag or, given None, does not exist. Returns the new ETag if it wrote."""
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        with self._explaining():
            try:
                return str(self._client.put_object(Bucket=self._name, Key=_key(path), Body=data, **condition)["ETag"])
            except ClientError as error:
                code = error.response.get("Error", {}).get("Code")
                if code in ("NotImplemented", "501"):
                    raise self.unconditional("If-Match" if etag else "If-None-Match") from None
                if code not in _CONDITION_FAILED:
                    raise
        # If a reply was lost, the request was sent again and refused because of its own first attempt.
        stored, stored_etag = self.read_with_etag(path)
        return stored_etag if stored == data else None

    def unconditional(self, header: str) -> LakefeedError:
        return LakefeedError(
            f"The store of s3://{self._name} does not honour conditional writes ({header}), "
            "so two writers could overwrite each other.",
            "Upgrade the store, let any proxy before it pass that header, or keep the lake on a disk or on Amazon S3.",
        )

    def delete(self, paths: Iterable[str]) -> None:
        """Arrow would take three requests for each, and leave an empty object in place of its folder."""
        keys = ({"Key": _key(path)} for path in paths)
        while some := list(islice(keys, _KEYS_PER_REQUEST)):
            with self._explaining():
                answer = self._client.delete_objects(Bucket=self._name, Delete={"Objects": some, "Quiet": True})
            for refusal in answer.get("Errors", ()):
                raise StorageOutage(f"s3://{self._name}/{refusal['Key']} was not deleted: {refusal['Code']}.")

    def _keys(self) -> Any:
        with self._explaining():
            keys = self._credentials.get_frozen_credentials()
        return keys

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise StorageOutage(
                f"s3://{self._name}: {str(error).rstrip('.')}. Check the bucket, the credentials and the endpoint."
            ) from None


def _key(path: str) -> str:
    return path.partition("/")[2]
