"""The consumer that runs for good."""

import json
import resource
from contextlib import closing

import httpx
import pytest
from confluent_kafka import Consumer, TopicPartition

from lakefeed.ingest.consumer import IngestLimits
from lakefeed.lake.notes import TableNotes
from tests.servers.base import free_port
from tests.support.corpus import Case
from tests.support.events import Stream
from tests.support.faults.helpers import await_events, following, lake_files, names
from tests.support.rig import eventually


def test_a_lone_record_is_committed_and_an_outage_is_outlasted(rig, items):
    rig.configure(kafka=rig.settings["kafka"] | {"group.id": "watched"})
    rig.send([items.insert(id=1, name="a")])
    with following(rig) as consumer:
        await_events(rig, 1)
        with closing(Consumer(rig.settings["kafka"])) as tool:
            eventually(lambda: tool.committed([TopicPartition(items.topic, 0)])[0].offset == 1, "the group's offset")
        assert consumer.ready
        rig.interrupt_broker()
        rig.send([items.insert(id=2, name="b")])
        await_events(rig, 2)


def test_sigterm_commits_what_was_read(rig, items):
    rig.configure(ingest={"interval": "1h", "batch_size": 1})
    rig.send([items.insert(id=1, name="a")])
    port = free_port()
    process = rig.start("ingest", "--listen", port, "--log-format", "json")
    eventually(lambda: "partitions assigned" in process.log.read_text())

    def get(path):
        return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=60)

    eventually(lambda: 'lakefeed_lag_records{table="items"} 1.0' in get("/metrics").text, "the lag")
    assert get("/healthz").is_success and get("/readyz").is_success
    assert rig.raw("items").state.events == 0
    process.terminate()
    assert process.wait() == 0
    assert names(rig.live("items")) == {1: "a"}
    lines = [json.loads(line) for line in process.log.read_text().splitlines()]
    assert [(line["table"], line["events"]) for line in lines if line["message"] == "batch committed"] == [("items", 1)]


def test_a_full_disk_under_the_lake_and_the_log_is_outlasted(rig, items):
    rig.configure(ingest={"interval": "100ms"})
    rig.send([items.insert(id=1, name="a")])
    port = free_port()
    process = rig.start("ingest", "--listen", port)
    await_events(rig, 1)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
    rig.send([items.insert(id=2, name="b")])
    unharmed = 'lakefeed_ingest_failures_total{table="items"} 0.0'
    eventually(lambda: unharmed not in httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=60).text)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await_events(rig, 2)


@pytest.mark.parametrize("outage", [401, 503])
def test_a_registry_outage_makes_no_dead_letters_and_holds_up_no_other_table(rig, items, outage):
    case = Case("postgres-toast-avro").set_up(rig)
    [name] = case.tables
    case.registry.authorization = "Basic bWU6aHVudGVyMg=="
    rig.configure(schema_registry={"url": case.registry.url, "username": "me", "password": "hunter2"})
    case.registry.outage = outage
    rig.send([*case.records, items.insert(id=1, name="a")])
    with following(rig) as consumer:
        await_events(rig, 1)
        error = eventually(lambda: consumer.runners[1].error)
        assert f"HTTP {outage}" in str(error) and "hunter2" not in str(error)
        case.registry.outage = None
        eventually(lambda: not consumer.runners[1].error)
    rig.sync()
    assert rig.raw(name).state.dead_letters == 0
    case.assert_equals(name, rig.delta("merged", name))


def test_reset_and_drop_beside_the_consumer(rig, items):
    other = Stream("other")
    rig.table("other", topics=[other.topic])
    rig.send([items.insert(id=1, name="a"), other.insert(id=1, name="z")])
    with following(rig) as consumer:
        await_events(rig, 1)
        rig.run("merge", "--table", "items")
        generation = rig.raw("items").state.generation
        rig.run("reset", "items", "--yes")
        assert names(rig.merged("items")) == {1: "a"}
        rig.send([items.insert(id=2, name="b")])
        await_events(rig, 2)
        assert rig.raw("items").state.generation != generation
        rig.run("merge", "--table", "items")
        assert names(rig.merged("items")) == {1: "a", 2: "b"}

        rig.run("drop", "--table", "items", "--yes")
        rig.send([items.insert(id=3, name="c"), other.insert(id=2, name="y")])
        eventually(lambda: "was dropped" in str(consumer.runners[0].error))
        await_events(rig, 2, "other")
    assert {path for path in lake_files(rig) if "/items/" in path} == {"state/items/dropped.json"}
    assert TableNotes(rig.store, "other").stop() is None


@pytest.mark.parametrize("command", ["reset", "drop"])
def test_nothing_is_removed_without_consent(rig, items, monkeypatch, command):
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    before = lake_files(rig)
    assert "items: " in rig.run(command, "items", "--dry-run").out
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
    rig.run(command, "items", status=1)
    rig.run(command, "--yes", status=2)
    rig.run(command, "../lake", "--yes", status=2)
    assert lake_files(rig) == before


def test_the_batches_of_many_tables_share_one_limit(rig):
    streams = [Stream(f"t{number}", schemas=False) for number in range(6)]
    for stream in streams:
        rig.table(stream.table, topics=[stream.topic])
        rig.send(stream.insert(id=id, name="x" * 1000) for id in range(100))
    rig.configure(ingest={"batch_size": "150kB"})
    with following(rig, interval="1h", limits=IngestLimits(undecoded_bytes=1)) as consumer:
        eventually(lambda: sum(consumer.progress().values()) >= 480)  # the rest fits, and waits for the interval
