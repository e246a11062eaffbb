"""One source table is never published twice, and a shard that is gone can be retired."""

from datetime import date

import pytest

from lakefeed.errors import TableStopped
from lakefeed.ingest.resume import resume
from lakefeed.maintain.retire import retire as retire_shards
from lakefeed.maintain.retire import shards_named
from lakefeed.table.doubts.copied_shards import compare_shards, copy_error
from lakefeed.table.duckdb_session import open_duckdb
from lakefeed.table_models import model_of
from tests.lake.test_config_edits import as_format_1, edit
from tests.merge.support import at, ingest
from tests.merge.test_gates import OTHER, TOPIC, Kafka, followed, refusal
from tests.support.events import Stream
from tests.support.faults.helpers import DAY, lake_files, names

ROWS = [{"id": id, "name": f"row {id}"} for id in range(1, 5)]


def retire(rig, shard, fate="--remove-rows"):
    return rig.run("retire", "items", "--shard", shard, fate, "--yes")


def stop(rig):
    rig.run("query", "FROM items", status=1)
    return rig.run("merge", status=1).err


@pytest.mark.parametrize(
    ("topics", "expired"), [("new", True), ("both", False), ("pattern", True), ("format 1", False)]
)
def test_a_new_prefix_does_not_double_the_table(rig, now, topics, expired):
    old, new = Stream(connector="old"), at(Stream(connector="new"), "2026-03-01T12:30Z")
    rig.table("items", topics=[old.topic], snapshot="required")
    ingest(rig, *old.snapshot(ROWS), old.update(id=1, name="changed"))
    rig.run("merge")
    if expired:
        now.advance(8 * DAY, rig)
        rig.run("compact")
    edit(rig, topics={"both": [old.topic, new.topic], "pattern": [r"^\w+\.shop\.items"]}.get(topics, [new.topic]))
    ingest(rig, *new.snapshot(ROWS[:3]))
    if topics == "format 1":
        as_format_1(rig)
    assert "`lakefeed retire items --shard old.shop.items --remove-rows`" in stop(rig)

    before = lake_files(rig)
    told = rig.run("retire", "items", "--shard", old.topic, "--remove-rows", "--dry-run").out
    assert "4 rows of old.shop.items leave" in told and lake_files(rig) == before
    retire(rig, old.topic)
    new.columns["added"] = "string"
    rig.send([new.update(id=2, name="later")])
    rig.sync()
    assert names(rig.merged("items")) == names(rig.live("items")) == {1: "row 1", 2: "later", 3: "row 3"}


@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_the_days_around_a_new_prefix_have_each_row_once(rig, mode):
    old, new = Stream(connector="old"), at(Stream(connector="new"), "2026-03-02T12:00Z")
    rig.table("items", topics=[old.topic], mode=mode)
    ingest(rig, *old.snapshot(ROWS))
    edit(rig, topics=[new.topic])
    ingest(rig, *new.snapshot(ROWS[:3]), at(new, "2026-03-03T12:00Z").delete(id=1))
    retire(rig, old.topic)
    for day, rows in (("2026-03-01", 4), ("2026-03-02", 3)):
        rig.run("merge", "--date", day)
        assert len(rig.merged("items")) == rows
    if mode == "history":
        assert len(rig.query("FROM history.items WHERE _valid_to IS NULL")) == 3


def test_a_new_server_with_the_same_ids_is_a_shard(rig):
    east, west = Stream(connector="east"), at(Stream(connector="west"), "2026-03-01T12:30Z")
    rig.table("items", topics=[east.topic])
    ingest(rig, *east.snapshot(ROWS), east.update(id=1))
    rig.run("merge")
    edit(rig, topics=[east.topic, west.topic])
    rig.send([*west.snapshot([row | {"name": "west"} for row in ROWS]), west.update(id=1)])
    assert rig.sync()[0]["rows"] == 8
    edit(rig, topics=[west.topic])  # Taking a silent topic out keeps its rows.
    assert rig.sync()[0]["rows"] == 8
    rig.send([east.delete(id=1)])
    assert "`topics` no longer names it" in rig.run("merge", status=1).err
    retire(rig, east.topic, "--keep-rows")
    assert rig.sync()[0]["rows"] == 8


def partitioned(rig, routed, **options):
    topic = {"topic": "db.shop.items"} if routed else {}
    streams = [Stream(name, dialect="postgres", **topic, **options) for name in ("items", "items_1", "items_2")]
    rig.table("items", topics=sorted({stream.topic for stream in streams}), snapshot="required")
    return streams


@pytest.mark.parametrize(("routed", "changed"), [(False, 0), (True, 1), (False, 4)])
def test_a_partitioned_tables_parent_does_not_double_its_partitions(rig, routed, changed):
    parent, *parts = partitioned(rig, routed)
    snapshot = [*parent.snapshot(ROWS), *parts[0].snapshot(ROWS[:2]), *parts[1].snapshot(ROWS[2:])]
    ingest(rig, *snapshot, *(parts[id > 2].update(id=id, name="new") for id in range(1, changed + 1)))
    assert "--shard db.shop.items --remove-rows" in stop(rig)
    retire(rig, "db.shop.items")
    rig.send([parts[1].delete(id=4)])
    rig.sync()
    assert names(rig.merged("items")) == {id: "new" if id <= changed else f"row {id}" for id in (1, 2, 3)}

    for stream in (parent, *parts):
        stream.position = 9000
    ingest(rig, *parent.snapshot(ROWS), *parts[0].snapshot(ROWS[:2]), *parts[1].snapshot(ROWS[2:]))
    assert "--shard db.shop.items --remove-rows" in stop(rig)


def test_tables_that_share_ids_are_shards_and_those_that_share_rows_can_be_declared_so(rig):
    one, two, three = partitioned(rig, routed=False)
    rig.send([*one.snapshot(ROWS), *two.snapshot([row | {"name": "other"} for row in ROWS]), two.update(id=1)])
    rig.create_topic(three.topic)
    assert rig.sync()[0]["rows"] == 8
    ingest(rig, *three.snapshot(ROWS))
    assert "distinct_shards: true" in stop(rig)
    edit(rig, distinct_shards=True)
    assert rig.sync()[0]["rows"] == 12


def test_a_shard_whose_rows_were_removed_does_not_come_back_in_part(rig):
    east, west = Stream(database="east"), Stream(database="west")
    rig.table("items", topics=[east.topic, west.topic])
    ingest(rig, east.insert(id=1), east.insert(id=2), west.insert(id=3))
    assert "--keep-rows or --remove-rows" in rig.run("retire", "items", "--shard", "east.items", status=2).err
    assert "db.east.items" in rig.run("retire", "items", "--shard", "north", "--keep-rows", status=2).err
    retire(rig, "east.items")
    retire(rig, "east.items")
    assert rig.sync()[0]["rows"] == 1
    ingest(rig, east.update(id=1))
    assert "since it was retired" in stop(rig)
    rig.send(east.snapshot([{"id": 1}, {"id": 2}]))
    assert rig.sync()[0]["rows"] == 3


@pytest.mark.parametrize("had_rows", [False, True])
@pytest.mark.parametrize("loss", ["deleted", "made again"])
def test_retiring_a_shard_gets_past_the_loss_of_its_topic(tmp_path, had_rows, loss):
    kafka = Kafka({TOPIC: (0, 2, "id"), OTHER: (0, 1, "other")})
    lake = followed(tmp_path, kafka, [TOPIC, OTHER])
    lake.ingest([Stream(database="other").insert(id=9)] * had_rows)
    del kafka[OTHER]
    if loss == "made again":
        kafka[OTHER] = (0, 0, "new")
        with pytest.raises(TableStopped):
            resume(lake.raw, kafka, [(TOPIC, 0), (OTHER, 0)])
    assert OTHER in str(refusal(lake, kafka))
    retire_shards(lake.raw, shards_named(lake.raw, OTHER), None)
    resume(lake.raw, kafka, [(topic, 0) for topic in kafka])
    assert refusal(lake, kafka, day=date(2026, 3, 1) if loss == "deleted" else None) is None
    assert (9 in lake.merged()) == had_rows


@pytest.mark.parametrize("first_rows", ["inserts", "snapshot"])
def test_a_new_server_that_has_changed_all_its_shared_ids_is_a_shard(rig, first_rows):
    east, west = Stream(connector="east"), at(Stream(connector="west"), "2026-03-01T12:30Z")
    rig.table("items", topics=[east.topic, west.topic])
    own = [{"id": 1, "name": "west"}, {"id": 2, "name": "west"}]
    began = west.snapshot(own) if first_rows == "snapshot" else [west.insert(**row) for row in own]
    rig.send([*east.snapshot(ROWS), east.update(id=1), *began, west.update(id=1), west.update(id=2)])
    assert rig.sync()[0]["rows"] == 6


def test_a_new_prefix_that_changes_rows_it_never_had_is_a_copy(rig):
    old, new = Stream(connector="old"), at(Stream(connector="new"), "2026-03-01T12:30Z")
    rig.table("items", topics=[old.topic, new.topic])
    ingest(rig, *old.snapshot(ROWS), old.update(id=1), new.update(id=2), new.insert(id=5))
    assert "an old and a new prefix" in stop(rig)


def test_a_table_that_lacks_another_ones_rows_is_not_its_parent(rig):
    one, two, three = partitioned(rig, routed=False)
    rig.create_topic(three.topic)
    rig.table("items", snapshot="none")
    rig.send([*one.snapshot(ROWS[:2]), *two.snapshot([{"id": 2}, {"id": 3}]), two.update(id=2)])
    assert rig.sync()[0]["rows"] == 4


def test_changes_left_in_a_shards_former_topic_stop_the_merge(rig):
    items = Stream()
    former = items.topic
    rig.table("items", topics=[former])
    ingest(rig, items.insert(id=1))
    rig.send([items.insert(id=2)])
    items.topic = "routed"
    edit(rig, topics=[items.topic])
    ingest(rig, items.insert(id=3))
    assert f"{former} has changes that items has not read" in rig.run("merge", status=1).err
    edit(rig, topics=[former, items.topic])
    rig.sync()
    edit(rig, topics=[items.topic])
    rig.sync()
    assert set(rig.merged("items")) == {1, 2, 3}


def test_a_sample_that_misses_the_new_prefixs_insert_still_shows_the_copy(rig):
    old, new = Stream(connector="old"), at(Stream(connector="new"), "2026-03-01T12:30Z")
    rig.table("items", topics=[old.topic, new.topic])
    changes = [*(new.update(id=id, name="changed") for id in range(1, 101)), new.insert(id=101)]
    ingest(rig, *old.snapshot([{"id": id} for id in range(1, 101)]), old.update(id=1), *changes)
    table = rig.config.table("items")
    with open_duckdb(rig.config, rig.store) as connection:
        current = model_of(table).current(rig.store, table, connection)
        [copy] = compare_shards(table, current.raw, current.plan, connection, sample_rows=20).copies
    assert "an old and a new prefix" in str(copy_error(table, current.raw.state, copy))
