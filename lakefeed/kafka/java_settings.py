"""The login and TLS settings of Kafka's Java client, as librdkafka's. An error names a setting, never its value."""

import re
import shlex
import textwrap
from pathlib import Path

from lakefeed.errors import UsageError, keep_secret

MSK_IAM = "AWS_MSK_IAM"
_JAAS = "sasl.jaas.config"
_OPTION = r"""([\w.$-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|(?:[^\s;"'\\]|\\(?!\s))+)"""
_SPACE = r"(?:\\?\s)"  # A backslash continues the line of a .properties file, whose break YAML may have made a space.
_MODULE = re.compile(
    rf"{_SPACE}*(?:\w+\.)*(\w+){_SPACE}+(?i:required|requisite|sufficient|optional)"
    rf"((?:{_SPACE}+{_OPTION})*){_SPACE}*(?:;\s*)?"
)
_ESCAPE = re.compile(r"\\(.)")
_PASSWORDS = {"username": "sasl.username", "password": "sasl.password"}
_AWS = {
    "awsProfileName": "aws.profile",
    "awsRoleArn": "aws.role.arn",
    "awsRoleSessionName": "aws.role.session.name",
    "awsRoleExternalId": "aws.role.external.id",
    "awsStsRegion": "aws.sts.region",
    **dict.fromkeys(["awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs", "awsAddDefaultProviders"], ""),
}
_OAUTH = {
    **dict.fromkeys(["clientId", "oauth.client.id"], "sasl.oauthbearer.client.id"),
    **dict.fromkeys(["clientSecret", "oauth.client.secret"], "sasl.oauthbearer.client.secret"),
    **dict.fromkeys(["scope", "oauth.scope"], "sasl.oauthbearer.scope"),
    "oauth.token.endpoint.uri": "sasl.oauthbearer.token.endpoint.url",
    "ssl.protocol": "",  # in Azure's examples
}
_KERBEROS = {
    "principal": "sasl.kerberos.principal",
    "keyTab": "sasl.kerberos.keytab",
    "serviceName": "sasl.kerberos.service.name",
    **dict.fromkeys(["useKeyTab", "storeKey", "useTicketCache", "doNotPrompt", "renewTicket", "renewTGT", "debug"], ""),
}
# For each login module, the property that each of its options becomes. An empty name drops the option.
_MODULES = {
    "PlainLoginModule": _PASSWORDS,
    "ScramLoginModule": _PASSWORDS,
    "IAMLoginModule": _AWS,
    "OAuthBearerLoginModule": _OAUTH | _AWS,
    "Krb5LoginModule": _KERBEROS,
}
_CLASS_SETTINGS = (
    "sasl.login.callback.handler.class",
    "sasl.client.callback.handler.class",
    "sasl.oauthbearer.jwt.retriever.class",
)
_MSK_CLASSES = ("IAMClientCallbackHandler", "IAMOAuthBearerLoginCallbackHandler")
_OAUTH_CLASSES = (
    "OAuthBearerLoginCallbackHandler",
    "JaasClientOauthLoginCallbackHandler",
    "ClientCredentialsJwtRetriever",
    "DefaultJwtRetriever",
)
OAUTH_FIX = (
    "For OAuth, set `sasl.oauthbearer.token.endpoint.url`, `sasl.oauthbearer.client.id` and"
    f" `sasl.oauthbearer.client.secret`. For Amazon MSK, set `sasl.mechanism: {MSK_IAM}`."
)
_GOOGLE_FIX = (
    "Remove it and `sasl.jaas.config`. Set `sasl.mechanism: PLAIN`, with the service account's address as"
    " `sasl.username` and its key file in base64 as `sasl.password`; docs/kafka.md also has a way without a key."
)
_INLINE_PEM = {
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
}
_PEM_BLOCK = re.compile(r"(-----BEGIN [A-Z ]+-----)(.*?)(-----END [A-Z ]+-----)", re.S)
_PEM_WIDTH = 64
_JKS_MAGIC = b"\xfe\xed\xfe\xed"


def translated(given: dict[str, str]) -> dict[str, str]:
    """Properties that are librdkafka's already pass through. MSK's login stays under `AWS_MSK_IAM` and `aws.*`."""
    properties = dict(given)
    if "sasl.mechanisms" in properties:
        _set(properties, "sasl.mechanism", properties.pop("sasl.mechanisms"), "sasl.mechanisms")
    if jaas := properties.pop(_JAAS, ""):
        for name, value in _jaas_properties(jaas).items():
            _set(properties, name, value, _JAAS)
    for setting in _CLASS_SETTINGS:
        _replace_class(properties, setting)
    for java, own in _INLINE_PEM.items():
        if java in properties:
            _set(properties, own, _with_line_breaks(properties.pop(java)), java)
    _replace_truststore(properties)
    _replace_keystore(properties)
    if properties.get("ssl.endpoint.identification.algorithm") == "":
        properties["ssl.endpoint.identification.algorithm"] = "none"
    return properties


def _set(properties: dict[str, str], name: str, value: str, origin: str) -> None:
    if properties.setdefault(name, value) != value:
        raise UsageError(f"kafka: `{origin}` and `{name}` disagree.", "Keep one of them.")


def _unescaped(escape: re.Match[str]) -> str:
    return {"n": "\n", "r": "\r", "t": "\t"}.get(escape[1], escape[1])


def _jaas_properties(text: str) -> dict[str, str]:
    # Text from a .properties file or from JSON may still have that file's escapes around the entry's own.
    parsed = _MODULE.fullmatch(text) or _MODULE.fullmatch(_ESCAPE.sub(_unescaped, text))
    if not parsed or parsed[1] not in _MODULES:
        raise UsageError(
            f"kafka: `{_JAAS}` is not one entry for a known login module ({', '.join(_MODULES)}).",
            'Write it as `PlainLoginModule required username="..." password="...";`,'
            " or replace it with `sasl.username` and `sasl.password`.",
        )
    known, properties, extensions = _MODULES[parsed[1]], {}, []
    for option, written in re.findall(_OPTION, parsed[2]):
        value = _ESCAPE.sub(r"\1", written[1:-1]) if written[0] in "\"'" else written
        if re.search("password|secret", option, re.IGNORECASE):
            keep_secret(value)
        if option.startswith("extension_"):
            extensions.append(f"{option.removeprefix('extension_')}={value}")
        elif option not in known:
            raise UsageError(
                f"kafka: `{_JAAS}` has the option `{option}`, which lakefeed's Kafka client lacks.",
                f"Remove it. {parsed[1]} takes {', '.join(name for name in known if known[name])}.",
            )
        elif known[option]:
            properties[known[option]] = value
    return properties | ({"sasl.oauthbearer.extensions": ",".join(extensions)} if extensions else {})


def _replace_class(properties: dict[str, str], setting: str) -> None:
    name = properties.pop(setting, "").strip().rpartition(".")[2]
    if name in _MSK_CLASSES:
        properties["sasl.mechanism"] = MSK_IAM
    elif name and name not in _OAUTH_CLASSES:
        raise UsageError(
            f"kafka: `{setting}` names a Java class, which lakefeed cannot run.",
            _GOOGLE_FIX if name == "GcpLoginCallbackHandler" else f"Remove it. {OAUTH_FIX}",
        )


def _with_line_breaks(pem: str) -> str:
    """Java takes a PEM text on one line, and OpenSSL does not."""
    lines = []
    for begin, body, end in _PEM_BLOCK.findall(pem):
        lines += [begin, *textwrap.wrap(re.sub(r"\\[nr]?|\s", "", body), _PEM_WIDTH), end]
    return "".join(f"{line}\n" for line in lines) or pem


def _replace_truststore(properties: dict[str, str]) -> None:
    properties.pop("ssl.truststore.type", None)
    properties.pop("ssl.truststore.password", None)
    if path := properties.pop("ssl.truststore.location", ""):
        if not _is_pem(_read(path, "ssl.truststore.location")):
            raise UsageError(
                "kafka: `ssl.truststore.location` names a Java truststore, and lakefeed's Kafka client reads PEM.",
                f"Run `keytool -list -rfc -keystore {shlex.quote(path)} > ca.pem`, and replace the `ssl.truststore`"
                " settings with `ssl.ca.location: ca.pem`. If a public authority signed the brokers' certificates,"
                " as on Amazon MSK, just remove them.",
            )
        _set(properties, "ssl.ca.location", path, "ssl.truststore.location")


def _replace_keystore(properties: dict[str, str]) -> None:
    """librdkafka reads PKCS #12 under Java's own names. The file tells its type, as Java's default takes two."""
    properties.pop("ssl.keystore.type", None)
    if not (path := properties.get("ssl.keystore.location")) or not uses_tls(properties):
        return
    content = _read(path, "ssl.keystore.location")
    if content.startswith(_JKS_MAGIC):
        raise UsageError(
            "kafka: `ssl.keystore.location` names a JKS file, and lakefeed's Kafka client reads PKCS #12 and PEM.",
            f"Run `keytool -importkeystore -srckeystore {shlex.quote(path)} -destkeystore client.p12"
            " -deststoretype PKCS12`, and set `ssl.keystore.location: client.p12`.",
        )
    if _is_pem(content):
        del properties["ssl.keystore.location"]
        for name in ("ssl.certificate.location", "ssl.key.location"):
            _set(properties, name, path, "ssl.keystore.location")


def uses_tls(properties: dict[str, str]) -> bool:
    return properties.get("security.protocol", "").upper().endswith("SSL")


def _is_pem(content: bytes) -> bool:
    return b"-----BEGIN " in content


def _read(path: str, setting: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UsageError(
            f"kafka: cannot read {path}: {error.strerror}.", f"Correct `{setting}`, or remove it."
        ) from None
