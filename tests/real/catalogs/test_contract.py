"""The rules of `Catalog`, on a real server of each kind."""

import pytest

from lakefeed.catalogs import configured
from lakefeed.errors import Unavailable
from lakefeed.table_models import model_of
from tests.real.catalogs.inspectors import INSPECTORS


@pytest.fixture(params=INSPECTORS)
def server(request, rig):
    with request.param(request) as inspector:
        rig.configure(**inspector.reachable)
        yield inspector


def catalog_of(rig):
    [catalog] = configured(rig.config)
    return catalog


def folders(rig):
    """Of the versions that are kept. Another folder may still hold files for these, or for the change feed."""
    return {path.parent.name for path in (rig.folder / "lake/merged/items").glob("v-*/_manifest.json")}


def merge_row(rig, items, id):
    rig.send([items.insert(id=id, name=f"row {id}")])
    rig.sync()


def test_check_tells_a_server_that_answers_from_one_that_does_not(rig, server, items):
    catalog_of(rig).check()
    rig.configure(**server.unreachable)
    catalog = catalog_of(rig)  # creating it does not connect
    with pytest.raises(Unavailable, match=catalog.setting):
        catalog.check()


def test_a_repeated_sync_changes_nothing(rig, server, items):
    merge_row(rig, items, 1)
    before = {name: server.entry(name) for name in server.names()}
    table = rig.config.table("items")
    catalog_of(rig).sync(rig.store, table, model_of(table))
    assert server.merged in before
    assert {name: server.entry(name) for name in server.names()} == before


def test_an_entry_follows_a_merge_in_place_and_keeps_what_others_added(rig, server, items):
    merge_row(rig, items, 1)
    first = server.folder(server.merged)
    server.annotate(server.merged, "as on the label", {"team": "sales"})
    merge_row(rig, items, 2)
    assert {server.folder(server.merged)} == (folders(rig) - {first} if server.names_versions else {"items"})
    assert server.column_comment(server.merged) == "as on the label"
    assert server.properties(server.merged)["team"] == "sales"


def test_a_table_that_lakefeed_did_not_create_is_left_alone(rig, server, items):
    rig.table("items", **server.later_needs)
    server.create_foreign(server.merged)
    theirs = server.entry(server.merged)
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")

    assert "did not create" in rig.run("merge", status=1).err
    assert rig.merged("items").keys() == {1}
    assert server.later in server.names()  # the entry that failed did not hold up the others
    rig.run("drop", "items", "--yes")
    assert server.names() == [server.merged]
    assert server.entry(server.merged) == theirs


def test_the_entries_of_another_lake_are_left_alone(rig, server, items):
    merge_row(rig, items, 1)
    before = {name: server.entry(name) for name in server.names()}
    rig.configure(lake="other_lake")
    rig.run("ingest", "--drain")
    assert "belongs to" in rig.run("merge", status=1).err
    assert catalog_of(rig).drop(rig.store, rig.config.table("items")) == []
    assert {name: server.entry(name) for name in server.names()} == before


def test_an_outage_costs_no_folder_and_the_next_merge_catches_up(rig, server, items):
    rig.configure(compact={"keep_versions": "0s"})
    merge_row(rig, items, 1)
    named = server.folder(server.merged)

    rig.configure(**server.unreachable)
    rig.send([items.insert(id=2, name="b")])
    rig.run("ingest", "--drain")
    assert "cannot be reached" in rig.run("merge", status=1).err
    rig.run("compact")
    assert named in folders(rig) or not server.names_versions

    rig.configure(**server.reachable)
    assert [run["state"] for run in rig.run("merge", "--json").json] == ["unchanged"]
    rig.run("compact")
    if server.names_versions:
        assert folders(rig) == {server.folder(server.merged)} != {named}
    else:
        assert (len(folders(rig)), server.folder(server.merged)) == (1, "items")


def test_compaction_spares_a_folder_that_an_entry_still_names(rig, server, items):
    if not server.names_versions:
        pytest.skip("its entries name no version")
    rig.configure(compact={"keep_versions": "0s"})
    merge_row(rig, items, 1)
    named = server.folder(server.merged)
    rig.configure(**server.absent)
    merge_row(rig, items, 2)

    rig.configure(**server.reachable)
    pinned = catalog_of(rig).pinned_locations(rig.store, rig.config.table("items"))
    assert rig.store.url(f"merged/items/{named}") in pinned
    rig.run("compact")
    assert named in folders(rig)
    rig.run("compact")
    assert folders(rig) == {server.folder(server.merged)} != {named}


def test_dropping_the_entries_deletes_no_file_and_can_be_repeated(rig, server, items):
    merge_row(rig, items, 1)
    names, files = server.names(), sorted((rig.folder / "lake").rglob("*"))
    catalog, table = catalog_of(rig), rig.config.table("items")
    assert sorted(name.rpartition(".")[2] for name in catalog.drop(rig.store, table)) == names
    assert catalog.drop(rig.store, table) == server.names() == []
    assert catalog.pinned_locations(rig.store, table) == set()
    assert sorted((rig.folder / "lake").rglob("*")) == files


def test_drop_removes_the_history_alone_or_every_entry(rig, server, items):
    rig.table("items", mode="history")
    merge_row(rig, items, 1)
    assert server.history in server.names()
    rig.table("items", mode="upsert")
    rig.run("drop", "items", "--history", "--yes")
    assert server.merged in server.names() and server.history not in server.names()
    rig.configure(tables={"other": {"topics": ["other"]}})  # the config no longer knows its database
    rig.run("drop", "items", "--yes")
    assert server.names() == []
