"""`snapshot` from the source, with and without Debezium's stream."""

import json
import logging
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import pymysql
import pytest

from lakefeed.connectors import Source
from lakefeed.connectors.sql_source import SqlSource
from tests.real.connectors import every_type
from tests.real.connectors.pipeline import writing
from tests.real.connectors.shop import on
from tests.servers.database import PASSWORD, USER


def test_a_scan_under_writes_and_the_stream_equal_the_database(shop, pipeline):
    shop.orders(3000)
    build = "JSON_OBJECT" if shop.mysql else "json_build_object"
    shop.run("ALTER TABLE orders ADD doc JSON", f"UPDATE orders SET doc = {build}('id', id, 'note', note, 'no', NULL)")
    pipeline.add("orders")
    pipeline.capture()
    with writing(shop, range(1, 3200), pause=0.001) as made, pipeline.running("ingest"):
        pipeline.wait(lambda: pipeline.raw("orders").state.events, "get writes")
        before = len(made)
        pipeline.run("snapshot", "orders", "--chunk-rows", 100, "--rate", 3000)
        assert len(made) > before
    pipeline.drain()

    def parsed(rows):
        return [(*row, json.loads(doc) if isinstance(doc, str) else doc) for *row, doc in rows]

    expected = parsed(shop.run("SELECT * FROM orders ORDER BY id"))
    assert parsed(row.values() for row in pipeline.rows("orders")) == expected
    pipeline.run("merge")
    assert parsed(row.values() for _, row in sorted(pipeline.merged("orders").items())) == expected


def test_every_type_by_the_connectors_snapshot_by_its_stream_and_by_a_scan(shop, pipeline):
    every_type.create(shop)
    expected = every_type.insert(shop)
    pipeline.add("kinds", source=None if shop.mysql else shop.url("kinds"))  # only it can tell a domain's type
    pipeline.capture(**{"snapshot.mode": "initial"})
    expected += every_type.insert(shop, 100)
    pipeline.drain()
    pipeline.run("merge")
    published = [row for _, row in sorted(pipeline.merged("kinds").items())]
    from_snapshot, from_stream = published[: every_type.ROWS], published[every_type.ROWS :]
    assert differences(from_stream, expected[every_type.ROWS :]) == []
    # The connector's snapshots take MySQL's text: JSON with spaces, and a FLOAT rounded, which `check` warns of.
    types = {name: type for name, (type, _) in every_type.types_of(shop).items()}
    unequal = differences(from_snapshot, expected[: every_type.ROWS])
    respelled = [(got, value) for name, got, value in unequal if shop.mysql and types[name] == "JSON"]
    assert all(json.loads(got) == json.loads(value) for got, value in respelled)
    rest = [(types[name], got) for name, got, value in unequal if (got, value) not in respelled]
    assert rest == [("FLOAT", 1234570.0)] * shop.mysql
    assert ("[float]" in pipeline.run("check").out) == shop.mysql
    pipeline.add("kinds")
    pipeline.run("snapshot", "kinds")
    assert differences(pipeline.rows("kinds"), expected) == []


@on("mariadb")
def test_a_scan_does_not_load_what_the_connector_withholds(shop, pipeline):
    shop.orders(2)
    pipeline.add("orders")
    hashed = {"column.mask.hash.SHA-256.with.salt.pepper": r".*\.orders\.status"}
    excluded = {"column.exclude.list": r".*\.orders\.note"}
    pipeline.capture(**hashed | excluded)
    shop.run("UPDATE orders SET total = 0 WHERE id = 1")
    pipeline.drain()
    assert "masks or truncates status" in pipeline.run("snapshot", "orders", status=2).err
    pipeline.add("orders", debezium=hashed)
    assert "No event has carried note" in pipeline.run("snapshot", "orders", status=2).err
    pipeline.add("orders", debezium=hashed | excluded)
    pipeline.run("snapshot", "orders")
    assert [row["id"] for row in pipeline.rows("orders")] == [1, 2]
    stored = str(pipeline.delta("raw", "orders")["json_record"].to_pylist())
    assert "Leave it" not in stored and '"new"' not in stored


def differences(rows, expected):
    pairs = zip(rows, expected, strict=True)
    return [(name, row[name], value) for row, wanted in pairs for name, value in wanted.items() if row[name] != value]


@on("postgres")
def test_intervals_are_read_as_the_connector_sends_them(shop, pipeline):
    shop.run("CREATE TABLE waits (id INT PRIMARY KEY, span INTERVAL)")
    pipeline.add("waits")
    assert "interval.handling.mode" in pipeline.run("snapshot", "waits", status=2).err
    pipeline.capture(**{"interval.handling.mode": "numeric"})
    shop.run("INSERT INTO waits VALUES (1, '1 year 2 months 3 days 04:05:06.78'), (2, '-1 month -0.5 s')")
    pipeline.drain()
    from_stream = pipeline.rows("waits")
    pipeline.run("snapshot", "waits")
    assert pipeline.rows("waits") == from_stream


def test_a_lagging_replica_does_not_undo_newer_changes(shop, pipeline, tmp_path):
    shop.orders(50)
    pipeline.capture()
    with closing(shop.server.replica(tmp_path / "replica")) as replica:
        pipeline.add("orders", source=shop.url("orders", replica))
        shop.run("UPDATE orders SET status = 'seen' WHERE id <= 5")
        replica.catch_up()
        replica.pause()
        shop.run("UPDATE orders SET status = 'late' WHERE id <= 3", "DELETE FROM orders WHERE id = 10")
        pipeline.drain()
        assert "loaded 50 rows" in pipeline.run("snapshot", "orders").out
        pipeline.assert_equal("orders")


@on("postgres")
def test_a_transaction_open_at_the_start_is_not_lost(shop, pipeline, monkeypatch):
    shop.orders(50)
    pipeline.add("orders")
    pipeline.capture()
    with shop.connect() as writer:
        writer.execute("BEGIN; UPDATE orders SET status = 'slow' WHERE id = 1")
        assert "stayed open" in pipeline.run("snapshot", "orders", "--wait", 0, status=75).err

        def commit_once_awaited(record):
            if "waiting for" in record.getMessage():
                writer.execute("COMMIT")
            return True

        monkeypatch.setattr(logging.getLogger(Source.__module__), "filters", [commit_once_awaited])
        assert "waiting for" in pipeline.run("snapshot", "orders").err
    pipeline.drain()
    pipeline.assert_equal("orders")


@on("mariadb", "postgres")
def test_a_killed_scan_shows_nothing_and_resumes(shop, lake):
    shop.orders(5000)
    lake.add("orders")
    with lake.running("snapshot", "orders", "--rate", 200, "--chunk-rows", 50):
        lake.wait(lambda: len(list(lake.folder.glob("lake/state/orders/loads/*/chunks/*.json"))) > 5, "stage chunks")
    lake.run("query", "SELECT * FROM orders", status=75)
    lake.run("compact")
    sorted(lake.folder.glob("lake/state/orders/loads/*/chunks/*.json"))[2].unlink()  # a slow reader's hole
    out = lake.run("snapshot", "orders").out
    assert "loaded 5,000 rows" in out and "read by an earlier run" in out
    lake.assert_equal("orders")
    assert "earlier run" not in lake.run("snapshot", "orders").out


def test_the_documented_privileges_are_enough(shop, lake):
    shop.orders(5)
    user = f"reader{shop.name}"
    rights = {"mysql": "REPLICATION CLIENT", "mariadb": "BINLOG MONITOR, SLAVE MONITOR"}.get(shop.kind)
    shop.run(f"CREATE USER {user} {'IDENTIFIED BY' if shop.mysql else 'PASSWORD'} '{PASSWORD}'")
    lake.add("orders", source=shop.url("orders").replace(f"//{USER}:", f"//{user}:"))
    assert "SELECT" in lake.run("snapshot", "orders", status=2).err
    shop.run(f"GRANT SELECT ON orders TO {user}", *[f"GRANT {rights} ON *.* TO {user}"] * shop.mysql)
    lake.run("check")
    lake.run("snapshot", "orders")
    lake.assert_equal("orders")


@on("postgres")
def test_an_export_under_writes_and_the_stream_equal_the_database(shop, pipeline):
    shop.orders(500)
    pipeline.add("orders")
    pipeline.capture()
    path, url = pipeline.folder / "orders.csv", shop.url("orders").rpartition("/")[0]
    with writing(shop, range(1, 600), pause=0.001) as made:
        pipeline.wait(lambda: len(made) > 50, "get writes")
        began = datetime.now(UTC).isoformat()
        subprocess.run(["psql", "-Xq", url, "-c", f"\\copy orders TO '{path}' CSV HEADER"], check=True)
        pipeline.drain()
        pipeline.run("snapshot", "orders", "--from", path, "--taken-at", began)
    pipeline.drain()
    pipeline.assert_equal("orders")


@on("mariadb")
def test_a_dropped_connection_costs_one_chunk(shop, lake, monkeypatch):
    shop.orders(500)
    lake.add("orders")
    read, dropped = SqlSource.read, []

    def read_after_a_drop(source, span):
        if not dropped:
            dropped.append(source.query("SELECT CONNECTION_ID()")[0][0])
            shop.run(f"KILL {dropped[0]}")
        return read(source, span)

    monkeypatch.setattr(SqlSource, "read", read_after_a_drop)
    assert "trying again" in lake.run("snapshot", "orders", "--chunk-rows", 100).err
    lake.assert_equal("orders")


@on("mariadb", "postgres")
def test_shards_are_loaded_and_replaced_one_by_one(shop, pipeline):
    for shard in ("orders_1", "orders_2"):
        shop.orders(20, shard)
    pipeline.add("orders", topics=[f"^{pipeline.topic('orders_')}"], source=shop.url("orders_*"))
    shop.run("DELETE FROM orders_2 WHERE id > 10")
    pipeline.run("snapshot", "orders")
    shop.run("DELETE FROM orders_1 WHERE id > 5", "DELETE FROM orders_2 WHERE id > 5")  # with no connector to see it
    pipeline.capture()
    shop.run("UPDATE orders_1 SET status = 'one' WHERE id = 1", "UPDATE orders_2 SET status = 'two' WHERE id = 1")
    pipeline.drain()
    pipeline.run("snapshot", "orders", "--shard", "orders_1")
    stop = pipeline.run("merge", status=1).err
    assert "was scanned before" in stop and "orders_2" in stop and "orders_1" not in stop
    pipeline.run("snapshot", "orders", "--shard", "orders_2")
    rows = pipeline.query("FROM orders ORDER BY _shard, id").to_pylist()
    assert [(row["_shard"][-1], row["id"]) for row in rows] == [(shard, n) for shard in "12" for n in range(1, 6)]
    assert [row["status"] for row in rows if row["id"] == 1] == ["one", "two"]
    assert "Give one of" in pipeline.run("snapshot", "orders", "--shard", "orders_3", status=2).err


@on("postgres")
def test_partitions_are_shards_as_the_connector_names_them(shop, pipeline):
    shop.run(
        "CREATE TABLE parts (id INT PRIMARY KEY, n INT, twice INT GENERATED ALWAYS AS (2 * n) STORED) "
        "PARTITION BY RANGE (id)"
    )
    shop.run(*(f"CREATE TABLE parts_{n} PARTITION OF parts FOR VALUES FROM ({n}) TO ({n + 5})" for n in (0, 5)))
    shop.run("INSERT INTO parts SELECT n, n FROM generate_series(0, 9) n")
    pipeline.add("parts", topics=[f"^{pipeline.topic('parts')}"])
    assert "publish.via.partition.root" in pipeline.run("snapshot", "parts", status=2).err
    pipeline.capture(**{"publish.via.partition.root": None})
    shop.run("UPDATE parts SET n = -1 WHERE id = 0")
    pipeline.drain()
    pipeline.run("snapshot", "parts")
    shop.run("DELETE FROM parts WHERE id = 9")
    pipeline.drain()
    assert [tuple(row.values()) for row in pipeline.rows("parts")] == shop.run("SELECT id, n FROM parts ORDER BY id")


@on("postgres")
def test_shards_of_one_name_need_their_topics(shop, lake):
    other = type(shop)(shop.server)
    shop.orders(2)
    other.orders(3)
    urls = [shop.url("orders"), other.url("orders")]
    lake.add("orders", source=urls)
    assert "in the same order" in lake.run("snapshot", "orders", status=2).err
    lake.add("orders", source=urls, topics=["east.public.orders", "west.public.orders"])
    lake.run("snapshot", "orders")
    shards = lake.query("FROM orders ORDER BY _shard")["_shard"].to_pylist()
    assert [shard[:4] for shard in shards] == ["east"] * 2 + ["west"] * 3


@on("mariadb")
def test_missing_loads_what_has_no_history_within_the_connection_cap(shop, lake, monkeypatch):
    for number in range(5):
        shop.orders(300, f"t{number}")
        lake.add(f"t{number}")
    shop.run("CREATE TABLE keyless (n INT)")
    lake.add("keyless")
    lake.run("snapshot", "t0")
    connect, connections, most = pymysql.connect, [], []

    def connect_and_count(*arguments, **settings):
        connections.append(connect(*arguments, **settings))
        most.append(sum(connection.open for connection in connections))
        return connections[-1]

    monkeypatch.setattr(pymysql, "connect", connect_and_count)
    result = lake.run("snapshot", "--missing", "--connections", 2, "--chunk-rows", 50, status=2)
    assert [line.split(":")[0] for line in result.out.splitlines()] == ["t1", "t2", "t3", "t4"]
    assert "has no primary key" in result.err
    assert max(most) == 2
    monkeypatch.undo()
    lake.assert_equal("t4")


@on("postgres")
@pytest.mark.parametrize("settings", [{}, {"types": {"amount": "numeric"}}])
def test_nan_in_a_decimal_is_kept_or_refused(shop, lake, settings):
    shop.run("CREATE TABLE sums (id INT PRIMARY KEY, amount NUMERIC(8,2))", "INSERT INTO sums VALUES (1, 'NaN')")
    lake.add("sums", **settings)
    result = lake.run("snapshot", "sums", status=0 if settings else 1)
    assert lake.rows("sums") == [{"id": 1, "amount": "NaN"}] if settings else "types: {amount: numeric}" in result.err
