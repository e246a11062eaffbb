"""Changes of log and of form that the positions of a table's own rows do not show."""

import json

import pytest

from lakefeed.connectors.mysql.schema_records import schema_changes
from lakefeed.lake.schema_history import SchemaHistory, SchemaTopicProgress
from tests.support import direct
from tests.support.direct import Direct
from tests.support.events import Stream, ms

HOUR = 3_600_000
TRUNCATE = "TRUNCATE TABLE items"
in_any_batches = pytest.mark.parametrize("size", [1, 100])


@pytest.fixture
def lake(tmp_path):
    return Direct(tmp_path, {"resnapshot": "auto"})


def ingest(lake, records, size):
    for start in range(0, len(records), size):
        assert not lake.ingest(records[start : start + size])


def names(lake):
    lake.merge()
    return {id: row["name"] for id, row in lake.merged().items()}


def declare(lake, record):
    history = SchemaHistory(lake.store, "db")
    for change in schema_changes(record.value):
        history.add(change)
    history.save_progress(SchemaTopicProgress({0: history.progress().offsets.get(0, 0) + 1}))


def edited(record, change):
    message = json.loads(record.value)
    change(message.get("payload", message))
    return record._replace(value=json.dumps(message, separators=(",", ":")).encode())


def flat(record, lag=0, positions=False):
    message, record = json.loads(record.value), record._replace(timestamp=record.timestamp + lag)
    event = message["payload"]
    if event["op"] == "d":
        return record._replace(value=None)
    row = event["after"] | {"__ts_ms": event["ts_ms"]}
    row |= {f"__source_{name}": event["source"][name] for name in ("file", "pos", "ts_ms") if positions}
    return record._replace(value=json.dumps({"schema": message["schema"]["fields"][1], "payload": row}).encode())


def rows(*ids):
    return [{"id": id, "name": "read"} for id in ids]


@pytest.mark.parametrize("positions", [False, True])
def test_envelopes_go_on_above_flattened_records(lake, positions):
    items = Stream()
    items.file = 9
    first = items.insert(id=1, name="old")
    items.file, items.now = 1, items.now + HOUR
    old = [first, items.update(id=1, name="old"), items.insert(id=2, name="old")]
    lake.ingest([flat(record, positions=positions) for record in old])
    lake.ingest([items.update(id=1, name="new"), items.delete(id=2)])
    assert names(lake) == {1: "new"}


@pytest.mark.parametrize("forms", ["ef", "fe", "efe", "fef"])
def test_a_truncate_keeps_its_place_through_changes_of_form(lake, forms):
    items = Stream()
    for at, form in enumerate(forms):
        records = [items.insert(id=10 + at, name="before")]
        if at == len(forms) - 2:
            declare(lake, items.schema_change(TRUNCATE))
        records.append(items.insert(id=20 + at, name="after"))
        lake.ingest(list(map(flat, records)) if form == "f" else records)
    assert sorted(names(lake)) == [9 + len(forms), 18 + len(forms), 19 + len(forms)]


@in_any_batches
@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize("lag", [-200, 200])
def test_the_offset_orders_a_tombstone(lake, size, positions, lag):
    items = Stream()
    records = [items.insert(id=1, name="a"), items.delete(id=1), items.insert(id=1, name="again")]
    records += [items.insert(id=2, name="b"), items.delete(id=2)]
    ingest(lake, [flat(record, lag, positions) for record in records], size)
    assert names(lake) == {1: "again"}


@pytest.mark.parametrize("size", [1, 2, 100])
@pytest.mark.parametrize("deletes", [1, 3])
def test_a_tombstone_that_is_the_first_flattened_record_deletes(lake, monkeypatch, size, deletes):
    items = Stream()
    decoder = direct.new_decoder(lake.config, lake.table, lake.raw, None)
    monkeypatch.setattr(direct, "new_decoder", lambda *_: decoder)  # as a running ingest keeps it
    lake.ingest([items.insert(id=id, name="a") for id in range(deletes + 1)])
    records = [items.delete(id=id + 1) for id in range(deletes)] + [items.update(id=0, name="a")] * (deletes == 1)
    ingest(lake, list(map(flat, records)), size)
    assert names(lake) == {0: "a"}


@in_any_batches
def test_the_tombstone_of_a_delete_envelope_is_no_delete(lake, size):
    items = Stream()
    first, delete, again = items.insert(id=1, name="a"), items.delete(id=1), items.insert(id=1, name="again")
    tombstone = delete._replace(value=None, timestamp=items.now + 5000)
    ingest(lake, [first, delete, tombstone, again, tombstone, again, flat(items.insert(id=2, name="b"))], size)
    assert names(lake) == {1: "again", 2: "b"}


@pytest.mark.parametrize("has_rows", [False, True])
def test_a_truncate_of_the_old_log_stays_below_the_new(lake, has_rows):
    items = Stream()
    records = [items.insert(id=1, name="gone")] * has_rows
    items.position = 90_000
    declare(lake, items.schema_change(TRUNCATE))
    items.now, items.position = items.now + HOUR, 4000
    lake.ingest([*records, items.insert(id=2, name="b")])
    assert names(lake) == {2: "b"}
    for _ in range(2):
        records = []
        for _ in range(600):
            items.now, items.position = items.now + 120_000, items.position + 2000
            records.append(items.update(id=3, name="c"))
        lake.ingest(records)
    assert names(lake) == {2: "b", 3: "c"}
    assert len(lake.raw.state.logs["db"].trail) < 4000


@pytest.mark.parametrize("next_file", [1, 8])
def test_a_truncate_of_the_new_log_needs_no_row_after_it(lake, next_file):
    items = Stream()
    items.file = 7
    lake.ingest([items.insert(id=1, name="a")])
    items.now, items.file = items.now + HOUR, 1
    declare(lake, items.schema_change(TRUNCATE))
    assert names(lake) == {}
    items.file = next_file
    lake.ingest([items.insert(id=2, name="b")])
    assert names(lake) == {2: "b"}


def test_a_statement_that_ran_long_keeps_its_position(lake):
    items = Stream()
    started, items.now = items.now, items.now + HOUR
    lake.ingest([items.insert(id=1, name="a")])
    declare(lake, edited(items.schema_change(TRUNCATE), lambda change: change["source"].update(ts_ms=started)))
    lake.ingest([items.insert(id=2, name="b")])
    assert names(lake) == {2: "b"}


def test_rows_of_the_new_log_are_read_with_the_last_types_of_the_old(lake):
    items = Stream(schemas=False, columns={"id": "int32", "name": "bytes"})

    def fields(scale):
        return {"id": "INT", "name": {"typeName": "DECIMAL", "length": 12, "scale": scale}}

    declare(lake, items.schema_change("CREATE TABLE items", fields(2), "CREATE"))
    first, items.position = items.insert(id=1, name="ZA=="), 90_000
    declare(lake, items.schema_change("ALTER TABLE items MODIFY name DECIMAL(12,3)", fields(3)))
    items.now, items.position = items.now + HOUR, 100
    declare(lake, items.schema_change("ALTER TABLE items MODIFY name DECIMAL(12,4)", fields(4)))
    items.position = 4000
    lake.ingest([first, items.insert(id=2, name="MDk=")])
    assert {id: str(value) for id, value in names(lake).items()} == {1: "1.0000", 2: "1.2345"}


@in_any_batches
def test_a_snapshot_after_a_reset_begins_an_epoch_for_all_partitions(lake, size):
    items = Stream(partitions=4)
    records = items.snapshot(rows(1, 2, 3, 4, 5))
    items.position, items.now = 40_000, items.now + 5000
    lake.ingest([*records, items.update(id=3, name="b")])
    items.position, items.now = 5000, items.now + 60_000
    ingest(lake, items.snapshot(rows(1, 2, 3, 4)), size)
    assert names(lake) == dict.fromkeys((1, 2, 3, 4), "read")


def test_changes_made_during_a_long_snapshot_begin_no_epoch(lake):
    items = Stream(partitions=2)
    started, items.now = items.now, items.now + HOUR
    snapshot = items.snapshot(rows(1, 3))
    lake.ingest([edited(items.insert(id=2, name="b"), lambda event: event["source"].update(ts_ms=started))])
    lake.ingest(snapshot)
    assert names(lake) == {1: "read", 2: "b", 3: "read"}


@in_any_batches
@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize("committed", [-50, 500])
def test_a_transaction_open_across_a_second_snapshot(lake, size, partitions, committed):
    items = Stream(dialect="postgres", partitions=partitions)
    lake.ingest([*items.snapshot(rows(1, 2)), items.insert(id=7, name="a")])
    items.now, items.position = items.now + 60_000, 9000
    records, committed = items.snapshot(rows(1, 2)), items.now + committed
    items.now, items.position = items.now + 1000, 8000
    records.append(edited(items.insert(id=3, name="open"), lambda event: event["source"].update(ts_ms=committed)))
    ingest(lake, records, size)
    assert names(lake) == {1: "read", 2: "read", 3: "open"}


def test_an_event_from_the_future_proves_nothing(lake):
    items = Stream()
    items.file = 7
    first = items.insert(id=1, name="a")
    future = edited(items.insert(id=2, name="b"), lambda event: event["source"].update(ts_ms=ms("2131-01-01T00:00Z")))
    lake.ingest([first, future])
    assert lake.raw.state.source_ms == items.now
    items.file, items.now = 1, items.now + 5000
    lake.ingest([items.update(id=1, name="c"), items.update(id=2, name="d")])
    assert names(lake) == {1: "c", 2: "d"}
