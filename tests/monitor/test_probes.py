"""The probes that need no database. Each fires on a real loss or delay, and clears."""

import os
import threading
from contextlib import closing
from time import monotonic

from lakefeed.monitor.memory import read_table_memory
from lakefeed.monitor.runner import Monitor
from tests.cassandra.messages import Connector
from tests.monitor.watching import DAY, HOUR, MINUTE, findings, found, skip_record, status, watched
from tests.support.rig import Record


def test_a_record_that_waits_in_kafka_is_late_until_it_is_ingested(rig, time):
    watched(rig, partitions=2)
    assert not found(rig)
    time.advance(10 * MINUTE)
    assert not found(rig), "two batches have not passed yet"
    time.advance(5 * MINUTE)
    assert found(rig) == {("items", "kafka_to_lake", "late"), ("items", "freshness", "late")}
    table = status(rig)
    assert (table["state"], table["lag"]) == ("late", 3) and table["behind_seconds"] >= 900
    rig.run("ingest", "--drain")
    assert not found(rig)
    assert status(rig)["state"] == "ok"


def test_an_update_that_ingest_skipped_is_lost_until_the_row_comes_again(rig, time):
    stream = watched(rig)
    rig.run("ingest", "--drain")
    rig.send([stream.update(id=3, name="skipped")])
    skip_record(rig, "items", stream.topic)
    assert not found(rig)
    rig.send([stream.insert(id=4, name="next")])
    rig.run("ingest", "--drain")
    [finding] = findings(rig)
    assert (finding["probe"], finding["kind"]) == ("kafka_to_lake", "lost")
    assert f"{stream.topic}[0]@3" in finding["cause"] and "lakefeed snapshot items" in finding["fix"]
    assert rig.live("items")[3]["name"] == "first"
    assert findings(rig) == [finding], "a loss is not forgotten"
    rig.send([stream.update(id=3, name="again")])
    rig.run("ingest", "--drain")
    assert not found(rig)


def test_a_reset_clears_what_was_lost_before_it(rig, time):
    stream = watched(rig)
    rig.run("ingest", "--drain")
    rig.send([stream.insert(id=4, name="skipped")])
    skip_record(rig, "items", stream.topic)
    assert not found(rig)
    assert found(rig) == {("items", "kafka_to_lake", "lost")}
    rig.run("reset", "--table", "items", "--yes")
    assert not status(rig)["findings"] and not found(rig)


def test_folds_deletes_replays_truncates_and_idleness_are_no_alarm(rig, time):
    plain = watched(rig)
    composite = watched(rig, "pairs", key=("name", "id"), dialect="postgres")
    rig.table("unborn", topics=["db.shop.unborn"])
    old = plain.update(id=1, name="old")
    deleted = composite.delete(id=2, name="first")
    rounds = [
        ([old, deleted, deleted._replace(value=None)], [plain.update(id=1, name="new")]),
        ([old, composite.insert(id=9, name="é'\"")], [composite.delete(id=9, name="é'\""), composite.truncate()]),
    ]
    for marked, later in rounds:
        rig.send(marked)
        assert not found(rig)
        assert all(read_table_memory(rig.store, name).marks for name in ("items", "pairs"))
        rig.send(later)
        rig.run("ingest", "--drain")
        rig.run("compact")
        time.advance(15 * MINUTE)
    assert not found(rig)
    time.advance(2 * HOUR)
    assert not found(rig)


def test_a_masked_key_is_found_and_its_clear_value_is_not_kept(rig, time):
    mask = {"hash": [{"column": "name", "algorithm": "sha-256"}]}
    stream = watched(rig, rows=0, key=("name",), settings={"mask": mask})
    rig.send([stream.insert(id=1, name="ada@example.com")])
    assert not found(rig)
    assert read_table_memory(rig.store, "items").marks
    assert b"ada@" not in rig.store.read("state/items/monitor.json")
    rig.run("ingest", "--drain")
    time.advance(15 * MINUTE)
    assert not found(rig)


def test_records_that_retention_removes_while_ingest_is_down_are_lost(rig, time, hook):
    stream = watched(rig)
    rig.configure(monitor={"webhooks": [hook.url]})
    rig.run("ingest", "--drain")
    for id in range(10, 18):  # the embedded broker keeps 5 MB
        rig.send([stream.insert(id=id, name=os.urandom(900_000).hex())])
    assert found(rig) == {("items", "freshness", "lost")}
    rig.run("ingest", "--drain", status=1)
    assert found(rig) == {("items", "ingest", "lost")}
    assert status(rig)["state"] == "stopped" and "lakefeed snapshot items" in status(rig)["fix"]
    rig.run("reset", "--table", "items", "--yes")
    assert not found(rig)
    assert [event for event, _, _ in hook.events()] == ["raised", "cleared"]


def test_dead_letters_are_a_finding_until_dismissed(rig, time):
    stream = watched(rig)
    rig.send([Record(stream.topic, b'{"id":9}', b"not json")])
    assert not found(rig)
    rig.run("ingest", "--drain")
    assert found(rig) == {("items", "dead_letters", "failed")}
    rig.run("dlq", "dismiss")
    assert not found(rig)


def test_a_missed_compaction_and_a_missed_merge(rig, time):
    stream = watched(rig)
    rig.run("ingest", "--drain")
    assert not found(rig)
    time.advance(4 * HOUR)
    assert found(rig) == {("items", "compaction", "late")}
    time.advance(10 * HOUR)
    rig.run("compact")
    assert not found(rig), "at 02:00 the merge of 00:15 is within its grace"
    time.advance(HOUR)
    [finding] = findings(rig)
    assert finding["probe"] == "merge" and "merge --date 2026-03-01" in finding["fix"]
    stream.now = time.now()
    rig.send([stream.insert(id=4, name="next day")])
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-01")
    assert not found(rig)
    time.advance(DAY)
    rig.run("compact")
    assert found(rig) == {("items", "merge", "late")}
    rig.run("merge")
    assert not found(rig)


def test_no_job_is_missed_before_a_table_has_rows(rig, time):
    stream = watched(rig, rows=0)
    assert not found(rig)
    time.advance(3 * DAY)
    stream.now = time.now()
    rig.send([stream.insert(id=1, name="first")])
    rig.run("ingest", "--drain")
    assert not found(rig)


def test_only_a_table_with_max_age_may_not_be_idle(rig, time):
    busy, _ = watched(rig, "busy"), watched(rig, "idle")
    rig.configure(monitor={"tables": {"busy": {"max_age": "30m"}}})
    rig.run("ingest", "--drain")
    time.advance(HOUR)
    assert found(rig) == {("busy", "max_age", "late")}
    busy.now = time.now()
    rig.send([busy.update(id=1, name="again")])
    rig.run("ingest", "--drain")
    assert not found(rig)


def test_probes_keep_their_schedule_across_restarts(rig, time):
    watched(rig)
    rig.run("ingest", "--drain")

    def last_run():
        with closing(Monitor(rig.config, rig.config.select(None), threading.Event())) as monitor:
            monitor.run_round(deadline=monotonic() + 60)
        return read_table_memory(rig.store, "items").ran_ms["kafka_to_lake"]

    first = last_run()
    time.advance(14 * MINUTE)
    assert last_run() == first
    time.advance(MINUTE)
    assert last_run() >= first + 15 * MINUTE


def test_probes_can_be_switched_off(rig, time):
    watched(rig)
    assert not found(rig)
    time.advance(HOUR)
    rig.configure(monitor={"kafka_to_lake": "off"})
    assert found(rig) == {("items", "freshness", "late")}
    rig.configure(monitor={"kafka_to_lake": "off", "tables": {"items": {"skip": ["freshness"]}}})
    assert not found(rig)
    rig.configure(monitor={"tables": {"itmes": {"skip": ["freshness"]}}})
    assert "Did you mean items?" in rig.run("monitor", "--once", status=2).err


def test_cassandra_cells_are_looked_for_and_the_source_is_not_counted(rig, time, down):
    connector = Connector("debezium", "app.ks.t", ["p"], ["v"])
    rig.table("t", topics=["app.ks.t"], source=f"cassandra://{down}/ks/t", snapshot="none")
    rig.send([connector.insert([1], 10, {"v": 1}), connector.update([1], 9, {"v": 2})])
    assert not found(rig)
    rig.run("ingest", "--drain")
    rig.send([connector.insert([2], 11, {"v": 3})])
    skip_record(rig, "t", "app.ks.t")
    assert not found(rig)
    [finding] = findings(rig)
    assert (finding["kind"], finding["fix"]) == ("lost", "Run `lakefeed snapshot t`.")
    assert set(read_table_memory(rig.store, "t").ran_ms) == {"kafka_to_lake"}
