"""How lakefeed's clients log in to Kafka, and what a refused login means."""

import logging
import re
from typing import TYPE_CHECKING, Any

from confluent_kafka import KafkaError

from lakefeed.errors import LakefeedError, Unavailable, UsageError
from lakefeed.kafka.java_settings import MSK_IAM, OAUTH_FIX, translated, uses_tls

if TYPE_CHECKING:
    from lakefeed.kafka.msk import MskTokens

_log = logging.getLogger(__name__)
_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED)
_NO_TOKEN = "Failed to acquire SASL OAUTHBEARER token"
# A broker that goes down in the middle of a handshake gives an SSL error too, so the text decides.
_BAD_CERTIFICATE = re.compile("certificate verify failed|alert.*(certificate|unknown ca)")
_TOKEN_SOURCES = {
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.oauthbearer.metadata.authentication.type",
    "enable.sasl.oauthbearer.unsecure.jwt",
}
_PASSWORD_FIX = "Check `sasl.username`, `sasl.password` and `sasl.mechanism` under `kafka`."
_FIXES = {
    "OAUTHBEARER": "Check that the brokers accept the token's issuer, audience and scope (`sasl.oauthbearer.scope`),"
    " and any `sasl.oauthbearer.extensions` that they need.",
    "GSSAPI": "Check `sasl.kerberos.principal`, `sasl.kerberos.keytab` and `sasl.kerberos.service.name` under `kafka`,"
    " and that `kinit` works with them.",
}


class LoginRefused(Unavailable):
    """A service tries again, since the cause may be mended at the broker or the identity provider."""


class Login:
    def __init__(self, given: dict[str, str]) -> None:
        self._properties = properties = translated(given)
        self._mechanism = properties.get("sasl.mechanism", "GSSAPI").upper()
        self._msk: MskTokens | None = None
        self._renewal_failure: LakefeedError | None = None
        aws = {name: properties.pop(name) for name in list(properties) if name.startswith("aws.")}
        if self._mechanism == MSK_IAM:
            properties.setdefault("security.protocol", "SASL_SSL")
        self._uses_sasl = properties.get("security.protocol", "").upper().startswith("SASL")
        self.can_be_refused = self._uses_sasl or uses_tls(properties)
        if not self._uses_sasl:
            return
        if self._mechanism == MSK_IAM:
            self._msk = _msk_tokens(aws, properties["bootstrap.servers"])
        elif aws:
            raise UsageError(f"kafka: `{min(aws)}` is for MSK's IAM login.", f"Set `sasl.mechanism: {MSK_IAM}`.")
        elif self._mechanism == "OAUTHBEARER":
            if not properties.keys() & _TOKEN_SOURCES:
                raise UsageError("kafka: OAUTHBEARER has no source of tokens.", OAUTH_FIX)
            if "sasl.oauthbearer.token.endpoint.url" in properties:
                properties.setdefault("sasl.oauthbearer.method", "oidc")
        properties["sasl.mechanism"] = "OAUTHBEARER" if self._msk else self._mechanism

    def client_settings(self) -> dict[str, Any]:
        """For one new client. It renews its tokens in a thread of librdkafka's, whether it is polled or not."""
        if not self._msk:
            return dict(self._properties)
        self._msk.token()  # The client would wait ten seconds for its first token, and then give no cause.
        return self._properties | {"oauth_cb": self._renew}

    def _renew(self, _: str | None) -> tuple[str, float]:
        assert self._msk
        try:
            token = self._msk.token()
        except LakefeedError as error:  # librdkafka asks again in ten seconds, and keeps the old token until then
            if not self._renewal_failure:
                _log.warning("%s", error)
            self._renewal_failure = error
            raise
        self._renewal_failure = None
        return token

    def refusal(self, error: KafkaError) -> LoginRefused | None:
        """None if the error is not about the login."""
        text, brokers = error.str().strip().rstrip("."), self._properties["bootstrap.servers"]
        if _BAD_CERTIFICATE.search(text):
            return LoginRefused(
                f"TLS with Kafka at {brokers} failed: {text}.",
                "Set `ssl.ca.location` to the authority that signed the brokers' certificates, and use the host names"
                " that those have. If the brokers ask for a client certificate, check `ssl.keystore.location`.",
            )
        if error.code() not in _REFUSALS:
            return None
        if failure := self._renewal_failure:
            return LoginRefused(failure.cause, failure.fix)
        if _NO_TOKEN in text:
            return LoginRefused(
                f"The identity provider gave no token for Kafka: {text}.",
                "Check `sasl.oauthbearer.token.endpoint.url`, the client's id, secret and scope, and, for a private"
                " authority, `https.ca.location`.",
            )
        return LoginRefused(f"Kafka at {brokers} refused the login: {text}.", self._refusal_fix(text))

    def _refusal_fix(self, text: str) -> str:
        if "supported mechanisms" in text:
            return "Set `sasl.mechanism` to one that the broker names, or use the port of another listener."
        if self._msk:
            return (
                f"Check that the cluster is in {self._msk.region} (`aws.region`), that the port is its IAM port (9098,"
                " or 9198 if public), and that the AWS identity is allowed kafka-cluster:Connect."
            )
        return _FIXES.get(self._mechanism, _PASSWORD_FIX)

    def outage_fix(self) -> str:
        if not self._uses_sasl and any(name.startswith("sasl.") for name in self._properties):
            return "The `sasl` settings are not used: set `security.protocol` to SASL_SSL or SASL_PLAINTEXT."
        if "sasl.oauthbearer.token.endpoint.url" in self._properties:  # librdkafka retries a 503 for a minute, silently
            return "Check that the broker and the identity provider run, and the settings under `kafka`."
        return "Check that the broker runs, and the settings under `kafka`."

    def bad_settings(self, error: KafkaError) -> LakefeedError:
        """Why librdkafka made no client."""
        if refusal := self.refusal(error):
            return refusal
        if "No provider for SASL mechanism GSSAPI" not in error.str():
            return UsageError(
                f"kafka: {error.str().rstrip('.')}.",
                "Use librdkafka's property names and values, and remove those that only Java's client has.",
            )
        return UsageError(
            "kafka: the login is Kerberos (GSSAPI, which is also the default `sasl.mechanism`), and the"
            " confluent-kafka package from PyPI is built without it.",
            "Set the `sasl.mechanism` that the brokers offer. For Kerberos, build the package as docs/kafka.md says.",
        )


def _msk_tokens(settings: dict[str, str], brokers: str) -> "MskTokens":
    from lakefeed.kafka.msk import MskTokens  # noqa: PLC0415 (botocore is slow to import)

    return MskTokens(settings, brokers)
