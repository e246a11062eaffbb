import pytest

from tests.real.engines.conftest import database, readers  # noqa: F401
from tests.servers.iceberg import IcebergMetastore
from tests.servers.unity import Unity
from tests.storage.conftest import moto  # noqa: F401


@pytest.fixture(scope="session")
def unity(tmp_path_factory):
    with Unity(tmp_path_factory.mktemp("unity"), tmp_path_factory.getbasetemp()) as server:
        yield server


@pytest.fixture(scope="session")
def iceberg_metastore(tmp_path_factory):
    with IcebergMetastore(tmp_path_factory.mktemp("iceberg-metastore")) as server:
        yield server
