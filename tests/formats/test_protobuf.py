"""Protobuf's NULL, zero and built-in types, in messages that are spelt out here."""

import pytest

from lakefeed.debezium.formats.encodings.base import Doubts
from lakefeed.debezium.formats.encodings.protobuf import ProtobufReader
from lakefeed.errors import TableStopped
from lakefeed.kafka.registry.base import RegisteredSchema, SchemaId
from tests.formats.registries import Confluent
from tests.formats.support import decode, of_table
from tests.support.rig import Record

ID = b"\x08\1"  # the field numbered 1 holds 1


def read(fields, payload, kind="short", start=b"\0"):
    text = f'syntax = "proto3"; package a.b; /* message No {{ */ message Row {{ {fields} }} message Other {{}}'
    return ProtobufReader(RegisteredSchema("PROTOBUF", text), SchemaId(kind, 1)).json(start + payload, Doubts())


@pytest.mark.parametrize(
    ("field", "payload", "expected"),
    [
        ("optional int32 x", b"", b"null"),
        ("optional int32 x", b"\x08\0", b"0"),
        ("google.protobuf.StringValue x", b"", b"null"),
        ("google.protobuf.StringValue x", b"\x0a\0", b'""'),
        ("int32 x", b"\x08" + b"\xff" * 9 + b"\1", b"-1"),
        ("double x", b"\x09\0\0\0\0\0\0\xf0\xff", b'"-Infinity"'),
        ("confluent.type.Decimal x", b"\x0a\5\x0a\1\xfb\x18\3", b"-0.005"),
        ("google.type.Date x", b"\x0a\7\x08\xb1\x0f\x10\x0c\x18\x1f", b"-1"),
        ("google.type.TimeOfDay x", b"\x0a\6\x08\1\x20\xc0\x84\x3d", b"3600001"),
        ("google.protobuf.Timestamp x", b"\x0a\x0f\x08" + b"\xff" * 9 + b"\1\x10\xc0\x84\x3d", b"-999"),
        ("repeated int64 x", b"\x0a\2\1\2", b"[1,2]"),
        ("map<string, int32> x", b"\x0a\3\x0a\1k", b'{"k":0}'),
        ("enum E { A = 0; B = 1 [deprecated = true]; } E x", b"\x08\1", b'"B"'),
    ],
)
def test_a_value_is_as_the_json_converter_writes_it(field, payload, expected):
    assert read(f"{field} = 1;", payload) == b'{"x":%b}' % expected


def test_each_maker_names_the_messages_type_in_its_own_way():
    fields = "int32 x = 1; message Inner { int32 y = 1; }"
    assert read(fields, ID, start=b"\4\0\0") == read(fields, ID, "glue", b"\2") == b'{"y":1}'
    with pytest.raises(TableStopped, match="inexact decimals"):
        read("additionalTypes.Decimal x = 1;", b"", "glue")


def test_the_converters_default_stops_the_table_and_names_the_setting(written):
    case = written("protobuf-default")
    with pytest.raises(TableStopped, match=r"value\.converter\.optional\.for\.nullables=true"):
        decode(of_table(case, "numbers"), case.settings)


@pytest.mark.parametrize(
    ("field", "column", "stop", "way_out", "value"),
    [
        ("repeated int32 x", "int[]", "empty array", {"mask": {"drop": ["x"]}}, []),
        pytest.param(
            "int32 x",
            "int",
            "optional.for.nullables",
            {"debezium": {"value.converter.optional.for.nullables": "true"}},
            0,
            marks=pytest.mark.platform,
        ),
    ],
)
def test_a_value_that_may_be_null_stops_the_table_unless_it_cannot_be(rig, field, column, stop, way_out, value):
    with Confluent() as server:
        server.add("items", f"message Value {{ int32 id = 1; {field} = 2; }}", schemaType="PROTOBUF")
        rig.configure(schema_registry={"url": server.url})
        rig.send([Record("items", b'{"id":1}', b"\0\0\0\0\1\0" + ID, timestamp=1_700_000_000_000)])
        for name, nullable, settings in [("open", "", {}), ("never", "NOT NULL", {}), ("settled", "", way_out)]:
            (rig.folder / f"{name}.sql").write_text(f"CREATE TABLE items (id int4 PRIMARY KEY, x {column} {nullable});")
            rig.table(name, topics=["items"], ddl=f"{name}.sql", **settings)
        assert stop in rig.run("ingest", "--drain", status=1).err
        assert rig.live("never") == {1: {"id": 1, "x": value}} and list(rig.live("settled")) == [1]
        found = rig.run("check", "--json", status=1).json["findings"]
        assert [own["subject"] for own in found if (own["code"], own["level"]) == ("protobuf", "failed")] == ["open"]


def test_connects_times_need_their_setting():
    with Confluent() as server:
        text = "message Value { int32 id = 1; google.protobuf.Timestamp at = 2; }"
        server.add("items", text, schemaType="PROTOBUF")
        records, settings = [Record("items", b'{"id":1}', b"\0\0\0\0\1\0" + ID + b"\x12\2\x08\5")], {"url": server.url}
        with pytest.raises(TableStopped, match=r"time\.precision\.mode: connect"):
            decode(records, settings)
        (event,), _ = decode(records, settings, {"time.precision.mode": "connect"})
        assert event["json_record"] == '{"id":1,"at":5000}'
