from tests.monitor.watching import HOUR, status, watched
from tests.support.rig import Record


def test_a_table_from_its_first_record_to_its_nightly_merge(rig, time):
    stream = watched(rig, rows=4, partitions=2)
    assert (status(rig)["state"], status(rig)["lag"]) == ("new", 4)
    rig.run("ingest", "--drain")
    time.advance(13 * HOUR)
    rig.run("merge", "--date", "2026-03-01", status=75)
    table = status(rig)
    assert (table["state"], table["lag"], table["events"]) == ("waiting", 0, 4)
    assert "waits for an event" in table["cause"] and 13 * 3600 - 1 < table["freshness_seconds"] < 13 * 3600 + 300

    stream.now = time.now()
    rig.send([stream.insert(id=5, name="next day")])
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-01")
    table = status(rig)
    assert (table["state"], table["rows"], table["merged_day"]) == ("ok", 4, "2026-03-01")
    assert [run["state"] for run in table["merges"]] == ["waiting", "succeeded"]
    assert "2026-03-01 succeeded" in rig.run("status").out


def test_each_trouble_comes_with_its_cause_and_fix(rig):
    watched(rig, "partial", settings={"snapshot": "required"})
    flawed = watched(rig, "flawed")
    rig.table("keyless", topics=["keyless"])
    rig.table("misspelt", topics=["nowhere"])
    rig.send([Record(flawed.topic, b'{"id":9}', b"not json")])
    rig.send([flawed.insert(id=1, name="a")._replace(topic="keyless", key=None)])
    rig.run("ingest", "--drain", status=1)
    tables = {table["table"]: table for table in rig.run("status", "--json").json["tables"]}
    text = rig.run("status").out
    for name, state, fix in [
        ("partial", "waiting", "lakefeed snapshot partial"),
        ("flawed", "failed", "lakefeed dlq list"),
        ("keyless", "stopped", "primary_key"),
        ("misspelt", "new", "`topics`"),
    ]:
        assert tables[name]["state"] == state and fix in tables[name]["fix"]
        assert f"{name}: {tables[name]['cause']}" in text and tables[name]["fix"] in text
    assert [cause["count"] for cause in tables["flawed"]["dead_letter_causes"]] == [1]


def test_a_failed_merge_shows_no_value(rig):
    stream = watched(rig)
    rig.send([stream.insert(id="private-value", name="x")])
    rig.run("ingest", "--drain")
    rig.run("merge", status=1)
    report = rig.run("status", "--json")
    assert report.json["tables"][0]["state"] == "failed"
    assert "does not fit its column" in report.out and "private-value" not in report.out


def test_without_kafka_only_the_lag_is_missing(rig):
    watched(rig)
    rig.run("ingest", "--drain")
    rig.broker.set_reachable(False)
    result = rig.run("status", "--json")
    [table] = result.json["tables"]
    assert (table["state"], table["lag"], table["events"]) == ("ok", None, 3)
    assert "did not answer" in result.json["kafka_error"] and "The lag is not known" in result.err


def test_targets_are_listed(rig):
    watched(rig, settings={"targets": [{"dynamodb": {"table": "copy", "region": "us-east-1"}}]})
    [target] = status(rig)["targets"]
    assert target["state"] == "not started" and target["name"] in rig.run("status").out
