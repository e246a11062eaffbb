"""Change streams with no Cassandra to ask: the table comes from `ddl`."""

import json
import time
from datetime import UTC, datetime, timedelta

import pyarrow.dataset
import pytest

from lakefeed import clock
from lakefeed.lake.merged import MergedTable
from tests.cassandra.messages import SETTINGS, Connector, sent_again
from tests.support.rig import Record

TOPIC = "app.ks.t"
DDL = "CREATE TABLE ks.t (p int, c int, v int, tags set<text>, PRIMARY KEY (p, c))"


def table(rig, form="debezium", ddl=DDL, columns=("v", "tags"), **settings):
    (rig.folder / "schema.cql").write_text(ddl)
    rig.table("t", topics=[TOPIC], ddl="schema.cql", snapshot="none", debezium=SETTINGS[form], **settings)
    return Connector(form, TOPIC, ["p", "c"], columns)


def values(rig, column="v"):
    rig.sync()
    merged = rig.merged("t", "c")
    assert rig.live("t", "c") == merged
    return {key: row[column] for key, row in merged.items()}


def travel(monkeypatch, seconds):
    monkeypatch.setattr(clock, "now_ms", lambda: int((time.time() + seconds) * 1000))


def test_deletes_are_remembered_after_raw_has_expired_and_no_reader_sees_them(rig):
    connector = table(rig, retain="0s")
    inserts = [connector.insert([1, c], 10, {"v": c}) for c in range(4)]
    rig.send([*inserts, connector.delete([1, 0], 10), connector.delete_range([1], 11, ([1], False), ([2], True))])
    assert values(rig) == {1: 1, 3: 3}
    rig.run("compact")
    assert not rig.raw("t").files()
    rig.send(map(sent_again, inserts))
    assert values(rig) == {1: 1, 3: 3}
    merged = MergedTable(rig.store, "t")
    # Like Hive, it reads the folder and skips the names that start with an underscore.
    assert pyarrow.dataset.dataset(rig.store.url(merged.path(merged.state.current.folder))).count_rows() == 2


def test_cells_expire_with_no_event(rig, monkeypatch):
    connector, soon = table(rig), int(time.time()) + 1000
    rig.send(
        [
            connector.insert([1, 1], 10, {"v": 1, "tags": ["a"]}, expires=soon),
            connector.insert([1, 2], 10, {"v": 0}),
            connector.update([1, 2], 12, {"v": 2}, expires=soon),
        ]
    )
    assert values(rig) == {1: 1, 2: 2}
    travel(monkeypatch, 2000)
    assert list(rig.live("t", "c")) == [2]
    assert values(rig) == {2: None}
    rig.send([connector.update([1, 2], 11, {"v": 9})])  # older than the cell that expired
    assert values(rig) == {2: None}


def test_scylladb_rows_expire_by_the_tables_default(rig, monkeypatch):
    connector = table(rig, "legacy", f"{DDL} WITH default_time_to_live = 1000", ["v"])
    rig.send([connector.insert([1, 1], int(time.time() * 1e6), {"v": 1})])
    assert values(rig) == {1: 1}
    travel(monkeypatch, 2000)
    assert values(rig) == {}


def test_a_day_holds_the_writes_up_to_its_end_and_can_be_gone_back_to(rig):
    connector, now = table(rig), datetime.now(UTC)
    days = [now - timedelta(back) for back in (2, 1, 0)]
    rig.send(connector.update([1, 1], int(day.timestamp() * 1e6) - 1000, {"v": at}) for at, day in enumerate(days))
    rig.run("ingest", "--drain")
    for at, day in enumerate(days[:2]):
        rig.run("merge", "--date", day.date())
        assert rig.merged("t", "c")[1]["v"] == at
    rig.run("rollback", "--to", days[0].date())
    assert rig.merged("t", "c")[1]["v"] == 0
    assert values(rig) == {1: 2}


def test_the_advanced_format_has_nested_values_and_may_leave_the_key_out_of_the_row(rig):
    ddl = """
        CREATE TYPE ks."Home" (zip int, "Street" text); -- as DESCRIBE prints it; with a comment
        CREATE TABLE other (id int PRIMARY KEY);
        CREATE TABLE IF NOT EXISTS ks.t (p int, c int, v map<int, frozen<tuple<decimal, frozen<"Home">>>>,
            PRIMARY KEY ((p), c)) WITH comment = 'a; b' AND CLUSTERING ORDER BY (c DESC);
    """
    connector = table(rig, "advanced", ddl, ["v"])
    pairs = [{"key": key, "value": {"field_0": "1.50", "field_1": {"zip": key}}} for key in (10, 9)]
    records = [connector.insert([1, 1], 1, {"v": pairs}), connector.insert([1, 2], 1, {}), connector.delete([1, 2], 2)]
    bodies = [json.loads(record.value) for record in records]
    bodies[0]["after"], bodies[2]["before"] = {"v": pairs}, None
    rig.send(record._replace(value=json.dumps(body).encode()) for record, body in zip(records, bodies, strict=True))
    assert values(rig) == {1: [(key, {"field_0": "1.50", "field_1": {"zip": key, "Street": None}}) for key in (9, 10)]}


def test_a_record_in_another_format_is_a_dead_letter_until_the_config_names_it(rig):
    connector = table(rig, "legacy")
    advanced = Connector("advanced", TOPIC, ["p", "c"], ["v", "tags"]).insert([1, 2], 1, {"v": 2})
    rig.send([connector.insert([1, 1], 1, {"v": 1}), advanced, Record(TOPIC, b"{}", b"[1"), Record(TOPIC, b"{}", None)])
    assert values(rig) == {1: 1}
    assert "cdc.output.format" in rig.run("check", status=1).out
    table(rig, "advanced")
    rig.run("dlq", "replay", status=None)
    assert values(rig) == {1: 1, 2: 2}
    assert rig.raw("t").state.dead_letters == 1


def test_the_connectors_own_snapshot_loses_to_every_write(rig):
    connector = table(rig)
    reads = [connector.insert([1, c], 10**15, {"v": 0}) for c in (1, 2)]
    rig.send([connector.update([1, 1], 5, {"v": 1})])
    rig.send(read._replace(value=read.value.replace(b'"snapshot": "false"', b'"snapshot": "true"')) for read in reads)
    assert values(rig) == {1: 1, 2: 0}


def test_columns_come_and_go_and_other_changes_stop_the_table(rig):
    rig.send([table(rig).insert([1, 1], 1, {"v": 1})])
    rig.sync()
    rig.send([Connector("debezium", TOPIC, ["p", "c"], ["added"]).insert([1, 2], 1, {"added": "x"})])
    rig.run("ingest", "--drain")
    assert "the columns added" in rig.run("merge", status=1).err
    table(rig, ddl=DDL.replace("tags set<text>", "added text"), renames={"tags": None})
    assert values(rig, "added") == {1: None, 2: "x"}
    assert rig.merged("t", "c")[1] == {"p": 1, "c": 1, "added": None, "v": 1}
    table(rig, ddl=DDL.replace("v int, tags set<text>", "v text, added text"))
    assert "the type of v" in rig.run("merge", status=1).err


def test_a_transform_comes_and_goes_and_spark_is_refused(rig):
    connector = table(rig)
    rig.send(connector.insert([1, c], 1, {"v": c}) for c in (1, 2))
    rig.run("ingest", "--drain")
    assert "does not merge on Spark" in rig.run("merge", "--engine", "spark", status=2).err
    for transform, expected in ((None, [1, 2]), ({"where": "v = 2"}, [2]), (None, [1, 2])):
        rig.table("t", transform=transform)
        rig.run("merge")
        assert sorted(rig.merged("t", "c")) == expected


def test_a_value_of_the_wrong_type_stops_the_table_and_is_not_shown(rig):
    rig.send([table(rig).insert([1, 1], 1, {"v": "private"})])
    rig.run("ingest", "--drain")
    error = rig.run("merge", status=1).err
    assert "offset 0" in error and "v does not fit int" in error and "private" not in error


def test_check_names_what_debezium_leaves_out(rig):
    ddl = "CREATE TYPE u (a varint); " + DDL.replace("v int", "v decimal, s int static, w frozen<u>")
    rig.send([table(rig, ddl=ddl).insert([1, 1], 1, {})])
    findings = rig.run("check", "--json", status=1).json["findings"]
    lost = {finding["code"] for finding in findings if finding["level"] == "loss"}
    assert lost == {"user-types", "statics", "collections", "decimal-mode", "varint-mode"}


def test_cells_are_not_taken_for_rows(rig):
    rig.table("t", topics=[TOPIC])
    rig.send([Connector("legacy", TOPIC, ["p"], ["v"]).insert([1], 1, {"v": 1})])
    assert "cassandra://" in rig.run("ingest", "--drain", status=1).err


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"engine": "spark"}, "engine: spark"),
        ({"mode": "history"}, "mode: history"),
        ({"mask": {"drop": ["v"]}}, "mask"),
        ({"primary_key": ["v"]}, "primary_key"),
        ({"topics": ["a", "b"]}, "more than one topic"),
        ({"debezium": {"cdc.output.format": "advanced"}}, "cdc.include.after"),
    ],
)
def test_what_cannot_work_is_refused_by_name(rig, settings, named):
    table(rig)
    rig.table("t", **settings)
    assert named in rig.run("merge", status=2).err
