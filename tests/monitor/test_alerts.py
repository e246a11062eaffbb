import threading
from contextlib import closing

import pytest

from lakefeed.monitor.runner import Monitor
from tests.monitor.watching import HOUR, MINUTE, Receiver, found, watched
from tests.support.rig import Record, eventually


def beat(rig, time):
    rig.send([Record("__debezium-heartbeat.db", b"{}", b"{}", timestamp=time.now())])


def test_a_dead_connector_is_one_message_and_its_return_is_another(rig, time, hook):
    first, _ = watched(rig, "one"), watched(rig, "two")
    watched(rig, "other", connector="idle")
    rig.configure(monitor={"webhooks": [hook.url], "tables": {"other": {"skip": ["merge"]}}})
    rig.run("ingest", "--drain")
    time.advance(HOUR)
    beat(rig, time)
    assert not found(rig), "its tables are idle, and it lives"

    time.advance(20 * MINUTE)
    assert found(rig) == {("one", "connector", "late"), ("two", "connector", "late")}
    assert hook.events() == [("raised", "Connector db is not delivering", ["one", "two"])]

    time.advance(14 * HOUR)
    rig.run("compact")
    rig.run("merge", "--date", "2026-03-01", status=75)
    assert {("one", "merge", "late"), ("two", "merge", "late")} < found(rig)
    assert not hook.events(), "the merges wait for the same connector"

    beat(rig, time)
    first.now = time.now()
    rig.send([first.insert(id=9, name="back")])
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-01", "--table", "one,two")
    assert not found(rig) and not found(rig)
    assert hook.events() == [("cleared", "Connector db is not delivering", ["one", "two"])]


def test_each_webhook_hears_once_even_if_it_was_down(rig, time, hook):
    streams = [watched(rig, name) for name in ("one", "two")]
    rig.send([Record(stream.topic, b'{"id":9}', b"not json") for stream in streams])
    rig.run("ingest", "--drain")
    with closing(Receiver()) as slack:
        rig.configure(monitor={"webhooks": [hook.url, {"url": slack.url, "format": "slack"}]})
        slack.status = 500
        log = rig.run("monitor", "--once", status=1).err
        assert "webhook 2 failed" in log and "HTTP 500" in log and "s3cr3t" not in log
        assert hook.events() == [("raised", "Dead letters", ["one", "two"])]

        slack.status = 200
        found(rig)
        [message] = slack.take()
        assert "*lakefeed: Dead letters* (one, two)" in message["text"] and "`lakefeed dlq list`" in message["text"]
        assert not hook.events()

        rig.run("dlq", "dismiss", "--table", "one")
        rig.run("monitor", "--once", "--table", "one")
        assert hook.events() == [("cleared", "Dead letters", ["one"])], "the other table was not looked at"
        assert "cleared: Dead letters* (one)" in slack.take()[0]["text"]
    assert b"s3cr3t" not in rig.store.read("monitor.json")


def test_an_outage_of_kafka_is_one_message_and_clears_nothing(rig, time, hook):
    watched(rig, "one"), watched(rig, "two")
    rig.configure(monitor={"webhooks": [hook.url]})
    found(rig)
    time.advance(HOUR)
    late = found(rig)
    assert hook.events() == [("raised", "Ingest is behind", ["one", "two"])]
    rig.broker.set_reachable(False)
    with closing(Monitor(rig.config, rig.config.select(None), threading.Event(), kafka_timeout=0.2)) as monitor:
        during_outage = {(finding.table, finding.probe, finding.kind) for finding in monitor.run_round()}
    assert during_outage == late | {("one", "kafka", "failed"), ("two", "kafka", "failed")}
    assert hook.events() == [("raised", "Kafka does not answer", ["one", "two"])]


def test_a_table_that_cannot_be_read_does_not_hold_up_the_others(rig, time, hook):
    watched(rig, "damaged"), watched(rig, "sound")
    rig.configure(monitor={"webhooks": [hook.url]})
    found(rig)
    (rig.folder / "lake/state/damaged/runs.json").write_text("{")
    time.advance(HOUR)
    assert {(table, kind) for table, _, kind in found(rig)} == {("damaged", "failed"), ("sound", "late")}
    assert ("raised", "The lake cannot be used", ["damaged"]) in hook.events()


def test_the_monitors_own_damaged_notes_are_started_anew(rig, time):
    watched(rig)
    found(rig)
    for path in ("state/items/monitor.json", "monitor.json"):
        (rig.folder / "lake" / path).write_text("{")
    assert not found(rig)
    assert rig.run("status", "--json").json["monitored_ms"]


def test_the_service_alerts_serves_and_ends_on_sigterm(rig, hook):
    watched(rig)
    rig.configure(monitor={"interval": "200ms", "late_after": "100ms", "webhooks": [hook.url]})
    process = rig.start("monitor", "--listen", "0")
    assert eventually(hook.events) == [("raised", "Ingest is behind", ["items"])]
    rig.run("ingest", "--drain")
    assert "listening on http://127.0.0.1:" in process.log.read_text()
    process.terminate()
    assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"webhooks": ["hooks.example/s3cr3t"]}, "starts with https://"),
        ({"webhooks": [{"url": "http://127.0.0.1/s3cr3t", "format": "teams"}]}, "'slack' or 'json'"),
        ({"counts": "often"}, "monitor.counts: write a number and a unit"),
        ({"interval": "0s"}, "monitor.interval"),
        ({"tables": {"items": {"skip": ["count"]}}}, "'counts'"),
    ],
)
def test_bad_settings_are_explained(rig, settings, message):
    rig.table("items", topics=["items"])
    rig.configure(monitor=settings)
    error = rig.run("monitor", "--once", status=2).err
    assert message in error and "s3cr3t" not in error
