"""All of test_contract.py again, on Hive 3's metastore."""

import pytest

from tests.real.catalogs.inspectors.hive import inspecting_hive
from tests.real.catalogs.test_contract import *  # noqa: F403
from tests.servers.metastore import Metastore3
from tests.support.events import ms

pytestmark = pytest.mark.platform


@pytest.fixture(scope="module")
def metastore(tmp_path_factory):
    with Metastore3(tmp_path_factory.mktemp("metastore-3")) as server:
        yield server


@pytest.fixture
def server(request, rig):
    with inspecting_hive(request) as inspector:
        rig.configure(**inspector.reachable)
        yield inspector


def test_columns_and_days_follow_a_change_and_a_rollback(rig, server, items):
    def shown():
        columns = [(column.name, column.type) for column in server.entry("items").sd.cols]
        return columns[:-3], server.client.get_partition_names(server.database, "items_days", -1)

    records = [items.insert(id=1, name="a")]
    items.now, items.columns = ms("2026-03-02T12:00Z"), {"id": "int32", "size": "int32"}
    records.append(items.insert(id=2, size=6))
    items.now = ms("2026-03-03T12:00Z")
    rig.send([*records, items.delete(id=1)])
    rig.run("ingest", "--drain")
    for day in ("2026-03-01", "2026-03-02"):
        rig.run("merge", "--date", day)
    columns, days = shown()
    assert (("size", "int") in columns, days) == (True, ["dt=2026-03-01", "dt=2026-03-02"])
    rig.run("rollback", "--to", "2026-03-01")
    assert shown() == ([("id", "int"), ("name", "string")], ["dt=2026-03-01"])
