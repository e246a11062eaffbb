"""`init` and `check` against a real connector and its database."""

import pytest

from tests.real.connectors.shop import on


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
    warnings = dict.fromkeys(["truncate", "unread-topic"], "warning")  # No table reads the topic of the marks.
    assert codes(pipeline.run("check", "--json", status=1)) == losses | warnings


@on("postgres")
@pytest.mark.parametrize("via_root", ["true", None])
def test_init_makes_one_right_table_of_a_partitioned_table(shop, pipeline, via_root):
    shop.run(
        "CREATE TABLE events (id INT PRIMARY KEY, n INT) PARTITION BY RANGE (id)",
        "CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM (10) TO (20) PARTITION BY HASH (id)",
        *(f"CREATE TABLE events_2_h{n} PARTITION OF events_2 FOR VALUES WITH (MODULUS 2, REMAINDER {n})" for n in "01"),
        "CREATE TABLE events_archive (LIKE events INCLUDING ALL)",
        "INSERT INTO events SELECT n, n FROM generate_series(0, 18) n",
        "INSERT INTO events_archive VALUES (-1, -1)",
    )
    pipeline.capture(**{"snapshot.mode": "initial", "publish.via.partition.root": via_root})
    pipeline.flush()
    options = ["--bootstrap-servers", pipeline.broker.address, "--topics", pipeline.prefix, "--json"]
    connect, source = ["--connect", pipeline.connect.url], ["--source", shop.url("events").rsplit("/", 1)[0]]
    read = []
    for told in (connect, source):
        pipeline.path.unlink()
        assert set(pipeline.run("init", *options, *told).json["added"]) == {"events", "events_archive", "marks"}
        read.append(pipeline.config.tables["events"].topics)
    assert read[0] == read[1]
    assert codes(pipeline.run("check", "--json")) == {"no-connect": "warning"}

    shop.run(
        "CREATE TABLE events_3 PARTITION OF events FOR VALUES FROM (20) TO (30)",
        "UPDATE events SET id = 25 WHERE id = 1",
        "UPDATE events SET n = -1 WHERE id IN (2, 12)",
        "DELETE FROM events WHERE id = 13",
    )
    pipeline.flush()
    assert pipeline.run("init", "--topics", pipeline.prefix, "--json").json["added"] == {}
    pipeline.run("ingest", "--drain")
    if not via_root:  # Only the source can tell that the new partition came without rows.
        assert "loaded 1 rows" in pipeline.run("snapshot", "events", "--missing").out
    pipeline.run("merge", "--table", "events")
    pipeline.assert_equal("events")
    assert pipeline.run("verify", "--table", "events").out.startswith("events: equal")

    shop.run("DROP TABLE events_1")
    assert "9 extra, 9 repaired" in pipeline.run("verify", "--table", "events", "--repair", "--settle", 0).out
    pipeline.run("merge", "--table", "events")
    pipeline.assert_equal("events")

    pipeline.path.write_text(pipeline.path.read_text().partition("defaults:")[0].partition("tables:")[0])
    frozen = pipeline.topic("events_2_h0" if via_root else "events")
    with pipeline.path.open("a") as config:
        config.write(f"tables:\n  events: {{topics: [{frozen}], source: '{shop.url('events')}'}}\n")
    assert codes(pipeline.run("check", "--json", status=1))["partitions"] == "failed"


@on("mysql", "mariadb")
def test_check_reads_the_server_s_settings_that_hide_changes(shop, lake):
    name, value = ("log_bin_compress", "ON") if shop.kind == "mariadb" else ("binlog_row_value_options", "PARTIAL_JSON")
    shop.run("CREATE TABLE items (id INT PRIMARY KEY)")
    lake.add("items")
    assert "binlog" not in codes(lake.run("check", "--json"))
    shop.run(f"SET GLOBAL {name} = '{value}'")
    try:
        assert f"{name} is {value}" in lake.run("check", status=1).out
    finally:
        shop.run(f"SET GLOBAL {name} = DEFAULT")


@on("mariadb", "postgres")
def test_check_asks_the_source_whether_the_key_is_unique(shop, lake):
    shop.run("CREATE TABLE items (id INT PRIMARY KEY, code VARCHAR(9), line INT NOT NULL, UNIQUE (line))")
    shop.run("INSERT INTO items VALUES (1, 'a', 1), (2, 'A', 2)")

    def level(*key):
        lake.add("items", primary_key=list(key))
        return codes(lake.run("check", "--json", status=None)).get("key-not-unique")

    assert [level(), level("line"), level("code", "id"), level("code")] == [None, None, None, "warning"]
    shop.run("INSERT INTO items VALUES (3, 'a', 3)")
    assert level("code") == "failed"


@on("postgres")
def test_check_names_the_columns_that_postgresql_s_stream_does_not_carry(shop, pipeline):
    shop.run(
        "CREATE TABLE items (id INT PRIMARY KEY, twice INT GENERATED ALWAYS AS (2 * id) STORED, span INTERVAL, "
        "grid INT[], weights FLOAT8[])",
        "INSERT INTO items (id, grid) VALUES (1, '{{1},{2}}')",
    )
    pipeline.add("items")
    pipeline.capture(**{"interval.handling.mode": None})
    shop.run("INSERT INTO items (id) VALUES (2)")
    pipeline.flush()
    for connect in (None, {"url": pipeline.connect.url}):
        pipeline.configure(connect=connect)
        findings = {item["code"]: item for item in pipeline.run("check", "--json", status=1).json["findings"]}
        named = {"generated": ("warning", "twice"), "interval": ("loss", "span"), "nested-array": ("loss", "grid")}
        for code, (level, column) in named.items():
            assert findings[code]["level"] == level and column in findings[code]["cause"]
        assert findings["toast"]["level"] == "warning" and "value of weights unchanged" in findings["toast"]["cause"]
    shop.run("UPDATE items SET weights = (SELECT array_agg(sqrt(n)) FROM generate_series(1, 2000) n)")
    assert codes(pipeline.run("check", "--json", status=1))["toast"] == "loss"
    shop.run("ALTER TABLE items REPLICA IDENTITY FULL")
    assert "toast" not in codes(pipeline.run("check", "--json", status=1))


@on("mariadb", "postgres")
@pytest.mark.parametrize("whole", [True, False])
def test_check_accepts_flattened_records_only_with_the_whole_position(shop, pipeline, whole):
    position, companion = ("file,pos,row", "server_id") if shop.mysql else ("lsn", "sequence")
    shop.run("CREATE TABLE items (id INT PRIMARY KEY)")
    pipeline.add("items")
    flat = {"transforms": "flat", "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState"}
    pipeline.capture(
        **flat, **{"transforms.flat.add.fields": f"op,ts_ms,source.ts_ms,{position}" + f",{companion}" * whole}
    )
    shop.run("INSERT INTO items VALUES (1)")
    pipeline.flush()
    out = pipeline.run("check").out
    assert (f"without {companion}" in out, "[no-position]" in out) == (not whole, not whole)
