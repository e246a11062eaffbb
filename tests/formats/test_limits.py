"""What a registry format must not get past: the size limit, a registry's lapse, and the TOAST placeholder."""

import json
import zlib
from uuid import UUID

import pytest

from lakefeed.connectors import source_blocks
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.kafka.records import KafkaRecords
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
