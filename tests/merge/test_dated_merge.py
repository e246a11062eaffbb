"""`merge --date` publishes a day's end, and only once it can prove that it has all of it."""

import pytest

from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw import FileChanges
from lakefeed.lake.raw_state import OffsetGap
from tests.merge.support import at, ingest, items, names
from tests.support.events import Stream, ms
from tests.support.rig import Record, eventually


def merge(rig, day, status=0, *more):
    return rig.run("merge", "--table", "items", "--date", day, "--json", *more, status=status)


def waits(rig, day):
    (run,) = merge(rig, day, 75).json
    assert run["state"] == "waiting"
    return run["message"]


def four_days(rig, **settings):
    stream = items(rig, **settings)
    ingest(rig, *(at(stream, f"2026-03-0{day}T12:00Z").update(id=1, name=f"day {day}") for day in (1, 2, 3, 4)))
    return stream


def test_a_day_holds_what_was_stamped_before_its_end_and_its_run_is_recorded(rig):
    stream = items(rig)
    ingest(rig, *(stream.insert(id=id, name="old") for id in (1, 2, 3)))
    ingest(rig, at(stream, "2026-03-02T01:00Z").update(id=1, name="new"), stream.delete(id=2), stream.insert(id=4))
    merge(rig, "2026-03-01")
    assert names(rig.merged("items")) == {1: "old", 2: "old", 3: "old"}

    last = at(stream, "2026-03-02T23:59:59.999Z").insert(id=5, name="last")
    ingest(rig, last, at(stream, "2026-03-03T00:00Z").delete(id=3))
    merge(rig, "2026-03-02")
    assert names(rig.merged("items")) == {1: "new", 3: "old", 4: None, 5: "last"}
    run = TableNotes(rig.store, "items").runs()[-1]
    assert (run.state, run.cutoff_ms, run.offsets) == ("succeeded", ms("2026-03-03T00:00Z"), {stream.topic: {0: 8}})
    assert (run.rows, run.inserted, run.updated, run.deleted) == (4, 2, 1, 1)


@pytest.mark.parametrize(
    ("zone", "day", "end"),
    [
        ("America/New_York", "2026-03-08", "2026-03-09T04:00Z"),  # 23 hours
        ("America/New_York", "2026-11-01", "2026-11-02T05:00Z"),  # 25 hours
        ("America/Santiago", "2026-09-05", "2026-09-06T04:00Z"),  # no midnight follows it
        ("America/Santiago", "2026-04-04", "2026-04-05T04:00Z"),  # its last hour comes twice
        ("America/Havana", "2026-10-31", "2026-11-01T04:00Z"),  # two midnights follow it
    ],
)
def test_a_day_ends_in_the_configured_zone(rig, zone, day, end):
    rig.configure(timezone=zone)
    stream = items(rig)
    stream.now = ms(end) - 11
    ingest(rig, stream.insert(id=1, name="before"))
    ingest(rig, at(stream, end).update(id=1, name="after"))
    rig.run("compact")
    merge(rig, day)
    assert names(rig.merged("items")) == {1: "before"}


def test_it_waits_for_history_the_connector_ingest_and_dead_letters_in_turn(rig):
    stream = items(rig, snapshot="required")
    assert "waits for its history" in waits(rig, "2026-03-01")
    ingest(rig, *stream.snapshot([{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]))
    assert "an event of connector db" in waits(rig, "2026-03-01")

    slow = stream.insert(id=3, name="slow")
    ingest(rig, at(stream, "2026-03-02T00:01Z").update(id=1, name="next day"))
    rig.send([Record(stream.topic, b"{", b"{"), slow])
    assert f"offset 5 of {stream.topic}[0]" in waits(rig, "2026-03-01")
    rig.run("ingest", "--drain")
    rig.send([stream.insert(id=4)])  # the database goes on, and that holds nothing back
    assert "dead letters" in waits(rig, "2026-03-01")
    assert [run.state for run in TableNotes(rig.store, "items").runs()] == ["waiting"]

    rig.run("dlq", "dismiss")
    merge(rig, "2026-03-01")
    assert names(rig.merged("items")) == {1: "a", 2: "b", 3: "slow"}


def test_a_heartbeat_table_speaks_only_for_its_own_connector(rig):
    stream, beat, other = items(rig), items(rig, Stream("beat")), items(rig, Stream("far", connector="other"))
    ingest(rig, stream.insert(id=1, name="a"), at(other, "2026-03-02T00:01Z").insert(id=1))
    waits(rig, "2026-03-01")
    ingest(rig, at(beat, "2026-03-02T00:01Z").update(id=1))
    merge(rig, "2026-03-01")
    assert names(rig.merged("items")) == {1: "a"}


def test_a_loaded_table_whose_topic_does_not_exist_yet_is_released_by_a_heartbeat(rig):
    beat, quiet = items(rig, Stream("beat")), Stream()
    (rig.folder / "items.csv").write_text("id,name\n1,a\n")
    (rig.folder / "items.sql").write_text(quiet.ddl())
    rig.table("items", topics=[quiet.topic], ddl="items.sql", snapshot="required")
    rig.run("snapshot", "items", "--from", rig.folder / "items.csv", "--taken-at", "2026-03-01T01:00Z")
    ingest(rig, at(beat, "2026-03-02T00:01Z").update(id=1))
    assert "waits for its history" in waits(rig, "2026-02-28")
    merge(rig, "2026-03-01")
    assert names(rig.merged("items")) == {1: "a"}


def test_a_silent_database_can_be_waived_but_a_day_that_has_not_ended_cannot(rig):
    stream = items(rig, assume_complete_after="10m")
    rig.send([stream.insert(id=1, name="a")])
    assert "waits for ingest" in waits(rig, "2026-03-01")
    rig.run("ingest", "--drain")
    merge(rig, "2026-03-01")
    assert "waits for 2999-01-01 to end" in waits(rig, "2999-01-01")


@pytest.mark.parametrize("topics", [["db.shop.items", "slow.shop.items"], [r"^\w+\.shop\.items$"]])
def test_every_shards_connector_must_pass_the_cutoff_before_the_ends_are_sampled(rig, topics):
    fast, slow, beat = items(rig, topics=topics), Stream(connector="slow"), items(rig, Stream("beat", connector="slow"))
    ingest(rig, fast.insert(id=1, name="a"), at(fast, "2026-03-02T00:01Z").insert(id=9))
    rig.send([slow.insert(id=2, name="b")])
    waits(rig, "2026-03-01")
    rig.run("ingest", "--drain")
    assert "connector slow" in waits(rig, "2026-03-01")

    rig.send([slow.insert(id=3, name="c"), at(beat, "2026-03-02T00:01Z").update(id=1)])
    rig.run("ingest", "--drain", "--table", "beat")
    assert f"offset 2 of {slow.topic}" in waits(rig, "2026-03-01")
    rig.run("ingest", "--drain")
    merge(rig, "2026-03-01")
    assert names(rig.merged("items")) == {1: "a", 2: "b", 3: "c"}


def test_it_waits_for_a_truncate_on_the_schema_change_topic(rig):
    stream = items(rig)
    first, truncate = stream.insert(id=1, name="a"), stream.schema_change("TRUNCATE TABLE items", kind="TRUNCATE")
    ingest(rig, first, stream.insert(id=2, name="b"), at(stream, "2026-03-02T00:01Z").insert(id=3))
    rig.send([truncate])
    assert "offset 1 of db[0]" in waits(rig, "2026-03-01")
    rig.run("ingest", "--drain")
    merge(rig, "2026-03-01")
    assert names(rig.merged("items")) == {2: "b"}


def test_wait_blocks_until_the_table_is_ready_or_the_limit(rig):
    stream = items(rig)
    ingest(rig, stream.insert(id=1, name="a"))
    merge(rig, "2026-03-01", 75, "--wait", "200ms")
    (rig.folder / "lake/state/items/runs.json").unlink()
    process = rig.start("merge", "--date", "2026-03-01", "--wait", "5m")
    eventually(TableNotes(rig.store, "items").runs)
    ingest(rig, at(stream, "2026-03-02T00:01Z").insert(id=2))
    assert process.wait(120) == 0
    assert names(rig.merged("items")) == {1: "a"}


def test_missed_days_catch_up_in_order_and_a_passed_day_is_refused(rig):
    four_days(rig)
    merge(rig, "2026-03-01")
    assert [(run["day"], run["updated"]) for run in merge(rig, "2026-03-03").json] == [
        ("2026-03-02", 1),
        ("2026-03-03", 1),
    ]
    assert [run["state"] for run in merge(rig, "2026-03-03").json] == ["unchanged"]
    assert "already holds" in merge(rig, "2026-03-02", 1).err
    assert names(rig.merged("items")) == {1: "day 3"}
    rig.run("merge")
    assert "already holds" in merge(rig, "2026-03-03", 1).err


def test_a_day_is_passed_once_a_later_truncate_is_merged(rig):
    stream = items(rig, assume_complete_after="0s")
    first = stream.insert(id=1, name="a")
    ingest(rig, first, at(stream, "2026-03-02T09:00Z").schema_change("TRUNCATE TABLE items", kind="TRUNCATE"))
    rig.run("merge")
    assert "already holds" in merge(rig, "2026-03-01", 1).err


def test_a_late_change_is_in_the_next_merge(rig):
    stream = four_days(rig)
    merge(rig, "2026-03-01")
    ingest(rig, at(stream, "2026-03-01T23:59Z").insert(id=2, name="late"))
    merge(rig, "2026-03-01")
    assert names(rig.merged("items")) == {1: "day 1", 2: "late"}


def test_days_whose_records_were_lost_are_never_published(rig):
    stream = items(rig, assume_complete_after="0s", ddl="items.sql")
    (rig.folder / "items.sql").write_text(stream.ddl())
    ingest(rig, stream.insert(id=1, name="a"))
    merge(rig, "2026-03-01")
    lost_until = ms("2026-03-03T06:00Z")
    gap = OffsetGap(stream.topic, 0, "Records were removed.", 1, lost_until, 1, lost_until)
    rig.raw("items").update(lambda state: state.gaps.append(gap) or FileChanges())
    assert "Records were removed" in merge(rig, "2026-03-02", 1).err

    (rig.folder / "items.csv").write_text("id,name\n1,mended\n")
    rig.run("snapshot", "items", "--from", rig.folder / "items.csv", "--taken-at", "2026-03-03T07:00Z")
    assert "were lost" in merge(rig, "2026-03-02", 1).err
    rig.run("ingest", "--drain")
    assert [run["day"] for run in merge(rig, "2026-03-03").json] == ["2026-03-03"]
    assert names(rig.merged("items")) == {1: "mended"}


def test_a_second_snapshot_with_no_marks_replaces_the_rows_once_streaming_goes_on(rig):
    stream = items(rig)

    def snapshot(*ids):
        stream.position, stream.now = stream.position + 100, stream.now + 1000
        return [stream.event("r", {"id": id}, "true", step=0) for id in ids]

    ingest(rig, *snapshot(1, 2, 3), stream.update(id=1))
    rig.run("merge")
    ingest(rig, *snapshot(1, 2))
    rig.run("merge")
    assert set(rig.merged("items")) == {1, 2, 3}  # the snapshot may still be running
    ingest(rig, stream.insert(id=4))
    rig.run("merge")
    assert set(rig.merged("items")) == {1, 2, 4}


def test_after_a_rollback_new_merges_rebuild_the_days_from_raw(rig):
    four_days(rig)
    merge(rig, "2026-03-01")
    rig.table("items", renames={"name": "bad_deploy"})
    merge(rig, "2026-03-03")
    rig.run("compact")
    assert "2026-03-01, 2026-03-02, 2026-03-03" in rig.run("rollback", "--to", "2026-02-28", status=1).err
    rig.run("rollback", "--to", "2026-03-01", "--dry-run")
    assert rig.merged("items") == {1: {"id": 1, "bad_deploy": "day 3"}}

    rig.table("items", renames={})
    for _ in range(2):
        rig.run("rollback", "--to", "2026-03-01")
    rig.run("compact")
    assert rig.merged("items") == {1: {"id": 1, "name": "day 1"}}
    assert names(rig.live("items")) == {1: "day 4"}
    assert [run["day"] for run in merge(rig, "2026-03-03").json] == ["2026-03-02", "2026-03-03"]
    assert rig.merged("items") == {1: {"id": 1, "name": "day 3"}}
