"""Formats, orders and shards that the captured cases do not show."""

import json
from datetime import UTC, date, datetime

import pytest

from tests.support.corpus import Case
from tests.support.events import Stream
from tests.support.rig import Record


@pytest.fixture
def items(rig):
    stream = Stream()
    rig.table("items", topics=[stream.topic])
    return stream


def names(rig):
    rig.sync()
    assert rig.live("items") == rig.merged("items")
    return {id: row["name"] for id, row in rig.merged("items").items()}


def edited(record, change):
    message = json.loads(record.value)
    change(message["payload"])
    return record._replace(value=json.dumps(message).encode())


def test_a_table_with_no_events_is_skipped_with_a_note(rig, items):
    assert "neither events nor a snapshot" in rig.sync()[0]["message"]


def test_raw_holds_one_image_per_key_and_day_as_it_was_sent(rig, items):
    for batch in range(3):
        rig.send(items.update(id=id, name=f"é{batch}") for id in (1, 2, 1))
        rig.run("ingest", "--drain")
    rig.send([items.delete(id=2)])
    items.now += 86_400_000
    rig.send([items.update(id=1, name="tomorrow")])
    rig.run("ingest", "--drain")
    rows = rig.delta("raw", "items").select(["offset", "op", "json_record"]).to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == [
        (8, "u", '{"id":1,"name":"é2"}'),
        (9, "d", '{"id":2,"name":null}'),
        (10, "u", '{"id":1,"name":"tomorrow"}'),
    ]


def test_bookkeeping_records_are_neither_rows_nor_dead_letters(rig, items):
    transaction = {"status": "END", "id": "571:5395", "event_count": 2, "data_collections": [], "ts_ms": 1}
    others = [Record(items.topic, b'{"serverName":"db"}', json.dumps(v).encode()) for v in ({"ts_ms": 1}, transaction)]
    ddl = items.schema_change("DROP TABLE other")._replace(topic=items.topic)
    rig.send([*others, ddl, items.insert(id=1, name="a")])
    assert names(rig) == {1: "a"}
    assert rig.raw("items").state.dead_letters == 0


def test_envelopes_of_debezium_1(rig, items):
    def older(payload):
        payload["source"]["snapshot"] = payload["op"] == "r"
        payload["transaction"] = None

    records = [*items.snapshot([{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]), items.update(id=1, name="c")]
    rig.send(edited(record, older) for record in records)
    assert names(rig) == {1: "c", 2: "b"}


@pytest.mark.parametrize(
    "forms", [("shop", "shop-avro"), ("shop-avro", "shop-schemaless"), ("shop-schemaless", "shop")]
)
@pytest.mark.parametrize("database", ["mysql", "postgres"])
@pytest.mark.wide
def test_a_topic_that_changes_its_format(rig, database, forms):
    first, second = (Case(f"{database}-{form}").set_up(rig) for form in forms)
    half = len(first.records) // 2
    assert [record.topic for record in first.records] == [record.topic for record in second.records]
    rig.send(first.records[:half] + second.records[half:])
    rig.sync()
    for table in second.tables:
        second.assert_equals(table, rig.delta("merged", table))


def test_a_binlog_that_was_reset(rig, items):
    items.file = 40
    rig.send([items.insert(id=1, name="a"), items.insert(id=2, name="b")])
    rig.sync()
    items.file, items.position, items.now = 1, 4, items.now + 5000
    rig.send([items.update(id=1, name="c"), items.delete(id=2)])
    assert names(rig) == {1: "c"}


@pytest.mark.parametrize("merged_between", [False, True])
def test_a_second_snapshot_removes_the_rows_deleted_meanwhile(rig, items, merged_between):
    rig.send([*items.snapshot([{"id": id, "name": "old"} for id in (1, 2, 3)]), items.update(id=1, name="newer")])
    if merged_between:
        rig.sync()
    items.now += 60_000
    rig.send([*items.snapshot([{"id": id, "name": "again"} for id in (1, 3, 4)]), items.update(id=4, name="last")])
    assert names(rig) == {1: "again", 3: "again", 4: "last"}


def test_a_replay_after_a_merge_brings_no_deleted_row_back(rig, items):
    insert = items.insert(id=1, name="a")
    rig.send([insert, items.insert(id=2, name="b"), items.delete(id=1)])
    rig.sync()
    rig.run("compact")
    rig.send([edited(insert, lambda payload: payload.update(ts_ms=items.now + 9000))])
    assert names(rig) == {2: "b"}


def test_shards_keep_colliding_ids_and_are_truncated_alone(rig):
    east, west = Stream(database="east"), Stream(database="west")
    rig.table("items", topics=[r"^db\..*\.items$"])
    rig.send([east.insert(id=1, name="e"), west.insert(id=1, name="w"), east.insert(id=2, name="f")])
    rig.sync()
    assert len(rig.delta("merged", "items")) == 3
    rig.send([east.truncate(), east.insert(id=3, name="g")])
    rig.sync()
    rows = rig.query("SELECT _shard, id, name FROM merged.items ORDER BY ALL").to_pylist()
    assert [tuple(row.values()) for row in rows] == [("db.east.items", 3, "g"), ("db.west.items", 1, "w")]


def test_infinite_dates_become_the_ends_of_the_calendar(rig):
    types = {"day": ("int32", "Date"), "at": ("int64", "MicroTimestamp"), "instant": ("string", "ZonedTimestamp")}
    columns = {name: {"type": type, "name": f"io.debezium.time.{kind}"} for name, (type, kind) in types.items()}
    items = Stream(columns={"id": "int32"} | columns, dialect="postgres")
    rig.table("items", topics=[items.topic])
    late = {"at": 9223372036825200000, "instant": "infinity"}
    rig.send([items.insert(id=1, day=-622191234, **late), items.insert(id=2, day=-2147472692, **late)])
    rig.send([items.insert(id=3, at=-9223372036832400000, instant="-infinity")])
    rig.sync()
    assert [tuple(row.values())[1:] for _, row in sorted(rig.merged("items").items())] == [
        *[(date.max, datetime.max, datetime.max.replace(tzinfo=UTC))] * 2,
        (None, datetime.min, datetime.min.replace(tzinfo=UTC)),
    ]


def test_names_and_values_stay_text(rig):
    odd = "a'); DROP TABLE changes; --\"/~$"
    items = Stream(columns={odd: "string", "c0": "string", "members": "int32"}, key=(odd,))
    rig.configure(lake="la'ke [1]*", merge={"file_rows": 1})
    rig.table("items", topics=[items.topic])
    rows = {f"{odd}{n}": {odd: f"{odd}{n}", "c0": "\0'\\", "members": n} for n in range(4)}
    for _ in range(2):
        rig.send(items.update(**row) for row in rows.values())
        rig.sync()
    assert rig.live("items", odd) == rows
