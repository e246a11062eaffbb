import itertools

import pytest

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
