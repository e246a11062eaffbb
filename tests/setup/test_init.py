"""`init` against a broker."""

import pytest

from tests.support.corpus import Case
from tests.support.events import Stream
from tests.support.registry import Registry
from tests.support.rig import Record


def init(rig, *options, status=0):
    return rig.run("init", "--bootstrap-servers", rig.broker.address, *options, status=status)


def one_row(table, **settings):
    return Stream(table, **settings).snapshot([{"id": 1, "name": table}])


def topics(rig):
    return {name: table.topics for name, table in rig.config.tables.items()}


@pytest.mark.wide
def test_300_tables_take_a_word_each(rig):
    names = [f"{a}{b}_log" for a in "abcdefghijklmno" for b in "abcdefghijklmnopqrst"]
    rig.send(record for name in names for record in one_row(name))
    init(rig)
    assert topics(rig) == {name: [f"db.shop.{name}"] for name in names}
    lines = rig.path.read_text().splitlines()
    assert lines[-300:] == [f"  {name}:" for name in names]
    assert len(lines) < 310


@pytest.mark.parametrize(
    "name", ["mysql-shop", "mysql-shop-schemaless", "mysql-shards", "postgres-shop-avro", "postgres-shop-flattened"]
)
@pytest.mark.wide
def test_the_written_config_ends_on_the_database_rows(rig, name):
    case = Case(name)
    rig.send(case.records)
    schemas = {int(path.stem): path.read_text() for path in case.folder.glob("schemas/*.avsc")}
    result = init(rig, *(["--schema-registry", Registry(schemas).url] if schemas else []))
    assert result.err == ""  # heartbeats, transactions and schema changes are passed over in silence
    assert topics(rig) == {table: spec["topics"] for table, spec in case.tables.items()}
    rig.sync()
    for table in case.tables:
        case.assert_equals(table, rig.delta("merged", table))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_second_run_adds_new_tables_and_keeps_every_edit(rig, newline):
    rig.send(one_row("orders") + one_row("users") + one_row("logs"))
    init(rig)
    edited = rig.path.read_text().replace("  orders:", "  orders:  # mine\n    retain: 30d")
    edited = edited.replace("  logs:", "  # logs:") + "\n# the nights\nmerge: {at: '01:00'}\n"
    rig.path.write_text(edited, newline=newline)
    assert "No new tables" in rig.run("init").out
    rig.send(one_row("items") + one_row("orders", database="old"))
    assert rig.run("init", "--json").json["added"] == {"items": ["db.shop.items"], "old_orders": ["db.old.orders"]}
    added = "  users:\n  items:\n  old_orders: {topics: [db.old.orders]}\n"
    assert rig.path.read_bytes().decode() == edited.replace("  users:\n", added).replace("\n", newline)


@pytest.mark.parametrize(
    "tables",
    [
        "tables: {}",
        "tables:",
        "tables: {users: {topics: [db.shop.users]}}",
        "tables:\n    users:\n        topics:\n        - db.shop.users\n",
        "tables:\n  users:\n    topics: >-\n      db.shop.users\ntimezone: UTC",
    ],
)
def test_a_config_in_any_layout_can_be_added_to(rig, tables):
    rig.send(one_row("orders") + one_row("users"))
    rig.path.write_text(f"lake: lake\nkafka: {{bootstrap.servers: '{rig.broker.address}'}}\n{tables}")
    rig.run("init")
    assert topics(rig) == {"users": ["db.shop.users"], "orders": ["db.shop.orders"]}


def test_numbered_topics_with_the_same_columns_become_shards(rig):
    rig.send(one_row("items_0", database="shop_0") + one_row("items_1", database="shop_1"))
    rig.send(one_row("form_1") + one_row("form_2", columns={"id": "int32", "other": "string"}))
    assert "items joins 2 topics" in init(rig).out
    assert set(topics(rig)) == {"items", "form_1", "form_2"}
    rig.send(one_row("items_12", database="shop_3"))
    assert "No new tables" in rig.run("init").out
    rig.sync()
    assert sorted(rig.delta("merged", "items")["name"].to_pylist()) == ["items_0", "items_1", "items_12"]
    rig.path.unlink()
    init(rig, "--no-shards")
    assert len(topics(rig)) == 5


def test_names_that_yaml_or_a_metastore_would_confuse_stay_apart(rig):
    sent = [("null", "shop"), ("on", "shop"), ("2024", "shop"), ("Users", "shop"), ("users", "crm"), ("a-b", "shop")]
    rig.send(record for table, database in sent for record in one_row(table, database=database))
    init(rig)
    assert sorted(topic for [topic] in topics(rig).values()) == sorted(f"db.{db}.{table}" for table, db in sent)
    assert set(topics(rig)) == {"null", "on", "2024", "shop_Users", "crm_users", "a-b"}


def test_what_cannot_be_a_table_yet_is_named_with_its_fix(rig):
    rig.send(one_row("orders") + one_row("plain", dialect="postgres", schemas=False, connector="pg"))
    rig.send([record._replace(key=None) for record in [*one_row("visits"), Stream("visits").update(id=1)]])
    rig.send([Record("clicks", b'{"id":1}', b'{"id":1,"page":"/"}'), Record("syslog", None, b"<1> boot")])
    rig.send([Record("other.shop.binary", b"\0\0\0\0\1\2", b"\0\0\0\0\2\2")])
    result = init(rig)
    assert set(topics(rig)) == {"orders", "plain"}
    assert "`primary_key`: visits" in result.err and "# visits: {primary_key: []}" in rig.path.read_text()
    assert "plain carry no types" in result.err
    assert "Left out clicks" in result.err and "--schema-registry" in result.err and "syslog" not in result.err


def test_sources_follow_the_topics_and_secrets_stay_variables(rig, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    rig.send(one_row("a") + one_row("b") + one_row("c", database="crm") + one_row("d_1") + one_row("d_2"))
    rig.send(one_row("e", dialect="postgres", connector="pg"))
    init(rig, "--source", "mysql://reader:${PASSWORD}@127.0.0.1:1", "--exclude", r"db\.shop\.z")
    assert "hunter2" not in rig.path.read_text()
    sources = {name: [url.partition(":1/")[2] for url in table.source] for name, table in rig.config.tables.items()}
    assert sources == {"a": ["shop/a"], "b": ["shop/b"], "c": ["crm/c"], "d": ["shop/d_*"], "e": []}


def test_a_password_that_is_written_out_makes_the_file_private(rig):
    rig.send(one_row("orders"))
    init(rig, "--source", "mysql://reader:hunter2@127.0.0.1:1")
    assert rig.path.stat().st_mode & 0o077 == 0


def test_settings_that_messages_hide_are_copied_from_kafka_connect(rig, connect):
    rig.send(one_row("orders") + one_row("users"))
    hidden = {"binary.handling.mode": "hex", "column.exclude.list": r"shop\.users\.ssn,shop\.users\.pin"}
    secrets = {"database.password": "hunter2", "column.mask.hash.SHA-256.with.salt.hunter2": "shop.users.name"}
    connect.add("db", **hidden | secrets | {"decimal.handling.mode": "precise"})
    init(rig, "--connect", connect.url)
    expected = hidden | {"column.mask.hash": "shop.users.name"}
    assert [table.debezium for table in rig.config.tables.values()] == [expected, expected]
    assert "hunter2" not in rig.path.read_text()
    assert rig.path.read_text().count("binary.handling.mode") == 1
    assert rig.run("check", "--json").json["ok"]


def test_mistakes_are_explained_and_write_nothing(rig):
    assert "--bootstrap-servers" in rig.run("init", status=2).err
    assert "no topic" in init(rig, status=1).err
    rig.send(one_row("orders"))
    assert "regular expression" in init(rig, "--topics", "(", status=2).err
    assert "--source" in init(rig, "--source", "oracle://db", status=2).err
    assert "IANA" in init(rig, "--timezone", "Mars", status=2).err
    assert "NAME=VALUE" in init(rig, "--kafka", "ssl", status=2).err
    assert not rig.path.exists()
    init(rig)
    written = rig.path.read_text()
    assert "another `lake`" in init(rig, "--lake", "elsewhere", status=2).err
    assert rig.path.read_text() == written
    assert init(rig, "--json").json["added"] == {}


def test_glue_is_written_under_catalogs_once(rig):
    rig.send(one_row("orders"))
    assert "AWS region" in init(rig, "--glue", "Ireland", status=2).err
    for _ in range(2):
        init(rig, "--glue", "eu-west-1")
    assert [catalog.glue.region for catalog in rig.config.catalogs] == ["eu-west-1"]
