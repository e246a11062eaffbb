"""Reading MariaDB, MySQL and PostgreSQL directly."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from lakefeed.config.model import Table
from lakefeed.connectors import KeyRange, open_sources
from lakefeed.errors import LakefeedError, NotReady, Unavailable, UsageError
from tests.real.connectors import every_type
from tests.real.connectors.shop import on, rows_of
from tests.servers.base import free_port
from tests.servers.database import PASSWORD


def chunks(source, rows):
    after = None
    while True:
        upto = source.boundary(KeyRange(source.seek_key(), after), rows)
        yield rows_of(source.read(KeyRange(source.seek_key(), after, upto)))
        if not (after := upto):
            return


def test_every_type_is_read_exactly(shop):
    every_type.create(shop)
    expected = every_type.insert(shop)
    with closing(shop.source("kinds")) as source:
        assert sorted(rows_of(source.read()), key=lambda row: row["id"]) == expected


def test_chunks_cover_every_row_once_whatever_the_key(shop):
    binary = "VARBINARY(40)" if shop.mysql else "BYTEA"
    moment, odd_moments = ("DATETIME", "'0000-00-00 00:00:00'") if shop.mysql else ("TIMESTAMP", "'infinity'")
    if not shop.mysql:
        shop.run("CREATE TYPE size AS ENUM ('z', 'a')")
    size = "ENUM('z', 'a')" if shop.mysql else "size"
    word = "CONCAT(CASE n % 4 WHEN 0 THEN 'a' WHEN 1 THEN 'B' WHEN 2 THEN 'é''' ELSE '_ ' END, n)"
    keys = {
        "words": ("a VARCHAR(20)", "a", word),
        "pairs": ("a INT, b VARCHAR(20)", "a, b", f"n % 3 - 1, {word}"),
        "huge": ("a BIGINT", "a", "9223372036854775807 - n"),
        "exact": ("a DECIMAL(30,10)", "a", "12345678901234567890 + n * 0.0000000001"),
        "reals": ("a FLOAT(24)", "a", "n / 7e0"),
        "bytes": (f"a {binary}", "a", "UNHEX(MD5(n))" if shop.mysql else "sha256(n::text::bytea)"),
        "moments": (
            f"a {moment}, b INT",
            "a, b",
            f"CASE WHEN n % 2 = 0 THEN {odd_moments} ELSE TIMESTAMP '2024-01-01 00:00:00' END, n",
        ),
        "sizes": (f"a INT, b {size}", "a, b", "n, 'a'"),
    }
    for table, (columns, key, values) in keys.items():
        shop.run(
            *["SET sql_mode = ''"] * shop.mysql,
            f"CREATE TABLE {table} ({columns}, n INT, PRIMARY KEY ({key}))",
            f"INSERT INTO {table} SELECT {values}, n FROM {shop.numbers(100)}",
        )
        with closing(shop.source(table)) as source:
            found = list(chunks(source, 7))
        assert sorted(row["n"] for chunk in found for row in chunk) == list(range(1, 101)), table
        assert len(found) >= 8, table


def test_a_table_without_a_key_is_one_chunk(shop):
    shop.run("CREATE TABLE notes (n INT UNIQUE)", "INSERT INTO notes VALUES (1), (NULL), (NULL)")
    with closing(shop.source("notes")) as source:
        assert [len(chunk) for chunk in chunks(source, 1)] == [3]


def test_the_definition_has_keys_and_defaults(shop):
    shop.run("CREATE TABLE items (b INT, a INT, label VARCHAR(9) DEFAULT 'it''s', PRIMARY KEY (a, b))")
    with closing(shop.source("items")) as source:
        definition = source.definition()
    assert definition.key == ("a", "b")
    assert [(c.name, c.nullable, c.default) for c in definition.columns] == [
        ("b", False, None),
        ("a", False, None),
        ("label", True, '"it\'s"'),
    ]


def test_columns_that_the_connector_withholds_are_not_read(shop):
    shop.orders(1)
    settings = {"column.exclude.list": r".*\.orders\.note", "column.mask.with.5.chars": r".*\.status"}
    with closing(shop.source("orders", debezium=settings)) as source:
        assert list(rows_of(source.read())[0]) == ["id", "customer", "total", "weight", "placed"]


def test_bounds_and_counts_of_an_integer_key(shop):
    shop.orders(25)
    with closing(shop.source("orders")) as source:
        assert source.key_bounds("id") == (1, 25)
        assert source.counts("id", -5, 24, 10) == {-5: 4, 5: 10, 15: 9}
        shop.run("DELETE FROM orders")
        assert source.key_bounds("id") is None


def test_a_pattern_names_the_shards(shop):
    for table in ("orders_1", "orders_2", "ordersX3"):
        shop.orders(1, table)
    urls = [shop.url("orders_*").replace(shop.name, shop.name + "*"), shop.url("orders_1")]
    schema = shop.name if shop.mysql else "public"
    assert [s.name for s in open_sources(Table(name="t", source=urls))] == [f"{schema}.orders_1", f"{schema}.orders_2"]
    with pytest.raises(UsageError, match="No table"):
        shop.source("invoices_*")


def test_the_session_cannot_write(shop):
    shop.orders(1)
    with closing(shop.source("orders")) as source, pytest.raises(LakefeedError, match=r"(?i)read.only"):
        source.query(f"DELETE FROM {source.name}")


def test_mistakes_are_explained_without_the_password(shop):
    shop.orders(1)
    url = shop.url("orders")
    for wrong, kind, words in [
        (url.replace(PASSWORD, "not-the-secret"), UsageError, "denied|authentication"),
        (url + "x", UsageError, "has no table"),
        (url + "?colour=red", UsageError, "colour"),
        (url + "?query_timeout=soon", UsageError, "whole seconds"),
        (url.replace(f":{shop.server.port}/", f":{free_port()}/"), Unavailable, "refused"),
    ]:
        with pytest.raises(kind, match=words) as failure:
            open_sources(Table(name="t", source=wrong))[0].definition()
        assert "secret" not in str(failure.value)


def test_tls_is_used_when_asked_for_or_the_connection_is_refused(shop):
    def connect(options):
        with closing(open_sources(Table(name="t", source=f"{shop.url('orders')}?{options}"))[0]) as source:
            return source.query("SHOW STATUS LIKE 'Ssl_version'")

    if shop.kind == "mysql":  # the only one that makes itself a certificate
        authority = shop.server.folder / "data/ca.pem"
        assert connect(f"ssl-mode=verify_ca&ssl-ca={authority}")[0][1].startswith("TLS")
        assert connect("ssl-mode=disabled")[0][1] == ""
    with pytest.raises(Unavailable, match="SSL"):
        connect("ssl-mode=verify_identity" if shop.mysql else "sslmode=require")


@on("postgres")
def test_a_position_waits_for_open_transactions_of_its_table_only(shop):
    shop.orders(1)
    shop.run("CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY HASH (id)")
    shop.run("CREATE TABLE part PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0)")
    with shop.connect() as writer, closing(shop.source("parts")) as parts, closing(shop.source("orders")) as orders:
        writer.execute("BEGIN; INSERT INTO part VALUES (1)")
        orders.position(timeout=0)
        with pytest.raises(NotReady, match=f"process {writer.info.backend_pid}"):
            parts.position(timeout=0)
        writer.execute("COMMIT")
        parts.position(timeout=0)
        assert rows_of(parts.read()) == [{"id": 1}]


@on("postgres")
def test_a_standby_waits_for_the_transactions_open_on_its_primary(shop, tmp_path):
    shop.orders(1)
    with closing(shop.server.replica(tmp_path)) as standby, shop.connect() as writer:
        writer.execute("BEGIN; UPDATE orders SET status = 'paid'")
        shop.run("CHECKPOINT")  # sends the update, with no later transaction to move the standby's xmax
        standby.catch_up()
        with closing(shop.source("orders", standby)) as source:
            with pytest.raises(NotReady, match="of the primary"):
                source.position(timeout=0)
            writer.execute("COMMIT")
            assert source.position().replica
            assert rows_of(source.read())[0]["status"] == "paid"


@on("mysql")
def test_a_position_waits_for_a_commit_that_is_only_in_the_binlog(shop):
    shop.orders(1)
    semisync = "rpl_semi_sync_source"
    shop.run(f"INSTALL PLUGIN {semisync} SONAME 'semisync_source.so'", f"SET GLOBAL {semisync}_timeout = 600000")
    shop.run(f"SET GLOBAL {semisync}_enabled = 1")  # With no replica to answer, the next commit hangs.
    with closing(shop.source("orders")) as source, ThreadPoolExecutor() as pool:
        try:
            before = source.now()
            pool.submit(shop.run, "UPDATE orders SET status = 'paid'")
            shop.server.wait(lambda: source.now().candidates != before.candidates, "write the binlog")
            with pytest.raises(NotReady, match="commit in progress"):
                source.position(timeout=0)
        finally:
            shop.run(f"SET GLOBAL {semisync}_enabled = 0")
        source.position()
        assert rows_of(source.read())[0]["status"] == "paid"
