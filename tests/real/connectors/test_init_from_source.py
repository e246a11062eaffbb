"""`init --source` on a real database. The broker is the embedded one, and Kafka Connect only lists settings."""

from decimal import Decimal

import pytest

from lakefeed.kafka.unread_topics import unread_topics
from tests.real.connectors.shop import on
from tests.setup.conftest import connect as listing  # noqa: F401
from tests.support.events import Stream


@pytest.fixture
def site(shop, rig, listing):  # noqa: F811
    return Site(shop, rig, listing)


class Site:
    def __init__(self, shop, rig, connect):
        self.shop, self.rig, self.connect = shop, rig, connect
        self.schema = shop.name if shop.mysql else "public"
        self.options = ["--bootstrap-servers", rig.broker.address]
        self.options += ["--source", shop.url("any").rsplit("/", 2 if shop.mysql else 1)[0]]

    def capture(self, prefix="db", published="ALL TABLES", **settings):
        if self.shop.mysql:
            names = {"database.include.list": self.shop.name}
        else:
            names = {"database.dbname": self.shop.name, "publication.name": prefix}
            self.shop.run(f"CREATE PUBLICATION {prefix} FOR {published}")
        self.connect.add(prefix, self.shop.server.dialect, **names | settings)

    def create(self, *tables):
        self.shop.run(*(f"CREATE TABLE {table} (id INT PRIMARY KEY, name TEXT)" for table in tables))

    def send(self, *tables, connector="db"):
        for table in tables:
            stream = Stream(table, dialect=self.shop.server.dialect, database=self.schema, connector=connector)
            self.rig.send([stream.insert(id=1, name="a")])

    def first_init(self, *options):
        return self.init(*self.options, "--connect", self.connect.url, *options)

    def init(self, *options):
        """The names that were added."""
        self.result = self.rig.run("init", "--json", *options).json
        assert unread_topics(self.rig.config, self.rig.topics) == {}
        return set(self.result["added"])


@on("mariadb", "postgres")
def test_the_captured_tables_are_added_with_or_without_a_topic(site, shop, rig):
    site.create("orders", "vacant", "secrets", "tmp_a", "part_1", "part_2", "form_1", "form_2", "form_types")
    shop.run("CREATE TABLE logs (line TEXT)", "CREATE VIEW recent AS SELECT 1 AS id")
    site.capture(**{"table.exclude.list": r"x\.y, .*\.SECRETS"})
    site.send("orders", "part_1")
    assert site.first_init("--exclude", ".*(tmp_|types)") == {"orders", "vacant", "logs", "part", "form"}
    assert rig.config.tables["part"].source == [shop.url("part_*")]
    assert sorted(rig.config.tables["form"].source) == [shop.url("form_1"), shop.url("form_2")]
    assert all(table.heal for table in rig.config.tables.values())
    assert site.result["append_only"] == ["logs"]
    assert rig.config.tables["vacant"].topics == [f"db.{site.schema}.vacant"]

    site.create("items", "tmp_b", "_orders_gho", "_orders_new", "part_3")
    shop.run("ALTER TABLE vacant RENAME TO renamed")
    site.send("_orders_gho", "dropped")
    assert site.init() == {"items", "renamed"}
    assert "no longer has the table of vacant" in site.result["notes"][0]
    assert rig.config.tables["renamed"].source == [shop.url("renamed")]
    written = rig.path.read_bytes()
    assert site.init() == set() and rig.path.read_bytes() == written


@on("mariadb", "postgres")
def test_a_table_waits_for_its_topic_if_that_cannot_be_foreseen(site):
    site.create("orders", "vacant")
    site.send("orders")
    assert site.init(*site.options) == {"orders"}
    assert "vacant. Add --connect" in site.result["notes"][0]
    site.capture(transforms="to", **{"transforms.to.type": "org.apache.kafka.connect.transforms.RegexRouter"})
    assert site.first_init() == set()
    assert "vacant. Their connector renames" in site.result["notes"][0]


@on("postgres")
def test_only_the_connector_of_the_source_and_its_publication_count(site, rig):
    site.create("orders", "vacant", "unpublished", "pay")
    site.capture(published="TABLE orders, vacant")
    site.capture("hr", **{"database.dbname": "hr"})
    site.send("orders", connector="hr")
    assert site.first_init() == {"db_public_orders", "vacant", "hr_public_orders"}
    assert [name for name, table in rig.config.tables.items() if not table.source] == ["hr_public_orders"]
    site.capture("later")
    assert site.init() == set() and site.init(*site.options) == set()


@on("postgres")
@pytest.mark.parametrize("via_root", [False, True])
def test_partitions_are_followed_as_they_come_and_go(site, shop, rig, via_root):
    def partition(name, bounds):
        shop.run(f"CREATE TABLE {name} PARTITION OF events {bounds}")

    def read():
        names = ("events", "events_1", "events_2", "events_3", "events_rest")
        return {name for name in names if rig.config.tables["events"].reads(f"db.public.{name}")}

    shop.run("CREATE TABLE events (id INT PRIMARY KEY, name TEXT) PARTITION BY LIST (id)")
    partition("events_1", "FOR VALUES IN (1)")
    partition("events_2", "FOR VALUES IN (2)")
    site.capture(published=f"ALL TABLES WITH (publish_via_partition_root = {via_root})")
    site.send("events", "events_1")
    assert site.first_init() == {"events"}
    partition("events_rest", "DEFAULT")
    assert site.init() == set()
    assert read() == ({"events"} if via_root else {"events_1", "events_2", "events_3", "events_rest"})
    shop.run("ALTER TABLE events DETACH PARTITION events_1")
    assert site.init("--no-shards") == {"events_1"}
    assert read() == ({"events"} if via_root else {"events_2", "events_rest"})
    partition("events_3", "FOR VALUES IN (3)")
    assert site.init() == set()
    assert read() == ({"events"} if via_root else {"events_2", "events_3", "events_rest"})


@on("postgres")
def test_a_numeric_with_no_scale_becomes_a_decimal_or_is_named(site, shop, rig):
    shop.run(
        "CREATE TABLE items (id INT PRIMARY KEY, price NUMERIC, ratio NUMERIC, list NUMERIC[], odd NUMERIC, "
        "fixed NUMERIC(5,2))",
        "INSERT INTO items VALUES (1, 99.9, 1/3.0, '{1.2345,NULL}', 'NaN', 1), (2, 104.90000000, -0.5, NULL, 1, 1)",
    )
    site.capture()
    site.first_init()
    types = {"price": "decimal(24,6)", "ratio": "decimal(38,24)", "list": "decimal(26,8)[]"}
    assert rig.config.tables["items"].types == types
    rig.run("snapshot", "--missing")
    assert rig.query("SELECT max(price) AS top FROM items")["top"].to_pylist() == [Decimal("104.9")]

    shop.run("ALTER TABLE items ADD COLUMN later NUMERIC")
    findings = rig.run("check", "--json", status=None).json["findings"]
    [found] = [finding for finding in findings if finding["code"] == "numeric-as-text"]
    assert "odd, later" in found["cause"] and "{odd: numeric, later: 'decimal(24,6)'}" in found["fix"]
