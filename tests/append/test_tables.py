"""`mode: append` beside the other features."""

from datetime import UTC, datetime

import pytest

from tests.support.events import Stream, encoded, ms
from tests.support.keyless import KeylessStream, letters
from tests.support.rig import Record


@pytest.fixture
def stream(rig):
    stream = KeylessStream()
    rig.table("items", topics=[stream.topic], mode="append")
    return stream


def merged(rig):
    rig.sync()
    found = letters(rig.delta("merged", "items"))
    assert letters(rig.query("FROM items")) == found
    return found


def load(rig, values, taken_ms):
    (path := rig.folder / "export.csv").write_text("\n".join(["v", *values, ""]))
    rig.run("snapshot", "items", "--from", path, "--taken-at", datetime.fromtimestamp(taken_ms / 1000, UTC).isoformat())


def test_days_truncates_new_columns_rollback_and_expiry(rig, stream):
    rig.configure(merge={"file_rows": 2})
    first_day = stream.statement("aaaab") + stream.inserts("aa")
    stream.now, stream.columns["n"] = ms("2026-03-02T12:00Z"), {"type": "int32", "default": 7}
    second_day = [stream.insert(v="a", n=1)]
    stream.now = ms("2026-03-03T12:00Z")
    third_day = [stream.truncate(), stream.insert(v="c", n=2), stream.insert(v="c", n=2)]
    rig.send([*first_day, *second_day, *stream.again(first_day[-2:] + second_day), *stream.again(third_day)])
    rig.run("ingest", "--drain")
    for day, expected in ("01", "aaaaaab"), ("02", "aaaaaaab"):
        rig.run("merge", "--date", f"2026-03-{day}")
        assert letters(rig.delta("merged", "items")) == expected
    assert sorted(rig.delta("merged", "items")["n"].to_pylist()) == [1] + [7] * 7
    rig.run("rollback", "--table", "items", "--to", "2026-03-01")
    assert letters(rig.delta("merged", "items")) == "aaaaaab"
    assert merged(rig) == "cc"

    rig.table("items", retain="0s")
    rig.run("compact")
    assert not rig.raw("items").files()
    stream.now += 1000
    rig.send([stream.insert(v="c", n=2)])
    assert merged(rig) == "ccc"
    rig.send(stream.again(third_day[-1:]))
    assert "expired from raw" in rig.run("ingest", "--drain", status=1).err


def test_a_delete_stops_the_table_until_it_is_loaded(rig, stream):
    rig.send(stream.inserts("aab"))
    assert merged(rig) == "aab"
    rig.send([stream.delete(v="a"), Record(stream.topic, None, None, 0, stream.now)])
    assert "deletes a row" in rig.run("ingest", "--drain", status=1).err
    stream.now = ms("2026-03-03T12:00Z")
    load(rig, "abb", stream.now)
    rig.send(stream.inserts("ca"))
    rig.run("ingest", "--drain")
    assert "not known" in rig.run("merge", "--date", "2026-03-01", status=1).err
    assert merged(rig) == "aabbc"


def test_an_export_that_may_hold_later_rows_stops_the_table(rig, stream):
    rig.send(stream.inserts("a"))
    taken_ms = stream.now
    rig.send(stream.inserts("bc"))
    rig.sync()
    load(rig, "ab", taken_ms)
    assert "would have twice" in rig.run("merge", status=1).err
    load(rig, "abc", stream.now)
    assert merged(rig) == "abc"


def test_masked_rows_of_several_shards(rig):
    streams = [KeylessStream(database=name) for name in ("one", "two")]
    mask = {"drop": "v"}
    rig.table("items", topics=[stream.topic for stream in streams], mode="append", mask=mask)
    for stream in streams:
        stream.columns["w"] = "string"
        sent = stream.statement(["secret", "hidden"]) + stream.inserts(["x"])
        rig.send(sent + stream.again(sent))
    rig.sync()
    assert sorted(rig.delta("merged", "items")["_shard"].to_pylist()) == ["db.one.items"] * 3 + ["db.two.items"] * 3
    assert "secret" not in str(rig.delta("raw", "items").to_pylist())
    rig.run("retire", "items", "--shard", "one.items", "--remove-rows", "--yes")
    assert rig.sync()[0]["rows"] == 3


def test_flattened_records_with_a_position(rig, stream):
    def record(lsn, sent_ms):
        value = {"v": "a", "__op": "c", "__lsn": lsn, "__source_ts_ms": stream.now, "__connector": "postgresql"}
        return Record(stream.topic, None, encoded(value), 0, stream.now + sent_ms)

    (rig.folder / "items.sql").write_text("CREATE TABLE items (v text)")
    rig.table("items", ddl="items.sql")
    rig.send([record(10, 1), record(20, 2), record(20, 9000)])
    assert merged(rig) == "aa"
    rig.send([Record(stream.topic, None, None, 0, stream.now + 9001)])
    assert "is a tombstone" in rig.run("ingest", "--drain", status=1).err


@pytest.mark.parametrize(
    ("old", "new"), [("upsert", "append"), pytest.param("append", "upsert", marks=pytest.mark.wide)]
)
def test_another_mode_stops_the_table_until_it_is_reset(rig, old, new):
    stream = Stream()
    rig.table("items", topics=[stream.topic], mode=old)
    rig.send([stream.insert(id=1, name="a")])
    rig.sync()
    rig.table("items", mode=new)
    rig.send([stream.insert(id=2, name="a")])
    for command in ("ingest", "--drain"), ("merge",), ("compact",), ("query", "FROM items"):
        assert "lakefeed reset items" in rig.run(*command, status=1).err
    rig.run("reset", "items", "--yes")
    rig.sync()
    assert sorted(rig.merged("items")) == [1, 2]


def test_settings_that_need_a_key_are_refused(rig, stream):
    rig.table("items", targets=[{"dynamodb": {"table": "copy"}}])
    assert "a target needs a key" in rig.run("replicate", status=2).err
    rig.table("items", targets=[], primary_key="v")
    assert "drop `primary_key`" in rig.run("merge", status=2).err
