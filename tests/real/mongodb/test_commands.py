"""`snapshot`, `verify`, `heal`, `monitor`, `check` and `init` with a real replica set as `source`."""

import random
import threading
import uuid

import pytest
from bson import Int64
from bson.raw_bson import RawBSONDocument

from lakefeed.connectors.mongodb.source import MongoSource
from lakefeed.errors import LakefeedError
from tests.mongodb import captured
from tests.mongodb.streams import replayed
from tests.real.mongodb.site import Site
from tests.real.verify.support import found
from tests.servers.mongodb import MongoDB
from tests.support.rig import eventually


@pytest.fixture
def site(rig, mongodb):
    """With ten documents from before the connector began, which a scan has loaded."""
    site = Site(rig, mongodb)
    site.items.insert_many({"_id": id, "n": id, "tags": {"a": 1, "b": 2}} for id in range(10))
    site.relay(lose=True)
    rig.run("snapshot", "items")
    return site


def test_the_server_and_the_real_connector_give_the_same_texts(rig, mongodb):
    for name in ("values", "ids", "ids_streamed", "lookalikes"):
        mongodb.client["shop"][name].drop()
        mongodb.client["shop"][name].insert_many(map(RawBSONDocument, captured.final_documents(name)))
        rig.table(name, topics=[f"default.shop.{name}"], source=mongodb.url(f"shop/{name}"), snapshot="none")
        rig.send(replayed("default", name))
    rig.run("ingest", "--drain")
    reports = rig.run("verify", "--json", "--settle", 0, status=None).json
    assert {own["table"]: (own["rows"], own["differences"], own["state"]) for own in reports} == {
        name: (len(captured.final_documents(name)), [], "equal") for name in rig.settings["tables"]
    }


def test_a_scan_under_writes_and_the_stream_equal_the_collection(rig, mongodb):
    site, chance, stop = Site(rig, mongodb), random.Random(1), threading.Event()
    site.items.insert_many({"_id": id, "n": 0} for id in range(300))
    site.relay(lose=True)

    def write():
        while not stop.wait(0.005):
            if chance.random() < 0.3:
                site.items.delete_one({"_id": chance.randrange(400)})
            else:
                site.items.update_one({"_id": chance.randrange(400)}, {"$inc": {"n": 1}}, upsert=True)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        rig.run("snapshot", "items", "--chunk-rows", 20)
    finally:
        stop.set()
        writer.join()
    assert site.relay()
    assert site.in_lake() == site.in_source()


def test_verify_finds_and_mends_a_value_a_type_and_an_order_of_members(site):
    site.items.update_many({}, {"$set": {"seen": True}})
    site.relay()
    assert site.verify()["rows"] == 10
    site.items.update_one({"_id": 1}, {"$set": {"n": Int64(1)}})
    site.items.update_one({"_id": 2}, {"$set": {"n": 2.0}})
    site.items.update_one({"_id": 3}, {"$set": {"tags": {"b": 2, "a": 1}}})
    site.items.update_one({"_id": 4}, {"$set": {"none": None}})
    site.items.delete_one({"_id": 5})
    site.items.insert_one({"_id": 50})
    site.relay(lose=True)
    changed = {("changed", str(id), "document") for id in range(1, 5)}
    assert found(site.verify(status=1)) == {*changed, ("extra", "5"), ("missing", "50")}
    assert site.verify("--repair")["repaired"] == 6
    site.items.update_one({"_id": 1}, {"$set": {"n": "after the repair"}})
    site.relay()
    assert site.in_lake() == site.in_source()
    site.verify()


@pytest.mark.parametrize(
    "how", ["made again", *(pytest.param(how, marks=pytest.mark.long) for how in ("renamed over", "dropped"))]
)
def test_a_replaced_collection_stops_the_table_until_heal_mends_it(site, how):
    rig, database = site.rig, site.items.database
    site.items.insert_one({"_id": 20})
    site.relay()
    if how == "renamed over":
        database.other.insert_many([{"_id": 1, "n": "other"}, {"_id": 30}])
        database.other.rename("items", dropTarget=True)
    else:
        site.items.drop()
    if how == "made again":
        site.server.create_collection(site.database, "items").insert_one({"_id": 1})
    site.relay()
    rig.run("ingest", "--drain")
    assert "was dropped" in rig.run("merge", status=1).err
    rig.run("heal")
    rig.run("merge")
    assert site.in_lake() == site.in_source()


def test_heal_reads_a_document_that_its_update_lacks(rig, mongodb):
    site = Site(rig, mongodb, images=False)
    rig.table("items", snapshot="none")
    site.items.insert_many([{"_id": 1}, {"_id": 2}])
    site.items.update_one({"_id": 1}, {"$set": {"n": 1}})
    site.relay()
    rig.run("merge", status=1)
    rig.run("heal")
    assert site.in_lake() == site.in_source()


def test_a_mistyped_collection_does_not_empty_the_table(site):
    site.rig.table("items", source=site.url("itmes"))
    for command in (["snapshot", "items"], ["verify", "--repair"], ["check"]):
        result = site.rig.run(*command, status=None)
        assert result.status and "has no table" in result.out + result.err
    assert len(site.in_lake()) == 10


def test_a_capped_collection_sends_its_removals(rig, mongodb):
    site = Site(rig, mongodb, capped=True, size=100_000, max=3)
    rig.table("items", snapshot="none")
    for id in range(6):
        site.items.insert_one({"_id": id})
    site.relay()
    assert site.verify()["rows"] == 3


def test_masks_by_path_hold_in_a_scan_a_comparison_and_a_repair(rig, mongodb):
    site = Site(rig, mongodb)
    rig.table("items", mask={"drop": ["card.pin"], "hash": [{"column": "email", "algorithm": "sha-256"}]})
    site.items.insert_many({"_id": id, "email": f"clear{id}", "card": {"pin": "clear", "n": 1}} for id in range(3))
    site.relay(lose=True)
    rig.run("snapshot", "items")
    site.items.update_one({"_id": 0}, {"$set": {"card.n": 2}})
    site.relay()
    assert "card.pin" in str(site.verify()["left_out"])
    site.items.update_one({"_id": 1}, {"$set": {"email": "clear again"}})
    site.relay(lose=True)
    assert site.verify("--repair")["repaired"] == 1
    site.verify()
    assert "clear" not in str(rig.delta("raw", "items")["json_record"].to_pylist())


def test_the_monitor_counts_the_collection_and_erase_looks_into_it(site):
    rig = site.rig
    rig.configure(monitor={"interval": "1s", "late_after": "1s", "counts": "1s"})
    assert "still holds the rows of 1 key" in rig.run("erase", "items", "--where", "_id = '3'", "--dry-run").out
    site.items.insert_one({"_id": 20})
    site.relay(lose=True)
    eventually(lambda: "lacks 1 row of the source" in rig.run("monitor", "--once", status=None).out, timeout=20)


def test_init_finds_the_collection_and_check_its_lack_of_post_images(rig, mongodb):
    site = Site(rig, mongodb, images=False)
    site.items.insert_one({"_id": 1})
    site.relay()
    rig.table("items", debezium={"capture.mode.full.update.type": "post_image"})
    assert f"{site.database}.items keeps no post-images" in rig.run("check", status=1).out
    rig.path.unlink()
    options = ["--bootstrap-servers", rig.broker.address, "--source", mongodb.url(), "--lake", rig.folder / "other"]
    rig.run("init", *options)
    assert rig.config.tables["items"].source == [site.url()]


def test_a_scan_resumes_where_it_failed(site, monkeypatch):
    read, spans = MongoSource.read, []

    def read_until_the_third(source, span):
        spans.append(span)
        if len(spans) == 3:
            raise LakefeedError("Interrupted.")
        return read(source, span)

    monkeypatch.setattr(MongoSource, "read", read_until_the_third)
    command = ["snapshot", "items", "--chunk-rows", 2, "--connections", 1]
    site.rig.run(*command, status=1)
    site.items.update_many({}, {"$inc": {"n": 1}})
    site.relay()
    site.rig.run(*command)
    assert [span.after for span in spans] == [None, ("2",), ("4",), ("4",), ("6",), ("8",)]
    assert site.in_lake() == site.in_source()


@pytest.mark.long
def test_heal_refuses_a_restored_copy(site, tmp_path):
    site.items.insert_one({"_id": 20})
    site.relay()
    with MongoDB(tmp_path / "copy") as copy:
        copy.client[site.database].items.insert_one({"_id": 1})
        site.rig.table("items", source=copy.url(f"{site.database}/items"))
        result = site.rig.run("heal", status=1)
    assert "is not in the database that the connector reads" in " ".join((result.out + result.err).split())
    site.rig.table("items", source=site.url())
    site.rig.run("heal")
    assert site.in_lake() == site.in_source()


@pytest.mark.long
def test_a_hashed_id_never_reaches_the_lake(rig, mongodb):
    site = Site(rig, mongodb)
    rig.table("items", mode="history", mask={"hash": [{"column": "_id", "algorithm": "sha-256"}]})
    site.items.insert_many({"_id": f"secret{id}"} for id in range(5))
    site.relay(lose=True)
    rig.run("snapshot", "items", "--chunk-rows", 2)
    for id, lose in (("secret1", False), ("secret2", True)):
        site.items.update_one({"_id": id}, {"$set": {"n": 1}})
        site.relay(lose)
    assert site.verify("--repair")["repaired"] == 1
    assert site.verify()["rows"] == 5
    assert "secret" not in str(rig.delta("raw", "items").to_pylist())


@pytest.mark.long
def test_a_pattern_gathers_collections_and_a_repair_empties_one_that_is_gone(rig, mongodb):
    database = mongodb.client[f"shop{uuid.uuid4().hex[:8]}"]
    for name in ("items_1", "items_2"):
        database[name].insert_one({"_id": name})
    rig.table("items", source=mongodb.url(f"{database.name}/items_*"))
    rig.run("snapshot", "items")
    assert rig.live("items", "_id").keys() == {"items_1", "items_2"}
    database["items_1"].drop()
    rig.run("verify", "--repair")
    assert rig.live("items", "_id").keys() == {"items_2"}


@pytest.mark.long
@pytest.mark.parametrize("is_emptied", [False, True])
@pytest.mark.parametrize("command", [("verify", "--repair", "--settle", 0), ("heal",)])
def test_a_dropped_collection_of_a_pattern_is_not_merged_as_if_it_were_there(rig, mongodb, command, is_emptied):
    site = Site(rig, mongodb)
    site.items.database["items_2"].insert_one({"_id": 2})
    rig.table("items", source=site.url("items*"))
    site.items.insert_one({"_id": 1})
    site.relay()
    rig.run("snapshot", "items")
    if is_emptied:
        site.items.delete_many({})
        site.relay()
    site.items.drop()
    rig.run("ingest", "--drain")
    assert "was dropped or renamed" in rig.run("merge", status=1).err
    rig.run(*command)
    rig.run("merge")
    assert rig.merged("items", "_id").keys() == {"2"}


def test_ids_that_flattening_alters_are_not_loaded(rig, mongodb):
    mongodb.client["shop"]["orders"].replace_one({"_id": "1"}, {}, upsert=True)
    rig.table("orders", topics=["flat.shop.orders"], source=mongodb.url("shop/orders"))
    rig.send(replayed("flat", "orders"))
    rig.run("ingest", "--drain")
    assert "ids that flattening writes otherwise" in rig.run("snapshot", "orders", status=2).err
