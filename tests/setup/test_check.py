"""`check` against captured topics, and against Kafka Connect's settings."""

import re

import pytest

from tests.servers.base import free_port
from tests.support.corpus import EXACT, LOSSY, Case
from tests.support.events import Stream
from tests.support.rig import Record

CAUSES = {
    "mysql-cascade-lossy": {"cascade": "ON DELETE CASCADE"},
    "mysql-dates-lossy": {"zero-date": "c_required_date", "zero-year": "c_year", "early-year": "enable.time.adjuster"},
    "mysql-default-null-avro-lossy": {"default-for-null": "ignore.default.for.nullables=true"},
    "mysql-default-null-lossy": {"default-for-null": "replace.null.with.default=false"},
    "mysql-millis-lossy": {"milliseconds": "c_datetime_6"},
    "postgres-default-null-lossy": {"default-for-null": "replace.null.with.default=false"},
    "postgres-millis-lossy": {"milliseconds": "time.precision.mode"},
    "postgres-nan-lossy": {"nan": "decimal.handling.mode=string"},
}
# These end on the right rows or are refused, yet the fault is real: the captured values just have no microseconds.
FAULTS = {"mysql-types-modes": "milliseconds", "postgres-types-modes": "milliseconds", "postgres-keyless": "no-key"}
ONLY_REORDERED = re.compile("rollover|clock|fail|history|lock|repartition|replica|restart|transaction")
FLATTENING = {"transforms": "flat", "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState"}


def findings(rig, *options):
    """By code, all that is not ok. The exit status must agree with them."""
    result = rig.run("check", "--json", *options, status=None)
    found = {finding["code"]: finding for finding in result.json["findings"] if finding["level"] != "ok"}
    assert result.status == int(any(finding["level"] != "warning" for finding in found.values()))
    return found


def levels(rig, *options):
    return {code: finding["level"] for code, finding in findings(rig, *options).items()}


def items(rig, connect=None, rows=({"id": 1, "name": "a"},), **stream):
    stream = Stream(**stream)
    rig.send(stream.snapshot(rows))
    rig.configure(**{"connect": {"url": connect.url}} if connect else {})
    rig.table("items", topics=[stream.topic])
    return stream


@pytest.mark.parametrize("name", LOSSY)
@pytest.mark.wide
def test_the_cause_of_each_lossy_capture_is_found(rig, name):
    rig.send(Case(name).set_up(rig).records)
    found = findings(rig)
    for code, words in CAUSES[name].items():
        assert words in found[code]["cause"] + found[code]["fix"]
    assert {code for code in found if found[code]["level"] != "warning"} <= CAUSES[name].keys()


@pytest.mark.parametrize("name", [name for name in EXACT if not ONLY_REORDERED.search(name)])
@pytest.mark.wide
def test_no_exact_capture_is_accused(rig, name):
    rig.send(Case(name).set_up(rig).records)
    faults = [code for code, level in levels(rig).items() if level != "warning"]
    assert faults == ([FAULTS[name]] if name in FAULTS else [])


@pytest.mark.parametrize("kind", ["mysql", "postgres"])
def test_the_documented_settings_pass(rig, connect, kind):
    columns = {"id": "int32", "name": {"type": "string", "default": "a"}}
    items(rig, connect, dialect=kind, columns=columns)
    connect.add("db", kind)
    assert levels(rig) == {}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"skipped.operations": None}, {"truncate": "warning"}),
        ({"skipped.operations": "u, d"}, {"skipped-changes": "loss"}),
        ({"errors.tolerance": "ALL"}, {"skipped-changes": "loss"}),
        ({"value.converter.replace.null.with.default": None}, {"default-for-null": "loss"}),
        ({"binary.handling.mode": "hex"}, {"debezium": "warning"}),
        ({"column.exclude.list": "shop.items.secret"}, {"debezium": "warning"}),
        ({"snapshot.select.statement.overrides": "shop.items"}, {"partial-snapshot": "warning"}),
        ({"state": "FAILED"}, {"connector-state": "failed"}),
        (
            FLATTENING | {"transforms.flat.delete.tombstone.handling.mode": "drop"},
            {"dropped-deletes": "loss", "default-for-null": "warning"},
        ),
    ],
)
def test_an_unsafe_setting_of_the_connector_is_named(rig, connect, settings, expected):
    items(rig, connect, columns={"id": "int32", "name": {"type": "string", "default": "none"}})
    connect.add("db", **settings)
    connect.add("another", **{"slot.drop.on.stop": "true"})
    assert levels(rig) == expected


@pytest.mark.parametrize(("sent", "level"), [("none", "loss"), ("a", "warning"), (None, None)])
def test_without_kafka_connect_a_default_is_suspect_only_where_it_was_sent(rig, sent, level):
    items(rig, rows=[{"id": 1, "name": sent}], columns={"id": "int32", "name": {"type": "string", "default": "none"}})
    assert levels(rig).get("default-for-null") == level


def test_a_hash_that_type_propagation_switches_off_fails(rig, connect):
    typed = {"type": "string", "parameters": {"__debezium.source.column.type": "VARCHAR"}}
    items(rig, connect, columns={"id": "int32", "name": typed, "other": typed})
    connect.add("db", **{"column.mask.hash.SHA-256.with.salt.pepper": r"shop\.items\.name"})
    result = rig.run("check", status=1)
    assert "told to hash name, but" in result.out and "pepper" not in result.out


def test_a_config_that_contradicts_the_connector_fails(rig, connect):
    items(rig, connect)
    connect.add("db")
    rig.table("items", debezium={"binary.handling.mode": "hex"})
    assert levels(rig) == {"debezium": "failed"}


def test_the_ddl_file_is_searched_and_a_finding_can_be_accepted(rig):
    items(rig)
    ddl = "CREATE TABLE items (id INT PRIMARY KEY, name TEXT, FOREIGN KEY (id) REFERENCES a (id) ON DELETE SET NULL)"
    (rig.folder / "schema.sql").write_text(ddl)
    rig.table("items", ddl="schema.sql")
    assert "ON DELETE SET NULL" in rig.run("check", status=1).out
    assert "cascade" in levels(rig, "--ignore", "other:cascade")
    assert "cascade" not in levels(rig, "--ignore", "items:cascade") | levels(rig, "--ignore", "cascade")


def test_a_primary_key_that_is_part_of_the_message_key_fails(rig):
    items(rig, key=("id", "name"))
    for key, level in ((["id"], "failed"), (["name", "id"], None)):
        rig.table("items", primary_key=key)
        assert levels(rig).get("key-not-unique") == level


def test_tables_that_cannot_be_merged_as_they_are(rig):
    stream = items(rig, dialect="postgres", schemas=False)
    rig.send([Record(stream.topic, b'{"id":1}', b"not JSON")])
    rig.table("typo", topics=["db.shop.itmes"])
    expected = {"no-types": "failed", "dead-letters": "warning", "no-topic": "warning", "no-connect": "warning"}
    assert levels(rig) == expected
    assert "no-types" not in levels(rig, "--table", "typo")


def test_every_dead_service_is_reported_without_its_password(rig):
    items(rig)
    (rig.folder / "file").touch()
    nowhere = f"me:hunter2@127.0.0.1:{free_port()}"
    rig.configure(lake="file/lake", schema_registry={"url": f"http://{nowhere}"}, connect={"url": f"http://{nowhere}"})
    rig.configure(metastore=f"thrift://127.0.0.1:{free_port()}")
    rig.table("items", source=f"mysql://{nowhere}/shop/items", ddl="absent.sql")
    assert levels(rig) == dict.fromkeys(["lake", "schema_registry", "connect", "metastore", "source", "ddl"], "failed")
    result = rig.run("check", status=1)
    assert "hunter2" not in result.out + result.err


def test_a_snapshot_leaves_out_what_kafka_connect_says_is_withheld(rig, connect):
    (rig.folder / "schema.sql").write_text(Stream().ddl())
    (rig.folder / "items.csv").write_text("id,name\n1,secret\n")
    rig.configure(connect={"url": connect.url})
    rig.table("items", topics=[r"^db\.shop\.items"], ddl="schema.sql")
    connect.add("db", **{"column.mask.hash.SHA-256.with.salt.pepper": r"shop\.items\.name"})
    command = ("snapshot", "items", "--from", rig.folder / "items.csv", "--taken-at", "2026-01-01T00:00Z")
    assert "--shard" in rig.run(*command, status=2).err
    rig.run(*command, "--shard", "shop.items")
    assert rig.live("items") == {1: {"id": 1}}
