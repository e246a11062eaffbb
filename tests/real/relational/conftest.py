"""The databases that the tests of this folder share. Each test has a database of its own in them."""

from contextlib import closing

import pytest

from tests.real.relational.pipeline import Pipeline
from tests.real.relational.shop import Shop
from tests.servers.connect import Connect
from tests.servers.databases import MariaDB, MySQL, Postgres
from tests.servers.kafka import Kafka

SERVERS = {"mariadb": MariaDB, "mysql": MySQL, "postgres": Postgres}


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    running = {}

    def server(name):
        if name not in running:
            running[name] = SERVERS[name](tmp_path_factory.mktemp(name)).start()
        return running[name]

    yield server
    for started in running.values():
        started.close()


@pytest.fixture(params=SERVERS)
def shop(request, servers):
    return Shop(servers(request.param))


@pytest.fixture(scope="package")
def connect(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as kafka, Connect(tmp_path_factory.mktemp("connect"), kafka) as worker:
        yield worker


@pytest.fixture
def pipeline(shop, connect, tmp_path):
    with closing(Pipeline(shop, tmp_path, connect)) as made:
        yield made


@pytest.fixture
def lake(shop, tmp_path):
    """A pipeline with no stream."""
    return Pipeline(shop, tmp_path)
