"""Several collections as the shards of one table."""

from tests.mongodb.streams import TOPIC, event


def test_a_day_is_merged_while_a_retired_shards_topic_is_still_there(rig):
    def of_old(record):
        return record._replace(topic="prod.shop.old", value=record.value.replace(b'"items"', b'"old"'))

    rig.table("items", topics=[TOPIC, "prod.shop.old"])
    rig.send([event("c", "1", '{"_id": 1}', 0), of_old(event("c", "2", '{"_id": 2}', 1))])
    rig.send([event("c", "3", '{"_id": 3}', 13 * 3600)])
    rig.run("ingest", "--drain")
    rig.run("retire", "items", "--shard", "prod.shop.old", "--keep-rows", "--yes")
    rig.run("merge", "--date", "2026-03-01")
    assert rig.merged("items", "_id").keys() == {"1", "2"}
