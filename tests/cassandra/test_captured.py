"""What Debezium 3.4.1 sent for captured/writes.cql on Cassandra 5.0, with decimals and varints as strings."""

import datetime as dt
import json
import math
from pathlib import Path

import pytest

from lakefeed import clock
from tests.support.rig import Record

CAPTURED = Path(__file__).parent / "captured"
EVENTS = [json.loads(line) for line in (CAPTURED / "events.jsonl").read_text().splitlines()]


@pytest.fixture
def replay(rig, monkeypatch):
    monkeypatch.setattr(clock, "now_ms", lambda: EVENTS[-1]["value"]["ts_ms"])  # before any TTL ends

    def rows(table, chosen=lambda written: True):
        topic = f"app.shop.{table}"
        rig.table(table, topics=[topic], ddl=str(CAPTURED / "schema.cql"))
        own = [event for event in EVENTS if event["topic"] == topic and chosen(event["value"]["source"]["ts_us"])]
        rig.send(Record(topic, json.dumps(e["key"]).encode(), json.dumps(e["value"]).encode()) for e in own[::-1])
        rig.run("ingest", "--drain")
        assert own and not rig.raw(table).state.dead
        return rig.query(f"SELECT * EXCLUDE (_shard, _ts_ms, _order) FROM {table} ORDER BY ALL").to_pylist()

    return rows


def test_every_type(replay):
    full, sparse, updated = replay("every_type")
    assert full == {
        "id": "00000000-0000-4000-8000-000000000001", "a_ascii": "a", "a_bigint": -(2**63), "a_blob": b"\0\xff",
        "a_boolean": True, "a_date": dt.date(2024, 2, 29), "a_double": 0.1, "a_float": 0.10000000149011612,
        "a_decimal": "12345678901234567890123456789012345678901234.5600", "a_duration": "0mo0d31276800003000000ns",
        "a_inet": "2001:db8::1", "a_int": -7, "a_smallint": 300, "a_text": 'é "x"', "a_time": "12:34:56.123456789",
        "a_timestamp": dt.datetime(2024, 2, 29, 1, 2, 3, 456000, dt.UTC), "a_tinyint": -3,
        "a_timeuuid": "d2177dd0-eaa2-11de-a572-001b779c76e3", "a_varint": "123456789012345678901234567890123456789012",
        "a_list": [3, 1, 3], "a_set": ["a", "b", "zz"], "a_map": [("b", 2), ("zz", 1)],
        "by_number": [(-1, "y"), (10, "x")], "a_tuple": {"field_0": 1, "field_1": None}, "frozen_list": [2, 1],
        "frozen_set": ["b", "zz"], "frozen_map": [("b", 2), ("zz", 1)],
        "nested": [[dt.datetime(2020, 1, 1, tzinfo=dt.UTC)]],
    }  # fmt: skip
    assert math.isnan(sparse["a_double"])
    assert [sparse[name] for name in ("a_float", "a_list", "a_set", "frozen_list")] == [-math.inf, None, None, []]
    # The removal of an element looks like its addition, so the collection stays as it was.
    assert (updated["a_list"], updated["by_number"], updated["a_text"]) == ([1, 2], None, "")


def test_cell_row_range_and_partition_deletes(replay):
    def shown(rows):
        return [(row["site"], row["at"].timestamp(), row["v"], row["w"], row["tags"]) for row in rows]

    later = [("a", 2, None, None, None), ("a", 3, 5, None, ["t"]), ("a", 4, 1, None, None)]
    assert shown(replay("readings", lambda written: written <= 110)) == [("a", 1, 2, None, None), *later]
    assert shown(replay("readings", lambda written: written <= 116)) == later[2:]
    assert shown(replay("readings")) == [("b", 0.001, 1, None, None), ("c", 0.001, 1, None, None)]


def test_a_range_may_end_at_any_kind_of_value(replay):
    assert replay("bounds") == []
