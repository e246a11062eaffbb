"""MongoDB's servers. Tests share them, so each uses a database of its own."""

import pytest

from tests.servers.mongodb import MongoConnect, MongoDB


@pytest.fixture(scope="session")
def mongodb(tmp_path_factory):
    """A replica set of one member."""
    with MongoDB(tmp_path_factory.mktemp("mongodb")) as server:
        yield server


@pytest.fixture(scope="session")
def mongo_connect(tmp_path_factory, kafka):
    with MongoConnect(tmp_path_factory.mktemp("mongo_connect"), kafka) as worker:
        yield worker
