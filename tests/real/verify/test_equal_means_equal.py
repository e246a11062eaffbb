"""`verify` says equal only if a plain SELECT of both sides would agree, and names each column that it left out."""

from decimal import Decimal

import pytest

from lakefeed.verify.ingest_wait import IngestWait
from tests.real.connectors.shop import on
from tests.real.verify.support import found, unseen, verify
from tests.support.events import Stream


def cause(report):
    [error] = report["errors"]
    return error["cause"]


@on("postgres")
@pytest.mark.parametrize("via_root", ["true", "false"])
@pytest.mark.parametrize("removal", ["DROP TABLE parts_0", "ALTER TABLE parts DETACH PARTITION parts_0"])
def test_the_rows_of_a_removed_partition_are_extra(shop, lake, via_root, removal):
    shop.run(
        "CREATE TABLE parts (id INT PRIMARY KEY, n INT) PARTITION BY RANGE (id)",
        *(f"CREATE TABLE parts_{n} PARTITION OF parts FOR VALUES FROM ({n}) TO ({n + 3})" for n in (0, 3)),
        "INSERT INTO parts SELECT n, n FROM generate_series(0, 5) n",
    )
    lake.add("parts", debezium={"publish.via.partition.root": via_root})
    lake.run("snapshot", "parts")
    lake.run("merge")
    shop.run(removal)
    report = verify(lake, status=1)
    assert (report["state"], report["rows"], found(report)) == ("different", 6, {("extra", str(n)) for n in range(3)})
    assert verify(lake, "--repair")["repaired"] == 3
    lake.run("merge")
    assert sorted(lake.merged("parts")) == [3, 4, 5]
    assert verify(lake)["state"] == "equal"


@on("postgres")
@pytest.mark.parametrize(
    ("statement", "resumed", "extra"),
    [("ANALYZE parts", 2, 0), ("DROP TABLE parts_0", 0, 1), ("TRUNCATE parts_0", 0, 1)],
)
def test_a_run_is_not_resumed_once_a_partition_has_lost_its_rows(shop, rig, statement, resumed, extra):
    shop.run(
        "CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY RANGE (id)",
        *(f"CREATE TABLE parts_{n} PARTITION OF parts FOR VALUES FROM ({n}) TO ({n + 3})" for n in (0, 3)),
        "INSERT INTO parts VALUES (0), (3), (4)",
    )
    stream = Stream("parts", {"id": "int32"}, dialect="postgres", database="public")
    rig.table("parts", topics=[stream.topic], source=shop.url("parts"))
    rig.send(stream.snapshot([{"id": 0}, {"id": 3}]))
    rig.run("ingest", "--drain")
    rig.send([stream.insert(id=4)])
    verify(rig, "--wait", 0, "--settle", 0, status=75)
    rig.run("ingest", "--drain")
    shop.run(statement)
    report = verify(rig, "--settle", 0, status=extra)
    assert (report["resumed_rows"], report["extra"]) == (resumed, extra)


@on("mariadb", "postgres")
@pytest.mark.parametrize("remedy", [("verify", "--repair"), ("snapshot", "orders")], ids=["repair", "snapshot"])
def test_a_shard_is_emptied_only_if_its_table_is_gone(shop, lake, remedy):
    for table in ("orders_1", "orders_2"):
        shop.orders(3, table)
    lake.table("orders", source=shop.url("orders_*"))
    lake.run("snapshot", "orders")
    lake.table("orders", source=shop.url("orders_1"))
    assert "3 rows from the shard" in cause(verify(lake, "--repair", status=1))
    lake.run("snapshot", "orders")
    assert len(lake.rows("orders")) == 6

    lake.table("orders", source=shop.url("orders_*"))
    shop.run("DROP TABLE orders_2")
    assert verify(lake, status=1)["extra"] == 3
    lake.run(*remedy)
    assert lake.rows("orders") == [
        dict(zip(lake.rows("orders")[0], row, strict=True)) for row in shop.run("SELECT * FROM orders_1 ORDER BY id")
    ]
    assert verify(lake)["state"] == "equal"


@on("postgres")
def test_a_retired_shard_is_named_and_left_as_it_is(shop, lake):
    for table in ("orders_1", "orders_2", "orders_3"):
        shop.orders(3, table)
    lake.table("orders", source=shop.url("orders_*"))
    lake.run("snapshot", "orders")
    shop.run("DROP TABLE orders_2")
    lake.run("retire", "orders", "--shard", "orders_2", "--keep-rows", "--yes")
    report = verify(lake, "--repair")
    assert (report["state"], report["uncompared"]) == ("partial", 3)

    lake.run("retire", "orders", "--shard", "orders_3", "--remove-rows", "--yes")
    report = verify(lake, "--repair", status=1)
    assert (report["state"], report["missing"], report["repaired"]) == ("different", 3, 0)
    lake.run("snapshot", "orders")
    assert len(lake.rows("orders")) == 6
    lake.run("snapshot", "orders", "--shard", "public.orders_3")
    assert (verify(lake)["state"], len(lake.rows("orders"))) == ("partial", 9)


@on("mariadb")
@pytest.mark.parametrize("rows", [0, 2])
def test_repair_brings_back_a_table_that_stopped_on_a_dropped_partition(shop, pipeline, rows):
    ranges = "PARTITION old VALUES LESS THAN (10), PARTITION new VALUES LESS THAN (20)"
    shop.run(f"CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY RANGE (id) ({ranges})")
    pipeline.add("parts")
    pipeline.capture()
    shop.run(*(f"INSERT INTO parts VALUES ({id})" for id in [10, *range(rows)]))
    pipeline.drain()
    pipeline.run("snapshot", "parts")
    shop.run("ALTER TABLE parts DROP PARTITION old")
    pipeline.drain()
    assert verify(pipeline, "--settle", 0, status=1)["state"] == ("different" if rows else "failed")
    assert verify(pipeline, "--repair", "--settle", 0)["repaired"] == rows
    pipeline.run("merge")
    pipeline.assert_equal("parts")


@on("postgres")
def test_rows_of_an_inheriting_table_must_be_in_the_lake(shop, lake):
    shop.run("CREATE TABLE logs (id INT PRIMARY KEY)", "CREATE TABLE old_logs (PRIMARY KEY (id)) INHERITS (logs)")
    shop.run("INSERT INTO logs VALUES (1)", "INSERT INTO old_logs VALUES (2)")
    lake.add("logs")
    lake.run("snapshot", "logs")
    assert "old_logs" in cause(verify(lake, status=1))
    lake.add("logs", source=[shop.url("logs"), shop.url("old_logs")])
    assert verify(lake, "--repair")["state"] == "repaired"
    lake.assert_equal("logs")


@on("mariadb", "postgres")
@pytest.mark.parametrize("index", ["", ", PRIMARY KEY (id, line)", ", UNIQUE (line)"])
def test_equal_rows_under_one_key_are_not_one_row(shop, lake, index):
    line = "ENUM('a', 'b')" if shop.mysql else "TIME"  # neither of which cuts an index into ranges
    first, second = ("'a'", "'b'") if shop.mysql else ("'01:00'", "'02:00'")
    shop.run(f"CREATE TABLE items (id INT NOT NULL, line {line} NOT NULL, n INT{index})")
    shop.run(f"INSERT INTO items VALUES (1, {first}, 0)")
    lake.add("items", primary_key=["id"], mask={"drop": ["line"]})
    lake.run("snapshot", "items")
    assert verify(lake)["state"] == "equal"
    shop.run(f"INSERT INTO items VALUES (1, {second}, 0)")
    assert "have one key" in cause(verify(lake, status=1))
    assert "have one key" in lake.run("snapshot", "items", status=1).err
    shop.run("UPDATE items SET n = 1 WHERE line = " + second)
    lake.add("items", primary_key=["id", "n"], mask={"drop": ["line"]})
    lake.run("snapshot", "items")
    assert (verify(lake)["state"], len(lake.rows("items"))) == ("equal", 2)


@on("postgres")
def test_after_a_change_of_the_interval_mode_repair_writes_the_exact_form(shop, pipeline):
    shop.run("CREATE TABLE waits (id INT PRIMARY KEY, span INTERVAL)")
    pipeline.add("waits", debezium={"interval.handling.mode": "numeric"})
    pipeline.capture(**{"interval.handling.mode": "numeric"})
    pipeline.run("snapshot", "waits")
    shop.run("INSERT INTO waits VALUES (1, '2 days 3 s')")
    pipeline.drain()
    assert verify(pipeline)["state"] == "equal"
    shop.run("INSERT INTO waits VALUES (2, '1 month')")
    pipeline.drain()
    assert "approximate microseconds" in cause(verify(pipeline, status=1))

    pipeline.connect.remove(pipeline.prefix)
    shop.run("DROP TABLE marks")
    pipeline.capture()
    shop.run("INSERT INTO waits VALUES (3, '1 year')")
    pipeline.drain()
    assert found(verify(pipeline, "--repair", "--settle", 0)) == {("changed", "1", "span"), ("changed", "2", "span")}
    exact = ["P0Y0M2DT0H0M3S", "P0Y1M0DT0H0M0S", "P1Y0M0DT0H0M0S"]
    assert [row["span"] for row in pipeline.rows("waits")] == exact
    pipeline.run("snapshot", "waits")
    assert [row["span"] for row in pipeline.rows("waits")] == exact


@on("postgres")
def test_an_exact_interval_in_messages_without_schemas_outweighs_a_stale_setting(shop, rig):
    shop.run("CREATE TABLE waits (id INT PRIMARY KEY, span INTERVAL)", "INSERT INTO waits VALUES (1, '1 month')")
    stream = Stream("waits", {"id": "int32", "span": "string"}, dialect="postgres", schemas=False, database="public")
    rig.send(stream.snapshot([{"id": 1, "span": "P0Y1M0DT0H0M0S"}]))
    rig.table("waits", topics=[stream.topic], source=shop.url("waits"), debezium={"interval.handling.mode": "numeric"})
    rig.run("ingest", "--drain")
    assert verify(rig, "--repair", "--settle", 0)["state"] == "equal"


@on("postgres")
@pytest.mark.parametrize(
    ("narrow", "value", "wide", "finer"),
    [
        ("NUMERIC(8,2)", "1.23", "NUMERIC(10,4)", "1.2345"),
        ("INT", "2", "NUMERIC(12,1)", "1.7"),
        ("REAL", "0.5", "FLOAT8", "0.50000000001"),
        ("DATE", "'2024-01-01'", "TIMESTAMP", "'2024-01-01 12:00'"),
        ("INT", "7", "TEXT", "'007'"),
        ("NUMERIC(8,2)[]", "'{1.23}'", "NUMERIC(10,4)[]", "'{1.2345}'"),
    ],
)
def test_no_value_is_rounded_to_the_lake_s_type_to_compare_it(shop, lake, narrow, value, wide, finer):
    shop.run(
        f"CREATE TABLE items (id INT PRIMARY KEY, v {narrow})", f"INSERT INTO items VALUES (1, {value}), (2, NULL)"
    )
    lake.add("items")
    lake.run("snapshot", "items")
    shop.run(f"ALTER TABLE items ALTER v TYPE {wide}")
    assert verify(lake)["state"] == "equal"
    shop.run(f"UPDATE items SET v = {finer} WHERE id = 1")
    assert "cannot hold" in cause(verify(lake, "--repair", status=1))
    lake.run("snapshot", "items")
    lake.assert_equal("items")


@on("postgres")
def test_a_chosen_type_may_respell_a_value_but_not_round_it(shop, lake):
    shop.run("CREATE TABLE items (id INT PRIMARY KEY, v TEXT)", "INSERT INTO items VALUES (1, '01.5')")
    lake.add("items", types={"v": "decimal(6,2)"})
    lake.run("snapshot", "items")
    assert (verify(lake)["state"], lake.rows("items")) == ("equal", [{"id": 1, "v": Decimal("1.50")}])
    shop.run("UPDATE items SET v = '1.501'")
    assert "cannot hold" in cause(verify(lake, status=1))


@on("mysql")
def test_decimals_in_json_are_not_compared_as_doubles(shop, lake):
    shop.run("CREATE TABLE docs (id INT PRIMARY KEY, v JSON)")
    shop.run("INSERT INTO docs VALUES (1, JSON_ARRAY(0.123456789012345678901))")
    lake.add("docs")
    lake.run("snapshot", "docs")
    shop.run("UPDATE docs SET v = JSON_ARRAY(0.123456789012345678902)")
    assert found(verify(lake, status=1)) == {("changed", "1", "v")}


@on("postgres")
def test_years_before_1_and_past_9999_are_not_taken_for_the_ends_of_time(shop, lake):
    def set_all(first, second):
        for id, moment in enumerate((first, second)):
            shop.run(f"UPDATE moments SET d = '{moment}', t = '{moment}', z = '{moment}' WHERE id = {id}")

    shop.run("CREATE TABLE moments (id INT PRIMARY KEY, d DATE, t TIMESTAMP, z TIMESTAMPTZ)")
    shop.run("INSERT INTO moments VALUES (0), (1), (2)")
    set_all("infinity", "-infinity")
    lake.add("moments")
    lake.run("snapshot", "moments")
    set_all("20231-01-15 10:00", "0044-03-15 10:00 BC")
    assert found(verify(lake, "--repair")) == {("changed", id, "d", "t", "z") for id in "01"}
    seconds = "SELECT {0}d){1}, {0}t){1}, {0}z){1} FROM moments ORDER BY id"
    in_lake = lake.query(seconds.format("epoch(", "::BIGINT")).to_pylist()
    assert [tuple(row.values()) for row in in_lake] == shop.run(seconds.format("extract(epoch from ", "::int8"))
    assert verify(lake)["state"] == "equal"


@on("postgres")
def test_an_array_of_two_dimensions_is_not_flattened(shop, lake):
    shop.run("CREATE TABLE grids (id INT PRIMARY KEY, v INT[])", "INSERT INTO grids VALUES (1, '{1,2,3,4}')")
    lake.add("grids")
    lake.run("snapshot", "grids")
    shop.run("UPDATE grids SET v = '{{1,2},{3,4}}'")
    assert "several dimensions" in cause(verify(lake, status=1))
    assert "several dimensions" in lake.run("snapshot", "grids", status=1).err


@on("postgres")
def test_each_column_that_is_left_out_is_named(shop, lake):
    shop.run(
        "CREATE TABLE people (id INT PRIMARY KEY, n INT, twice INT GENERATED ALWAYS AS (2 * n) STORED, "
        "secret TEXT, email TEXT, old TEXT)",
        "INSERT INTO people (id, n, secret, email, old) VALUES (1, 1, 's', 'e', 'o')",
    )
    lake.add("people", debezium={"column.exclude.list": r".*\.secret"}, mask={"drop": ["email"]})
    lake.run("snapshot", "people")
    shop.run("ALTER TABLE people DROP old")
    reasons = {"twice": "generated", "secret": "withholds", "email": "`mask`"}
    left_out, printed = verify(lake)["left_out"], lake.run("verify").out
    assert left_out.keys() == reasons.keys()
    assert lake.rows("people") == [{"id": 1, "n": 1}]  # The dropped column has left the lake, with no event.
    assert all(why in left_out[name] and f"{name} ({left_out[name]})" in printed for name, why in reasons.items())

    shop.run('ALTER TABLE people ADD "N" INT')
    assert verify(lake, status=1)["missing_columns"] == ["N"]


@on("postgres")
def test_a_row_that_keeps_changing_in_the_source_alone_differs(shop, pipeline, monkeypatch):
    shop.orders(3)
    pipeline.add("orders")
    pipeline.capture()
    pipeline.run("snapshot", "orders")
    wait = IngestWait.wait

    def wait_and_change(ingestion):
        wait(ingestion)
        unseen(pipeline, "UPDATE orders SET total = total + 1 WHERE id = 1")

    monkeypatch.setattr(IngestWait, "wait", wait_and_change)
    unseen(pipeline, "UPDATE orders SET total = total + 1 WHERE id = 1")
    assert found(verify(pipeline, "--settle", 0, status=1)) == {("changed", "1", "total")}


@on("postgres")
def test_a_wrong_large_value_is_found_in_a_row_that_never_rests(shop, pipeline, monkeypatch):
    long = f"(SELECT string_agg(md5(n::text), '') FROM {shop.numbers(1000)})"
    shop.run("CREATE TABLE pages (id INT PRIMARY KEY, views INT, body TEXT)")
    shop.run(f"INSERT INTO pages VALUES (1, 0, {long}), (2, 0, {long})")
    pipeline.add("pages")
    pipeline.capture()
    pipeline.run("snapshot", "pages")
    wait = IngestWait.wait

    def change_and_wait(ingestion):
        shop.run("UPDATE pages SET views = views + 1")
        pipeline.drain()
        wait(ingestion)
        shop.run("UPDATE pages SET views = views + 1")

    monkeypatch.setattr(IngestWait, "wait", change_and_wait)
    unseen(pipeline, "UPDATE pages SET body = body || '!' WHERE id = 1")
    shop.run("UPDATE pages SET views = views + 1")
    report = verify(pipeline, "--settle", "1h", status=1)
    assert (report["busy"], found(report)) == (1, {("changed", "1", "views", "body")})
    assert "changed in every round: views." in report["notes"][0]


@on("postgres")
def test_a_value_that_the_lake_never_had_does_not_pass_for_null(shop, pipeline):
    shop.run("CREATE TABLE pages (id INT PRIMARY KEY, views INT, body TEXT, data BYTEA, tags INT[])")
    pipeline.add("pages")
    pipeline.capture()
    pipeline.run("snapshot", "pages")
    long = f"(SELECT string_agg(md5(n::text), '') FROM {shop.numbers(1000)})"
    tags = f"(SELECT array_agg(hashint8(n)) FROM {shop.numbers(9000)})"
    unseen(pipeline, f"INSERT INTO pages VALUES (1, 0, {long}, {long}::bytea, {tags})")
    shop.run("UPDATE pages SET views = 1")
    unseen(pipeline, "UPDATE pages SET body = NULL, data = NULL, tags = NULL")
    pipeline.drain()
    assert found(verify(pipeline, "--repair", "--settle", 0)) == {("changed", "1", "body", "data", "tags")}
    pipeline.assert_equal("pages")
