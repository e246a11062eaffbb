"""Ids that change their type, second snapshots, and erasure by MongoDB's positions."""

import json

import pytest

from lakefeed.errors import TableStopped
from lakefeed.lake.raw import RawTable
from tests.mongodb.streams import TOPIC, compact, documents, event
from tests.support.direct import Direct

DECIMAL = '{"$numberDecimal": "1.00"}'


def change(op, id, second=5, partition=None):
    partition = ["1", "1.0", DECIMAL].index(id) if partition is None else partition
    return event(op, id, None if op == "d" else f'{{"_id": {id}}}', second, partition=partition)


COMMITS = {
    ("1", "d 1,c 1.0"): "1.0",
    ("1", "u 1,u 1,d 1,c 1.0"): "1.0",
    ("1.0", "u 1.0,u 1.0,d 1.0,c 1"): "1",
    ("1.0", f"u 1.0,d 1.0,c {DECIMAL}"): '{"$numberDecimal":"1.00"}',
    ("1", "d 1,c 1.0,d 1.0,c 1"): "1",
    ("1", "d 1,c 1.0,u 1.0,d 1.0"): None,
}


@pytest.mark.parametrize("order", [(0, 1, 2), pytest.param((2, 1, 0), marks=pytest.mark.long)])
def test_an_id_changes_its_type_within_a_transaction(tmp_path, order):
    lake, records = Direct(tmp_path), []
    for number, (first, commit) in enumerate(COMMITS, 1):
        own = [change("c", first, 0), *(change(*step.split(" ", 1)) for step in commit.split(","))]
        records += [(at > 0, numbered(record, number)) for at, record in enumerate(own)]
    for partition in order:
        lake.ingest([record for _, record in sorted(records, key=lambda own: own[0]) if record.partition == partition])
    lake.merge()
    right = {str(n): f'{{"_id":{id.replace("1", str(n))}}}' for n, id in enumerate(COMMITS.values(), 1) if id}
    assert documents(lake.merged("_id")) == right


def numbered(record, number):
    value = json.loads(record.value)
    value["after"] = value["after"] and value["after"].replace("1", str(number))
    return record._replace(key=record.key.replace(b"1", b"%d" % number), value=compact(value))


def test_batches_end_within_a_transaction_of_one_partition(tmp_path):
    lake = Direct(tmp_path)
    for op, id, right in [("c", "1.0", ['{"_id":1.0}']), ("d", "1.0", []), ("c", "1", ['{"_id":1}'])]:
        lake.ingest([change(op, id, partition=0)])
        assert list(documents(lake.live("_id")).values()) == right


def test_a_lone_tombstone_deletes_a_respelled_id(tmp_path):
    lake, insert = Direct(tmp_path), change("c", "1.0")
    lake.ingest([insert, insert._replace(value=None)])
    assert lake.live("_id") == {}


def read(id, second, mark="true", collection="items"):
    record = event("r", str(id), f'{{"_id": {id}}}', second)
    value = json.loads(record.value)
    value["source"] |= {"ord": -1, "wallTime": None, "snapshot": mark, "collection": collection}
    return record._replace(topic=f"prod.shop.{collection}", value=compact(value))


@pytest.mark.parametrize(
    ("end", "left"), [(11, {"1", "2", "4"}), pytest.param(30, None, marks=pytest.mark.long), (None, None)]
)
def test_a_second_snapshot_removes_documents_only_once_its_last_row_is_seen(tmp_path, end, left):
    """The last row is in another collection. At second 30 it is that of a third snapshot."""
    items, zones = Direct(tmp_path, {"resnapshot": "auto"}), Direct(tmp_path, {"name": "zones"})
    items.config.tables["zones"] = zones.table
    zones.raw = RawTable(zones.store, "zones")
    items.ingest([read(1, 0), read(2, 0), read(3, 0), change("u", "1", 5)])
    items.ingest([read(1, 10), read(2, 10), event("c", "4", '{"_id": 4}', 20)])
    zones.ingest([read(1, 1, "last", "zones"), *([read(1, end, "last", "zones")] if end else [])])
    if left:
        items.merge()
        assert items.merged("_id").keys() == left
    else:
        with pytest.raises(TableStopped, match="lacks 1 of the table's rows, and may have been aborted"):
            items.merge()
        assert items.live("_id").keys() == {"1", "2", "3", "4"}


def test_an_unmarked_snapshot_that_lacks_nothing_is_merged(tmp_path):
    lake = Direct(tmp_path, {"resnapshot": "auto"})
    lake.ingest([read(1, 0), change("u", "1", 5), read(1, 10), read(2, 10), event("c", "4", '{"_id": 4}', 20)])
    lake.merge()
    assert lake.merged("_id").keys() == {"1", "2", "4"}


def test_an_erased_document_stays_out_when_repeated_and_a_later_insert_comes_in(rig):
    def sent_at(record, second):
        value = json.loads(record.value)
        return record._replace(value=compact(value | {"ts_ms": value["ts_ms"] + 1000 * second}))

    rig.table("items", topics=[TOPIC])
    records = [
        event("c", "2", '{"_id": 2}', 0),
        event("c", "1", '{"_id": 1,"v": 1}', 1),
        event("u", "1", '{"_id": 1,"v": 2}', 2),
    ]
    rig.send(records)
    rig.run("ingest", "--drain")
    rig.run("erase", "items", "--where", "_id = '1'", "--yes")
    rig.send([sent_at(record, 10) for record in records])
    rig.run("ingest", "--drain")
    assert documents(rig.live("items", "_id")) == {"2": '{"_id":2}'}
    rig.send([sent_at(event("d", "1", None, 3), 10), sent_at(event("c", "1", '{"_id": 1,"v": 3}', 3), 10)])
    rig.run("ingest", "--drain")
    assert documents(rig.live("items", "_id")) == {"1": '{"_id":1,"v":3}', "2": '{"_id":2}'}
