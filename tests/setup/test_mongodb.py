"""`init` and `check` on the topics of Debezium's MongoDB connector."""

import pytest
import yaml

from tests.mongodb.streams import TOPIC, event, replayed
from tests.setup.test_check import levels

LOOKUP = {"capture.mode.full.update.type": None}
FLATTENING = {
    "transforms": "flat",
    "transforms.flat.type": "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState",
}
SETTINGS = [
    ({}, {}),
    (LOOKUP, {"lookup": "warning"}),
    ({"capture.mode": "change_streams_with_pre_image"}, {"capture-mode": "failed"}),
    ({"json.serialization.mode": "relaxed"}, {"relaxed-json": "loss"}),
    ({"cursor.oversize.handling.mode": "skip"}, {"skipped-changes": "loss"}),
    ({"cursor.oversize.handling.mode": None}, {"oversize": "warning"}),
    ({"cursor.pipeline": '[{"$match": {"operationType": "insert"}}]'}, {"skipped-changes": "loss"}),
    ({"snapshot.collection.filter.overrides": "shop.a, shop.items"}, {"partial-snapshot": "warning"}),
    ({"field.renames": "shop.items.a:b"}, {"debezium": "warning"}),
    ({"mongodb.connection.string": "mongodb://router"}, {"key-not-unique": "warning"}),
    (FLATTENING | {"transforms.flat.delete.tombstone.handling.mode": "drop"}, {"dropped-deletes": "loss"}),
]


def add(connect, prefix, settings):
    connect.add(prefix, "mongodb")
    config = connect.connectors[prefix]["info"]["config"] | settings
    connect.connectors[prefix]["info"]["config"] = {name: value for name, value in config.items() if value}


@pytest.mark.wide
def test_check_finds_each_setting_that_loses_data(rig, connect):
    rig.send([event("c", "1", '{"_id": 1,"at": {"$date": 1700000000000},"n": {"$numberLong": "3000000000"}}', 0)])
    rig.configure(connect={"url": connect.url})
    rig.table("items", topics=[TOPIC])
    for settings, expected in SETTINGS:
        add(connect, "prod", settings)
        assert levels(rig) == expected | {"truncate": "warning"}, settings
    add(connect, "prod", LOOKUP)
    rig.table("items", mode="history")
    assert levels(rig)["lookup"] == "loss"


def test_check_finds_missing_images_and_relaxed_json_in_the_records(rig, connect):
    add(connect, "prod", {})
    rig.send([event("c", "1", '{"_id": 1,"n": 3000000000}', 0), event("u", "1", None, 1)])
    rig.configure(connect={"url": connect.url})
    rig.table("items", topics=[TOPIC])
    assert levels(rig) == {"capture-mode": "failed", "relaxed-json": "loss", "truncate": "warning"}


def test_init_makes_a_table_of_each_collection(rig, connect):
    add(connect, "post_image", {"field.exclude.list": "shop.orders.secret"})
    add(connect, "flat", FLATTENING | {"transforms.flat.array.encoding": "document"})
    rig.send(replayed("post_image", "orders") + replayed("flat", "no_images"))
    added = rig.run("init", "--bootstrap-servers", rig.broker.address, "--connect", connect.url, "--json").json["added"]
    assert added == {"orders": ["post_image.shop.orders"], "no_images": ["flat.shop.no_images"]}
    tables = yaml.safe_load(rig.path.read_text())["tables"]
    assert tables["orders"]["debezium"] == {"field.exclude.list": "shop.orders.secret"}
    assert tables["no_images"]["debezium"] == {"transforms.flat.array.encoding": "document"}
    assert levels(rig, "--table", "no_images")["flattened"] == "loss"
