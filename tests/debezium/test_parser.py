"""The parser reads what Python's own JSON module reads, and keeps each row's text."""

import json
import random
import re
from itertools import groupby

import pytest

from lakefeed.debezium.formats.framing import Unframer
from lakefeed.kafka.records import KafkaRecords
from lakefeed.lake.dead_letters import DeadLetter
from tests.support.corpus import EXACT, Case
from tests.support.decoding import decoded, delivered
from tests.support.events import Stream


def by_topic(case):
    def topic(record):
        return record.topic

    return [list(own) for _, own in groupby(sorted(case.records, key=topic), topic)]


def position_of(source):
    if "file" in source:
        return int(source["file"].rpartition(".")[2]) << 32 | source["pos"]
    lsns = [source["lsn"], *json.loads(source.get("sequence") or "[]")]
    return max((int(lsn) for lsn in lsns if lsn is not None), default=None)


def row_text(event):
    return event["json_record"].replace('"__lakefeed_null_may_be_unchanged":true,', "")


def assert_is_event_of(event, body):
    envelope = json.loads(body)
    source = envelope["source"]
    assert (event["op"], event["ts_ms"], event["source_ts_ms"]) == (envelope["op"], envelope["ts_ms"], source["ts_ms"])
    assert (event["position"], event["server"]) == (position_of(source), source.get("server_id", 0))
    assert dict(event["shape"].origin.labels)["table"] == source["table"]
    if event["op"] != "t":
        assert json.loads(row_text(event)) == envelope["before" if event["op"] == "d" else "after"]
        assert row_text(event).encode() in body


@pytest.mark.parametrize("name", [name for name in EXACT if "flattened" not in name and "avro" not in name])
@pytest.mark.wide
def test_captures(name):
    unframer, checked = Unframer(lambda _: None), 0
    for records in by_topic(Case(name)):
        bodies = {at: unframer.one(record.value)[0] for at, record in enumerate(records) if record.value}
        bodies = {at: body for at, body in bodies.items() if body.startswith(b'{"before":')}
        events, unusable = decoded(delivered(records, piece=300))
        assert set(unusable.values()) <= {"no message key"}
        assert [event["record"] for event in events] == [at for at in bodies if at not in unusable]
        for event in events:
            assert_is_event_of(event, bodies[event["record"]])
        checked += len(bodies)
    assert checked


def is_json(value):
    try:
        json.dumps(json.loads(value.decode()), ensure_ascii=False).encode()  # which refuses half a surrogate pair
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("primary_key", [[], ["id"]])
@pytest.mark.parametrize("name", ["mysql-shop-schemaless", "postgres-shop-schemaless"])
@pytest.mark.wide
def test_damaged_envelopes(name, primary_key):
    chance = random.Random(1)
    sound = [record for record in Case(name).records if record.topic.endswith("orders") and record.value]
    noise = [b"", *(bytes([byte]) for byte in b'0019-.e"\\{}[],: nudmt\0\xff'), b"\\ud800", b"null", b',"after":']

    def damaged(record):
        at = chance.randrange(len(record.value))
        connector = re.search(rb'"connector":("\w+")', record.value)
        if connector.start(1) <= at <= connector.end(1):  # Another connector's name stops the table.
            return record
        return record._replace(
            value=record.value[:at] + chance.choice(noise) + record.value[at + chance.randrange(2) :]
        )

    originals = [chance.choice(sound) for _ in range(720)]
    records = [damaged(record) if chance.random() < 0.5 else record for record in originals]
    events, unusable = decoded(delivered(records), primary_key)
    by_record = {event["record"]: event for event in events}
    assert len(unusable) > 100
    for at, record in enumerate(records):
        if not is_json(record.value):
            assert at in unusable and at not in by_record
        elif record == originals[at]:
            assert_is_event_of(by_record[at], record.value)
        elif at not in unusable:
            assert row_text(by_record[at]).encode() in record.value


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


def test_numbers_of_any_length():
    items, chance, records = Stream(schemas=False), random.Random(1), []
    for id in range(3000):
        items.position, items.server = (chance.randrange(10 ** chance.randrange(1, digits)) for digits in (8, 5))
        items.file = chance.randrange(2)
        records.append(items.update(id=id, name="x"))
    events, _ = decoded(delivered(records, piece=2500))
    for event, record in zip(events, records, strict=True):
        assert_is_event_of(event, record.value)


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
    rows, unusable = decoded(batch)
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
    rows, _ = decoded(with_images(b'{"id":1,"x":0.1}', after))
    assert rows[0]["json_record"] == after.decode()


@pytest.mark.parametrize("number", [b"NaN", b"Infinity", b"-Infinity"])
def test_a_bare_non_finite_number_is_kept_as_it_was_sent(number):
    after = b'{"id":1, "x":%b,"y":"NaN \\" NaN"}' % number
    rows, _ = decoded(with_images(b"null", after))
    assert [row["json_record"] for row in rows] == [after.decode()]


def with_source(record, compact=True, **members):
    envelope = json.loads(record.value)
    envelope["source"] |= members
    layout = {"separators": (",", ":")} if compact else {"indent": 2}
    return record._replace(value=json.dumps(envelope, **layout).encode())


@pytest.mark.parametrize(
    ("members", "position"),
    [
        ({"pos": "77"}, 1 << 32 | 77),
        ({"pos": 77.0}, 1 << 32 | 77),
        ({"pos": " 76.5"}, 1 << 32 | 77),
        ({"pos": 77, "connector": "MySQL"}, 1 << 32 | 77),
        ({"pos": 77, "connector": None}, 1 << 32 | 77),
        ({"pos": "unknown"}, None),
        ({"pos": 1 << 70}, None),
        ({"file": ""}, None),
        ({"connector": "postgresql", "lsn": "5", "sequence": '["9","5"]'}, 9),
        ({"connector": "postgresql", "sequence": '[null,"5"]'}, 5),
        ({"connector": None, "file": None, "pos": None, "row": None, "server_id": None, "sequence": ["4", "5"]}, 5),
    ],
)
def test_odd_spellings_of_a_position(members, position):
    items = Stream(schemas=False)
    records = [items.insert(id=1), with_source(items.insert(id=2), **members), items.insert(id=3)]
    rows, _ = decoded(delivered(records))
    assert [row["position"] for row in rows] == [1 << 32 | 1100, position, 1 << 32 | 1300]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"query": json.loads("[" * 63 + "]" * 63)}, "nested too deeply"),
        ({"table": ["a"]}, "malformed envelope or schema"),
        ({"row": -1}, "negative log position"),
        ({"ts_ms": 1 << 60}, "timestamp out of range"),
    ],
)
def test_a_source_block_that_cannot_be_used(members, cause):
    items = Stream(schemas=False)
    rows, unusable = decoded(delivered([items.insert(id=1), with_source(items.insert(id=2), **members)]))
    assert ([row["record"] for row in rows], unusable) == ([0], {1: cause})


def test_a_placeholder_is_found_across_line_breaks():
    record = Stream(schemas=False).update(id=1, name=list(b"gone"))
    rows, _ = decoded(
        delivered([with_source(record, compact=False)]), settings={"unavailable.value.placeholder": "gone"}
    )
    assert [row["partial"] for row in rows] == [True]


def test_a_statement_in_the_envelope_changes_nothing():
    items = Stream(schemas=False)
    records = [items.update(id=id, name="x") for id in range(5)]
    with_statements = [
        with_source(record, query="UPDATE t SET a = '},\"after\":{' -- " + "[" * 99) for record in records
    ]
    assert decoded(delivered(with_statements)) == decoded(delivered(records))
