"""`init` and `check` on the topics of a partitioned table, with no database to ask."""

import pytest

from lakefeed.setup.init import init_config
from lakefeed.setup.options import InitOptions
from tests.support.events import Stream

ROWS = {"events_2025": [1, 2], "events_2026": [3]}


def stream(table):
    return Stream(table, dialect="postgres", database="public")


def snapshot(rig, table, ids):
    made = stream(table)
    rig.send(made.snapshot([{"id": id, "name": "old"} for id in ids]))
    return made


def partitioned(rig, leaves=ROWS):
    """The streams of the parent and of its partitions, after the snapshot."""
    everything = [id for ids in leaves.values() for id in ids]
    return {name: snapshot(rig, name, ids) for name, ids in ({"events": everything} | leaves).items()}


def init(rig, *options):
    return rig.run("init", "--bootstrap-servers", rig.broker.address, *options)


def names(rig):
    rig.sync()
    return sorted((row["id"], row["name"]) for row in rig.delta("merged", "events").to_pylist())


@pytest.mark.parametrize("leaves", [ROWS, {"p_a": [1, 2], "p_b": [3]}, {"events_2026": [1, 2, 3]}])
@pytest.mark.parametrize("via_root", [True, False])
@pytest.mark.wide
def test_one_table_reads_the_topics_that_get_the_changes(rig, leaves, via_root):
    streams = partitioned(rig, leaves)
    rig.send([streams["events" if via_root else [*leaves][-1]].update(id=3, name="new")])
    archive = snapshot(rig, "events_archive", [9])
    init(rig)
    assert set(rig.config.tables) == {"events", "events_archive"}
    assert not rig.config.tables["events"].reads(archive.topic)
    assert names(rig) == [(1, "old"), (2, "old"), (3, "new")]
    assert "No new tables" in rig.run("init").out
    assert "partitions" not in rig.run("check").out


def test_a_later_partition_is_read_or_else_named(rig):
    streams = partitioned(rig)
    rig.send([streams["events_2026"].update(id=3, name="new")])
    init(rig)
    rig.send([stream("events_2027").insert(id=4, name="later")])
    rig.run("ingest", "--drain")
    assert sorted(rig.live("events")) == [1, 2, 3, 4]
    rig.send([stream("events_default").insert(id=5, name="other")])
    assert "Add it to the `topics` of events" in rig.run("init").err
    assert set(rig.config.tables) == {"events"}


@pytest.mark.parametrize(("setting", "reads_parent"), [("true", True), (None, False)])
def test_before_the_first_change_only_the_connector_tells(rig, connect, setting, reads_parent):
    partitioned(rig)
    snapshot(rig, "users", [7])
    assert "Add --source" in init(rig).err
    assert set(rig.config.tables) == {"users"}
    connect.add("db", "postgres", **{"publish.via.partition.root": setting})
    rig.run("init", "--connect", connect.url)
    assert rig.config.tables["events"].reads("db.public.events") == reads_parent
    assert names(rig) == [(1, "old"), (2, "old"), (3, "old")]


@pytest.mark.parametrize(("changed", "tables"), [("events", {"users", "events"}), ("events_2026", {"users"})])
def test_a_snapshot_too_large_to_compare_never_makes_a_frozen_table(rig, changed, tables):
    rig.send([partitioned(rig)[changed].update(id=3, name="new")])
    snapshot(rig, "users", [7])
    init_config(rig.path, InitOptions({"kafka": {"bootstrap.servers": rig.broker.address}}, snapshot_records=2))
    assert set(rig.config.tables) == tables


def test_tables_that_only_share_rows_stay_apart(rig):
    users, copy = snapshot(rig, "users", [1, 2]), snapshot(rig, "users_copy", [1, 2])
    rig.send([users.update(id=1, name="a"), copy.update(id=2, name="b")])
    for table, ids in {"roles": [3, 4], "roles_old": [3], "groups": [5], "teams": [5]}.items():
        snapshot(rig, table, ids)
    assert init(rig).err == ""
    assert len(rig.config.tables) == 6


@pytest.mark.parametrize("topics", [["db.public.events"], [r"^db\.public\.events"]])
def test_check_fails_a_table_that_reads_the_frozen_topic(rig, topics):
    rig.send([partitioned(rig)["events_2026"].update(id=3, name="new")])
    rig.table("events", topics=topics)
    out = rig.run("check", status=1).out
    assert "do not come in db.public.events." in out and r"['^db\.public\.events_\d+$']" in out
