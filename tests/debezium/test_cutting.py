"""Envelopes that are cut by a template give what the parser gives."""

import json
import random
import re
from itertools import groupby
from unittest.mock import patch

import pytest

from lakefeed import sql
from lakefeed.debezium.decoding import decoder as events
from lakefeed.debezium.decoding.cutting import cut
from lakefeed.kafka.records import KafkaRecords
from lakefeed.lake.dead_letters import DeadLetter
from tests.support.corpus import EXACT, Case
from tests.support.events import Stream

CONNECTION = sql.connect(256 << 20)


def delivered(records, piece=7):
    place = {"topic": records[0].topic, "timestamp_ms": 1, "headers": []}
    rows = [
        DeadLetter(place | {"partition": record.partition, "offset": at, "key": record.key, "value": record.value})
        for at, record in enumerate(records)
    ]
    return KafkaRecords.joined([KafkaRecords.of(rows[at : at + piece]) for at in range(0, len(rows), piece)])


def decoded(batch, primary_key=(), lookup=lambda _: None, settings=None):
    decoder = events.EnvelopeDecoder(list(primary_key), settings or {}, lookup, 1 << 24)
    found = decoder.decode(CONNECTION, decoder.prepare(batch), set())
    return [row | {"shape": found.shapes[row["shape"]]} for row in found.events.to_pylist()], found.unusable


def parsed(*arguments, **options):
    with patch.object(events, "cut", return_value=None):
        return decoded(*arguments, **options)


def cut_count(batch):
    values = batch.table["value"]
    return len(cut(values, values.is_valid().to_numpy(), False) or ())


def by_topic(case):
    def topic(record):
        return record.topic

    return [delivered(list(own)) for _, own in groupby(sorted(case.records, key=topic), topic)]


@pytest.mark.parametrize("name", EXACT)
def test_captures(name):
    case = Case(name)
    schemas = {int(path.stem): path.read_text() for path in case.folder.glob("schemas/*.avsc")}
    for batch in by_topic(case):
        assert decoded(batch, lookup=schemas.get) == parsed(batch, lookup=schemas.get)


@pytest.mark.parametrize("name", ["mysql-shop-schemaless", "postgres-shop-schemaless"])
def test_all_that_debezium_sends_is_cut(name):
    batch = max(by_topic(Case(name)), key=len)
    assert cut_count(batch) == len(batch) - batch.table["value"].null_count > 100
    assert decoded(batch, ["id"]) == parsed(batch, ["id"])


@pytest.mark.parametrize("primary_key", [[], ["id"]])
@pytest.mark.parametrize("name", ["mysql-shop-schemaless", "postgres-shop-schemaless"])
def test_damaged_envelopes(name, primary_key):
    chance = random.Random(1)
    sound = [record for record in Case(name).records if record.topic.endswith("orders") and record.value]
    noise = [b"", *(bytes([byte]) for byte in b'0019-.e"\\{}[],: nudmt\0\xff'), b"\\ud800", b"null", b',"after":']

    def damaged(record):
        # An update's `before` is not read, and so cannot be found damaged.
        at = chance.randrange(record.value.index(b',"after":'), len(record.value))
        connector = re.search(rb'"connector":("\w+")', record.value)
        if connector.start(1) <= at <= connector.end(1):  # Another connector's name stops the table.
            return record
        return record._replace(
            value=record.value[:at] + chance.choice(noise) + record.value[at + chance.randrange(2) :]
        )

    for _ in range(12):
        records = [chance.choice(sound) for _ in range(60)]
        batch = delivered([damaged(record) if chance.random() < 0.5 else record for record in records])
        assert cut_count(batch) > 10
        assert decoded(batch, primary_key) == parsed(batch, primary_key)


@pytest.mark.parametrize("op", ["u", "d"])
def test_columns_that_are_named_like_the_envelopes_members(op):
    row = {"id": 1, "point": {"x": 1}, "after": {"id": 2}, "source": {"table": "other"}, "op": "c"}
    record = Stream(columns=dict.fromkeys(row, "string"), schemas=False).event(op, row)
    value = json.dumps(json.loads(record.value) | {"before": row}, separators=(",", ":")).encode()
    rows, unusable = decoded(delivered([record._replace(value=value)]))
    assert not unusable
    assert [(found["op"], json.loads(found["json_record"])) for found in rows] == [(op, row)]


def test_shards_whose_names_differ_in_a_digit_stay_apart():
    shards = [Stream(f"items_{n}", schemas=False, topic="items") for n in range(50)]
    rows, _ = decoded(delivered([shard.insert(id=1, name="x") for shard in shards * 100], piece=600))
    assert [row["shape"].origin.name for row in rows] == [f"db.shop.items_{n}" for n in range(50)] * 100


@pytest.mark.parametrize("spelled", ["n/é", "n\\/é", "n/\\u00e9", "\\u006e/\\u00E9"])
def test_a_placeholder_is_found_however_it_is_spelled(spelled):
    record = Stream(schemas=False).update(id=1, name="x")
    batch = delivered([record._replace(value=record.value.replace(b'"x"', f'"{spelled}"'.encode()))])
    rows, _ = decoded(batch, settings={"unavailable.value.placeholder": "n/é"})
    assert cut_count(batch) == 1
    assert [row["partial"] for row in rows] == [True]


@pytest.mark.parametrize(
    "before", [b'{"id":oops}', b'{"id":"\xff"}', b'{"id":%b}' % (b"[" * 99_999 + b"]" * 99_999)], ids=range(3)
)
def test_a_damaged_first_record_does_not_take_the_others_along(before):
    items = Stream(schemas=False)
    first, *others = [items.update(id=id, name="x") for id in range(50)]
    rows, unusable = decoded(delivered([first._replace(value=first.value.replace(b"null", before, 1)), *others]))
    assert [row["record"] for row in rows] == list(range(1, 50))
    assert list(unusable) == [0]


@pytest.mark.parametrize("op", ["d", "t"])
def test_a_damaged_delete_or_truncate_is_not_applied(op):
    record = Stream(schemas=False).event(op, {"id": 1})
    value = json.dumps(json.loads(record.value) | {"after": "?"}, separators=(",", ":")).encode()
    assert decoded(delivered([record._replace(value=value.replace(b'"?"', b"{oops}"))])) == ([], {0: "not valid JSON"})


def test_tails_whose_numbers_differ_in_length_are_cut():
    items, chance, records = Stream(schemas=False), random.Random(1), []
    for id in range(3000):
        items.position, items.server = (chance.randrange(10 ** chance.randrange(1, digits)) for digits in (8, 5))
        items.file = chance.randrange(2)
        records.append(items.update(id=id, name="x"))
    batch = delivered(records, piece=600)
    assert cut_count(batch) == len(batch)
    assert decoded(batch) == parsed(batch)


def test_unreadable_headers_matter_only_to_a_flattened_record():
    class OddHeaders(DeadLetter):
        def headers(self):
            raise SystemError  # as the client does, which cannot itself send such a header

    envelope = Stream(schemas=False).insert(id=1, name="a")
    place = {"topic": envelope.topic, "partition": 0, "timestamp_ms": 1, "key": envelope.key}
    values = enumerate([envelope.value, b'{"id":1,"name":"b"}'])
    rows, unusable = decoded(
        KafkaRecords.of([OddHeaders(place | {"offset": at, "value": value}) for at, value in values])
    )
    assert [row["record"] for row in rows] == [0]
    assert unusable == {1: "a header's name is not UTF-8"}


@pytest.mark.parametrize(
    ("part", "sound", "odd"),
    [
        ("key", b"0}", b"0,}"),
        ("key", b"0}", b"NaN}"),
        ("value", b'"x"}', b'"x", }'),
        ("value", b'"x"}', b"[1,]}"),
        ("value", b'"x"}', b'{"a":1,\n}}'),
    ],
)
def test_what_only_duckdb_takes_for_json_is_unusable(part, sound, odd):
    items = Stream(schemas=False)
    first, *others = [items.update(id=id, name="x" if id == 0 else 'x", ]') for id in range(3)]
    batch = delivered([first._replace(**{part: getattr(first, part).replace(sound, odd)}), *others])
    for rows, unusable in (decoded(batch), parsed(batch)):
        assert list(unusable) == [0]
        assert [(row["record"], row["shape"].schema.key) for row in rows] == [(1, ("id",)), (2, ("id",))]


def with_images(before, after):
    record = Stream(schemas=False).update(id=1, name="x")
    tail = record.value[record.value.index(b',"source":') :]
    return delivered([record._replace(value=b'{"before":%b,"after":%b%b' % (before, after, tail))])


def test_a_primary_key_changes_beside_a_bare_nan():
    rows, _ = decoded(with_images(b'{"id":1,"x":NaN}', b'{"id":2,"x":NaN}'), ["id"])
    assert [(row["op"], json.loads(row["json_record"])["id"]) for row in rows] == [("d", 1), ("u", 2)]


def test_a_number_that_rounds_to_the_one_before_keeps_its_digits():
    after = b'{"id":1,"x":0.10000000000000000001}'
    rows, _ = parsed(with_images(b'{"id":1,"x":0.1}', after))
    assert rows[0]["json_record"] == after.decode()
