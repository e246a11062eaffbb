"""Every command that reads records knows the formats, also with the id in a header."""

import hashlib
import json

import pytest

from lakefeed.cassandra.events.decoder import CellDecoder
from lakefeed.debezium.decoding.salvage import salvage
from lakefeed.debezium.formats.framing import Unframer, is_binary
from tests.formats.registries import Confluent
from tests.formats.support import letters, lookup, of_table
from tests.support.rig import Record

every_kind = pytest.mark.parametrize(
    "name", ["apicurio-headers", "apicurio-json", "glue-zlib", "protobuf-wrapper-header"]
)


def only(case, table):
    case.records = [own for own in case.records if own.topic in ("prod", *case.tables[table]["topics"])]
    case.tables = {table: case.tables[table]}
    return case


@every_kind
def test_erase_finds_the_key_and_the_row_in_a_dead_letter(written, name):
    case = written(name)
    [letter] = letters(of_table(case, "texts")[:1])
    found = salvage(letter, Unframer(lookup(case.settings)), ["id"], [])
    assert [(json.loads(own.row)["id"], own.is_whole) for own in found[:2]] == [(1, False), (1, True)]
    without_registry = [own for own in salvage(letter, Unframer(lookup(None)), ["id"], []) if own.is_whole]
    assert (is_binary(letter), len(without_registry)) == ((False, 1) if name == "apicurio-json" else (True, 0))


def test_cassandras_events():
    cell = {"value": 7, "deletion_ts": None, "set": True}
    value = {
        "op": "i",
        "ts_ms": 1,
        "source": {"connector": "cassandra", "name": "db", "ts_us": 5},
        "after": {"id": cell},
    }
    plain = Record("db.shop.items", b'{"id":7}', json.dumps(value).encode())
    with Confluent() as server:
        server.add("key", '{"type":"record","name":"K","fields":[{"name":"id","type":"int"}]}')
        server.add("value", '{"type":"object"}', schemaType="JSON")
        headers = [("__key_schema_id", b"\0\0\0\0\1"), ("__value_schema_id", b"\0\0\0\0\2")]
        decoder = CellDecoder(settings={}, lookup=lookup({"url": server.url}), max_size=1 << 20)
        found, expected = (
            decoder.read(letters([own])) for own in (plain._replace(key=b"\x0e", headers=headers), plain)
        )
    assert len(found.events) == 1 and found == expected


@every_kind
@pytest.mark.platform
def test_dead_letters_are_replayed_with_a_mask_once_the_registry_has_their_schemas(rig, written, name):
    case = only(written(name), "texts").set_up(rig, mask={"hash": [{"column": "c_varchar", "algorithm": "sha-256"}]})
    rig.configure(schema_registry=case.settings)
    rig.send(case.records)
    schemas, case.server.schemas = case.server.schemas, []
    rig.run("ingest", "--drain")
    assert "dlq replay" in rig.run("dlq", "list", "--json").out
    case.server.schemas = schemas
    assert "0 left" in rig.run("dlq", "replay").out
    rig.table("texts", ddl=str(case.folder / "source.sql"))
    rig.sync()
    texts = {row["id"]: row["c_varchar"] for row in case.expected("texts")}
    assert {id: row["c_varchar"] for id, row in rig.merged("texts").items()} == {
        id: None if text is None else hashlib.sha256(text.encode()).hexdigest() for id, text in texts.items()
    }


@every_kind
@pytest.mark.platform
def test_init_check_monitor_and_erase(rig, written, name):
    case = only(written(name), "numbers")
    rig.send(case.records)
    rig.configure(schema_registry=case.settings)
    rig.run("init")
    assert list(rig.config.tables) == ["numbers"]
    rig.sync()
    case.assert_equals("numbers", rig.delta("merged", "numbers"))
    findings = rig.run("check", "--json", status=None).json["findings"]
    assert not [own for own in findings if own["level"] == "failed" or own["code"] == "dead-letters"]
    rig.run("monitor", "--once")
    rig.run("erase", "numbers", "--where", "id = 1", "--yes")
    assert set(rig.merged("numbers")) == {row["id"] for row in case.expected("numbers")} - {1}


@pytest.mark.parametrize("name", ["apicurio-headers", "protobuf-wrapper-header"])
@pytest.mark.platform
def test_append_mode_ignores_the_keys_header(rig, written, name):
    case = only(written(name), "numbers").set_up(rig, mode="append")
    rig.configure(schema_registry=case.settings)
    rig.send([*(own for own in case.records if own.topic == "prod"), *of_table(case, "numbers")[:5]])
    rig.sync()
    assert len(rig.delta("merged", "numbers")) == 5


@pytest.mark.wide
def test_check_compares_apicurios_ids_with_the_converters(rig, written):
    case = only(written("apicurio-as-confluent"), "numbers").set_up(rig)
    rig.send(case.records)
    rig.configure(schema_registry=case.settings)
    rig.table("numbers", debezium={"value.converter.apicurio.registry.use-id": "contentId"})
    findings = rig.run("check", "--json", status=1).json["findings"]
    assert [own["level"] for own in findings if own["code"] == "schema-ids"] == ["failed"]
