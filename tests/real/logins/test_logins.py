"""Logins on a real broker, with the settings that Java clients use."""

import re
import shlex
import time
from contextlib import closing

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from lakefeed.errors import LakefeedError, Unavailable
from lakefeed.kafka.cluster import KafkaCluster
from tests.servers import packages
from tests.servers.base import OFFLINE
from tests.servers.kafka import PASSWORD, USER
from tests.servers.kafka_logins import CLIENT_ID, CLIENT_SECRET, TOKEN_SECONDS, IdentityProvider, KafkaWithLogins
from tests.support.events import Stream
from tests.support.faults.helpers import await_events, following
from tests.support.rig import Rig, eventually

pytestmark = pytest.mark.platform
OAUTH = "org.apache.kafka.common.security.oauthbearer"


@pytest.fixture(scope="module")
def provider():
    with closing(IdentityProvider()) as server:
        yield server


@pytest.fixture(scope="module")
def kafka(tmp_path_factory, provider):
    with KafkaWithLogins(tmp_path_factory.mktemp("kafka"), provider) as server:
        yield server


@pytest.fixture(autouse=True)
def aws(monkeypatch, provider, tmp_path):
    files = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], str(tmp_path / "aws"))
    for name, value in (OFFLINE | files | {"AWS_ENDPOINT_URL_STS": provider.url}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(MSKAuthTokenProvider, "DEFAULT_TOKEN_EXPIRY_SECONDS", TOKEN_SECONDS)


@pytest.fixture
def logins(kafka, provider):
    tls = {
        "security.protocol": "SASL_SSL",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(kafka.folder / "ca.pem"),
    }
    return {
        "plain": tls
        | {
            "bootstrap.servers": kafka.secure_properties["bootstrap.servers"],
            "sasl.mechanism": "PLAIN",
            "sasl.jaas.config": "org.apache.kafka.common.security.plain.PlainLoginModule required"
            f" username='{USER}' password='{PASSWORD}';",
        },
        "msk": tls
        | {
            "bootstrap.servers": kafka.listeners["MSK"],
            "sasl.mechanism": "AWS_MSK_IAM",
            "sasl.jaas.config": "software.amazon.msk.auth.iam.IAMLoginModule required;",
            "sasl.client.callback.handler.class": "software.amazon.msk.auth.iam.IAMClientCallbackHandler",
        },
        "oauth": tls
        | {
            "bootstrap.servers": kafka.listeners["OAUTH"],
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.token.endpoint.url": f"{provider.url}/token",
            "sasl.login.callback.handler.class": f"{OAUTH}.OAuthBearerLoginCallbackHandler",
            "sasl.jaas.config": oauth_entry(),
        },
    }


def oauth_entry(secret=CLIENT_SECRET, scope="kafka"):
    return (
        f'{OAUTH}.OAuthBearerLoginModule required clientId="{CLIENT_ID}" clientSecret="{secret}" scope="{scope}"'
        ' extension_logicalCluster="lkc-1";'
    )


@pytest.fixture
def rig(tmp_path, kafka):
    with closing(Rig(tmp_path, kafka)) as rig:
        yield rig


def topics(properties):
    with closing(KafkaCluster(properties)) as cluster:
        return cluster.topics()


def failure(properties):
    with pytest.raises(LakefeedError) as raised:
        topics(properties)
    return raised.value


@pytest.mark.parametrize("login", ["msk", "oauth"])
def test_commands_log_in_and_clients_outlast_their_tokens(rig, logins, login, caplog):
    items = Stream(database=login)
    rig.configure(kafka=logins[login], ingest={"interval": "100ms"})
    rig.table("items", topics=items.topic)
    rig.send([items.insert(id=0, name="a")])
    rig.sync()
    assert "The broker answers" in rig.run("check", status=None).out
    with closing(KafkaCluster(rig.config.kafka)) as idle, following(rig) as consumer:
        topic_id, until, count = idle.topic_id(items.topic), time.monotonic() + 3 * TOKEN_SECONDS, 1
        while time.monotonic() < until:
            rig.send([items.insert(id=count, name="a")])
            await_events(rig, count := count + 1)
            time.sleep(0.5)
        assert topic_id and idle.topic_id(items.topic) == topic_id
        assert idle.ends([(items.topic, 0)]) == {(items.topic, 0): count}
        assert consumer.ready and not consumer.runners[0].error
    assert not [record for record in caplog.records if "uthentication" in record.getMessage()]
    rig.sync()
    assert len(rig.merged("items")) == count


def test_one_login_serves_many_reads(rig, logins):
    items = Stream(database="reads")
    rig.send(items.insert(id=id, name="a") for id in range(5))
    wanted = [3, 3, 4, 0, 4, 1, 2]
    with closing(KafkaCluster(logins["msk"])) as cluster, closing(cluster.consumer()) as reader:
        found = [message.offset() for at in wanted for message in cluster.read((items.topic, 0), at, at + 1, reader)]
    assert found == wanted


def test_msk_with_a_profile_and_a_role(kafka, provider, logins, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    (tmp_path / "aws").write_text("[lake]\naws_access_key_id = testing\naws_secret_access_key = testing\n")
    options = 'awsProfileName=lake awsRoleArn="arn:aws:iam::123456789012:role/reader" awsRoleExternalId="outside"'
    topics(logins["msk"] | {"sasl.jaas.config": f"software.amazon.msk.auth.iam.IAMLoginModule required {options};"})
    assert [(role["RoleSessionName"], role["ExternalId"]) for role in provider.assumed_roles] == [
        ("lakefeed", "outside")
    ]
    assert "MSK login of role-key" in kafka.log.read_text()
    assert "No AWS credentials" in failure(logins["msk"]).cause


@pytest.mark.parametrize(
    ("login", "change", "cause", "fix"),
    [
        ("msk", {"aws.region": "eu-west-1"}, "refused the login", "cluster is in eu-west-1"),
        ("oauth", {"sasl.jaas.config": oauth_entry(scope="other")}, "refused the login", "audience"),
        ("oauth", {"sasl.jaas.config": oauth_entry(secret="wrong-s3cret")}, "gave no token.*invalid_client", "secret"),
        ("plain", {"sasl.jaas.config": 'PlainLoginModule required username=a password="s3cret";'}, "refused", "passw"),
        ("plain", {"sasl.mechanism": "SCRAM-SHA-512"}, "mechanisms: PLAIN", "one that the broker names"),
        ("plain", {"ssl.truststore.location": ""}, "certificate verify failed", "ssl.ca.location"),
    ],
)
def test_a_refused_login_is_explained_at_once_and_again(logins, login, change, cause, fix):
    with closing(KafkaCluster(logins[login] | change, timeout=60)) as cluster:
        for ask in (lambda: cluster.ends([("any", 0)]), cluster.topics):
            started = time.monotonic()
            with pytest.raises(Unavailable, match=cause) as raised:
                ask()
            assert time.monotonic() - started < 10
            assert fix in raised.value.fix and "s3cret" not in str(raised.value)


def test_ingest_outlasts_a_time_without_tokens(rig, provider, logins, caplog):
    items = Stream(database="outage")
    rig.configure(kafka=logins["oauth"], ingest={"interval": "100ms"})
    rig.table("items", topics=items.topic)
    rig.send([items.insert(id=1, name="a")])
    with following(rig):
        await_events(rig, 1)
        provider.refuses = True
        try:
            eventually(lambda: "The identity provider gave no token" in caplog.text, "the cause", timeout=40)
        finally:
            provider.refuses = False
        rig.send([items.insert(id=2, name="b")])
        await_events(rig, 2)


def test_the_commands_that_replace_java_stores_work(kafka, tmp_path):
    keytool, secret = packages.java().resolve().with_name("keytool"), "changeit"
    bundle = ["-in", kafka.folder / "keystore.pem", "-out", "own.p12", "-passout", f"pass:{secret}"]
    packages.run("openssl", "pkcs12", "-export", *bundle, cwd=tmp_path)
    for command in (
        f"-importcert -noprompt -file {kafka.folder}/ca.pem -keystore trust.jks -storetype JKS -storepass {secret}",
        f"-importkeystore -srckeystore own.p12 -srcstorepass {secret} -destkeystore own.jks -deststoretype JKS"
        f" -deststorepass {secret}",
    ):
        packages.run(keytool, *command.split(), cwd=tmp_path)
    base = {"bootstrap.servers": kafka.listeners["MTLS"], "security.protocol": "SSL"}

    def advised(properties):
        return shlex.split(re.search("`keytool (.*?)( > ca.pem)?`", failure(base | properties).fix)[1])

    listing = advised({"ssl.truststore.location": str(tmp_path / "trust.jks")})
    (tmp_path / "ca.pem").write_text(packages.run(keytool, *listing, "-storepass", secret))
    base["ssl.ca.location"] = str(tmp_path / "ca.pem")
    assert "client certificate" in failure(base).fix
    converting = advised({"ssl.keystore.location": str(tmp_path / "own.jks")})
    packages.run(keytool, *converting, "-srcstorepass", secret, "-deststorepass", secret, cwd=tmp_path)
    key, certificate = (" ".join((kafka.folder / name).read_text().split()) for name in ("key.pem", "ca.pem"))
    for store in (
        {"ssl.keystore.location": str(tmp_path / "client.p12"), "ssl.keystore.password": secret},
        {"ssl.keystore.location": str(kafka.folder / "keystore.pem"), "ssl.keystore.type": "PEM"},
        {"ssl.keystore.key": key, "ssl.keystore.certificate.chain": certificate},
    ):
        assert topics(base | store) == topics({"bootstrap.servers": kafka.address})
