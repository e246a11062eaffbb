"""Healing reads only the rows in doubt, and a repair keeps to its limit."""

from contextlib import closing

import pytest

from lakefeed.errors import TableStopped
from lakefeed.lake.keys_in_doubt import KeysInDoubt
from lakefeed.remedies import LoadShards, ReadRows, ReadRowsInDoubt
from lakefeed.table.schema.source_copy import copy_source_definition
from lakefeed.verify import VerifyOptions, read_rows, verify_tables
from tests.real.connectors.relayed import RelayedStream
from tests.real.connectors.shop import on
from tests.support.direct import Direct
from tests.support.forms import edited, flattened, ingest
from tests.support.toast import FLOATS, LARGE

OPTIONS = VerifyOptions(rate=0)
OLD_KEY, NEW_KEY = (("__debezium.oldkey", "{}"),), (("__debezium.newkey", "{}"),)


def counts(done):
    return done.read, done.deleted


def shard_of(lake, table="orders"):
    [name] = lake.raw(table).state.shards
    return name


@on("mariadb", "postgres")
def test_only_the_given_keys_are_read_and_a_missing_one_is_deleted(shop, lake):
    shop.orders(50)
    lake.add("orders")
    lake.run("snapshot", "orders")
    shop.run("UPDATE orders SET status = 'lost' WHERE id < 4", "DELETE FROM orders WHERE id = 4")
    wanted = ReadRows(shard_of(lake), ("id",), ((1,), (2,), (2,), (4,)))
    assert counts(read_rows(lake.config, lake.config.table("orders"), wanted, OPTIONS)) == (2, 1)
    statuses = {row["id"]: row["status"] for row in lake.rows("orders")}
    assert [statuses.get(id) for id in (1, 2, 3, 4)] == ["lost", "lost", "new", None]


@on("mariadb", "postgres")
def test_the_rows_with_a_value_on_either_side_are_read_and_masked(shop, lake):
    shop.orders(50)
    shop.run("UPDATE orders SET status = 'o''ld' WHERE id < 4")
    lake.add("orders", mask={"hash": [{"column": "note", "algorithm": "sha-256"}]})
    lake.run("snapshot", "orders")
    shop.run(
        "UPDATE orders SET status = 'paid' WHERE id IN (1, 2, 30)",
        "UPDATE orders SET status = 'o''ld' WHERE id = 40",
        "DELETE FROM orders WHERE id = 3",
    )
    wanted = ReadRows(shard_of(lake), ("status",), (("o'ld",), ("paid",)))
    done = read_rows(lake.config, lake.config.table("orders"), wanted, VerifyOptions(rate=0, chunk_rows=20))
    assert counts(done) == (4, 1)
    assert lake.run("verify", "--json").json[0]["state"] == "equal"
    assert not any("door" in row["note"] for row in lake.rows("orders"))


@on("postgres")
def test_a_column_that_the_lake_lacks_asks_for_a_load(shop, lake):
    shop.orders(5)
    lake.add("orders")
    lake.run("snapshot", "orders")
    shop.run("ALTER TABLE orders ADD secret TEXT DEFAULT md5(random()::text)")
    with pytest.raises(TableStopped, match="lacks its columns secret") as stop:
        read_rows(lake.config, lake.config.table("orders"), ReadRows(shard_of(lake), ("id",), ((1,),)), OPTIONS)
    assert stop.value.remedy == LoadShards((shard_of(lake),))


@on("postgres")
@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_value_that_a_key_update_or_a_null_hid_is_read_by_itself(shop, tmp_path, mode):
    shop.run("CREATE TABLE items (id INT PRIMARY KEY, body TEXT, v FLOAT8[])")
    with closing(RelayedStream(shop, columns={"id": "int32", "body": "string", "v": FLOATS})) as items:
        lake = Direct(tmp_path, {"source": shop.url("items"), "mode": mode})
        shop.run(f"INSERT INTO items SELECT n, 'long', ARRAY{LARGE} FROM generate_series(1, 9) n")
        ingest(lake, items.snapshot([{"id": id, "body": "long", "v": LARGE} for id in range(1, 10)]))
        shop.run("UPDATE items SET id = 10 WHERE id = 1")
        moved = [items.delete(id=1), items.insert(id=10, body="__debezium_unavailable_value", v=LARGE)]
        shop.run("UPDATE items SET body = 'short' WHERE id = 2")
        ingest(lake, [*moved, items.update(id=2, body="short", v=None)])
        assert not copy_source_definition(lake.table, lake.raw)
        with pytest.raises(TableStopped):
            lake.query("FROM items")
        assert counts(read_rows(lake.config, lake.table, ReadRowsInDoubt(), OPTIONS)) == (2, 0)
    assert sorted(tuple(row.values()) for row in lake.live().values()) == shop.run("SELECT * FROM items ORDER BY id")
    assert counts(read_rows(lake.config, lake.table, ReadRowsInDoubt(), OPTIONS)) == (0, 0)


@on("postgres")
@pytest.mark.parametrize("form", ["key only", "tombstones", "tombstones among positions"])
def test_ingest_goes_on_once_a_swapped_key_is_read(shop, tmp_path, form):
    fields = ["op", *(["lsn", "source.ts_ms"] if "positions" in form else [])]

    def sent(records):
        return records if form == "key only" else [flattened(own, fields) for own in records]

    shop.run("CREATE TABLE items (id INT PRIMARY KEY DEFERRABLE, name TEXT)", "ALTER TABLE items REPLICA IDENTITY FULL")
    with closing(RelayedStream(shop)) as items:
        lake = Direct(tmp_path, {"source": shop.url("items")})
        shop.run("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')")
        ingest(lake, sent([items.insert(id=id, name=name) for id, name in enumerate("abc", 1)]))
        shop.run("UPDATE items SET id = 3 - id WHERE id < 3")
        swap = []
        for old, name in [(1, "a"), (2, "b")]:
            shop.run("SELECT pg_logical_emit_message(false, 'step', '')")
            swap += [items.delete(id=old)._replace(headers=NEW_KEY)]
            swap += [items.insert(id=3 - old, name=name)._replace(headers=OLD_KEY)]
        swap = sent([edited(own, lambda event: event["source"].update(ts_ms=items.now)) for own in swap])
        with pytest.raises(TableStopped, match="which row stayed") as stop:
            ingest(lake, swap)
        assert stop.value.remedy == ReadRowsInDoubt()
        with pytest.raises(TableStopped, match="which row stayed"):
            KeysInDoubt(lake.raw).require_read()
        assert read_rows(lake.config, lake.table, ReadRowsInDoubt(), OPTIONS).read == 1
        shop.run("UPDATE items SET name = 'later' WHERE id = 2")
        swapped_ms, later = items.now, sent([items.update(id=2, name="later")])
    KeysInDoubt(lake.raw).require_read()
    ingest(lake, swap)
    assert {id: row["name"] for id, row in lake.live().items()} == {1: "b", 2: "a", 3: "c"}
    assert lake.raw.state.lost_interval_at(swapped_ms + 500)
    ingest(lake, later)
    assert lake.live()[2]["name"] == "later"


@on("mariadb")
@pytest.mark.parametrize("shards", [1, 2])
def test_a_repair_writes_nothing_if_too_much_of_the_table_differs(shop, lake, shards):
    for number in range(shards):
        shop.orders(100 // shards, f"orders{number}")
    lake.table("orders", source=shop.url("orders*"))
    lake.run("snapshot", "orders")
    shop.run(
        "UPDATE orders0 SET status = 'lost' WHERE id = 1", f"DELETE FROM orders{shards - 1} WHERE id BETWEEN 5 AND 14"
    )

    def repair(**limits):
        [report] = verify_tables(lake.config, [lake.config.table("orders")], VerifyOptions(True, rate=0, **limits))
        return report

    stamp, refused = lake.raw("orders").state.stamp, repair(most_share=0.1, handful=10)
    assert (refused.found, refused.repaired, lake.raw("orders").state.stamp) == (11, 0, stamp)
    assert "11 of the 100 rows" in refused.errors[0].cause
    repaired = repair(most_share=0.11)
    assert (repaired.state, repaired.repaired, repaired.rows_read) == ("repaired", 11, shards)
    assert repair(most_share=0).state == "equal"


@on("mariadb")
def test_a_repair_with_a_limit_empties_no_shard(shop, lake):
    for number in range(2):
        shop.orders(5, f"orders{number}")
    lake.table("orders", source=shop.url("orders*"))
    lake.run("snapshot", "orders")
    shop.run("DROP TABLE orders1")
    [report] = verify_tables(lake.config, [lake.config.table("orders")], VerifyOptions(True, most_share=1))
    assert (report.extra, report.repaired, len(lake.rows("orders"))) == (5, 0, 10)


@on("postgres")
def test_a_merge_after_a_scan_counts_only_the_rows_that_differ(shop, lake):
    shop.orders(20)
    lake.add("orders")
    for change in ["SELECT 1", "UPDATE orders SET id = id + 100 * (id = 1)::int, note = NULL WHERE id < 4"]:
        shop.run(change)
        lake.run("snapshot", "orders")
        [run] = lake.run("merge", "--json").json
    assert (run["inserted"], run["updated"], run["deleted"]) == (1, 2, 1)
