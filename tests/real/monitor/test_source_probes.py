"""A real database, with the test as its connector, so that it decides which changes are lost or held back."""

import threading
from contextlib import closing

import pytest

from lakefeed.connectors.sql_source import SqlSource
from lakefeed.monitor.memory import read_table_memory
from lakefeed.monitor.runner import Monitor
from lakefeed.rate_limit import RateLimiter
from tests.monitor.watching import Receiver, findings, found
from tests.real.connectors.shop import Shop, on
from tests.support.events import Stream

ONLY_SOURCE = {"late_after": "0s", "kafka_to_lake": "off", "rows_per_second": 0}


@pytest.fixture(params=["mariadb", "postgres"])
def shop(request, servers):
    return Shop(servers(request.param))


class Captured:
    """Each change is made in the database, and gives the records that the connector should send."""

    def __init__(self, shop, name="items", key=("id",)):
        self.shop, self.name = shop, name
        shop.run(f"CREATE TABLE {name} (id BIGINT NOT NULL, name VARCHAR(30) NOT NULL, PRIMARY KEY ({', '.join(key)}))")
        database = shop.name if shop.mysql else "public"
        self.stream = Stream(name, {"id": "int64", "name": "string"}, key, shop.server.dialect, database=database)

    def watch(self, rig, **settings):
        rig.table(self.name, topics=[self.stream.topic], source=self.shop.url(self.name), snapshot="none", **settings)
        rig.configure(monitor=rig.settings.get("monitor", ONLY_SOURCE))
        return self

    def insert(self, *ids, name=None):
        rows = [{"id": id, "name": name or f"n{id}"} for id in ids]
        self._run(f"INSERT INTO {self.name} VALUES " + ", ".join("({id}, '{name}')".format(**row) for row in rows))
        return [self.stream.insert(**row) for row in rows]

    def delete(self, *ids):
        self._run(f"DELETE FROM {self.name} WHERE id IN ({', '.join(map(str, ids))})")
        return [self.stream.delete(id=id, name=f"n{id}") for id in ids]

    def _run(self, statement):
        seconds = "UNIX_TIMESTAMP(NOW(3))" if self.shop.mysql else "EXTRACT(epoch FROM clock_timestamp())"
        self.stream.now = int(self.shop.run(statement, f"SELECT {seconds}")[0][0] * 1000)
        self.stream.now -= 10 * statement.count("(")  # each event moves it on, which must not pass the present


def deliver(rig, records):
    rig.send(records)
    rig.run("ingest", "--drain")


def suspected_ids(rig, table="items"):
    [shard] = read_table_memory(rig.store, table).shards.values()
    return {id for group in shard.suspects["counts"] for id in group.counts}


def pulse(rig, table, id):
    """A change that is stamped after all that the probes have seen."""
    [record] = table.insert(id)
    table.stream.now += 100
    deliver(rig, [record, table.stream.update(id=id, name=f"n{id}")])


def test_the_greatest_id_is_late_until_it_arrives_and_lost_once_it_cannot(rig, shop):
    items = Captured(shop).watch(rig)
    with closing(Receiver()) as hook:
        rig.configure(monitor=ONLY_SOURCE | {"counts": "off", "webhooks": [hook.url]})
        deliver(rig, items.insert(1, 2, 3))
        held = items.insert(4)
        assert not found(rig)
        assert found(rig) == {("items", "source_to_lake", "late")}
        deliver(rig, held)
        lost = items.insert(77)
        assert not found(rig)
        pulse(rig, items, 5)
        [finding] = findings(rig)
        assert (finding["probe"], finding["kind"]) == ("source_to_lake", "lost")
        assert "lacks 1 row" in finding["cause"] and "77" not in finding["cause"]
        deliver(rig, lost)
        assert not found(rig)
        assert [(event, title) for event, title, _ in hook.events()] == [
            ("raised", "Connector db is not delivering"),
            ("cleared", "Connector db is not delivering"),
            ("raised", "Rows are lost"),
            ("cleared", "Rows are lost"),
        ]


def test_counts_find_lost_inserts_and_deletes_among_merged_rows(rig, shop):
    items = Captured(shop).watch(rig)
    deliver(rig, items.insert(-(2**63), *range(10, 30), 2**63 - 1))
    rig.run("merge")
    lost = items.insert(3, 4) + items.delete(20)
    assert not found(rig)
    pulse(rig, items, 40)
    [finding] = findings(rig)
    assert (finding["probe"], finding["kind"]) == ("counts", "lost")
    assert finding["fix"] == "Run `lakefeed verify --repair --table items`."
    assert "lacks 2 rows of the source and has 1 row that the source does not" in finding["cause"]
    deliver(rig, lost)
    assert not found(rig)


@on("mariadb")
def test_a_row_that_waits_in_kafka_blames_ingest_and_not_the_connector(rig, shop):
    items = Captured(shop).watch(rig)
    deliver(rig, items.insert(1))
    rig.send(items.insert(2))
    found(rig)
    late = findings(rig)
    assert {finding["probe"] for finding in late} == {"freshness", "source_to_lake", "counts"}
    assert {(finding["kind"], finding["title"]) for finding in late} == {("late", "Ingest is behind")}


@on("postgres")
def test_rows_that_come_and_go_between_rounds_are_no_alarm(rig, shop):
    items = Captured(shop).watch(rig)
    deliver(rig, items.insert(1, 2, 3))
    on_their_way = items.insert(8, 9) + items.delete(2)
    assert not found(rig)
    # Each round sees 8 only in the source and 2 only in the lake, though nothing is lost; 9 never reaches the lake.
    rig.send(on_their_way + items.delete(8, 9) + items.insert(2))
    pulse(rig, items, 4)
    on_their_way = items.insert(8) + items.delete(2)
    assert not found(rig)
    deliver(rig, on_their_way)
    assert not found(rig)


@on("mariadb")
def test_text_and_composite_keys_are_counted_without_false_alarms(rig, shop):
    keys = {"by_text": ("name",), "by_both": ("id", "name"), "text_first": ("name", "id")}
    tables = [Captured(shop, name, key).watch(rig) for name, key in keys.items()]
    deliver(rig, [r for table in tables for r in table.insert(1, 2, 3) + table.insert(3, name="É") + table.delete(2)])
    assert not found(rig)
    assert not any(suspected_ids(rig, name) for name in keys)
    lost = [record for table in tables for record in table.insert(1, name="lost")]
    assert not found(rig)
    pulse(rig, Captured(shop, "beats").watch(rig), 1)
    assert found(rig) == {(name, "counts", "lost") for name in keys}
    deliver(rig, lost)
    assert not found(rig)


@on("mariadb")
def test_each_shard_is_counted_by_itself(rig, shop):
    one, two = Captured(shop, "items_1"), Captured(shop, "items_2")
    rig.table("items", topics=[r"^db\..*\.items_\d"], source=shop.url("items_*"), snapshot="none")
    rig.configure(monitor=ONLY_SOURCE | {"counts": "off"})
    deliver(rig, one.insert(1, 2, 9) + two.insert(1, 3, 9))
    lost = one.delete(2) + two.insert(2)  # which leaves the whole table's counts right
    assert not found(rig)
    pulse(rig, one, 10)
    assert {(f["shard"][-7:], f["kind"]) for f in findings(rig)} == {("items_1", "lost"), ("items_2", "lost")}

    def hurried_round():
        with closing(Monitor(rig.config, rig.config.select(None), threading.Event())) as monitor:
            return [finding.shard[-7:] for finding in monitor.run_round(deadline=0)]

    deliver(rig, lost)
    rig.configure(monitor=ONLY_SOURCE | {"source_to_lake": "off", "shard_counts": "0s"})
    assert [hurried_round(), hurried_round()] == [["items_2"], []], "a round that is out of time takes one shard"


@on("postgres")
def test_a_large_table_is_counted_a_part_at_a_time_and_its_new_rows_first(rig, shop, monkeypatch):
    items, paid, counts = Captured(shop).watch(rig), [], SqlSource.counts
    rig.configure(monitor=ONLY_SOURCE | {"count_rows": 200, "source_to_lake": "off"})
    records = items.insert(*range(1, 1001))
    deliver(rig, records[:849] + records[850:])
    read = []
    monkeypatch.setattr(RateLimiter, "pay", lambda _, rows, stop: paid.append(rows))
    monkeypatch.setattr(SqlSource, "counts", lambda *given: read.append(found := counts(*given)) or found)

    def suspected():
        read.clear(), paid.clear()
        found(rig)
        rows = sum(sum(part.values()) for part in read)
        assert rows <= sum(paid) and rows <= 200 + 101, "the budget, and one range that is narrowed down"
        return suspected_ids(rig)

    assert not suspected()
    deliver(rig, items.insert(*range(1001, 1021))[1:])
    assert suspected() == {1001}
    assert [850 in suspected() for _ in range(3)] == [False, False, True]


@on("mariadb")
def test_filtered_and_hashed_tables_and_those_without_history_are_no_alarm(rig, shop):
    hashed = {"hash": [{"column": "id", "algorithm": "xxhash64"}]}
    tables = [
        Captured(shop, "filtered").watch(rig, transform={"where": "id > 1"}),
        Captured(shop, "transformed").watch(rig, transform=hashed),
        Captured(shop, "masked").watch(rig, mask=hashed),
        Captured(shop, "partial").watch(rig),
    ]
    rig.table("partial", snapshot="required")
    tables[-1].insert(50)
    deliver(rig, [record for table in tables for record in table.insert(1, 2, 3)])
    assert "partial waits for its history" in rig.run("merge", status=75).err
    assert not found(rig)
    pulse(rig, tables[0], 4)
    assert not found(rig)


@on("postgres")
def test_a_source_that_refuses_is_one_finding_and_no_secret_shows(rig, shop):
    items = Captured(shop).watch(rig)
    deliver(rig, items.insert(1))
    rig.table("items", source=shop.url("missing"))
    result = rig.run("monitor", "--once", "--json", status=1)
    assert {(finding["kind"], finding["outage"]) for finding in result.json} == {("failed", "probes")}
    assert "has no table" in result.out and "db-secret" not in result.out + result.err
    items.watch(rig)
    assert not found(rig)


@on("postgres")
def test_a_replica_that_is_behind_the_lake_is_no_alarm(rig, shop, tmp_path):
    items = Captured(shop).watch(rig)
    deliver(rig, items.insert(1, 2, 3))
    with closing(shop.server.replica(tmp_path / "replica")) as replica:
        rig.table("items", source=shop.url("items", replica))
        replica.pause()
        deliver(rig, items.insert(4, 6) + items.delete(2))
        assert not found(rig)
        assert suspected_ids(rig) == {2, 4, 6}
        pulse(rig, items, 5)
        assert not found(rig)
