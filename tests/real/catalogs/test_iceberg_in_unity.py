"""Unity Catalog's open server as an Iceberg REST catalog."""

import pytest
from pyiceberg.catalog import load_catalog

from tests.real.catalogs.inspectors.unity import inspecting_unity
from tests.support.corpus import Case
from tests.support.iceberg import rows

pytestmark = pytest.mark.platform


@pytest.fixture
def inspector(request, rig):
    with inspecting_unity(request) as made:
        url, token = made.settings["url"], made.settings["token"]
        made.rest = {"uri": f"{url}/api/2.1/unity-catalog/iceberg", "warehouse": made.catalog, "token": token}
        rig.configure(catalogs=[{"iceberg": made.rest}], defaults={"database": "shop"})
        yield made


def load(inspector, name):
    return load_catalog("default", **inspector.rest).load_table(f"shop.{name}")


@pytest.mark.parametrize("name", ["postgres-types", "mysql-schema-change"])
def test_the_tables_have_the_databases_rows(rig, inspector, name):
    case = Case(name).set_up(rig)
    for records in case.slices(4 if "schema-change" in name else 1):
        rig.send(records)
        rig.sync()
    for table in case.tables:
        case.assert_equals(table, load(inspector, table).scan().to_arrow())


def test_a_table_is_changed_erased_and_dropped(rig, items, inspector):
    rig.configure(compact={"keep_versions": "0s"})
    rig.table("items", mode="history")
    for id, more in enumerate([{}, {"n": "int32"}, {"n": "int64"}]):
        items.columns |= more
        rig.send([items.insert(id=id, name="a", n=id)])
        rig.sync()
    rig.run("erase", "items", "--where", "id = 1", "--yes")
    rig.run("compact")
    expected = {0: {"id": 0, "name": "a", "n": None}, 2: {"id": 2, "name": "a", "n": 2}}
    assert rows(load(inspector, "items")) == expected
    assert rows(load(inspector, "items_history")).keys() == {0, 2}
    rig.run("drop", "items", "--yes")
    assert inspector.names() == []
