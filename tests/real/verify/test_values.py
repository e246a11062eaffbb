"""Types, keys and settings: what is equal raises no alarm, and what is not is named and mended."""

import pytest

from tests.real.connectors import every_type
from tests.real.connectors.shop import on
from tests.real.verify.support import found, metered, unseen, verify


@on("mysql", "postgres")
def test_every_type_as_it_is_streamed(shop, pipeline):
    every_type.create(shop)
    pipeline.add("kinds")
    pipeline.capture()
    every_type.insert(shop)
    pipeline.drain()
    # A single suspect would keep this waiting, so the checksums themselves must agree.
    report = verify(pipeline, "--settle", "1h")
    assert (report["state"], report["rows"], report["notes"]) == ("equal", every_type.ROWS, [])

    # The first row and the last, which is all nulls, trade places.
    last, right = every_type.ROWS - 1, pipeline.rows("kinds")
    unseen(
        pipeline, *(f"UPDATE kinds SET id = {new} WHERE id = {old}" for old, new in [(0, -1), (last, 0), (-1, last)])
    )
    columns = [name for name, value in right[0].items() if value is not None and name != "id"]
    report = verify(pipeline, "--repair", "--settle", 0)
    assert found(report) == {("changed", "0", *columns), ("changed", str(last), *columns)}
    assert pipeline.rows("kinds") == [right[last] | {"id": 0}, *right[1:last], right[0] | {"id": last}]
    pipeline.run("merge")
    assert verify(pipeline, "--settle", "1h")["state"] == "equal"


@on("mysql", "postgres")
def test_keys_of_every_shape(shop, lake):
    binary = "VARBINARY(40)" if shop.mysql else "BYTEA"
    moment, odd = ("DATETIME", "'1000-01-01 00:00:00'") if shop.mysql else ("TIMESTAMP", "'infinity'")
    if not shop.mysql:
        shop.run("CREATE TYPE size AS ENUM ('z', 'a')")
    word = "CONCAT(CASE n % 4 WHEN 0 THEN 'a' WHEN 1 THEN 'B' WHEN 2 THEN 'é''' ELSE '_ ' END, n)"
    keys = {
        "words": ("a VARCHAR(20)", "a", word),
        "pairs": ("b VARCHAR(20), a INT", "a, b", f"{word}, n % 3 - 1"),
        "exact": ("a DECIMAL(50,10)", "a", "12345678901234567890 + n * 0.0000000001"),
        "bytes": (f"a {binary}", "a", "UNHEX(MD5(n))" if shop.mysql else "sha256(n::text::bytea)"),
        "moments": (
            f"a {moment}, b INT",
            "a, b",
            f"CASE WHEN n % 2 = 0 THEN {odd} ELSE TIMESTAMP '2024-01-01 00:00:00' END, n",
        ),
        "sizes": ("a INT, b " + ("ENUM('z', 'a')" if shop.mysql else "size"), "a, b", "n, 'a'"),
    }
    for table, (columns, key, values) in keys.items():
        fill = f"INSERT INTO {table} SELECT {values}, n, 0 FROM {shop.numbers(700)}"
        shop.run(f"CREATE TABLE {table} ({columns}, n INT, v INT, PRIMARY KEY ({key}))", f"{fill} WHERE n % 100 <> 1")
        lake.add(table)
        lake.run("snapshot", table)
        shop.run(
            f"{fill} WHERE n % 100 = 1",
            f"DELETE FROM {table} WHERE n IN (2, 351, 700)",
            f"UPDATE {table} SET v = NULL WHERE n IN (3, 4)",
        )
    for report in lake.run("verify", "--repair", "--json", "--chunk-rows", 300).json:
        assert [report[count] for count in ("missing", "extra", "changed", "repaired")] == [7, 3, 2, 12], report
        assert bool(report["notes"]) == (report["table"] == "sizes")
    for table in keys:
        assert [(row["n"], row["v"]) for row in lake.rows(table, "n")] == shop.run(
            f"SELECT n, v FROM {table} ORDER BY n"
        )


@on("mariadb", "postgres")
def test_text_keys_in_a_collation_move_few_bytes(shop, lake):
    collation = "" if shop.mysql else 'COLLATE "en-x-icu"'
    word = "CONCAT(CASE n % 4 WHEN 0 THEN 'a' WHEN 1 THEN 'B' WHEN 2 THEN 'é' ELSE '_' END, MD5(CONCAT(n, '')))"
    shop.run(
        f"CREATE TABLE words (tenant INT, word VARCHAR(40) {collation}, note TEXT, PRIMARY KEY (tenant, word))",
        f"INSERT INTO words SELECT n % 3, {word}, REPEAT('x', 100) FROM {shop.numbers(20_000)}",
    )
    lake.add("words")
    with metered(lake, "words") as whole:
        lake.run("snapshot", "words")
    with metered(lake, "words") as clean:
        assert verify(lake)["state"] == "equal"
    assert clean.sent < whole.sent / 100


@on("mariadb")
def test_keys_that_the_database_holds_equal_are_told_apart(shop, lake):
    shop.run("CREATE TABLE tags (name VARCHAR(9) PRIMARY KEY)", "INSERT INTO tags VALUES ('abc'), ('x')")
    lake.add("tags")
    lake.run("snapshot", "tags")
    shop.run("UPDATE tags SET name = 'ABC' WHERE name = 'abc'")
    assert found(verify(lake, "--repair")) == {("missing", "ABC"), ("extra", "abc")}
    lake.assert_equal("tags", "name")


@on("postgres")
@pytest.mark.parametrize(
    "settings",
    [
        {"renames": {"note": "remark"}, "transform": {"where": "id > 5", "exclude": ["weight"]}},
        {"types": {"total": "text", "customer": "double"}},
        {"primary_key": ["placed"]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_settings_raise_no_false_alarm(shop, lake, settings):
    shop.orders(40)
    lake.add("orders", **settings)
    lake.run("snapshot", "orders")
    lake.run("merge")
    assert verify(lake)["state"] == "equal"
    shop.run("UPDATE orders SET total = 1 WHERE id = 3", "DELETE FROM orders WHERE id = 9")
    report = verify(lake, "--repair")
    assert {(item["kind"], *item["columns"]) for item in report["differences"]} == {("changed", "total"), ("extra",)}
    assert verify(lake)["state"] == "equal"


@on("postgres")
@pytest.mark.parametrize("hashed", ["note", "id"])
def test_masked_columns_are_compared_and_never_stored_or_shown(shop, lake, hashed):
    shop.orders(40)
    lake.add("orders", mask={"drop": ["status"], "hash": [{"column": hashed, "algorithm": "sha-256"}]})
    lake.run("snapshot", "orders")
    assert verify(lake)["state"] == "equal"
    secret = {"note": "private", "id": "987654321"}[hashed]
    shop.run(
        "UPDATE orders SET note = 'private' WHERE id = 3",
        "INSERT INTO orders (id, customer, status) VALUES (987654321, 1, 'classified')",
    )
    result = lake.run("verify", "--repair")
    assert "1 missing, 1 changed, 2 repaired" in result.out
    stored = str(lake.delta("raw", "orders").select(["row_key", "json_record"]).to_pylist())
    assert not any(word in stored + result.out + result.err for word in (secret, "classified"))
    assert verify(lake)["state"] == "equal"
    if hashed == "id":
        shop.run("DELETE FROM orders WHERE id = 5")
        assert "lakefeed snapshot orders" in lake.run("verify", "--repair", status=1).err


@on("postgres")
def test_a_key_that_is_not_unique_is_named(shop, lake):
    shop.run("CREATE TABLE notes (name TEXT, n INT)", "INSERT INTO notes VALUES ('a', 1), (NULL, 2)")
    lake.add("notes", primary_key=["name"])
    lake.run("snapshot", "notes")
    assert verify(lake)["state"] == "equal"
    shop.run("INSERT INTO notes VALUES ('a', 3)")
    assert "Name unique columns" in lake.run("verify", "--repair", status=1).err


@on("mariadb")
def test_columns_that_only_one_side_has(shop, lake):
    shop.orders(10)
    lake.add("orders")
    lake.run("snapshot", "orders")
    shop.run("ALTER TABLE orders ADD secret INT DEFAULT 1", "UPDATE orders SET total = 0 WHERE id = 1")
    report = verify(lake, "--repair", status=1)
    assert (report["missing_columns"], report["changed"], report["repaired"]) == (["secret"], 1, 0)

    lake.add("orders", debezium={"column.exclude.list": r".*\.secret,.*\.note"})
    before = lake.rows("orders")
    report = verify(lake, "--repair")
    assert (report["repaired"], list(report["left_out"])) == (1, ["note", "secret"])
    assert lake.rows("orders") == [before[0] | {"total": 0}, *before[1:]]


@on("mariadb")
def test_each_shard_is_compared_by_itself(shop, lake):
    for table in ("orders_1", "orders_2"):
        shop.orders(20, table)
    lake.table("orders", source=shop.url("orders_*"))
    lake.run("snapshot", "orders")
    shop.run("DELETE FROM orders_2 WHERE id = 7")
    [difference] = verify(lake, "--repair")["differences"]
    assert difference == {"kind": "extra", "key": {"id": "7"}, "columns": [], "shard": f"{shop.name}.orders_2"}
    assert [row["id"] for row in lake.rows("orders")].count(7) == 1


@on("postgres")
def test_an_emptied_or_a_far_larger_source(shop, lake):
    shop.orders(3)
    lake.add("orders")
    lake.run("snapshot", "orders")
    shop.run(
        f"INSERT INTO orders (id, customer, status) SELECT n * 2 - 500, 1, 'x' FROM {shop.numbers(600)} WHERE n <> 251"
    )
    result = lake.run("verify", "--repair", "--chunk-rows", 50, "--limit", 2)
    assert "599 missing, 599 repaired" in result.out and "597 are not listed" in result.out
    lake.assert_equal("orders")
    shop.run("DELETE FROM orders")
    assert verify(lake, "--repair")["extra"] == 602
    assert lake.rows("orders") == []
    assert verify(lake)["state"] == "equal"
