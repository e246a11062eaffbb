"""Each test has a database of its own."""

from contextlib import closing

import pytest

from tests.real.connectors.pipeline import Pipeline
from tests.real.connectors.shop import Shop


@pytest.fixture(params=["mariadb", "mysql", "postgres"])
def shop(request, servers):
    return Shop(servers(request.param))


@pytest.fixture
def pipeline(shop, connect, tmp_path):
    with closing(Pipeline(shop, tmp_path, connect)) as made:
        yield made


@pytest.fixture
def lake(shop, tmp_path):
    """A pipeline with no stream."""
    with closing(Pipeline(shop, tmp_path)) as made:
        yield made
