"""MongoDB's captured events, written again by Confluent's serializers."""

from types import SimpleNamespace

import pytest

from lakefeed.debezium.formats.framing import BULK_AVRO_MESSAGES
from tests.formats import confluent_forms
from tests.formats.makers import records_of
from tests.formats.registries import Confluent
from tests.mongodb.streams import documents, replayed
from tests.mongodb.test_stream import in_mongodb, merged

pytestmark = pytest.mark.long


def through(rig, records, encoding, repeats=0):
    with Confluent() as registry:
        written = {"records": confluent_forms.convert(records, registry.url, encoding)}
        framed = records_of(written, SimpleNamespace(records=records))
        changes = [own for own, plain in zip(framed, records, strict=True) if b'"op":"r"' not in (plain.value or b"")]
        rig.send(framed + changes * repeats)
        rig.configure(schema_registry={"url": registry.url})
        rig.table("orders", topics=[records[0].topic])
        rig.sync()
    assert rig.raw("orders").state.dead_letters == 0, rig.run("dlq", "list").out
    return documents(rig.merged("orders", "_id"))


@pytest.mark.parametrize(
    ("encoding", "in_bulk"), [("avro", False), ("avro", True), ("json", False), ("protobuf", False)]
)
def test_envelopes_give_the_documents_of_the_collection(rig, encoding, in_bulk):
    records = replayed("both_images", "orders")
    repeats = 2 * BULK_AVRO_MESSAGES // len(records) if in_bulk else 0
    assert through(rig, records, encoding, repeats) == in_mongodb("orders")


def test_flattened_avro_gives_what_flattened_json_does(rig, tmp_path):
    records = replayed("flat", "orders")
    # The transform gives the key's schema no name. Confluent's converter for Java supplies one.
    named = [own._replace(key=own.key.replace(b'"struct"', b'"struct","name":"ConnectDefault"')) for own in records]
    # The stand-in registry tells schemas apart by their text alone, and not by their references.
    named = [
        own._replace(value=own.value and own.value.replace(b'"name":"flat.', b'"name":"flat%d.' % at))
        for at, own in enumerate(named)
    ]
    assert through(rig, named, "avro") == merged(tmp_path / "json", records)
