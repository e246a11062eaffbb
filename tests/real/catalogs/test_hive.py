"""What is particular to the Hive metastore. test_contract.py has the rules of every catalog."""

import pytest

from lakefeed.catalogs.hive.metastore import open_metastore
from tests.real.catalogs.inspectors.hive import inspecting_hive
from tests.servers.base import HOST, free_port
from tests.support.events import ms


@pytest.fixture
def hive(metastore, database):
    with open_metastore(metastore.uri, database, "the tests") as opened:
        yield opened


@pytest.fixture
def spark_readers():
    """Those that reach the metastore through Spark, by the kind of entry that they read."""
    return {"hive": ["spark-sql", "hive-serde"], "delta": ["delta-spark"]}


def test_retained_days_are_partitions_and_follow_a_rollback(rig, readers, spark_readers, hive, items):
    records = [items.insert(id=1, name="first")]
    items.now = ms("2026-03-02T12:00Z")
    items.columns = {"id": "int64", "size": "int32"}
    records += [items.update(id=1, size=5), items.insert(id=2, size=6)]
    items.now = ms("2026-03-03T12:00Z")
    rig.send([*records, items.delete(id=1)])
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-01")
    created = hive.get("items").createTime
    rig.run("merge", "--date", "2026-03-02")

    assert hive.get("items").createTime == created
    for reader in ("trino-hive", *spark_readers["hive"]):
        assert readers.rows(reader, "items_days", "SELECT dt, id, name, size FROM {} ORDER BY dt, id") == [
            {"dt": "2026-03-01", "id": 1, "name": "first", "size": None},
            {"dt": "2026-03-02", "id": 1, "name": None, "size": 5},
            {"dt": "2026-03-02", "id": 2, "name": None, "size": 6},
        ], reader
    for reader in ("trino-delta", *spark_readers["delta"]):
        counted = readers.rows(reader, "items", f"SELECT count(*) AS n FROM {readers.name(reader, 'items_raw')}")
        assert counted == [{"n": 4}]

    rig.run("rollback", "--to", "2026-03-01")
    assert [partition.values for partition in hive.partitions("items_days")] == [["2026-03-01"]]
    assert readers.rows("trino-hive", "items") == [{"id": 1, "name": "first"}]
    assert readers.by_key("trino-live", "items") == rig.live("items") == {2: {"id": 2, "size": 6}}


def test_a_merge_renews_the_statistics_and_removes_those_of_spark(request, rig, items):
    with inspecting_hive(request) as server:
        rig.send([items.insert(id=1, name="a")])
        rig.sync()
        server.annotate("items", "a comment", {"spark.sql.statistics.numRows": "1"})
        rig.send([items.insert(id=2, name="b")])
        rig.sync()
        assert server.properties("items")["numRows"] == "2"
        assert "spark.sql.statistics.numRows" not in server.properties("items")


@pytest.mark.parametrize(("column", "entry"), [("a,b", "items"), ("dt", "items_days")])
def test_a_name_that_hive_cannot_hold_points_to_renames(rig, hive, items, column, entry):
    items.columns = {"id": "int32", column: "string"}
    first = items.insert(id=1)
    items.now = ms("2026-03-02T12:00Z")
    rig.send([first, items.insert(id=2)])
    rig.run("ingest", "--drain")

    assert f'renames: {{"{column}": NEW_NAME}}' in rig.run("merge", "--date", "2026-03-01", status=1).err
    assert hive.get(entry) is None
    rig.table("items", renames={column: "fine"})
    rig.run("merge", "--date", "2026-03-01")
    assert [column.name for column in hive.get(entry).sd.cols][:2] == ["id", "fine"]


def test_the_first_server_that_answers_is_used_and_old_bases_of_the_view_go(rig, metastore, hive, items):
    rig.configure(compact={"keep_versions": "0s"})
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    first = hive.get("items").sd.location
    rig.configure(metastore=f"thrift://{HOST}:{free_port()},{metastore.uri}")
    rig.send([items.insert(id=2, name="b")])
    rig.sync()
    rig.run("compact")
    assert hive.get("items").sd.location != first
    assert len(hive.names("items_live_v")) == 1


def test_history_is_registered(rig, readers, items):
    rig.table("items", mode="history")
    rig.send([items.insert(id=1, name="a"), items.update(id=1, name="b")])
    rig.sync()
    rows = readers.rows("trino-hive", "items_history", "SELECT name FROM {} ORDER BY _valid_from")
    assert rows == [{"name": "a"}, {"name": "b"}]


@pytest.mark.parametrize(("old_type", "value"), [("decimal(10,4)", "0.0049"), ("text", "unknown")])
def test_a_day_from_before_a_type_was_narrowed_is_right_or_fails(rig, readers, spark_readers, items, old_type, value):
    items.columns = {"id": "int32", "price": "string"}
    rig.table("items", types={"price": old_type})
    records = [items.insert(id=1, price=value)]
    for day, price in ((2, "1.5"), (3, "2.5"), (4, "3.5")):
        items.now = ms(f"2026-03-0{day}T12:00Z")
        records.append(items.update(id=1, price=price))
    rig.send(records)
    rig.run("ingest", "--drain")
    for day in ("2026-03-01", "2026-03-02"):
        rig.run("merge", "--date", day)
    rig.table("items", types={"price": "decimal(10,2)"})
    rig.run("merge", "--date", "2026-03-03")

    def price(reader, day):
        [row] = readers.rows(reader, "items_days", f"SELECT price FROM {{}} WHERE dt = '{day}'")
        return row["price"]

    for reader in ("trino-hive", *spark_readers["hive"]):
        assert price(reader, "2026-03-03") == 2.5, reader
        if old_type == "text":
            with pytest.raises(Exception, match=r"(?i)price|parquet|cast"):
                pytest.fail(f"{reader} read {price(reader, '2026-03-01')}")
        else:
            assert str(price(reader, "2026-03-01")) == value, reader


def test_a_metastore_that_is_set_later_gets_versions_that_share_files(rig, readers, spark_readers, metastore, items):
    rig.configure(metastore=None, merge={"file_rows": 2}, compact={"keep_versions": "0s"})
    records = [items.insert(id=id, name="a") for id in range(6)]
    for day, id in ((2, 0), (3, 5)):
        items.now = ms(f"2026-03-0{day}T12:00Z")
        records.append(items.update(id=id, name="b"))
    rig.send(records)
    rig.run("ingest", "--drain")
    for day in ("2026-03-01", "2026-03-02"):
        rig.run("merge", "--date", day)
    assert not list(rig.folder.glob("lake/**/_hive"))

    rig.configure(metastore=metastore.uri)
    rig.run("compact")
    for reader in ("trino-hive", "trino-delta", *spark_readers["hive"]):
        assert readers.by_key(reader, "items") == rig.merged("items"), reader
    assert len(readers.rows("trino-hive", "items_days")) == 12
    assert readers.by_key("trino-live", "items") == rig.live("items")
