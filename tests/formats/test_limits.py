"""What a registry format must not get past: the size limit, a registry's lapse, and the TOAST placeholder."""

import json
import zlib
from types import SimpleNamespace
from uuid import UUID

import pytest

from lakefeed.connectors import source_blocks
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.kafka.records import KafkaRecords
from tests.formats.makers import records_of
from tests.formats.registries import Confluent, Glue
from tests.formats.support import letters, lookup
from tests.support.decoding import decoded_by
from tests.support.events import Stream


def read(decoder, *records):
    events, unusable = decoded_by(decoder, KafkaRecords.of(letters(records)))
    return [json.loads(own["json_record"])["id"] for own in events], unusable


def test_the_size_limit_counts_a_compressed_record_as_it_inflates():
    stream = Stream(schemas=False)
    with Glue() as server:
        prefix = b"\3\5" + UUID(server.add('{"type":"object"}', "JSON")["SchemaVersionId"]).bytes
        records = [stream.insert(id=id, name="a" * size) for id, size in enumerate([5000, 10, 5000])]
        records = [own._replace(value=prefix + zlib.compress(own.value)) for own in records]
        registry = lookup({"glue": {"region": "us-east-1", "endpoint": server.url}})
        assert read(EnvelopeDecoder([], {}, registry, 1000, source_blocks()), *records) == (
            [1],
            dict.fromkeys([0, 2], "larger than ingest.max_record_size"),
        )


def test_a_schema_that_the_registry_lacked_is_asked_for_again():
    record = Stream(schemas=False).insert(id=1)
    record = record._replace(value=b"\0\0\0\0\1" + record.value)
    with Confluent() as server:
        decoder = EnvelopeDecoder([], {}, lookup({"url": server.url}), 1000, source_blocks())
        assert read(decoder, record) == ([], {0: "schema not in the registry"})
        server.add("items", '{"type":"object"}', schemaType="JSON")
        assert read(decoder, record) == ([1], {})


@pytest.mark.parametrize("scale", [2, *(pytest.param(own, marks=pytest.mark.platform) for own in (0, 1))])
def test_the_placeholder_in_an_array_of_decimals_that_are_numbers(rig, scale):
    item = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    item["parameters"] = {"scale": str(scale), "connect.decimal.precision": "10"}
    stream = Stream(columns={"id": "int32", "prices": {"type": "array", "items": item}}, dialect="postgres")
    numbers = ",".join(f"{byte:.{scale}f}" for byte in b"__debezium_unavailable_value")
    first, update = stream.snapshot([{"id": 1, "prices": [7]}]), stream.update(id=1, prices=["here"])
    rig.table("items", topics=[stream.topic])
    rig.send([*first, update._replace(value=update.value.replace(b'"here"', numbers.encode()))])
    rig.sync()
    assert rig.merged("items")[1]["prices"] == [7]


@pytest.mark.parametrize("identity", ["default", "full"])
@pytest.mark.platform
def test_protobufs_empty_array_may_be_an_unchanged_value(rig, tmp_path, identity):
    from tests.formats import confluent_forms

    columns = {
        "id": "int32",
        "label": "string",
        "points": {"type": "array", "items": {"type": "int16", "optional": False}},
    }
    stream = Stream(columns=columns, dialect="postgres")
    (ddl := tmp_path / "items.sql").write_text(
        "CREATE TABLE items (id int PRIMARY KEY, label text, points smallint[]);"
    )
    first = {"id": 1, "label": "a", "points": list(range(3000))}
    records = [*stream.snapshot([first]), stream.insert(id=2, points=[]), stream.update(id=1, label="b")]
    for at, record in enumerate(records):
        key, value = json.loads(record.key), json.loads(record.value)
        source = [
            {"field": name, "type": "string" if isinstance(own, str) else "int64", "optional": False}
            for name, own in value["payload"]["source"].items()
        ]
        fields = [own | {"name": "Value", "optional": True} for own in value["schema"]["fields"]]
        fields += [{"field": "source", "name": "Source", "type": "struct", "fields": source, "optional": False}]
        fields += [{"field": "ts_ms", "type": "int64", "optional": True}]
        value["schema"], key["schema"]["name"] = {"type": "struct", "name": "db.Envelope", "fields": fields}, "db.Key"
        value["payload"]["before"] = first if at == 2 and identity == "full" else None
        records[at] = record._replace(key=json.dumps(key).encode(), value=json.dumps(value).encode())
    with Confluent() as server:
        converted = confluent_forms.convert(records, server.url, "protobuf")
        rig.table("items", topics=[stream.topic], ddl=str(ddl), never_null=["points"])
        rig.configure(schema_registry={"url": server.url})
        rig.send(records_of({"records": converted}, SimpleNamespace(records=records)))
        if identity == "default":
            error = rig.run("ingest", "--drain", status=1).err
            assert "offset 2" in error and "points" in error and "REPLICA IDENTITY FULL" in error
        else:
            rig.sync()
            assert {id: row["points"] for id, row in rig.merged("items").items()} == {1: [], 2: []}
