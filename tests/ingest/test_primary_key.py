"""A `primary_key` that cannot tell the rows apart stops ingest before a row is lost, and each advised fix works."""

import pytest

from lakefeed import clock
from lakefeed.errors import TableStopped
from tests.support.direct import Direct
from tests.support.events import Stream
from tests.support.forms import edited, flattened, ingest, rows

LINES = {"columns": {"id": "int32", "line": "int32"}, "key": ("id", "line")}


@pytest.mark.parametrize("flatten", [False, True])
def test_a_part_of_the_message_key_stops_and_the_whole_key_then_gives_all_rows(rig, flatten):
    items = Stream(**LINES)
    records = [items.insert(id=id, line=line) for id in range(10) for line in range(3)]
    rig.table("items", topics=[items.topic], primary_key=["id"])
    rig.send(map(flattened, records) if flatten else records)
    assert "`primary_key` leaves out line" in rig.run("ingest", "--drain", status=1).err
    assert rig.raw("items").state.dead_letters == 0
    rig.table("items", primary_key=["line", "id"])
    rig.sync()
    assert len(rig.delta("merged", "items")) == 30


def test_a_snapshot_settles_the_records_before_it(rig):
    """The table's key was (id, line), and is now (id)."""
    items = Stream(**LINES)
    rig.table("items", topics=[items.topic], primary_key=["id"], ddl="items.sql")
    rig.send([items.insert(id=1, line=1), items.insert(id=1, line=2), items.delete(id=1, line=1)])
    assert "lakefeed snapshot items" in rig.run("ingest", "--drain", status=1).err
    items.key, items.now = ("id",), items.now + 60_000
    (rig.folder / "items.sql").write_text(items.ddl())
    (rig.folder / "items.csv").write_text("id,line\n1,2\n")
    rig.run("snapshot", "items", "--from", rig.folder / "items.csv", "--taken-at", clock.iso(items.now))
    items.now += 60_000
    rig.send([items.insert(id=2, line=1)])
    rig.sync()
    assert rig.merged("items") == {1: {"id": 1, "line": 2}, 2: {"id": 2, "line": 1}}


@pytest.mark.parametrize("op, name", [("u", "b"), ("d", None), ("d", "")])
def test_another_key_than_postgres_sends_needs_the_old_row(tmp_path, op, name):
    lake, items = Direct(tmp_path, {"primary_key": ["name"]}), Stream(dialect="postgres")
    ingest(lake, [items.insert(id=1, name="a")])
    with pytest.raises(TableStopped, match="REPLICA IDENTITY FULL"):
        lake.ingest([items.event(op, {"id": 1, "name": name})])


def test_another_key_is_followed_through_the_old_rows(tmp_path):
    lake, items = Direct(tmp_path, {"primary_key": ["name"]}), Stream(dialect="postgres")
    records = [items.insert(id=1, name="a"), items.insert(id=2, name="b"), items.delete(id=2, name="b")]
    records += [edited(items.update(id=1, name="c"), lambda event: event.update(before={"id": 1, "name": "a"}))]
    ingest(lake, records)
    assert rows(lake) == [(1, "c")]
