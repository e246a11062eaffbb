"""`snapshot --from`, from the command line to the published table."""

import gzip
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakefeed.exports import ExportError
from lakefeed.snapshot import load_export
from tests.support.events import Stream


def names(rows):
    return {id: row["name"] for id, row in rows.items()}


def load(rig, content, at_ms, *options, status=0):
    path = rig.folder / "export"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    taken = datetime.fromtimestamp(at_ms / 1000, UTC).isoformat()
    return rig.run("snapshot", "items", "--from", path, "--taken-at", taken, *options, status=status)


def assert_holds(rig, expected):
    rig.run("ingest", "--drain")
    assert names(rig.live("items")) == expected
    rig.run("merge")
    assert names(rig.merged("items")) == expected


@pytest.fixture
def stream(rig):
    stream = Stream()
    rig.create_topic(stream.topic)
    (rig.folder / "schema.sql").write_text(stream.ddl())
    rig.table("items", topics=[stream.topic], ddl="schema.sql")
    return stream


@pytest.mark.parametrize("ingested", ["before", "after", "and merged before"])
def test_the_export_beats_older_changes_and_yields_to_newer_ones(rig, stream, ingested):
    rig.send([stream.update(id=1, name="stale"), stream.insert(id=9, name="deleted unseen"), stream.delete(id=2)])
    taken = stream.now + 1
    rig.send([stream.update(id=3, name="newer"), stream.delete(id=4), stream.insert(id=5, name="new")])
    if ingested != "after":
        rig.run("ingest", "--drain")
    if ingested == "and merged before":
        rig.run("merge")
        rig.run("compact")
    assert "loaded 4 rows" in load(rig, "id,name\n1,a\n2,b\n3,c\n4,d\n", taken).out
    assert_holds(rig, {1: "a", 2: "b", 3: "newer", 5: "new"})


def test_a_later_export_replaces_the_history_and_an_earlier_one_is_refused(rig, stream):
    first = stream.now
    load(rig, "id,name\n1,a\n2,b\n3,c\n", first)
    old = [stream.insert(id=4, name="d")]
    rig.send(old)
    assert_holds(rig, {1: "a", 2: "b", 3: "c", 4: "d"})
    load(rig, "id,name\n1,A\n", stream.now + 5)
    rig.send([stream.insert(id=6, name="f"), *old])  # a restarted connector repeats itself
    assert_holds(rig, {1: "A", 6: "f"})
    assert "newer export" in load(rig, "id,name\n2,b\n", first, status=2).err
    load(rig, "id,name\n", stream.now + 5)
    assert_holds(rig, {})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,name\n7,a\nx,b\n", "line 3"),
        ("id,name\n7,a\n8,b\n7,c\n", "line 4"),
        ('{"id": 7}\n{"id": 8', "line 2"),
        (gzip.compress(b"id,name\n" + b"".join(b"%d,a\n" % n for n in range(999)), mtime=0)[:-20], "Cannot read"),
        ("", "empty"),
    ],
    ids=["a bad value", "a repeated key", "cut JSON", "cut gzip", "no bytes"],
)
def test_a_failed_load_changes_nothing(rig, stream, content, message):
    def files():
        return {path: path.read_bytes() for path in rig.folder.glob("lake/**/*") if path.is_file()}

    load(rig, "id,name\n1,a\n", stream.now)
    before = files()
    assert message in load(rig, content, stream.now + 1, status=1).err
    assert files() == before
    with pytest.raises(ExportError, match=message):  # With such small files, rows are staged before the fault shows.
        load_export(rig.config, rig.config.table("items"), rig.folder / "export", stream.now + 1, file_bytes=1)
    assert files() == before


def test_each_shard_is_loaded_and_replaced_by_itself(rig):
    east, west = Stream(database="east"), Stream(database="west")
    rig.table("items", topics=[east.topic, west.topic], snapshot="required")
    taken = east.now
    rig.send([east.update(id=1, name="east changed"), west.update(id=2, name="west changed")])
    rig.run("ingest", "--drain")
    assert "--shard" in load(rig, "id,name\n", taken, status=2).err
    assert "east" in load(rig, "id,name\n", taken, "--shard", "north.items", status=2).err
    assert "no history yet: db.west.items" in load(rig, "id,name\n1,e1\n2,e2\n", taken, "--shard", "east.items").err
    assert "history" in rig.run("merge", "--date", "2026-03-01", status=75).err
    load(rig, "id,name\n1,w1\n2,w2\n3,w3\n", taken, "--shard", "west.items")
    rig.run("merge")
    load(rig, "id,name\n3,again\n", west.now, "--shard", "west.items")
    rig.run("merge")
    assert sorted(rig.delta("merged", "items")["name"].to_pylist()) == ["again", "e2", "east changed"]


def test_shards_can_be_loaded_before_their_first_event(rig):
    east, west = Stream(database="east"), Stream(database="west")
    (rig.folder / "schema.sql").write_text(east.ddl())
    rig.table("items", topics=[r"^db\.\w+\.items"], ddl="schema.sql")
    assert "database.table" in load(rig, "id,name\n", east.now, "--shard", "items", status=2).err
    assert "If the name is wrong" in load(rig, "id,name\n1,a\n", east.now, "--shard", "east.itmes").err
    load(rig, "id,name\n", east.now, "--shard", "east.itmes")
    for shard in ("east", "west"):
        load(rig, f"id,name\n1,{shard} 1\n2,{shard} 2\n", east.now, "--shard", f"{shard}.items")
    rig.send([east.delete(id=1), west.update(id=2, name="changed")])
    rig.sync()
    assert sorted(rig.delta("merged", "items")["name"].to_pylist()) == ["changed", "east 2", "west 1"]


def test_absent_columns_take_their_default_and_old_names_follow_renames(rig, stream):
    ddl = "CREATE TABLE items (id INT PRIMARY KEY, name TEXT, size INT DEFAULT 7, note TEXT) ENGINE=InnoDB"
    (rig.folder / "schema.sql").write_text(ddl)
    rig.table("items", renames={"title": "name"})
    assert "lacks size, note" in load(rig, "\ufeffTitle;ID\r\na;1\r\nb;2\r\n", stream.now).err
    stream.columns |= {"size": {"type": "int32", "default": 7}, "note": "string"}
    rig.send([stream.update(id=2, name="b", size=None, note="n")])
    rig.sync()
    assert [tuple(row.values()) for _, row in sorted(rig.merged("items").items())] == [
        (1, "a", 7, None),
        (2, "b", None, "n"),
    ]


def test_a_column_that_the_connector_withholds_stays_out_of_the_lake(rig, stream):
    rig.table("items", debezium={"column.exclude.list": r"shop\.items\.name"})
    load(rig, "id,name\n1,secret\n", stream.now)
    assert rig.live("items") == {1: {"id": 1}}
    assert "secret" not in str(rig.delta("raw", "items").to_pylist())


def test_a_folder_of_parquet_with_types_from_the_messages(rig):
    stream = Stream(columns={"id": "int64", "name": "string", "weight": "double"}, dialect="postgres")
    rig.send([stream.insert(id=2**62, name="streamed", weight=0.5)])
    rig.table("items", topics=[stream.topic])
    (folder := rig.folder / "parts").mkdir()
    for id in (1, 2**62):
        pq.write_table(pa.table({"weight": [0.1], "id": [id], "name": ["loaded"]}), folder / f"{id}.parquet")
    command = ("snapshot", "items", "--from", folder, "--taken-at", "2026-03-01 20:00+09:00")
    assert "`ddl` or `source`" in rig.run(*command, status=2).err
    rig.run("ingest", "--drain")
    rig.run(*command)
    assert_holds(rig, {1: "loaded", 2**62: "streamed"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["items", "--from", "."], "--taken-at"),
        (["items", "--from", ".", "--taken-at", "2026-03-01 12:00"], "offset"),
        (["items", "--from", ".", "--taken-at", "2999-01-01T00:00Z"], "future"),
        (["items", "--from", "absent.csv", "--taken-at", "2026-01-01T00:00Z"], "does not exist"),
        (["items", "--taken-at", "2026-01-01T00:00Z"], "--from"),
        (["items", "--null", ""], "--from"),
        (["items"], "`source`"),
        (["itmes"], "Did you mean items"),
        ([], "--missing"),
    ],
)
def test_a_wrong_call_says_what_is_missing(rig, stream, arguments, message):
    assert message in rig.run("snapshot", *arguments, status=2).err
