"""A `primary_key` that is wrong stops the table before rows are joined, and correcting it brings them all."""

import json

import pytest

from tests.lake.test_config_edits import as_format_1, edit
from tests.merge.support import at, ingest
from tests.support.events import Stream
from tests.support.faults.helpers import DAY

COLUMNS = {"id": "int32", "line": "int32", "name": "string"}


class Keyless(Stream):
    def event(self, *arguments, **options):
        return super().event(*arguments, **options)._replace(key=None)


def lines(rig, kind=Keyless, key=("id", "line"), **settings):
    stream = kind(columns=COLUMNS, key=key)
    rig.table("items", topics=[stream.topic], **settings)
    return stream


def rows(rig):
    rig.run("merge")
    merged, live = (
        [tuple(row.values()) for row in rig.query(f"SELECT id, line, name FROM {name} ORDER BY ALL").to_pylist()]
        for name in ("merged.items", "items")
    )
    assert merged == live
    return merged


def stop(rig):
    rig.run("query", "FROM items", status=1)
    return rig.run("merge", status=1).err


@pytest.mark.parametrize(("between", "mode"), [("nothing", "upsert"), ("merge", "history"), ("expiry", "upsert")])
def test_a_second_row_of_a_key_in_a_later_batch_stops_the_table_until_the_key_is_corrected(rig, now, between, mode):
    stream = lines(rig, primary_key=["id"], mode=mode)
    ingest(rig, stream.insert(id=1, line=1, name="a"), stream.insert(id=2, line=1, name="b"))
    if between != "nothing":
        rig.run("merge")
    if between == "expiry":
        now.advance(8 * DAY, rig)
        rig.run("compact")
        stream.now += 8 * DAY
    ingest(rig, stream.insert(id=1, line=2, name="c"))
    ingest(rig, stream.update(id=1, line=2, name="d"))
    rig.run("compact")
    assert "is not unique" in stop(rig)
    edit(rig, primary_key=["id", "line"])
    ingest(rig, stream.delete(id=2, line=1), stream.insert(id=1, line=3, name="e"))
    assert rows(rig) == [(1, 1, "a"), (1, 2, "d"), (1, 3, "e")]


def test_two_rows_of_one_snapshot_in_two_batches_are_noticed(rig):
    stream = lines(rig, primary_key=["id"])
    for record in stream.snapshot([{"id": 1, "line": 1}, {"id": 1, "line": 2}]):
        ingest(rig, record)
    assert "is not unique" in stop(rig)
    edit(rig, primary_key=None)
    rig.run("compact")
    assert "is not unique" in stop(rig)
    edit(rig, primary_key=["id", "line"])
    assert rows(rig) == [(1, 1, None), (1, 2, None)]


def test_an_update_onto_a_key_that_is_taken_is_noticed_and_one_onto_a_free_key_passes(rig):
    stream = lines(rig, primary_key=["id"])

    def move(old, new):
        record = stream.update(id=new, line=1)
        value = json.loads(record.value)
        value["payload"]["before"] = value["payload"]["after"] | {"id": old}
        return record._replace(value=json.dumps(value).encode())

    ingest(rig, stream.insert(id=1, line=1), stream.insert(id=2, line=2), move(1, 3))
    assert rows(rig) == [(2, 2, None), (3, 1, None)]
    ingest(rig, move(3, 2))
    assert "is not unique" in stop(rig)


def test_a_unique_key_passes_repeats_reinserts_truncates_and_snapshots(rig):
    stream = lines(rig, primary_key=["id"])
    first = [stream.insert(id=1, line=1), stream.update(id=1, line=2)]
    for batch in (
        first,
        first,
        [stream.delete(id=1, line=2), stream.insert(id=1, line=3)],
        [stream.truncate(), stream.insert(id=1, line=4)],
        stream.snapshot([{"id": 1, "line": 5}, {"id": 2, "line": 2}]),
        [stream.event("r", {"id": 3, "line": 2}, "incremental")],
        [stream.insert(id=3, line=1), stream.update(id=3, line=2)],  # what that snapshot had read already
    ):
        ingest(rig, *batch)
        rig.run("merge")
    assert rows(rig) == [(1, 5, None), (2, 2, None), (3, 2, None)]


def test_a_narrower_key_joins_no_merged_rows(rig):
    stream = lines(rig, Stream)
    ingest(rig, stream.insert(id=1, line=1), stream.insert(id=1, line=2))
    both = rows(rig)
    edit(rig, primary_key=["id"])
    rig.run("compact")
    assert "written under the key (id, line)" in stop(rig)
    edit(rig, primary_key=None)
    assert rows(rig) == both
    edit(rig, primary_key=["line", "id"])
    ingest(rig, stream.insert(id=1, line=3))
    assert len(rows(rig)) == 3


def test_an_update_that_the_old_key_did_not_see_as_a_move_leaves_no_row_behind(rig):
    stream = lines(rig, primary_key=["id"])
    ingest(rig, stream.insert(id=1, line=1))
    rig.run("merge")
    ingest(rig, stream.update(id=1, line=2))
    edit(rig, primary_key=["id", "line"])
    assert "changed a column of the new key" in stop(rig)
    edit(rig, primary_key=["id"])
    rig.run("merge")
    edit(rig, primary_key=["id", "line"])
    assert rows(rig) == [(1, 2, None)]


def test_a_message_key_that_the_source_widened_is_followed_once_the_config_names_it(rig):
    stream = lines(rig, Stream, key=("id",))
    ingest(rig, stream.insert(id=1, line=1), stream.update(id=1, line=1, name="a"))
    stream.key = ("id", "line")
    ingest(rig, stream.insert(id=1, line=2))
    assert "primary_key" in stop(rig)
    edit(rig, primary_key=["id", "line"])
    assert rows(rig) == [(1, 1, "a"), (1, 2, None)]


def test_rows_that_format_1_may_have_joined_come_back_by_a_reset(rig):
    stream = lines(rig, primary_key=["id"])
    for line in (1, 2):
        ingest(rig, stream.insert(id=1, line=line))
    as_format_1(rig)
    edit(rig, primary_key=["id", "line"])
    assert "lakefeed reset items" in stop(rig)
    rig.run("reset", "items", "--yes")
    rig.run("ingest", "--drain")
    assert rows(rig) == [(1, 1, None), (1, 2, None)]


def test_a_snapshot_gets_the_nightly_merge_past_a_day_with_a_missed_delete(rig):
    stream = lines(rig, primary_key=["id"])
    ingest(rig, stream.insert(id=1, line=1))
    ingest(rig, at(stream, "2026-03-02T12:00Z").insert(id=1, line=2))
    rig.run("merge", "--date", "2026-03-01")
    (rig.folder / "items.csv").write_text("id,line,name\n1,2,loaded\n")
    rig.run("snapshot", "items", "--from", rig.folder / "items.csv", "--taken-at", "2026-03-03T12:00Z")
    ingest(rig, at(stream, "2026-03-04T12:00Z").insert(id=2, line=1))
    assert "is not unique" in rig.run("merge", "--date", "2026-03-02", status=1).err
    assert [run["day"] for run in rig.run("merge", "--date", "2026-03-03", "--json").json] == ["2026-03-03"]
    assert rig.merged("items") == {1: {"id": 1, "line": 2, "name": "loaded"}}


@pytest.mark.parametrize("merged_between", [False, True])
def test_a_second_row_with_the_same_values_is_not_taken_for_a_repeat(rig, merged_between):
    stream = lines(rig, primary_key=["id"])
    first = stream.insert(id=1, line=1)
    ingest(rig, first, stream.insert(id=2, line=1), first)
    if merged_between:
        assert len(rows(rig)) == 2
    ingest(rig, stream.insert(id=1, line=1))
    assert "is not unique" in stop(rig)


def test_two_rows_of_an_incremental_snapshot_are_noticed(rig):
    stream = lines(rig, primary_key=["id"])
    ingest(rig, *(stream.event("r", {"id": 1, "line": line}, "incremental") for line in (1, 2)))
    assert "is not unique" in stop(rig)


@pytest.mark.parametrize("set_later", [False, True])
def test_a_primary_key_that_repeats_the_message_key_is_trusted_while_messages_have_it(rig, set_later):
    stream = lines(rig, Stream, key=("id",), **({} if set_later else {"primary_key": ["id"]}))
    ingest(rig, stream.insert(id=1, line=1))
    edit(rig, primary_key=["id"])
    ingest(rig, stream.insert(id=1, line=2))  # The first row went by a cascade, which sends no event.
    assert rows(rig) == [(1, 2, None)]
    ingest(rig, stream.update(id=1, line=2))
    rig.run("compact")
    assert len(rig.delta("raw", "items")) == 1
    ingest(rig, stream.insert(id=1, line=3)._replace(key=None))
    rig.run("compact")
    assert "is not unique" in stop(rig)


def test_a_bare_message_key_does_not_vouch_for_the_primary_key(rig):
    stream = lines(rig, primary_key=["id"])
    ingest(rig, *(stream.insert(id=1, line=line)._replace(key=b"1") for line in (1, 2)))
    assert "is not unique" in stop(rig)
