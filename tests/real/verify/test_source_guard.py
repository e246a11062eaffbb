"""Healing takes the connector's database, its replica or its successor as `source`, and no copy of it."""

import copy
from contextlib import ExitStack, closing

import pytest

from lakefeed.errors import TableStopped
from lakefeed.relational.source_guard import SourceGuard
from lakefeed.verify import VerifyOptions, verify_tables
from tests.real.connectors.relayed import RelayedStream
from tests.real.connectors.shop import Shop, on
from tests.support.direct import Direct

CREATE = "CREATE TABLE items (id INT PRIMARY KEY, name TEXT)"


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


@pytest.fixture
def lake(shop, tmp_path, stack):
    shop.run(CREATE, "INSERT INTO items VALUES (1, 'a')")
    items = stack.enter_context(closing(RelayedStream(shop)))
    lake = Direct(tmp_path, {"source": shop.url("items"), "topics": [items.topic]})
    lake.ingest([items.insert(id=1, name="a")])
    return lake


def pointed(lake, url):
    table = lake.table.model_copy(update={"source": [url]})
    return lake.config.model_copy(update={"tables": {"items": table}}), table


def refusal(lake, url):
    config, table = pointed(lake, url)
    try:
        SourceGuard(config, lake.store).require_connectors_database(table)
    except TableStopped as stop:
        assert stop.remedy is None
        return stop.cause
    return ""


def on_server(shop, server):
    other = copy.copy(shop)
    other.server = server
    return other


def restored(shop, folder, stack):
    """The same database and table, on a server of its own."""
    server = stack.enter_context(closing(type(shop.server)(folder).start()))
    server.create_database(shop.name)
    on_server(shop, server).run(CREATE)
    return on_server(shop, server)


def test_another_database_or_table_of_the_same_server(shop, lake):
    staging = Shop(shop.server)
    staging.run(CREATE)
    shop.run(CREATE.replace("items", "backup"))
    assert not refusal(lake, shop.url("items"))
    assert f"its name is {staging.name}" in refusal(lake, staging.url("items"))
    assert "the events are of its table" in refusal(lake, shop.url("backup"))


@on("mariadb")
def test_a_restored_dump_with_another_server_id_or_the_same(shop, lake, tmp_path, stack):
    dump = restored(shop, tmp_path / "dump", stack)
    assert "its server id is" in refusal(lake, dump.url("items"))
    dump.run(f"SET GLOBAL server_id = {shop.server.port}")
    assert "ends before" in refusal(lake, dump.url("items"))
    [(file, *_)] = shop.run("SHOW MASTER STATUS")
    dump.run(*["FLUSH BINARY LOGS"] * int(file.partition(".")[2]))
    assert f"its {file} ends before" in refusal(lake, dump.url("items"))


@on("postgres")
def test_a_restored_dump_even_with_a_longer_log_and_a_slot(shop, lake, tmp_path, stack):
    assert not refusal(lake, shop.url("items"))
    dump = restored(shop, tmp_path / "dump", stack)
    [(end,)] = shop.run("SELECT pg_current_wal_lsn()::text")
    while dump.run(f"SELECT pg_logical_emit_message(false, 'a', 'b'), pg_switch_wal() < '{end}'")[0][1]:
        pass
    assert "no logical replication slot" in refusal(lake, dump.url("items"))
    stack.enter_context(closing(RelayedStream(dump)))
    assert "another installation" in refusal(lake, dump.url("items"))

    dump.run("INSERT INTO items VALUES (1, 'a')")
    config, table = pointed(lake, dump.url("items"))
    assert verify_tables(config, [table], VerifyOptions(repair=True))[0].state == "equal"
    assert not refusal(lake, dump.url("items"))


@on("mariadb", "postgres")
def test_a_replica_passes_and_so_does_its_promotion_once_the_connector_has_followed(shop, lake, tmp_path, stack):
    assert not refusal(lake, shop.url("items"))
    replica = on_server(shop, stack.enter_context(closing(shop.server.replica(tmp_path / "replica"))))
    assert not refusal(lake, replica.url("items"))
    replica.run(*(["STOP SLAVE", "RESET SLAVE ALL"] if shop.mysql else ["SELECT pg_promote()"]))
    assert refusal(lake, replica.url("items"))

    replica.run("INSERT INTO items VALUES (2, 'b')")
    lake.ingest([stack.enter_context(closing(RelayedStream(replica))).insert(id=2, name="b")])
    assert not refusal(lake, replica.url("items"))
    assert refusal(lake, shop.url("items"))
