"""An edit of the config is safe or stops the table, and destroys nothing."""

import shutil

import pytest

from lakefeed.lake.raw import FileChanges
from lakefeed.service.run import Service
from tests.cassandra.messages import SETTINGS, Connector
from tests.merge.support import at, ingest
from tests.support.events import Stream
from tests.support.faults.helpers import DAY, GO_ON, HOUR, lake_files, names, offsets


def edit(rig, **settings):
    """None takes a setting out of the file."""
    table = {key: value for key, value in (rig.settings["tables"]["items"] | settings).items() if value is not None}
    rig.configure(tables={"items": table})


def as_format_1(rig):
    """Removes what format 1 did not record."""

    def forget(state):
        state.written_under = None
        return FileChanges()

    rig.raw("items").update(forget)


def changes_at(rig, stream, *moments):
    """Sets row 1 to each moment's text at that moment, one batch each."""
    for moment in moments:
        ingest(rig, at(stream, f"2026-03-{moment}Z").update(id=1, name=moment))


def merged_on(rig, day):
    rig.run("merge", "--date", f"2026-03-{day}")
    return names(rig.merged("items"))[1]


# Tokyo's days end at 15:00 UTC, and New York's at 05:00.
@pytest.mark.parametrize(("zone", "day"), [("Asia/Tokyo", "02"), ("America/New_York", "01")])
def test_a_day_that_another_zone_folded_is_refused_and_the_later_ones_are_right(rig, items, zone, day):
    changes_at(rig, items, "01T01:00", "02T02:00", "02T16:00")
    rig.configure(timezone=zone)
    assert "`timezone` (UTC)" in rig.run("merge", "--date", f"2026-03-{day}", status=1).err
    changes_at(rig, items, "03T04:00", "03T14:00", "03T16:00", "04T04:00", "04T06:00", "05T12:00")
    rig.run("compact")
    assert merged_on(rig, "03") == {"Asia/Tokyo": "03T14:00", "America/New_York": "04T04:00"}[zone]


def test_a_fold_does_not_join_the_old_zones_rows_with_those_of_the_next_day(rig, items):
    changes_at(rig, items, "02T02:00")
    rig.configure(timezone="America/New_York")
    changes_at(rig, items, "02T06:00", "02T07:00")
    rig.run("compact")
    assert offsets(rig) == [0, 2]
    assert merged_on(rig, "01") == "02T02:00"


def test_setting_the_zone_back_brings_its_days_back(rig, items):
    changes_at(rig, items, "01T14:00", "01T16:00", "02T16:00")
    rig.configure(timezone="Asia/Tokyo")
    changes_at(rig, items, "03T16:00")
    rig.run("merge", "--date", "2026-03-01", status=1)
    rig.configure(timezone="UTC")
    assert [merged_on(rig, day) for day in ("01", "02")] == ["01T16:00", "02T16:00"]


def test_catching_up_skips_the_day_that_is_not_known(rig, items):
    changes_at(rig, items, "01T10:00", "02T14:00", "02T16:00")
    merged_on(rig, "01")
    rig.configure(timezone="Asia/Tokyo")
    changes_at(rig, items, "04T10:00")
    runs = rig.run("merge", "--date", "2026-03-03", "--json").json
    assert [run["day"] for run in runs] == ["2026-03-03"]


@pytest.mark.parametrize("way", ["reset", "history", "same midnight"])
def test_a_new_zone_costs_no_day_where_raw_has_what_it_needs(rig, items, way):
    edit(rig, mode="history" if way == "history" else None)
    changes_at(rig, items, "01T14:00", "01T16:00", "02T16:00")
    rig.configure(timezone="Africa/Abidjan" if way == "same midnight" else "Asia/Tokyo")
    if way == "reset":
        rig.run("reset", "items", "--yes")
        rig.run("ingest", "--drain")
    assert merged_on(rig, "01") == ("01T16:00" if way == "same midnight" else "01T14:00")


def test_the_files_of_format_1_show_that_they_were_of_another_zone(rig, items):
    changes_at(rig, items, "01T14:00", "01T16:00", "02T16:00")
    as_format_1(rig)
    rig.configure(timezone="Asia/Tokyo")
    assert "another `timezone`" in rig.run("merge", "--date", "2026-03-01", status=1).err


@pytest.mark.parametrize("format_1", [None, "merged", "compacted"])
def test_the_history_outlives_a_config_that_lacks_its_mode(rig, items, now, format_1):
    edit(rig, mode="history")
    ingest(rig, items.insert(id=1, name="a"), items.update(id=1, name="b"))
    rig.run("compact" if format_1 == "compacted" else "merge")
    if format_1:
        as_format_1(rig)
    edit(rig, mode=None)
    now.advance(30 * DAY, rig)
    ingest(rig, items.update(id=1, name="c"), items.update(id=1, name="d"))
    for command in ("compact", "merge"):
        assert "mode: history" in rig.run(command, status=1).err
    assert "mode: history" in rig.run("status", status=None).out
    edit(rig, mode="history")
    rig.run("compact")
    rig.run("merge")
    assert rig.query("SELECT name FROM history.items ORDER BY _order")["name"].to_pylist() == list("abcd")


def test_the_history_is_given_up_by_a_command(rig, items):
    edit(rig, mode="history")
    ingest(rig, items.insert(id=1, name="a"), items.update(id=1, name="b"))
    rig.run("merge")
    rig.run("compact")
    rig.run("drop", "items", "--history", "--yes", status=2)
    edit(rig, mode=None)
    before = lake_files(rig)
    assert "2 raw rows" in rig.run("drop", "items", "--history", "--dry-run").out
    assert lake_files(rig) == before
    rig.run("drop", "items", "--history", "--yes")
    rig.run("compact")
    rig.run("merge")
    assert offsets(rig) == [1] and not rig.store.list("history")
    assert names(rig.merged("items")) == {1: "b"}


def test_a_retain_that_goes_missing_does_not_shorten(rig, items, now):
    edit(rig, retain="30d")
    ingest(rig, items.insert(id=1, name="a"))
    rig.run("merge")
    now.advance(10 * DAY, rig)
    edit(rig, retain=None)
    assert rig.run("compact", "--json").json[0]["expired_rows"] == 0
    edit(rig, retain="7d")
    assert rig.run("compact", "--json").json[0]["expired_rows"] == 1


def test_a_partial_snapshot_stays_partial_once_the_setting_is_gone(rig, items):
    rows = [{"id": id, "name": "a"} for id in range(4)]
    ingest(rig, *items.snapshot(rows))
    edit(rig, resnapshot="partial")
    ingest(rig, *items.snapshot(rows[1:]))
    edit(rig, resnapshot=None)
    assert len(rig.live("items")) == rig.sync()[0]["rows"] == 4
    edit(rig, resnapshot="full")
    assert rig.sync()[0]["rows"] == 3


def test_a_compaction_under_a_clock_that_is_ahead_blocks_nothing(rig, items, now):
    ingest(rig, items.insert(id=1, name="a"))
    rig.run("merge")
    with rig.store.create(f"merged/items/v-{now()}-0a/part-00000.parquet"):
        pass  # what a crash left, so that the merged table is swept too
    now.ms += 400 * DAY
    rig.run("compact")
    now.ms -= 400 * DAY - HOUR
    ingest(rig, items.update(id=1, name="b"), items.insert(id=2)._replace(value=b"{"))
    ingest(rig, items.update(id=1, name="c"))
    rig.run("merge")
    assert names(rig.merged("items")) == {1: "c"}
    Service(rig.config, rig.config.select(None)).compaction.do_due(GO_ON)
    assert rig.raw("items").state.compacted_ms <= now()


@pytest.mark.parametrize("settings", [{}, {"mode": "history"}, {"transform": {"exclude": ["other"]}}])
def test_a_reset_gets_past_a_merged_folder_that_was_deleted(rig, settings):
    stream = Stream(columns={"id": "int32", "name": "string", "other": "string"})
    rig.table("items", topics=[stream.topic], **settings)
    ingest(rig, stream.insert(id=1, name="a"))
    rig.run("merge")
    for folder in (rig.folder / "lake").glob("*/items/v-*"):
        shutil.rmtree(folder)
    rig.send([stream.insert(id=2, name="b")])
    assert "lakefeed reset" in rig.run("merge", status=1).err
    rig.run("reset", "items", "--yes")
    rig.sync()
    rig.run("compact")
    assert names(rig.merged("items")) == names(rig.live("items")) == {1: "a", 2: "b"}


def test_cells_are_not_taken_for_rows_once_the_config_lacks_their_ddl(rig):
    (rig.folder / "items.cql").write_text("CREATE TABLE ks.items (id int PRIMARY KEY, v int)")
    rig.table("items", topics=["app.ks.items"], ddl="items.cql", debezium=SETTINGS["debezium"])
    ingest(rig, Connector("debezium", "app.ks.items", ["id"], ["v"]).insert([1], 10, {"v": 7}))
    edit(rig, ddl=None)
    for command in ("compact", "merge"):
        assert "holds Cassandra's cells" in rig.run(command, status=1).err
    edit(rig, ddl="items.cql")
    rig.run("merge")
    assert rig.merged("items") == {1: {"id": 1, "v": 7}}
