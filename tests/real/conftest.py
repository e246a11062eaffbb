"""Servers that the real tests share. Each starts at its first use, so tests use names of their own in them."""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.servers.cassandra import Cassandra
from tests.servers.connect import Connect
from tests.servers.databases import MariaDB, MySQL, Postgres
from tests.servers.kafka import Kafka
from tests.servers.metastore import Metastore
from tests.servers.spark import reader_session
from tests.servers.trino import Trino
from tests.support.rig import Rig

DATABASES = {"mariadb": MariaDB, "mysql": MySQL, "postgres": Postgres}
GROUPS = {  # by the name of a test's folder
    **dict.fromkeys(["engines", "catalogs", "cassandra", "replicate", "access"], "engines"),
    **dict.fromkeys(["heal", "migrations", "schema", "verify"], "healing"),
}


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Gives a database server by its name."""
    running = {}
    with ExitStack() as stack:

        def server(name):
            if name not in running:
                running[name] = stack.enter_context(DATABASES[name](tmp_path_factory.mktemp(name)))
            return running[name]

        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def connect(tmp_path_factory, kafka):
    with Connect(tmp_path_factory.mktemp("connect"), kafka) as worker:
        yield worker


@pytest.fixture(scope="session")
def cassandra(tmp_path_factory):
    with Cassandra(tmp_path_factory.mktemp("cassandra")) as server:
        yield server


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
def real_rig(tmp_path, kafka):
    with closing(Rig(tmp_path, kafka)) as made:
        yield made


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Three workers, split so that few servers start in more than one."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.xdist_group(GROUPS.get(item.path.parent.name, "databases")))
