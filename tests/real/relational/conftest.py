"""The databases that the tests of this folder share. Each test has a database of its own in them."""

import pytest

from tests.real.relational.shop import Shop
from tests.servers.databases import MariaDB, MySQL, Postgres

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
