"""A merge without a date never publishes a part of a table."""

import threading
from unittest.mock import patch

import pytest

from lakefeed.ingest.consumer import Ingest
from lakefeed.kafka.cluster import KafkaCluster
from tests.merge.support import ingest, items, names
from tests.support.events import Stream

ROWS = [{"id": id, "name": "old"} for id in range(1, 9)]


def ingest_up_to(rig, ends):
    """As a consumer that has got so far in each partition."""
    with patch.object(KafkaCluster, "ends", lambda _, partitions: {at: ends[at[1]] for at in partitions}):
        Ingest(rig.config, rig.config.select(None), threading.Event()).drain()


def test_a_table_with_no_history_waits_until_the_config_says_that_it_needs_none(rig):
    stream = items(rig, snapshot="required")
    assert rig.sync()[0]["state"] == "skipped"
    ingest(rig, stream.update(id=7, name="a"))
    assert "snapshot: none" in rig.run("merge", status=75).err
    assert not rig.store.list("merged")
    rig.table("items", snapshot="none")
    rig.run("merge")
    assert names(rig.merged("items")) == {7: "a"}


def test_it_waits_for_the_end_of_the_first_snapshot(rig):
    records = items(rig, snapshot="required").snapshot(ROWS)
    ingest(rig, *records[:5])
    rig.run("merge", status=75)
    rig.send(records[5:])
    assert rig.sync()[0]["rows"] == len(ROWS)


def test_a_snapshot_that_was_given_up_is_no_history_although_changes_follow(rig):
    stream = items(rig, snapshot="required")
    ingest(rig, *stream.snapshot(ROWS)[:2], stream.update(id=7, name="old"))
    stream.now += 86_400_000
    ingest(rig, stream.update(id=8, name="old"))
    assert "waits for its history" in rig.run("merge", status=75).err
    assert "waits for its history" in rig.run("merge", "--date", "2026-03-01", status=75).err
    rig.send(stream.snapshot(ROWS))
    assert rig.sync()[0]["rows"] == len(ROWS)


def test_it_waits_for_a_partition_that_is_behind_the_snapshots_last_row(rig):
    records = items(rig, Stream(partitions=2), snapshot="required").snapshot(ROWS)
    rig.send(records)
    ingest_up_to(rig, {records[-1].partition: 4, 1 - records[-1].partition: 1})
    assert "waits for ingest to reach offset 4" in rig.run("merge", status=75).err
    assert rig.sync()[0]["rows"] == len(ROWS)


def test_changes_that_go_on_do_not_hold_up_the_first_merge(rig):
    stream = items(rig, Stream(partitions=2), snapshot="required")
    ingest(rig, *stream.snapshot(ROWS), stream.update(id=1), stream.update(id=2))
    rig.send([stream.update(id=3), stream.update(id=4)])
    assert rig.run("merge", "--json").json[0]["rows"] == len(ROWS)


@pytest.mark.parametrize("mark", ["first", "true"])
def test_another_table_shows_the_end_of_a_snapshot_that_marks_no_last_row(rig, mark):
    first, second = items(rig, snapshot="required"), items(rig, Stream("orders"), snapshot="required")
    ingest(rig, first.event("r", ROWS[0], mark))
    rig.run("merge", status=75)
    rig.send([second.event("r", ROWS[0], "last")])
    assert [run["rows"] for run in rig.sync()] == [1, 1]


def test_after_a_reset_readers_keep_the_table_until_ingest_has_caught_up(rig):
    stream = items(rig)
    rig.send(stream.insert(**row) for row in ROWS)
    rig.sync()
    rig.run("reset", "items", "--yes")
    ingest_up_to(rig, {0: 3})
    rig.run("merge", status=75)
    assert len(rig.merged("items")) == rig.sync()[0]["rows"] == len(ROWS)


def test_it_waits_while_kafka_holds_more_of_a_snapshot_that_marks_no_end(rig):
    stream = items(rig, snapshot="required")
    rig.send(stream.event("r", row, "incremental") for row in ROWS)
    ingest_up_to(rig, {0: 3})
    assert "waits for ingest to reach offset 8" in rig.run("merge", status=75).err
    assert rig.sync()[0]["rows"] == len(ROWS)
