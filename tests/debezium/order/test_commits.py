"""The order of SQL Server's, Oracle's and MongoDB's changes, where the simulator does not reach.

The `source` blocks follow the `SourceInfoStructMaker` of each connector in Debezium 3.6.1. None was captured.
"""

import json
from datetime import date

import msgspec
import pytest

from lakefeed import clock
from lakefeed.connectors import connector_for
from lakefeed.connectors.mongodb.source_block import position_of
from lakefeed.debezium.order.recent import KEPT
from lakefeed.errors import NotReady, TableStopped
from lakefeed.lake.loads import place_read
from lakefeed.lake.raw import FileChanges
from lakefeed.lake.raw_state import Floor
from lakefeed.model.position import LogPosition
from lakefeed.table.completeness.readiness import Readiness
from tests.support.direct import Direct
from tests.support.rig import Record

NOON_MS, DAY, DAY_MS = 1_772_366_400_000, date(2026, 3, 1), 86_400_000


class Sender:
    """Stamps each record with the connector's clock, so that a record which is sent again is a repeat."""

    def __init__(self):
        self.now_ms = NOON_MS

    def row(self, op, id, value, source, topic="prod.shop.items", partition=0):
        self.now_ms = max(self.now_ms, source["ts_ms"]) + 10
        key, row = {"id": id}, {"id": id, "value": value}
        if source["connector"] == "mongodb":
            key, row = {"id": str(id)}, json.dumps({"_id": id, "value": value})
        images = {"before": row, "after": None} if op == "d" else {"before": None, "after": row}
        envelope = images | {"source": source, "op": op, "ts_ms": self.now_ms}
        texts = (json.dumps(part, separators=(",", ":")).encode() for part in (key, envelope))
        return Record(topic, *texts, partition, self.now_ms)


def sqlserver(commit, change, serial=1, db="shop", ts_ms=NOON_MS):
    source = {"connector": "sqlserver", "name": "prod", "db": db, "schema": "dbo", "table": "items", "ts_ms": ts_ms}
    return source | {"snapshot": "false", "commit_lsn": commit, "change_lsn": change, "event_serial_no": serial}


def oracle(commit, scn, **members):
    source = {"connector": "oracle", "name": "prod", "db": "PDB1", "schema": "SHOP", "table": "ITEMS", "ts_ms": NOON_MS}
    return source | {"version": "3.6.1.Final", "snapshot": "false", "commit_scn": commit, "scn": scn} | members


def mongodb(after_ms, increment, snapshot="false"):
    source = {"connector": "mongodb", "name": "prod", "db": "shop", "collection": "items", "ts_ms": NOON_MS + after_ms}
    wall_ms = NOON_MS + after_ms if snapshot == "false" else None
    return source | {"snapshot": snapshot, "ord": increment, "wallTime": wall_ms}


@pytest.fixture
def send():
    return Sender().row


@pytest.fixture
def lake(tmp_path):
    (tmp_path / "items.sql").write_text('CREATE TABLE items ("id" INT PRIMARY KEY, "value" INT);')
    return Direct(tmp_path, {"ddl": str(tmp_path / "items.sql")})


@pytest.fixture
def collection(tmp_path):
    return Direct(tmp_path, {"resnapshot": "full"})


def values(lake):
    return {id: row["value"] for id, row in lake.live().items()}


def merged_documents(lake):
    lake.merge()
    documents = [json.loads(row["document"]) for row in lake.merged("_id").values()]
    return {document["_id"]: document["value"] for document in documents}


COMMIT = "002016ce:000e3430:0005"
OLDER_AND_NEWER = {
    "commit slot": (
        sqlserver(COMMIT, "002016ce:000e3430:0004"),
        sqlserver(COMMIT[:-1] + "6", "002016ce:000e3430:0002"),
    ),
    "change slot": (sqlserver(COMMIT, "002016ce:000e3429:f002"), sqlserver(COMMIT, "002016ce:000e3429:f003")),
    "serial number": (sqlserver(COMMIT, COMMIT, 2), sqlserver(COMMIT, COMMIT, 4)),
    "far files": (sqlserver(COMMIT, "00000001:00000010:0002"), sqlserver(COMMIT, "00000081:00000010:0002")),
    "greatest": (sqlserver("3fffffff:fffffffe:ffff", COMMIT), sqlserver("3fffffff:ffffffff:0001", COMMIT)),
    "one scn": (oracle("90", "80", txId="0a", txSeq=1), oracle("90", "80", txId="0a", txSeq=2)),
    "xstream": tuple(
        oracle(None, "3691126", lcr_position=f"000000000038527a00000001000000010000000000385276000000010000000{n}02")
        for n in (1, 2)
    ),
}


@pytest.mark.parametrize(("older", "newer"), OLDER_AND_NEWER.values(), ids=OLDER_AND_NEWER)
def test_a_repeat_does_not_win_for_even_one_batch(lake, send, older, newer):
    lake.ingest([send("u", 1, 1, older), send("u", 1, 2, newer)])
    lake.ingest([send("u", 1, 1, older)])
    assert values(lake) == {1: 2}


@pytest.mark.parametrize("case", ["change slot", "one scn"])
@pytest.mark.parametrize(("mode", "query"), [("append", "merged.items"), ("history", "history.items")])
def test_a_repeat_adds_no_row_and_no_version(tmp_path, send, case, mode, query):
    (tmp_path / "items.sql").write_text('CREATE TABLE items ("id" INT, "value" INT);')
    lake = Direct(tmp_path, {"ddl": str(tmp_path / "items.sql"), "mode": mode})
    # Appended rows may be equal in all but their place in the commit.
    changes = [("c", 1), ("c", 1)] if mode == "append" else [("c", 1), ("u", 2)]
    for _ in range(2):
        lake.ingest([send(op, 1, value, own) for (op, value), own in zip(changes, OLDER_AND_NEWER[case], strict=True)])
    lake.merge()
    assert lake.query(f"SELECT value FROM {query} ORDER BY 1")["value"].to_pylist() == [value for _, value in changes]


def test_the_repeats_of_a_commit_too_large_to_remember_end_with_its_last_change(lake, send):
    sources = [sqlserver(COMMIT, f"002016ce:{block:08x}:0002") for block in range(KEPT + 2)]
    for _ in range(2):
        lake.ingest([send("u", 1, 0, sources[0])])
        lake.ingest([send("u", 1, number, source) for number, source in enumerate(sources) if number])
    assert values(lake) == {1: KEPT + 1}


@pytest.mark.parametrize(
    ("source", "member"),
    [(sqlserver("40000000:00000010:0001", COMMIT), "commit_lsn"), (oracle(str(1 << 63), "1"), "commit_scn")],
)
def test_a_position_that_does_not_fit_stops_the_table(lake, send, source, member):
    with pytest.raises(TableStopped, match=f"source.{member}` {source[member]}"):
        lake.ingest([send("c", 1, 1, source)])


def test_each_database_has_its_own_log_and_shows_only_its_own_day_complete(lake, send):
    def change(db, value, commit, ts_ms=NOON_MS):
        return send("u", 1, value, sqlserver(commit, commit, db=db, ts_ms=ts_ms), f"prod.{db}.dbo.items")

    low = "00000027:00000010:0001"
    lake.ingest([change("east", 1, low), change("east", 2, COMMIT, NOON_MS + DAY_MS)])
    lake.ingest([change("west", 3, low), change("east", 1, low)])
    lake.merge()
    assert lake.query("SELECT _shard, value FROM merged.items ORDER BY 1").to_pydict() == {
        "_shard": ["prod.east.dbo.items", "prod.west.dbo.items"],
        "value": [2, 3],
    }
    assert [len(log.epochs) for log in lake.raw.state.logs.values()] == [1, 1]
    table = lake.table.model_copy(update={"topics": ["prod.east.dbo.items", "prod.west.dbo.items"]})
    with pytest.raises(NotReady, match=r"an event of connector prod\.west from after"):
        Readiness(lake.config, lake.store, ingest=NothingStopped()).require_day(table, lake.raw, DAY)


class NothingStopped:
    def why_stopped(self, table):
        return None


def test_a_change_of_oracle_belongs_to_the_day_of_its_commit(lake, send):
    lake.ingest([send("c", 1, 1, oracle("90", "80", commit_ts_ms=NOON_MS + DAY_MS))])
    assert [file.last_ms > clock.end_of(DAY, lake.config.timezone) for file in lake.raw.files()] == [True]


def test_a_commit_that_another_redo_thread_brings_late_is_kept(lake, send):
    lake.ingest([send("u", 1, scn, oracle(str(scn), "1", redo_thread=1)) for scn in range(10, 2000, 2)])
    lake.ingest([send("c", 2, 1, oracle("501", "1", redo_thread=2))])
    lake.ingest([send("u", 2, 2, oracle("1997", "1", redo_thread=2))])
    assert values(lake) == {1: 1998, 2: 2}


def test_a_scan_lies_above_the_changes_at_its_cluster_time():
    block = connector_for("mongodb").source_block
    (position,) = block.positions([msgspec.convert(mongodb(7250, 3), block)]).position.to_pylist()
    assert position == position_of(NOON_MS // 1000 + 7, 3)


def test_a_new_primary_whose_clock_is_behind_loses_no_change(collection, send):
    collection.ingest([send("u", 1, ms, mongodb(ms, ms % 1000)) for ms in range(1, 9000, 3)])
    collection.ingest([send("u", 1, 0, mongodb(2500, 500))])
    assert merged_documents(collection) == {1: 0}


def snapshot(send, after_ms, ids, partitions=1):
    return [send("r", id, after_ms, mongodb(after_ms + id, -1, "true"), partition=id % partitions) for id in ids]


def test_a_second_snapshot_of_a_collection_removes_the_documents_that_it_lacks(collection, send):
    collection.ingest([*snapshot(send, 0, (1, 2, 3)), send("u", 1, 7, mongodb(1500, 1))])
    collection.ingest([*snapshot(send, 5000, (1, 3)), send("c", 4, 8, mongodb(6500, 1))])
    assert merged_documents(collection) == {1: 5000, 3: 5000, 4: 8}


def test_a_snapshot_whose_start_one_partition_shows_late_removes_none_of_its_own_rows(collection, send):
    sent = [*snapshot(send, 0, (1, 2), 2), send("u", 1, 7, mongodb(1500, 1), partition=1)]
    sent += [*snapshot(send, 5000, (1, 2), 2), send("c", 3, 8, mongodb(6500, 1), partition=1)]
    for partition in (0, 1):
        collection.ingest([record for record in sent if record.partition == partition])
    assert merged_documents(collection) == {1: 5000, 2: 5000, 3: 8}


def test_a_repair_during_a_snapshot_does_not_make_two_of_it(collection, send):
    collection.ingest(snapshot(send, 0, (1, 2)))
    at = LogPosition(position_of(NOON_MS // 1000 + 2, 1))
    place = place_read(collection.raw, "prod.shop.items", "repair", [at], NOON_MS + 2000)

    def note_repair(state):
        state.shards["prod.shop.items"].repaired = Floor(place.order, NOON_MS + 2000)
        return FileChanges()

    collection.raw.update(note_repair)
    collection.ingest([*snapshot(send, 5000, (3, 4)), send("c", 5, 8, mongodb(6500, 1))])
    assert merged_documents(collection) == {1: 0, 2: 0, 3: 5000, 4: 5000, 5: 8}
