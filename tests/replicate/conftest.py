import itertools

import pytest
from boto3.dynamodb.types import TypeDeserializer

from tests.replicate.faulty import BusyDynamoDB
from tests.servers.base import OFFLINE
from tests.servers.s3 import Moto

_numbers = itertools.count()


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def name():
    """For a target table that no other test has."""
    return f"table{next(_numbers)}"


@pytest.fixture
def busy(moto):
    with BusyDynamoDB(moto.url) as server:
        yield server


@pytest.fixture
def scan(moto):
    """Reads a DynamoDB table as any application would."""

    def rows(table):
        pages, reader = moto.client("dynamodb").get_paginator("scan").paginate(TableName=table), TypeDeserializer()
        return [{k: reader.deserialize(v) for k, v in item.items()} for page in pages for item in page["Items"]]

    return rows
