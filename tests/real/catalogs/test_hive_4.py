"""All of test_contract.py and test_hive.py again, on Hive 4's metastore.

Trino alone reads the tables. The Hive client inside Spark makes calls that this server no longer has.
"""

import pytest

from tests.real.catalogs.inspectors.hive import inspecting_hive
from tests.real.catalogs.test_contract import *  # noqa: F403
from tests.real.catalogs.test_hive import *  # noqa: F403
from tests.real.engines.readers import Readers
from tests.servers.metastore import Metastore4
from tests.servers.trino import Trino

pytestmark = pytest.mark.platform


@pytest.fixture(scope="module")
def metastore(tmp_path_factory):
    with Metastore4(tmp_path_factory.mktemp("metastore-4")) as server:
        yield server


@pytest.fixture(scope="module")
def trino(tmp_path_factory, metastore):
    with Trino(tmp_path_factory.mktemp("trino-4"), metastore) as server:
        yield server


@pytest.fixture
def readers(trino, database):
    return Readers(trino, None, database)


@pytest.fixture
def spark_readers():
    return {"hive": [], "delta": []}


@pytest.fixture
def server(request, rig):
    with inspecting_hive(request) as inspector:
        rig.configure(**inspector.reachable)
        yield inspector


def test_columns_are_dropped_and_retyped_in_place_and_no_table_is_translated(rig, readers, hive, items):
    items.columns = {"id": "int32", "gone": "string", "size": "int32", "name": "string"}
    rig.send([items.insert(id=1, gone="x", size=5, name="a")])
    rig.sync()
    first = hive.get("items")
    items.columns = {"id": "int32", "size": "int64", "name": "string"}
    rig.send([items.insert(id=2, size=2**40, name="b")])
    rig.sync()

    expected = {1: {"id": 1, "size": 5, "name": "a"}, 2: {"id": 2, "size": 2**40, "name": "b"}}
    assert readers.by_key("trino-hive", "items") == expected
    assert hive.get("items").createTime == first.createTime
    for name in hive.names("items"):
        entry = hive.get(name)
        assert entry.tableType == ("VIRTUAL_VIEW" if name == "items_live" else "EXTERNAL_TABLE")
        assert not {"external.table.purge", "TRANSLATED_TO_EXTERNAL"} & entry.parameters.keys()  # they delete files
