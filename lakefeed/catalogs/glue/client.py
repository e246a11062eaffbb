"""Requests to Glue, with their retries, and their failures as lakefeed's errors."""

import os
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.config import Config

from lakefeed import retry
from lakefeed.config.catalogs import Glue
from lakefeed.errors import Conflict, LakefeedError, Unavailable, UsageError

_CONFIG = Config(retries={"total_max_attempts": 1}, connect_timeout=5, read_timeout=30)  # `call` makes the retries
_BUSY = {
    "ThrottlingException",
    "TooManyRequestsException",
    "InternalServiceException",
    "OperationTimeoutException",
    "ResourceNotReadyException",
}
_BAD_CREDENTIALS = {
    "UnrecognizedClientException",
    "InvalidSignatureException",
    "IncompleteSignatureException",
    "ExpiredTokenException",
}
_SET_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the process a role."
_FIXES = {
    "ResourceNumberLimitExceededException": "Raise Glue's quota in Service Quotas, or delete what is not needed.",
    "GlueEncryptionException": "Let the role use the KMS key that the catalog is encrypted with.",
}


class NotFound(Conflict):
    """The database, table or partition is missing. Unless the caller expects that, another process has removed it."""


class AlreadyExists(Conflict):
    """Another process has created it."""


class Denied(LakefeedError):
    """IAM or Lake Formation does not allow the request."""


class GlueClient:
    """It finds its credentials at the first request, and may be used by several threads."""

    def __init__(self, settings: Glue) -> None:
        self._settings = settings
        self._catalog = {"CatalogId": settings.catalog_id} if settings.catalog_id else {}

    def call(self, operation: str, **request: Any) -> Any:
        """Each of lakefeed's requests is safe to repeat: a write that had succeeded then ends in a Conflict."""
        return retry.retried(lambda: self._call_once(operation, request), policy=retry.CATALOG_REQUEST)

    def listing(self, operation: str, key: str, **request: Any) -> Iterator[Any]:
        """The items under `key` on all pages. A page may be empty without being the last."""
        while True:
            page = self.call(operation, **request)
            yield from page.get(key, ())
            if not page.get("NextToken"):
                return
            request["NextToken"] = page["NextToken"]

    def call_in_batches(self, operation: str, key: str, items: list[Any], size: int, **request: Any) -> None:
        """Glue answers a batch with success, and lists the items that failed. An item that is already there, or already
        gone, counts as done, so a batch that met an outage is simply sent again.
        """

        def send(batch: list[Any]) -> None:
            for item in self._call_once(operation, request | {key: batch}).get("Errors", ()):
                detail = item["ErrorDetail"]
                error = self._explained(operation, request, detail["ErrorCode"], detail.get("ErrorMessage", ""))
                if not isinstance(error, NotFound if "delete" in operation else AlreadyExists):
                    raise error

        for start in range(0, len(items), size):
            retry.retried(partial(send, items[start : start + size]), policy=retry.CATALOG_REQUEST)

    @cached_property
    def _client(self) -> Any:
        region = self._settings.region or os.environ.get("AWS_REGION")  # botocore itself reads only AWS_DEFAULT_REGION
        try:
            session = botocore.session.get_session()
            return session.create_client("glue", region, endpoint_url=self._settings.endpoint_url, config=_CONFIG)
        except exceptions.NoRegionError:
            raise UsageError("Glue's region is not known.", "Set `region` under `glue`, or AWS_REGION.") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise UsageError(
                f"The AWS settings for Glue are wrong: {error}.", "Check the settings under `glue`, and AWS_PROFILE."
            ) from None

    def _call_once(self, operation: str, request: dict[str, Any]) -> Any:
        try:
            return getattr(self._client, operation)(**self._catalog, **request)
        except exceptions.ClientError as error:
            answer, status = error.response["Error"], error.response["ResponseMetadata"].get("HTTPStatusCode", 0)
            is_busy = status == 429 or status >= 500
            raise self._explained(
                operation, request, answer.get("Code", ""), answer.get("Message", ""), is_busy
            ) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise Unavailable(
                f"Glue at {self._client.meta.endpoint_url} cannot be reached ({type(error).__name__}).",
                "Check `region` and `endpoint_url` under `glue`, and the network.",
            ) from None
        except exceptions.NoCredentialsError:
            del self._client  # so that the next request looks for them again
            raise Unavailable("No AWS credentials were found for Glue.", _SET_CREDENTIALS) from None
        except exceptions.BotoCoreError as error:  # such as credentials that could not be renewed
            raise Unavailable(f"A request to Glue failed: {error}") from None

    def _explained(
        self, operation: str, request: dict[str, Any], code: str, message: str, is_busy: bool = False
    ) -> LakefeedError:
        where = f"Glue in {self._client.meta.region_name}"
        if code in _BAD_CREDENTIALS:  # Its message may quote the signed request, session token and all.
            return LakefeedError(f"{where} does not accept the AWS credentials ({code}).", _SET_CREDENTIALS)
        action = operation.title().replace("_", "")
        table = request.get("TableInput", request)
        subject = ".".join(filter(None, [request.get("DatabaseName"), table.get("TableName") or table.get("Name")]))
        said = " ".join(message.split())[:400].rstrip(".")
        cause = f"{where} refused {action}{subject and f' for {subject}'}: {code}: {said}."
        if is_busy or code in _BUSY:
            return Unavailable(cause, "Try again later.")
        if code == "AccessDeniedException":
            return Denied(cause, f"Allow glue:{action} in IAM, and in Lake Formation if that governs the database.")
        races = {
            "EntityNotFoundException": NotFound,
            "AlreadyExistsException": AlreadyExists,
            "ConcurrentModificationException": Conflict,
        }
        return races[code](cause, "Try again.") if code in races else LakefeedError(cause, _FIXES.get(code, ""))
