"""Masks by path and typed columns, with a real replica set as `source`."""

import pytest

from tests.real.mongodb.site import Site
from tests.support.iceberg import with_sqlite_catalog
from tests.support.lake_search import assert_gone, search

pytestmark = pytest.mark.long
MASK = {"drop": ["cards.number"], "hash": [{"column": "customer.email", "algorithm": "hmac", "secret": "a key"}]}
CLEAR = ["@example.com", "card-number"]


def person(id):
    return {"_id": id, "n": id, "Customer": {"email": f"p{id}@example.com"}, "cards": [{"number": f"card-number-{id}"}]}


def test_a_misspelt_path_stops_a_scan_and_the_stream_even_after_an_empty_scan(rig, mongodb):
    site = Site(rig, mongodb)
    rig.table("items", mask={"drop": ["customer.emial", "cards.number"]})
    rig.run("snapshot", "items")
    site.items.insert_one(person(1))
    assert "no document of items has had" in rig.run("snapshot", "items", status=1).err
    with pytest.raises(AssertionError, match="no document of items has had"):
        site.relay()
    assert not search(rig.config.lake, CLEAR)


def test_verify_agrees_with_a_late_mask_and_its_repairs_store_no_clear_value(rig, mongodb):
    site = Site(rig, mongodb)
    site.items.insert_many(map(person, range(3)))
    site.relay(lose=True)
    rig.run("snapshot", "items")
    rig.run("merge")
    rig.table("items", mask=MASK)
    rig.run("erase", "items", "--apply-mask", "--yes")
    site.items.insert_one(person(3))
    site.relay()
    report = site.verify()
    assert (report["state"], report["left_out"]) == ("equal", {"cards.number": "`mask` drops it"})

    site.items.update_one({"_id": 1}, {"$set": {"Customer.email": "new@example.com"}})
    site.items.delete_one({"_id": 2})
    site.relay(lose=True)
    repair = site.verify("--repair")
    assert repair["repaired"] == 2
    assert not any(value in str(repair) for value in CLEAR)
    rig.run("merge")
    assert site.verify()["state"] == "equal"
    assert_gone(rig.config.lake, CLEAR)


def test_a_scan_under_a_new_mask_leaves_no_clear_document_in_a_new_history(rig, mongodb):
    site = Site(rig, mongodb)
    rig.table("items", mode="history")
    rig.run("snapshot", "items")
    site.items.insert_one(person(1))
    site.relay()
    rig.table("items", mask=MASK)
    rig.run("snapshot", "items")
    rig.run("merge")
    assert not search(rig.folder / "lake/history", CLEAR)
    rig.run("erase", "items", "--apply-mask", "--yes")
    assert site.verify()["state"] == "equal"
    assert_gone(rig.config.lake, CLEAR)


def test_a_catalog_follows_an_edit_of_the_typed_columns(rig, mongodb):
    site = Site(rig, mongodb)
    site.items.insert_many(map(person, (1, 2)))
    with with_sqlite_catalog(rig) as catalog:
        rig.run("snapshot", "items")
        for type, expected in (("int32", [1, 2]), ("json", ["1", "2"])):
            rig.table("items", columns={"n": type})
            rig.run("merge")
            assert sorted(catalog.load_table("shop.items").scan().to_arrow()["n"].to_pylist()) == expected
        assert site.verify()["state"] == "equal"
