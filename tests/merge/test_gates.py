"""What keeps a merge from publishing rows that it cannot vouch for. Kafka is a stand-in that can lose topics."""

import shutil
import threading
from datetime import date
from types import SimpleNamespace

import pytest

from lakefeed import clock
from lakefeed.errors import NotReady, TableStopped, Unavailable
from lakefeed.ingest.resume import resume
from lakefeed.ingest.schema_topic import copy_schema_changes
from lakefeed.lake.notes import TableNotes
from lakefeed.lake.raw import FileChanges
from lakefeed.maintain.reset import reset
from lakefeed.merge.job import MergeOutcome, Merger
from lakefeed.service.run import Service
from lakefeed.snapshot import load_export
from lakefeed.table.engines.spark.starvation import unless_starved
from tests.merge.support import at, ingest, items
from tests.support.direct import Direct
from tests.support.events import Stream, ms

TOPIC, OTHER, DAY = "db.shop.items", "db.other.items", date(2026, 3, 1)


class Kafka(dict):
    """Each topic's start, end and id."""

    def topics(self):
        return {name: [0] for name in self}

    def partitions(self, table, topics=None):
        return [(name, 0) for name in topics or self if table.reads(name)]

    def partitions_of(self, topic):
        return [0]

    def starts(self, partitions):
        return {partition: self[partition[0]][0] for partition in partitions}

    def ends(self, partitions):
        return {partition: self[partition[0]][1] for partition in partitions}

    def offsets_at(self, partitions, moment_ms):
        return self.ends(partitions)

    def leader_epochs(self, partitions):
        return {}

    def truncations(self, last_read):
        return {}

    def topic_id(self, topic):
        return self[topic][2]

    def read(self, partition, start, end):
        return [SimpleNamespace(timestamp=lambda: (1, ms("2026-03-01T06:00Z")), value=lambda: None)][: end - start]


def followed(folder, kafka, topics=(TOPIC,)):
    """A table that has read its topics to their ends, and past the day's."""
    stream = Stream()
    (folder / "items.sql").write_text(stream.ddl())
    lake = Direct(folder, {"topics": list(topics), "snapshot": "none", "ddl": str(folder / "items.sql")})
    resume(lake.raw, kafka, [(topic, 0) for topic in topics])
    lake.ingest([stream.insert(id=1), at(stream, "2026-03-02T00:01Z").insert(id=2)])
    lake.raw.update(lambda state: state.offsets.update({name: {0: kafka[name][1]} for name in topics}) or FileChanges())
    return lake


def refusal(lake, kafka, table=None, day=DAY):
    return Merger(lake.config, lake.store, kafka=kafka).merge(table or lake.table, day).error


def load(lake, folder, moment_ms, shard=None):
    (folder / "items.csv").write_text("id,name\n7,loaded\n")
    load_export(lake.config, lake.table, folder / "items.csv", moment_ms, shard=shard, note=lambda _: None)


@pytest.mark.parametrize("now", [{}, {TOPIC: (0, 2, "new")}, {TOPIC: (0, 1, "id")}])
def test_it_waits_for_a_topic_that_is_gone_or_another(tmp_path, now):
    lake = followed(tmp_path, Kafka({TOPIC: (0, 2, "id")}))
    assert isinstance(refusal(lake, Kafka(now)), NotReady)
    assert "offset 9" in str(refusal(lake, Kafka({TOPIC: (0, 9, "id")})))


def test_a_retired_shard_is_taken_out_of_the_topics(tmp_path):
    kafka = Kafka({TOPIC: (0, 2, "id"), OTHER: (0, 0, "other")})
    lake = followed(tmp_path, kafka, [TOPIC, OTHER])
    del kafka[OTHER]
    assert "no longer lists" in str(refusal(lake, kafka))
    assert refusal(lake, kafka, Direct(tmp_path, {"topics": [TOPIC], "snapshot": "none"}).table) is None


def test_only_a_load_that_reaches_the_first_retained_record_counts(tmp_path):
    kafka = Kafka({TOPIC: (50, 52, "id")})
    lake = followed(tmp_path, kafka)
    load(lake, tmp_path, ms("2026-02-01T00:00Z"))
    assert "verify --repair" in str(refusal(lake, kafka))
    load(lake, tmp_path, ms("2026-03-01T07:00Z"))
    assert refusal(lake, kafka) is None


def test_a_shard_whose_records_have_all_expired_must_be_loaded(tmp_path):
    lake = followed(tmp_path, Kafka({TOPIC: (0, 2, "id"), OTHER: (50, 50, "other")}), [TOPIC, OTHER])
    with pytest.raises(NotReady, match=OTHER):
        lake.merge()
    load(lake, tmp_path, clock.now_ms(), OTHER)
    assert lake.merge().rows == 3


@pytest.mark.parametrize(("later", "way_out"), [((2, 3, "id"), "load"), ((0, 1, "new"), "reset")])
def test_lost_schema_changes_stop_the_merges(tmp_path, later, way_out):
    kafka = Kafka({TOPIC: (0, 2, "id")})
    lake = followed(tmp_path, kafka)
    for kafka["db"] in (0, 1, "id"), later:
        lake.merge()
        copy_schema_changes(lake.store, kafka, lambda _: None, {"db"})
    with pytest.raises(TableStopped, match="TRUNCATE"):
        lake.merge()
    if way_out == "load":
        load(lake, tmp_path, ms("2026-03-03T00:00Z"))
    else:
        reset(lake.store, "items")
        lake.raw.refresh()
        lake = followed(tmp_path, kafka)
    assert refusal(lake, kafka, day=None) is None


def test_a_deleted_merged_table_is_not_rebuilt_from_the_rest_of_raw(tmp_path, monkeypatch):
    lake, later = followed(tmp_path, Kafka({TOPIC: (0, 2, "id")})), clock.now_ms() + 8 * 86_400_000
    lake.merge()
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now_ms", lambda: later)
        assert lake.compact().expired_rows == 2
    shutil.rmtree(tmp_path / "lake/merged/items")
    with pytest.raises(TableStopped, match="is gone"):
        lake.merge()


def test_an_event_from_the_future_does_not_pass_the_days_to_come(tmp_path):
    lake = Direct(tmp_path)
    lake.ingest([at(Stream(), "2099-01-01T00:00Z").insert(id=1)])
    lake.merge()
    lake = Direct(tmp_path, {"snapshot": "required"})
    error = Merger(lake.config, lake.store).merge(lake.table, date(2098, 1, 1)).error
    assert isinstance(error, NotReady)


def test_a_file_is_kept_from_its_removal_however_old_it_is(tmp_path, monkeypatch):
    lake, stream = Direct(tmp_path), Stream()
    with monkeypatch.context() as patch:
        patch.setattr("lakefeed.lake.paths.fresh_name", lambda prefix: f"{prefix}-1000-0a")
        lake.ingest([stream.insert(id=1)])
    (file,) = lake.raw.files()
    lake.ingest([stream.update(id=1)])
    lake.compact()
    lake.raw.refresh()
    assert file not in lake.raw.files() and lake.store.read(file.path)


def test_a_kafka_outage_is_a_wait(tmp_path):
    class Down(Kafka):
        def topics(self):
            raise Unavailable("Kafka did not answer.")

    assert refusal(followed(tmp_path, Kafka({TOPIC: (0, 2, "id")})), Down()).exit_status == 75


def test_wait_outlasts_an_outage(rig, monkeypatch):
    items(rig)
    outcomes = [MergeOutcome([]), MergeOutcome([], Unavailable("S3 is down."))]
    monkeypatch.setattr(Merger, "merge", lambda *_: outcomes.pop())
    rig.run("merge", "--date", "2026-03-01", "--wait", "1m")
    assert not outcomes


def test_run_records_a_night_that_an_undated_merge_has_passed(tmp_path):
    lake, stream = Direct(tmp_path, {"snapshot": "none"}), Stream()
    stream.now = clock.now_ms() - 1000
    lake.ingest([stream.insert(id=1)])
    lake.merge()
    Service(lake.config, [lake.table]).merging.do_due(threading.Event())
    run = TableNotes(lake.store, "items").runs()[-1]
    assert run.day and run.state == "skipped" and "already holds" in run.message


def second_snapshot(folder):
    lake, stream = Direct(folder, {"resnapshot": "auto"}), Stream()
    lake.ingest(stream.snapshot([{"id": id} for id in range(1, 7)]))
    stream.now, stream.position = stream.now + 60_000, stream.position + 5000
    return lake, stream


@pytest.mark.parametrize(("marks", "left"), [(["first"], {1}), (["first", "true"], {1, 2, 3})])
def test_a_snapshot_of_one_row_ends_unmarked_but_a_longer_one_was_interrupted(tmp_path, marks, left):
    lake, stream = second_snapshot(tmp_path)
    lake.ingest([stream.delete(id=id) for id in range(len(marks) + 2, 7)])
    stream.position += 100
    lake.ingest([*(stream.event("r", {"id": id}, mark, 0) for id, mark in enumerate(marks, 1)), stream.update(id=1)])
    lake.merge()
    assert set(lake.merged()) == left


def test_a_snapshot_that_would_remove_most_live_rows_stops_the_merge(tmp_path):
    lake, stream = second_snapshot(tmp_path)
    lake.ingest(stream.snapshot([{"id": 1}, {"id": 2}]))
    assert len(lake.live()) == 6
    with pytest.raises(TableStopped, match="2 rows where the table had 6"):
        lake.merge()


def test_the_live_table_applies_a_finished_snapshot(tmp_path):
    lake, stream = second_snapshot(tmp_path)
    *rows, last = stream.snapshot([{"id": id} for id in range(1, 5)])
    lake.ingest(rows)
    assert len(lake.live()) == 6
    lake.ingest([last])
    assert set(lake.live()) == {1, 2, 3, 4}


def test_another_table_of_the_connector_shows_that_an_unmarked_snapshot_ended(rig):
    stream, beat = items(rig), items(rig, Stream("beat"))
    first = [stream.insert(id=id) for id in (1, 2, 3)]
    stream.now, stream.position = stream.now + 1000, stream.position + 100
    second = [stream.event("r", {"id": id}, "true", 0) for id in (1, 2)]
    ingest(rig, *first, *second, at(beat, "2026-03-01T13:00Z").insert(id=1))
    rig.run("merge")
    assert set(rig.merged("items")) == {1, 2}


def test_spark_jobs_that_get_no_executor_are_cancelled():
    tags, cancelled = set(), threading.Event()
    stage = SimpleNamespace(stageId=0, numActiveTasks=0, numCompletedTasks=0, numFailedTasks=0)
    context = SimpleNamespace(
        addJobTag=tags.add,
        removeJobTag=tags.remove,
        cancelJobsWithTag=lambda tag: tag in tags and cancelled.set(),
        statusTracker=lambda: SimpleNamespace(getActiveStageIds=lambda: [0], getStageInfo=lambda _: stage),
    )
    with pytest.raises(Unavailable, match="no task"), unless_starved(context, 0.05):
        cancelled.wait(60)
        raise RuntimeError("Job 0 cancelled")
    assert not tags
