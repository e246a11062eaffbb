"""What cannot be read stops the table and is named. One damaged record is a dead letter."""

import gzip
import json

import pytest

from lakefeed.debezium.formats import framing
from lakefeed.errors import TableStopped, Unavailable
from tests.formats.makers import FORMS
from tests.formats.registries import Apicurio, Confluent
from tests.formats.support import decode, of_table
from tests.support.events import Stream
from tests.support.rig import Record

READ = [name for name in FORMS if name != "protobuf-default"]
ONE_OF_EACH_REGISTRY = ["avro-header", "apicurio-headers", "glue"]
CLOUD_EVENT = {"id": "x", "source": "/debezium", "specversion": "1.0", "type": "io.debezium.mysql.datachangeevent"}


def rows(events):
    return [json.loads(event["json_record"]) for event in events]


@pytest.mark.parametrize("name", READ)
def test_a_damaged_record_is_unusable_and_the_others_are_read(written, name):
    case = written(name)
    records = of_table(case, "moments")[:9]
    damaged = {0: records[0].value[:-3], 4: records[4].value + b"\xff", 5: records[5].value[:3], 8: b""}
    records = [record._replace(value=damaged.get(at, record.value)) for at, record in enumerate(records)]
    events, unusable = decode(records, case.settings)
    assert sorted(unusable) == sorted(damaged) and [event["record"] for event in events] == [1, 2, 3, 6, 7]


@pytest.mark.parametrize("name", ["apicurio-headers", "apicurio-8-bytes", "glue", "avro-references"])
def test_bulk_decoding_gives_the_same_rows(written, monkeypatch, name):
    case = written(name)
    one_by_one, _ = decode(of_table(case, "moments"), case.settings)
    monkeypatch.setattr(framing, "BULK_AVRO_MESSAGES", 1)
    assert rows(decode(of_table(case, "moments"), case.settings)[0]) == rows(one_by_one)


def test_a_topic_may_change_its_format_within_a_batch(written):
    confluent, glue = written("avro-header"), written("glue-zlib")
    first, second = of_table(confluent, "moments")[:40], of_table(glue, "moments")[:40]
    mixed = [pair[at % 2] for at, pair in enumerate(zip(second, first, strict=True))]
    assert decode(mixed, confluent.settings | glue.settings)[0] == decode(first, confluent.settings)[0]


@pytest.mark.parametrize("name", ONE_OF_EACH_REGISTRY)
def test_an_outage_waits_and_a_missing_schema_is_a_dead_letter(written, name):
    case = written(name)
    records, case.server.outage = of_table(case, "moments")[:3], 503
    with pytest.raises(Unavailable, match="did not give schema"):
        decode(records, case.settings)
    case.server.outage, case.server.schemas = None, []
    assert decode(records, case.settings) == ([], dict.fromkeys(range(3), "schema not in the registry"))


@pytest.mark.parametrize("name", ["apicurio-headers", "apicurio-8-bytes", "apicurio-json", "glue"])
def test_another_makers_id_is_not_looked_up_at_confluent(written, name):
    records, confluent = of_table(written(name), "moments"), written("avro-references")
    for settings in (None, confluent.settings):
        with pytest.raises(TableStopped, match="Glue" if name == "glue" else "Apicurio"):
            decode(records, settings)


@pytest.mark.parametrize("name", ["apicurio-8-bytes", "apicurio-as-confluent", "apicurio-as-3", "apicurio-json"])
def test_the_wrong_kind_of_apicurios_ids_stops_the_table(written, name):
    case, right = written(name), FORMS[name].ids
    wrong = {"global": "content", "content": "global"}[right]
    with pytest.raises(TableStopped, match=f"schema_registry.ids: {right}"):
        decode(of_table(case, "moments"), case.settings | {"ids": wrong})


@pytest.mark.parametrize("api", ["registry/v2", "registry/v3", "ccompat/v7"])
def test_an_id_that_fits_as_both_kinds_needs_the_setting(api):
    def row(name):
        fields = [{"name": "id", "type": "int"}, {"name": name, "type": "int"}]
        return json.dumps({"type": "record", "name": "Row", "fields": fields})

    with Apicurio() as server:
        for artifact, text in [("a", '"int"'), ("b", '"int"'), ("items", row("price")), ("items", row("cost"))]:
            server.add(artifact, text)
        settings = {"url": f"{server.url}/apis/{api}"}

        def read(id, **more):
            return rows(decode([Record("items", b'{"id":1}', b"\0\0\0\0%c\2\4" % id)], settings | more)[0])

        with pytest.raises(TableStopped, match="`global` or `content`"):
            read(3)
        assert read(3, ids="global") == read(2) == [{"id": 1, "price": 2}]
        assert read(3, ids="content") == read(4) == [{"id": 1, "cost": 2}]


@pytest.mark.parametrize(
    ("more", "named"),
    [
        (
            {
                "ruleSet": {
                    "domainRules": [{"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}]
                }
            },
            "encrypted",
        ),
        (
            {"ruleSet": {"encodingRules": [{"kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT_PAYLOAD"}]}},
            "encrypted",
        ),
        ({"schemaType": "THRIFT"}, "THRIFT"),
        ({"schemaType": "PROTOBUF"}, "PROTOBUF"),
    ],
)
def test_a_schema_that_cannot_be_read_is_named(more, named):
    with Confluent() as server:
        server.add("items", '"string"', **more)
        with pytest.raises(TableStopped, match=named):
            decode([Record("items", b'{"id":1}', b"\0\0\0\0\1\0")], {"url": server.url})


@pytest.mark.parametrize(
    ("value", "headers", "named"),
    [
        (
            json.dumps(CLOUD_EVENT | {"data": {}}).encode(),
            [("__debezium.context.connectorName", "mysql")],
            "CloudEvents",
        ),
        (b"Struct{after=Struct{id=1},op=c}", [], "StringConverter"),
        (gzip.compress(b"{}"), [], "compressed"),
        (b'{"database":"a","table":"b","type":"insert","ts":1,"data":{"id":1}}', [], "Maxwell"),
        (b"\2\4", [("content-type", "avro/binary+0a1b")], "Azure"),
        (b"\x85\xa6before\xc0\1", [], "binary form"),
    ],
)
def test_a_foreign_format_is_named(value, headers, named):
    with pytest.raises(TableStopped, match=named):
        decode([Record("items", b'{"id":1}', value, headers=headers)] * 2, None)


def test_avro_in_its_json_encoding_is_named(written):
    case = written("apicurio-headers")
    sound = of_table(case, "moments")[0]
    with pytest.raises(TableStopped, match=r"apicurio\.registry\.avro\.encoding"):
        decode([sound, sound._replace(key=b'{"id":1}')], case.settings)


def test_one_stray_record_is_a_dead_letter_once_a_usable_one_follows():
    stream = Stream()
    records = [stream.insert(id=1), Record(stream.topic, b'{"id":1}', b"<?xml version='1.0'?>"), stream.insert(id=2)]
    with pytest.raises(TableStopped, match="XML"):
        decode(records[:2], None)
    events, unusable = decode(records, None)
    assert (len(events), list(unusable)) == (2, [1])


def test_a_stop_leaves_the_records_in_kafka_and_the_other_tables_going(rig, items):
    rig.send([Record("events", b'{"id":1}', json.dumps(CLOUD_EVENT).encode()), items.insert(id=1, name="a")])
    rig.table("events", topics=["events"])
    result = rig.run("ingest", "--drain", status=1)
    assert "CloudEvents" in result.err and "dismiss" not in result.err
    assert not rig.raw("events").state.dead and list(rig.live("items")) == [1]
