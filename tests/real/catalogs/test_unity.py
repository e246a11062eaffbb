"""What is particular to Unity Catalog, on its open server. test_contract.py has the rules of every catalog."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

from lakefeed.catalogs import configured
from lakefeed.table_models import model_of
from tests.real.catalogs.inspectors.unity import inspecting_unity
from tests.support.corpus import Case
from tests.support.events import ms
from tests.support.moments import DATETIME
from tests.support.rig import by_key

pytestmark = pytest.mark.platform


@pytest.fixture
def server(request, rig):
    with inspecting_unity(request) as inspector:
        rig.configure(**inspector.reachable)
        yield inspector


def read(server, name):
    """The entry's columns from the entry's location, once they are shown to be those of the Delta log."""
    entry = server.entry(name)
    delta = DeltaTable(entry["storage_location"])
    listed = [json.loads(column["type_json"]) | {"metadata": {}} for column in entry["columns"]]
    assert listed == json.loads(delta.schema().to_json())["fields"]
    names = ", ".join(f'"{column["name"]}"' for column in entry["columns"])
    return pa.table(QueryBuilder().register("entry", delta).execute(f"SELECT {names} FROM entry").read_all())


def read_by_name(server, name):
    """Through Polars' own client of Unity."""
    catalog = pl.Catalog(server.settings["url"], bearer_token=server.settings["token"], require_https=False)
    rows = catalog.scan_table(server.catalog, server.schema, name, credential_provider=None).collect()
    assert rows.columns == list(catalog.get_table_info(server.catalog, server.schema, name).get_polars_schema())
    return rows.to_arrow()


def sync(rig):
    [catalog], table = configured(rig.config), rig.config.table("items")
    catalog.sync(rig.store, table, model_of(table))


@pytest.mark.parametrize("name", ["postgres-types", "mysql-types", "mysql-schema-change", "postgres-shop"])
def test_clients_read_the_databases_values_through_the_entries(rig, server, name):
    case = Case(name).set_up(rig, live=True)
    for records in case.slices(3):
        rig.send(records)
        rig.sync()
    for table in case.tables:
        for entry in (f"{table}_delta", f"{table}_live_delta"):
            case.assert_equals(table, read(server, entry))
            assert case.comparable(table, read_by_name(server, entry).to_pylist()) == case.comparable(
                table, case.expected(table)
            )


def test_entries_follow_schema_changes_rollback_and_expiry_without_a_gap(rig, server, items):
    rig.table("items", mode="history", live=True)
    rig.configure(compact={"keep_versions": "0s"})
    items.columns = {"id": "int32", "name": "string", "gone": "string", "size": "int32"}
    rig.send([items.insert(id=1, name="a", gone="x", size=5)])
    rig.run("ingest", "--drain")
    items.now = ms("2026-03-02T12:00Z")
    rig.send([items.update(id=1, name="a", gone="x", size=6)])
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-01")
    assert server.names() == ["items_delta", "items_history", "items_live_delta"]
    server.annotate("items_delta", "as on the label", {"team": "sales"})
    ids = {name: server.entry(name)["table_id"] for name in server.names()}

    items.columns = {"id": "int32", "name": "string", "size": "int64", "Sold At": {"type": "array", "items": DATETIME}}
    rig.send([items.insert(id=2, name="b", size=2**40, **{"Sold At": [0]})])
    rig.run("ingest", "--drain")
    assert by_key(read(server, "items_live_delta")) == rig.live("items")  # before any merge
    rig.run("merge")
    assert by_key(read(server, "items_delta")) == rig.live("items")
    assert rig.live("items")[2]["size"] == 2**40
    assert "Sold At" in read(server, "items_history").column_names

    rig.run("rollback", "--to", "2026-03-01")
    rig.run("compact")
    assert by_key(read(server, "items_delta")) == {1: {"id": 1, "name": "a", "gone": "x", "size": 5}}
    rig.run("merge")
    rig.run("compact")
    assert by_key(read_by_name(server, "items_delta")) == by_key(read(server, "items_delta")) == rig.live("items")
    assert len(read(server, "items_history")) == 3
    assert {name: server.entry(name)["table_id"] for name in server.names()} == ids
    assert server.column_comment("items_delta") == "as on the label"
    assert server.properties("items_delta")["team"] == "sales"

    rig.table("items", live=False)
    rig.run("drop", "items", "--live", "--yes")
    assert server.names() == ["items_delta", "items_history"]


def test_syncs_that_race_make_one_entry_with_the_newest_columns(rig, server, items):
    for columns in ({"id": "int32"}, {"id": "int32", "size": "int32"}):
        items.columns = columns
        rig.configure(**server.absent)
        rig.send([items.insert(id=len(columns))])
        rig.sync()
        rig.configure(**server.reachable)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(sync, [rig] * 4))
        assert by_key(read(server, "items_delta")) == rig.merged("items")


def test_syncs_that_start_together_create_each_schema_and_entry_once(rig, server, items):
    rig.configure(**server.absent)
    rig.send([items.insert(id=1)])
    rig.sync()
    rig.configure(**server.reachable)
    [catalog], store = configured(rig.config), rig.store
    for server.schema in ("first", "second", "third"):
        table, together = rig.config.table("items").model_copy(update={"database": server.schema}), Barrier(6)

        def start(_, table=table, together=together):
            together.wait()
            catalog.sync(store, table, model_of(table))

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(start, range(6)))
        assert server.names() == ["items_delta"]
        assert catalog.drop(store, table) == [f"{server.catalog}.{server.schema}.items_delta"]


def test_an_unmarked_entry_of_the_same_table_serves_and_is_never_changed(rig, server, items):
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    server.update("items_delta", {"action": "remove-properties", "removals": ["lakefeed.source"]})
    theirs = server.entry("items_delta")
    rig.run("merge")
    items.columns["size"] = "int32"
    rig.send([items.insert(id=2, size=1)])
    rig.run("ingest", "--drain")
    assert "items_delta SYNC METADATA" in rig.run("merge", status=1).err
    assert "Drop it yourself" in rig.run("drop", "items", "--yes").err
    assert server.entry("items_delta") == theirs


def test_a_lake_with_a_space_in_its_path_is_found(rig, server, items):
    rig.configure(lake="my lake é")
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    assert by_key(read(server, "items_delta")) == {1: {"id": 1, "name": "a"}}


def test_a_second_entry_of_one_folder_is_refused_with_the_cause(rig, server, items):
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    rig.table("items", database="moved")
    assert "no other table or volume may name that folder" in rig.run("merge", status=1).err


@pytest.mark.parametrize(
    ("wrong", "fix"), [({"token": "not-the-token"}, "`unity.token`"), ({"catalog": "missing"}, "`unity.catalog`")]
)
def test_a_wrong_setting_is_named_and_stops_a_drop(rig, server, items, wrong, fix):
    settings = server.settings | wrong
    rig.configure(catalogs=[{"unity": settings}])
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    for command in (["check"], ["merge"], ["drop", "items", "--yes"]):
        result = rig.run(*command, status=1)
        assert fix in result.out + result.err
        assert settings["token"] not in result.out + result.err
    assert rig.merged("items").keys() == {1}
