"""A table's `transform` and `mask` on the Spark engine."""

import hashlib

import pytest

from tests.mongodb.streams import TOPIC, event
from tests.support.events import Stream


def test_spark_merges_the_whole_rows_and_readers_get_the_transform(rig, spark):
    stream = Stream(columns={"id": "int32", "pin": "int32", "size": "int32"})
    mask = {"hash": [{"column": "pin", "algorithm": "md5"}]}
    rig.table("items", topics=[stream.topic], mask=mask, transform={"exclude": "size", "where": "size > 1"})
    rig.send([stream.insert(id=id, pin=id, size=id) for id in (1, 2, 3, 4)])
    rig.sync()
    rig.table("items", engine="spark")
    rig.send([stream.update(id=2, pin=2), stream.delete(id=3), stream.insert(id=5, pin=5, size=5)])
    assert rig.sync()[0]["engine"] == "spark"
    assert rig.merged("items") == {id: {"id": id, "pin": hashlib.md5(b"%d" % id).hexdigest()} for id in (4, 5)}
    rig.table("items", engine="duckdb", transform=None)
    rig.run("merge")
    assert {id: row["size"] for id, row in rig.merged("items").items()} == {1: 1, 2: None, 4: 4, 5: 5}


@pytest.mark.long
def test_spark_merges_documents_and_readers_get_their_typed_columns(rig, spark):
    rig.table("items", topics=[TOPIC], engine="spark", columns={"a.n": "int64"}, mask={"drop": ["a.pin"]})
    rig.send(event("c", str(id), f'{{"_id": {id}, "a": {{"n": {id}, "pin": 1}}}}', id) for id in (1, 2))
    assert rig.sync()[0]["engine"] == "spark"
    assert rig.merged("items", "a_n") == {
        id: {"_id": str(id), "document": f'{{"_id":{id},"a":{{"n":{id}}}}}', "a_n": id} for id in (1, 2)
    }
