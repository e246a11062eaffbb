"""Decoding in bulk gives what decoding one by one gives."""

import json

import pyarrow as pa
import pytest

from lakefeed.debezium.formats import framing
from lakefeed.debezium.formats.encodings import avro_batches
from lakefeed.debezium.formats.encodings.avro import AvroReader
from lakefeed.debezium.formats.encodings.base import Doubts
from lakefeed.kafka.registry.base import RegisteredSchema
from tests.support.corpus import EXACT, Case
from tests.support.direct import Direct
from tests.support.events import Stream

AVRO = [name for name in EXACT if name.endswith("-avro")]


def as_json(schema, header, messages):
    bodies = avro_batches.as_json(schema, header, pa.array(messages, pa.binary()), lambda _: ())
    return None if bodies is None else bodies.to_pylist()


def by_schema(case):
    groups = {}
    for message in filter(None, (part for record in case.records for part in (record.key, record.value))):
        groups.setdefault(message[:5], []).append(message)
    for header, messages in groups.items():
        text = (case.folder / f"schemas/{int.from_bytes(header)}.avsc").read_text()
        yield AvroReader(RegisteredSchema("AVRO", text)), header, messages


@pytest.mark.parametrize("name", AVRO)
def test_avro_rows_are_the_same(name):
    for reader, header, messages in by_schema(Case(name)):
        sound = [
            message
            for message in messages
            if b'"NaN"' not in (text := reader.json(message[5:], Doubts())) and b"Infinity" not in text
        ]
        together = as_json(reader.plain_schema, header, sound)
        for message, body in zip(sound, together, strict=True):
            alone, found = json.loads(reader.json(message[5:], Doubts())), json.loads(body)
            if "op" in alone and "source" in alone:
                assert found["source"] == alone["source"]
                alone, found = (
                    [envelope[part] for part in ("before", "after", "op", "ts_ms")] for envelope in (alone, found)
                )
            assert found == alone
        assert sound == messages or as_json(reader.plain_schema, header, messages) is None


def test_one_damaged_avro_message_sends_the_batch_the_slow_way():
    reader, header, messages = next(by_schema(Case("mysql-shop-avro")))
    for damaged in (messages[3] + b"\2", messages[3][:-1], b"\0\0\0\7\7" + messages[3][5:]):
        assert as_json(reader.plain_schema, header, [*messages[:3], damaged, *messages[4:]]) is None


@pytest.mark.parametrize("name", ["mysql-types-avro", "postgres-types-avro", "postgres-toast-avro", "mysql-shop-avro"])
@pytest.mark.wide
def test_avro_in_bulk_ends_on_the_databases_rows(rig, monkeypatch, name):
    monkeypatch.setattr(framing, "BULK_AVRO_MESSAGES", 1)
    case = Case(name).set_up(rig)
    rig.send(case.records)
    rig.sync()
    for table in case.tables:
        case.assert_equals(table, rig.delta("merged", table))


@pytest.mark.parametrize(
    "row", ['{"id":1,"name":0.12345678901234567890123}', '{"id":1,"name":"\\u00e9\\/"}', '{ "id": 1, "name": 1E+400 }']
)
def test_raw_keeps_the_rows_text(tmp_path, row):
    lake, record = Direct(tmp_path), Stream(schemas=False).insert(id=1, name="x")
    assert not lake.ingest([record._replace(value=record.value.replace(b'{"id":1,"name":"x"}', row.encode()))])
    assert lake.query("SELECT json_record FROM raw.items").to_pylist() == [{"json_record": row}]


@pytest.mark.parametrize(
    "row", [b'"{\\"id\\":1}"', b"[1]", b"null", b'{"id":1,"name":"\xff"}', b"[" * 9999 + b"]" * 9999]
)
def test_what_is_no_row_is_a_dead_letter(tmp_path, row):
    lake, items = Direct(tmp_path), Stream()
    record = items.insert(id=1, name="x")
    bad = record._replace(value=record.value.replace(b'{"id":1,"name":"x"}', row))
    assert [letter.value() for letter in lake.ingest([bad, items.insert(id=2, name="y")])] == [bad.value]
    assert list(lake.live()) == [2]
