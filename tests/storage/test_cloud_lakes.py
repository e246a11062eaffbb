"""The commands, on lakes in Azure's and Google's emulators."""

import re

import pytest

from tests.real.connectors.shop import Shop
from tests.servers.postgres import Postgres
from tests.support.corpus import Case
from tests.support.faults.helpers import names

pytestmark = pytest.mark.platform


def race(rig, *arguments):
    for process in [rig.start(*arguments) for _ in range(2)]:
        assert process.wait(300) == 0, process.log.read_text()


@pytest.mark.parametrize("name", ["mysql-shop", "postgres-shop", "mysql-types", "postgres-types"])
def test_two_racing_writers_end_on_the_databases_rows(rig, cloud_bucket, name):
    rig.configure(lake=f"{cloud_bucket}/lake")
    case = Case(name).set_up(rig, live=True)
    for records in case.slices(2):
        rig.send(records)
        race(rig, "ingest", "--drain")
    race(rig, "merge")
    rig.run("compact")
    for table in case.tables:
        case.assert_equals(table, rig.delta("merged", table))
        case.assert_equals(table, rig.delta("live", table))
        case.assert_equals(table, rig.query(f'FROM "{table}"'))


def test_a_tables_life_from_an_export_in_the_bucket_to_its_drop(rig, items, cloud_bucket):
    rig.configure(lake=cloud_bucket)
    rig.table("items", snapshot="required", live=True)
    rig.send([items.insert(id=1, name="a"), items.insert(id=2, name="forget-me")])
    rig.run("ingest", "--drain")
    rig.store.storage.write("exports/items/part-0.csv", b"id,name\n7,old\n")
    rig.run("snapshot", "items", "--from", f"{cloud_bucket}/exports/items/", "--taken-at", "2026-03-01T11:00:00Z")
    rig.run("merge")
    rig.send([items.update(id=1, name="b")])
    rig.sync()
    assert "forget-me" in rig.run("changes", "items", "--merged", "--from-version", 0).out
    rig.run("erase", "items", "--where", "id = 2", "--yes")
    rig.run("compact")
    assert names(rig.merged("items")) == names(rig.live("items")) == {1: "b", 7: "old"}
    assert "forget-me" not in rig.run("changes", "items", "--merged", "--from-version", 0).out
    assert rig.run("status", "--json").json["tables"][0]["rows"] == 2
    rig.run("drop", "items", "--yes")
    assert not [file for layer in ("raw", "merged", "live") for file in rig.store.list(layer)]


def test_verify_compares_the_lake_with_a_database(rig, cloud_bucket, tmp_path):
    with Postgres(tmp_path / "postgres") as server:
        shop = Shop(server)
        shop.run("CREATE TABLE items (id int PRIMARY KEY, name text)", "INSERT INTO items VALUES (1, 'a'), (2, 'b')")
        rig.configure(lake=f"{cloud_bucket}/lake")
        rig.create_topic("items")
        rig.table("items", topics=["items"], source=shop.url("items"))
        rig.run("snapshot", "items")
        rig.sync()
        assert "equal" in rig.run("verify").out


def test_spark_without_the_clouds_connector_says_which_it_needs(rig, items, cloud_bucket):
    rig.configure(lake=f"{cloud_bucket}/lake", spark={"master": "local[1]"})
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    process = rig.start("merge", "--engine", "spark")
    assert process.wait(300) and re.search("Add hadoop-(azure|gcp) to", process.log.read_text())
