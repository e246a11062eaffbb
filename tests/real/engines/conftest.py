import uuid

import pytest

from tests.real.engines.readers import Readers
from tests.servers.metastore import Metastore
from tests.servers.spark import reader_session
from tests.servers.trino import Trino


@pytest.fixture(scope="session")
def metastore(tmp_path_factory):
    with Metastore(tmp_path_factory.mktemp("metastore")) as server:
        yield server


@pytest.fixture(scope="session")
def trino(tmp_path_factory, metastore):
    with Trino(tmp_path_factory.mktemp("trino"), metastore) as server:
        yield server


@pytest.fixture(scope="session")
def spark(tmp_path_factory, metastore):
    session = reader_session(tmp_path_factory.mktemp("spark"), metastore)
    yield session
    session.stop()


@pytest.fixture
def database(rig, metastore):
    """The rig's tables go to a database of their own in the metastore."""
    name = f"db_{uuid.uuid4().hex[:8]}"
    rig.configure(metastore=metastore.uri, defaults={"database": name})
    return name


@pytest.fixture
def readers(trino, spark, database):
    return Readers(trino, spark, database)
