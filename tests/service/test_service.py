"""`run` and its schedules."""

from datetime import date

from lakefeed import clock
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.notes import TableNotes
from lakefeed.service.run import Service
from tests.support.events import ms
from tests.support.faults.helpers import DAY, GO_ON, HOUR, lake_files, names
from tests.support.rig import eventually


def service(rig):
    return Service(rig.config, rig.config.select(None))


def merged_days(rig):
    state = MergedTable(rig.store, "items").state
    return [version.day.day for version in state.days] if state else []


def change_on(rig, items, now, moment, name):
    items.now = now.ms = ms(moment)  # an event from the future would prove nothing
    rig.send([items.update(id=1, name=name)])
    rig.run("ingest", "--drain")


def test_the_merge_waits_for_its_time_and_for_the_connector_and_catches_up(rig, items, now):
    rig.configure(timezone="Asia/Tokyo", merge={"at": "02:30"})
    change_on(rig, items, now, "2026-03-01T12:00+09:00", "first")
    change_on(rig, items, now, "2026-03-02T00:01+09:00", "second")
    merging = service(rig).merging
    now.ms = ms("2026-03-02T02:29+09:00")
    merging.do_due(GO_ON)
    assert merged_days(rig) == []
    now.ms = ms("2026-03-02T02:30+09:00")
    merging.do_due(GO_ON)
    assert (merged_days(rig), names(rig.merged("items"))) == ([1], {1: "first"})

    now.ms += DAY
    merging.do_due(GO_ON)
    assert TableNotes(rig.store, "items").runs()[-1].state == "waiting"
    change_on(rig, items, now, "2026-03-03T02:31+09:00", "third")
    now.ms += 5 * 60_000
    merging.do_due(GO_ON)
    assert (merged_days(rig), names(rig.merged("items"))) == ([1, 2], {1: "second"})

    change_on(rig, items, now, "2026-03-06T09:00+09:00", "fourth")
    now.ms = ms("2026-03-06T10:00+09:00")
    service(rig).merging.do_due(GO_ON)
    assert (merged_days(rig), names(rig.merged("items"))) == ([1, 2, 3, 4, 5], {1: "third"})
    runs = TableNotes(rig.store, "items").runs()
    service(rig).merging.do_due(GO_ON)  # another replica
    assert TableNotes(rig.store, "items").runs() == runs


def test_a_day_from_before_the_snapshot_is_not_waited_for(rig, items, now):
    rig.table("items", snapshot="required")
    rig.send(items.snapshot([{"id": 1}, {"id": 2}]))
    rig.run("ingest", "--drain")
    service(rig).merging.do_due(GO_ON)
    assert TableNotes(rig.store, "items").runs() == []


def test_compaction_keeps_its_interval_over_restarts_and_past_a_broken_table(rig, items, now):
    change_on(rig, items, now, "2026-03-01T12:00Z", "first")
    rig.configure(tables={"broken": {"topics": ["other"]}} | rig.settings["tables"])
    with rig.store.create(f"raw/broken/_delta_log/{0:020}.json") as file:
        file.write(b"junk")
    times = []
    for _ in range(3):
        service(rig).compaction.do_due(GO_ON)
        times.append(rig.raw("items").state.compacted_ms)
        now.ms += 2 * HOUR // 3
    assert 0 < times[0] == times[1] < times[2]


def test_a_dropped_table_is_left_alone(rig, items, now):
    change_on(rig, items, now, "2026-03-01T12:00Z", "first")
    running = service(rig)
    rig.run("drop", "items", "--yes")
    before = lake_files(rig)
    running.merging.do_due(GO_ON)
    running.compaction.do_due(GO_ON)
    assert lake_files(rig) == before


def test_run_ingests_merges_and_compacts(rig, items):
    rig.configure(ingest={"interval": "100ms"}, compact={"interval": "1s"}, merge={"at": "00:00"})
    items.now = clock.now_ms() - 2 * DAY
    old = items.insert(id=1, name="a")
    items.now = clock.now_ms() + DAY
    rig.send([old, items.insert(id=2, name="b")])
    process = rig.start("run")
    eventually(lambda: merged_days(rig) and rig.raw("items").state.compacted_ms)
    process.terminate()
    assert process.wait() == 0
    assert MergedTable(rig.store, "items").state.last_day > date.fromtimestamp(old.timestamp / 1000)
    assert names(rig.merged("items")) == {1: "a"}
    assert " failed" not in process.log.read_text()
