import uuid

import pytest

from tests.real.engines.readers import Readers


@pytest.fixture
def database(rig, metastore):
    """The rig's tables go to a database of their own in the metastore."""
    name = f"db_{uuid.uuid4().hex[:8]}"
    rig.configure(metastore=metastore.uri, defaults={"database": name})
    return name


@pytest.fixture
def readers(trino, spark, database):
    return Readers(trino, spark, database)
