"""A collection's typed `columns` in a target of `replicate`, on Moto's DynamoDB."""

from decimal import Decimal

import pytest

from tests.mongodb.streams import TOPIC, event
from tests.support.lake_search import assert_gone


@pytest.mark.long
def test_a_target_follows_the_typed_columns_and_may_be_keyed_by_one(rig, moto, scan, name):
    store = {"table": name, "endpoint_url": moto.url, "partition_key": "shop", "ttl": {"column": "until"}}
    target = {"dynamodb": store, "transform": {"exclude": ["document", "until"], "where": "shop <> 'closed'"}}
    columns = {"shop": "text", "until": "instant"}
    rig.table("items", topics=[TOPIC], columns=columns, targets=[target])

    def put(id, shop, total):
        document = f'{{"_id": {id}, "shop": "{shop}", "total": {total}, "until": {{"$date": 4000000000000}}}}'
        return event("c", str(id), document, id)

    def replicate(*records, status=0):
        rig.send(records)
        rig.run("ingest", "--drain")
        return rig.run("replicate", "--drain", status=status)

    replicate(put(1, "a", 1.5), put(2, "closed", 2))
    assert scan(name) == [{"_id": "1", "shop": "a", "ttl": 4_000_000_000}]
    rig.table("items", columns=columns | {"total": "decimal(4,1)"})
    assert "'total' of items is decimal(4,1)" in replicate(put(3, "b", 0.25), status=1).err
    replicate(event("d", "3", None, 4))
    assert scan(name) == [{"_id": "1", "shop": "a", "total": Decimal("1.5"), "ttl": 4_000_000_000}]


@pytest.mark.long
def test_a_document_is_erased_from_a_target_that_another_document_has_stopped(rig, moto, scan, name):
    store = {"table": name, "endpoint_url": moto.url, "partition_key": "shop"}
    rig.table("items", topics=[TOPIC], columns={"shop": "text"}, targets=[{"dynamodb": store}], live=True)
    rig.send(event("c", str(id), f'{{"_id": {id}, "shop": "shop of {id}"}}', id) for id in (1, 2))
    rig.sync()
    rig.run("replicate", "--drain")
    rig.send([event("c", "3", '{"_id": 3, "shop": 3}', 3), event("u", "1", '{"_id": 1, "shop": 1}', 4)])
    rig.run("ingest", "--drain", status=None)
    rig.run("erase", "items", "--where", "shop = 'shop of 1'", "--yes")
    assert [item["_id"] for item in scan(name)] == ["2"]
    assert_gone(rig.config.lake, ["shop of 1"])
