"""Several collections as the shards of one table."""

import pytest

from lakefeed.lake.raw import FileChanges
from tests.mongodb.streams import TOPIC, event


def of_old(record):
    return record._replace(topic="prod.shop.old", value=record.value.replace(b'"items"', b'"old"'))


def test_a_day_is_merged_while_a_retired_shards_topic_is_still_there(rig):
    rig.table("items", topics=[TOPIC, "prod.shop.old"])
    rig.send([event("c", "1", '{"_id": 1}', 0), of_old(event("c", "2", '{"_id": 2}', 1))])
    rig.send([event("c", "3", '{"_id": 3}', 13 * 3600)])
    rig.run("ingest", "--drain")
    rig.run("retire", "items", "--shard", "prod.shop.old", "--keep-rows", "--yes")
    rig.run("merge", "--date", "2026-03-01")
    assert rig.merged("items", "_id").keys() == {"1", "2"}


@pytest.mark.long
def test_a_day_waits_for_a_retired_shards_topic_that_was_made_again(rig):
    rig.table("items", topics=[TOPIC, "prod.shop.old"])
    rig.send([event("c", "3", '{"_id": 3}', 13 * 3600), *(of_old(event("c", "2", '{"_id": 2}', n)) for n in (1, 2))])
    rig.run("ingest", "--drain")
    rig.run("retire", "items", "--shard", "prod.shop.old", "--keep-rows", "--yes")

    def read_more_than_it_has(state):
        state.offsets["prod.shop.old"][0] = 100
        return FileChanges()

    rig.raw("items").update(read_more_than_it_has)
    assert "made again" in rig.run("merge", "--date", "2026-03-01", status=75).err
