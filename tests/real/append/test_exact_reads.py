"""A table without a key is read at an exact log position, or not at all."""

from contextlib import closing

import pytest

from lakefeed.errors import NotReady, UsageError
from tests.real.connectors.shop import on, rows_of


@pytest.fixture
def source(shop):
    shop.run("CREATE TABLE logs (n INT)", "INSERT INTO logs VALUES (1), (1)")
    with closing(shop.source("logs", mode="append")) as source:
        yield source


def test_a_read_sees_no_row_from_after_its_position(shop, source):
    position = source.begin_exact_read(5)
    shop.run("INSERT INTO logs VALUES (1)")
    assert source.now().candidates[-1].position > position.candidates[-1].position
    assert rows_of(source.read()) == [{"n": 1}] * 2


@on("postgres")
def test_a_row_that_has_its_lsn_and_no_commit_puts_the_read_off(shop, source):
    with shop.connect() as writer:
        writer.execute("BEGIN; INSERT INTO logs VALUES (2)")
        with pytest.raises(NotReady, match="instant without writes"):
            source.begin_exact_read(0.1)
        writer.execute("COMMIT")
    source.begin_exact_read(5)
    assert len(rows_of(source.read())) == 3


@on("mysql")
def test_a_server_that_is_never_quiet_is_locked_for_a_moment(shop, source, monkeypatch):
    monkeypatch.setattr("lakefeed.connectors.mysql.source.attempts", lambda seconds: ())
    with shop.connect() as writer, writer.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute("INSERT INTO logs VALUES (2)")
        with pytest.raises(NotReady, match="LOCK TABLES"):
            source.begin_exact_read(5)
        cursor.execute("COMMIT")
    source.begin_exact_read(5)
    shop.run("SET lock_wait_timeout = 5", "INSERT INTO logs VALUES (3)")
    assert len(rows_of(source.read())) == 3


@on("mariadb")
def test_an_engine_without_snapshots_is_refused(shop, source):
    shop.run("ALTER TABLE logs ENGINE = MyISAM")
    with pytest.raises(UsageError, match="the engine MyISAM"):
        source.begin_exact_read(5)


@on("mariadb", "mysql")
def test_no_change_below_a_position_is_later_than_its_time(shop, monkeypatch):
    """The order would take such a change for one of a new binlog, and count its row a second time."""
    shop.run("CREATE TABLE moments (at DATETIME(3))")
    with closing(shop.source("moments", mode="append")) as source:
        query, inserted = source.query, []

        def insert_and_query(sql):
            if "CONSISTENT SNAPSHOT" in sql and not inserted:
                inserted.append(shop.run("DO SLEEP(0.01)", "INSERT INTO moments VALUES (NOW(3))"))
            return query(sql)

        monkeypatch.setattr(source, "query", insert_and_query)
        position = source.begin_exact_read(5)
    [(inserted_ms,)] = shop.run("SELECT FLOOR(UNIX_TIMESTAMP(at) * 1000) FROM moments")
    assert inserted_ms <= position.time_ms
