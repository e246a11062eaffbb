"""Settings from Java clients, as far as no broker is needed. tests/real/logins has the logins themselves."""

import pytest

from lakefeed.errors import UsageError, redact
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.login import Login
from lakefeed.kafka.msk import MskTokens
from tests.servers.base import OFFLINE

BASE = {"bootstrap.servers": "127.0.0.1:1", "security.protocol": "SASL_SSL"}
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required"


@pytest.mark.parametrize(
    ("options", "password"),
    [
        ('username="me" password="s3cret";', "s3cret"),
        ("\\\n  username='me' \\\n  password='s3 \"cret';", 's3 "cret'),
        ("\\ username=me \\ password = s3cret", "s3cret"),
        (r'username="me" password="s3\"c\\ret \\ a=b";', r's3"c\ret \ a=b'),
        (
            'username="me" password="Endpoint=sb://a/;SharedAccessKey=s3cret=";',
            "Endpoint=sb://a/;SharedAccessKey=s3cret=",
        ),
    ],
)
def test_a_jaas_entry_gives_the_password(options, password):
    given = BASE | {"sasl.mechanisms": "scram-sha-512", "sasl.jaas.config": f"{SCRAM} {options}"}
    own = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "me", "sasl.password": password}
    assert Login(given).client_settings() == BASE | own
    assert redact(password) == "***"


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"sasl.jaas.config": f'{SCRAM} username="me" password="hidden'}, "sasl.username"),
        ({"sasl.jaas.config": 'com.own.LoginModule required key="hidden";'}, "known login module"),
        ({"sasl.jaas.config": f'{SCRAM} tokenauth="hidden";'}, "`tokenauth`"),
        ({"sasl.jaas.config": f'{SCRAM} username="hidden";', "sasl.username": "other"}, "disagree"),
        ({"sasl.login.callback.handler.class": "com.google.GcpLoginCallbackHandler"}, "key file in base64"),
        ({"sasl.login.callback.handler.class": "com.own.Handler"}, "token.endpoint.url"),
        ({"sasl.mechanism": "OAUTHBEARER"}, "no source of tokens"),
        ({"sasl.mechanism": "AWS_MSK_IAM", "aws.role": "hidden"}, "aws.role.arn"),
        ({"sasl.mechanism": "PLAIN", "aws.region": "us-east-1"}, "AWS_MSK_IAM"),
        ({"ssl.truststore.location": "/nowhere/trust.jks"}, "cannot read"),
        ({"sasl.mechanism": "GSSAPI"}, "Kerberos.*built without it"),
        ({"sasl.username": "me", "sasl.password": "hidden"}, "default `sasl.mechanism`"),
        ({"key.deserializer": "hidden"}, "key.deserializer.*only Java's client"),
    ],
)
def test_what_cannot_work_is_refused_with_its_replacement(settings, advice):
    with pytest.raises(UsageError, match=advice) as refusal:
        KafkaCluster(BASE | settings).consumer()
    assert "hidden" not in str(refusal.value)


@pytest.mark.parametrize(
    ("brokers", "region"),
    [
        ("b-1.shop.abc123.c2.kafka.eu-west-3.amazonaws.com:9098,b-2.shop:9098", "eu-west-3"),
        ("boot-abc.c1.kafka-serverless.ap-south-1.amazonaws.com:9098", "ap-south-1"),
        ("b-1.shop.abc.c3.kafka.cn-north-1.amazonaws.com.cn:9098", "cn-north-1"),
        ("kafka.internal:9098", OFFLINE["AWS_REGION"]),
    ],
)
def test_the_region_of_msk_comes_from_the_brokers_names(brokers, region, monkeypatch):
    monkeypatch.setenv("AWS_REGION", OFFLINE["AWS_REGION"])
    assert MskTokens({}, brokers).region == region
