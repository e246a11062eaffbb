import pyarrow.parquet as pq

from lakefeed.lake.notes import TableNotes
from tests.support.faults.helpers import DAY, following, lake_files, names
from tests.support.rig import Record, eventually


def causes(rig):
    return {cause["cause"]: cause["count"] for cause in rig.run("dlq", "list", "--json").json}


def test_unusable_records_keep_their_bytes_and_hold_up_their_day(rig, items):
    bad = [b"junk", b"\xff\xfe", b'{"before":' + b"[" * 100_000, b"more junk"]
    first = items.insert(id=1, name="a")
    items.now += DAY
    rig.send([first, *(Record(items.topic, b'{"id":1}', value) for value in bad), items.insert(id=2, name="b")])
    rig.run("ingest", "--drain")

    assert causes(rig) == {"not valid JSON": 3, "nested too deeply": 1}
    [path] = lake_files(rig, "dead_letters/*")
    letters = pq.read_table(rig.folder / "lake" / path).to_pylist()
    assert [(letter["offset"], letter["value"]) for letter in letters] == list(enumerate(bad, 1))
    assert "dead letters (4)" in rig.run("merge", "--date", "2026-03-01", status=75).err

    assert "0 replayed, 4 left" in rig.run("dlq", "replay").out
    assert "4 would be dismissed" in rig.run("dlq", "dismiss", "--dry-run").out
    rig.run("dlq", "dismiss", "--cause", "not valid JSON")
    assert causes(rig) == {"nested too deeply": 1}
    rig.run("dlq", "dismiss")
    rig.run("merge", "--date", "2026-03-01")
    assert names(rig.merged("items")) == {1: "a"}


def test_a_replay_cannot_undo_a_newer_change_and_is_safe_to_repeat(rig, items):
    rig.configure(ingest={"max_record_size": 2000})
    large = "x" * 3000
    rig.send([*(items.insert(id=id, name=large) for id in (1, 2, 3)), items.update(id=1, name="b"), items.delete(id=2)])
    rig.sync()
    assert causes(rig) == {"larger than ingest.max_record_size": 3}

    rig.configure(ingest={})
    assert "3 replayed, 0 left" in rig.run("dlq", "replay").out
    assert rig.run("dlq", "replay").out == ""
    rig.run("merge")
    assert names(rig.merged("items")) == {1: "b", 3: large}


def test_a_flood_stops_its_table_alone_and_stays_in_kafka(rig, items):
    rig.table("flooded", topics=["junk"])
    rig.send([items.insert(id=1, name="a"), *[Record("junk", b"1", b"GET /index.html")] * 101])
    assert "Most records from junk[0] offset 0 on are unusable" in rig.run("ingest", "--drain", status=1).err
    assert (causes(rig), rig.raw("flooded").state.offsets) == ({}, {"junk": {0: 0}})
    assert names(rig.live("items")) == {1: "a"}

    notes = TableNotes(rig.store, "flooded")
    stopped = notes.stop()
    with following(rig, interval="1ms") as consumer:
        eventually(lambda: consumer.runners[1].failures > 1)
    assert notes.stop() == stopped  # an empty batch between two attempts is no recovery

    rig.configure(ingest={"max_dead_letters": 1000})
    rig.run("ingest", "--drain")
    assert (causes(rig), notes.stop()) == ({"not valid JSON": 101}, None)


def test_a_large_record_below_the_limit_is_used(rig, items):
    rig.table("items", primary_key=["id"])
    large = "x" * (15 << 20)
    rig.send([items.insert(id=1, name=large)])
    rig.sync()
    assert names(rig.merged("items")) == {1: large}
