"""Amazon MSK's IAM login: an OAUTHBEARER token that is a request signed with AWS credentials."""

import os
import re
import threading
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.credentials import CredentialProvider, RefreshableCredentials

from lakefeed.errors import Unavailable, UsageError

_SETTINGS = (
    "aws.region",
    "aws.profile",
    "aws.role.arn",
    "aws.role.session.name",
    "aws.role.external.id",
    "aws.sts.region",
)
_BROKER_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_CREDENTIALS_FIX = (
    "Provide AWS credentials as for the AWS CLI: AWS_ACCESS_KEY_ID, AWS_PROFILE, or the role of the pod, task or"
    " instance. They need sts:AssumeRole on `aws.role.arn`, if that is set."
)


class MskTokens:
    """Any thread may ask for a token."""

    def __init__(self, settings: dict[str, str], brokers: str) -> None:
        if unknown := sorted(settings.keys() - _SETTINGS):
            raise UsageError(f"kafka: `{unknown[0]}` is unknown.", f"MSK's login takes {', '.join(_SETTINGS)}.")
        self._settings, self._sign = settings, _signer()
        in_name = _BROKER_REGION.search(brokers.lower())
        self.region = settings.get("aws.region") or (in_name[1] if in_name else self._default_region())
        self._lock = threading.Lock()
        self._credentials: Any = None

    def token(self) -> tuple[str, float]:
        """A new token, and when it expires, in seconds since 1970."""
        try:
            with self._lock:
                # Credentials that renew themselves are kept: new ones would have another session name, and a broker
                # refuses a connection that changes its principal. Fixed keys are read again, in case of a rotation.
                if not isinstance(self._credentials, RefreshableCredentials):
                    self._credentials = self._find_credentials()
                frozen = self._credentials.get_frozen_credentials()
        except (exceptions.BotoCoreError, exceptions.ClientError, OSError, RuntimeError) as error:
            raise Unavailable(f"No AWS credentials for the login to Kafka: {error}.", _CREDENTIALS_FIX) from None
        token, expires_ms = self._sign(self.region, _Fixed(frozen))
        return token, expires_ms / 1000

    def _session(self) -> Any:
        return botocore.session.Session(profile=self._settings.get("aws.profile") or None)

    def _default_region(self) -> str:
        try:
            region = os.environ.get("AWS_REGION") or self._session().get_config_variable("region")
        except exceptions.BotoCoreError as error:
            raise UsageError(f"kafka: {error}.", "Check `aws.profile` and AWS_PROFILE.") from None
        if not region:
            raise UsageError("kafka: the brokers' names do not tell the MSK cluster's region.", "Set `aws.region`.")
        return str(region)

    def _find_credentials(self) -> Any:
        session = self._session()
        if (own := session.get_credentials()) is None:
            raise exceptions.NoCredentialsError()
        if not self._settings.get("aws.role.arn"):
            return own
        return RefreshableCredentials.create_from_metadata(self._assume_role(), self._assume_role, "assume-role")

    def _assume_role(self) -> dict[str, str]:
        region = self._settings.get("aws.sts.region") or self.region
        sts = self._session().create_client("sts", region, config=Config(connect_timeout=5, read_timeout=5))
        external_id = self._settings.get("aws.role.external.id")
        found = sts.assume_role(
            RoleArn=self._settings["aws.role.arn"],
            RoleSessionName=self._settings.get("aws.role.session.name") or "lakefeed",
            **({"ExternalId": external_id} if external_id else {}),
        )["Credentials"]
        return {
            "access_key": found["AccessKeyId"],
            "secret_key": found["SecretAccessKey"],
            "token": found["SessionToken"],
            "expiry_time": found["Expiration"].isoformat(),
        }


class _Fixed(CredentialProvider):  # type: ignore[misc]
    """The form in which AWS's signer takes credentials."""

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials

    def load(self) -> Any:
        return self._credentials


def _signer() -> Any:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # noqa: PLC0415 (needs the `msk` extra)
    except ModuleNotFoundError:
        raise UsageError("MSK's IAM login needs AWS's signer.", "Install lakefeed[msk].") from None
    return MSKAuthTokenProvider.generate_auth_token_from_credentials_provider
