"""`init` and `check` against a real connector and its database."""

from tests.real.relational.shop import on


def codes(result):
    return {finding["code"]: finding["level"] for finding in result.json["findings"] if finding["level"] != "ok"}


@on("mysql", "postgres")
def test_from_no_config_to_an_equal_table(shop, pipeline):
    shop.orders(20)
    pipeline.capture()
    shop.run("UPDATE orders SET status = 'paid' WHERE id < 5")
    pipeline.flush()
    pipeline.path.unlink()
    server = shop.url("orders").rsplit("/", 2 if shop.mysql else 1)[0]
    options = ["--bootstrap-servers", pipeline.broker.address, "--connect", pipeline.connect.url, "--source", server]
    assert set(pipeline.run("init", *options, "--topics", pipeline.prefix, "--json").json["added"]) == {
        "marks",
        "orders",
    }
    assert codes(pipeline.run("check", "--json")) == {}
    pipeline.run("snapshot", "--missing")
    pipeline.sync()
    pipeline.assert_equal("orders")


@on("mariadb", "postgres")
def test_check_finds_what_debeziums_defaults_would_lose_in_the_source(shop, pipeline):
    shop.run(
        "CREATE TABLE parents (id INT PRIMARY KEY)",
        "CREATE TABLE items (id INT PRIMARY KEY, day DATE NOT NULL, amount DECIMAL(8,2), parent INT, "
        "FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE)",
        *["SET sql_mode = ''", "INSERT INTO items VALUES (1, '0000-00-00', 0, NULL)"] * shop.mysql,
        f"INSERT INTO items VALUES (2, '0001-01-01', {0 if shop.mysql else 'NUMERIC $$NaN$$'}, NULL)",
    )
    pipeline.add("items")
    pipeline.configure(connect={"url": pipeline.connect.url})
    pipeline.capture(**dict.fromkeys(["enable.time.adjuster", "decimal.handling.mode", "skipped.operations"]))
    shop.run("INSERT INTO items VALUES (3, '2024-01-01', 1, NULL)")
    pipeline.flush()
    losses = dict.fromkeys(["cascade", "zero-date", "early-year"] if shop.mysql else ["nan"], "loss")
    assert codes(pipeline.run("check", "--json", status=1)) == losses | {"truncate": "warning"}
