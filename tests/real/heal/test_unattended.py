"""`heal: true`, kills, rivals, and the days around a remedy."""

import re
import threading

import lakefeed
from lakefeed import clock
from lakefeed.heal.job import Healer
from lakefeed.lake import paths
from lakefeed.lake.heal_journal import HealJournal
from lakefeed.lake.raw import RawTable
from lakefeed.rate_limit import RateLimiter
from lakefeed.table.completeness.known_rows import has_history
from tests.real.connectors.shop import on
from tests.real.heal.test_causes import add_partition, loaded, partitioned
from tests.support.faults.helpers import names
from tests.support.rig import eventually


def journal(site, table="items"):
    return [(entry.state, entry.action) for entry in HealJournal(site.rig.store, table).entries()]


def background_healer(site):
    return Healer(site.rig.config, RateLimiter(0), threading.Event(), backs_off=True)


@on("postgres")
def test_run_heals_only_the_tables_that_ask_for_it(site):
    site.create("items", range(1, 21))
    site.create("others", [1])
    stream = site.add("items", heal=True)
    site.add("others")
    site.insert(stream, 21, drain=False)
    stop = threading.Event()
    service = threading.Thread(target=lambda: lakefeed.open(site.rig.path).run(stop=stop, strict=False))
    service.start()
    try:
        eventually(lambda: journal(site) == [("healed", "load")], timeout=60)
        site.shop.run("TRUNCATE items")  # Debezium sends no truncate by default.
        site.insert(stream, 22, drain=False)
        eventually(lambda: [state for state, _ in journal(site)] == ["healed", "healed"], timeout=60)
    finally:
        stop.set()
        service.join()
    site.rig.run("ingest", "--drain")
    site.assert_equal("items")
    assert journal(site, "others") == [] and not site.rig.raw("others").state.shards


@on("mariadb")
def test_monitor_once_heals_and_says_so_in_status(site):
    site.create("items", [1, 2])
    site.insert(site.add("items", heal=True), 3)
    site.rig.run("monitor", "--once")
    [table] = lakefeed.open(site.rig.path).status().tables
    assert [(entry.state, entry.rows_read) for entry in table.heals] == [("healed", 3)]
    site.assert_equal("items")


@on("postgres")
def test_a_load_keeps_to_the_rate_shuts_out_a_rival_and_goes_on_after_a_kill(site):
    site.create("items", range(1, 2001))
    site.add("items")
    site.rig.configure(monitor={"rows_per_second": 50})
    process = site.rig.start("heal")
    eventually(lambda: any("/chunks/" in file.path for file in site.rig.store.list(paths.loads("items"))))
    assert site.heal(status=75) == [] and "Another process is healing" in site.result.err
    process.kill()
    process.wait()
    assert journal(site) == [("running", "load")]

    site.rig.configure(monitor={"rows_per_second": 0})
    [(state, _, rows)] = site.heal()
    assert state == "healed" and 1000 < rows < 2000 and journal(site) == [("healed", "load")]
    site.assert_equal("items")


@on("postgres")
def test_a_cause_that_keeps_coming_back_waits_longer_each_time(site):
    loaded(site, 5)
    site.rig.configure(monitor={"interval": "1h"})
    site.rig.table("items", topics=[])  # so that no repair waits for the connector
    healer, table, healed = background_healer(site), site.rig.config.table("items"), []
    for id in (1, 2, 3):
        site.shop.run(f"DELETE FROM items WHERE id = {id}")
        site.rig.run("verify", "--settle", 0, status=1)
        outcome = healer.heal(table)
        healed.append(len(outcome.entries))
    assert healed == [1, 1, 0] and "The next attempt is at" in outcome.error.cause
    assert site.heal() == [("healed", "repair", 0)]


@on("postgres")
def test_a_look_reads_only_the_rows_that_are_new(site, monkeypatch):
    site.rig.configure(ingest={"fold_limit": 1})  # so that each batch keeps a file of its own
    stream, scan, scanned = loaded(site), RawTable.scan, []
    healer, table = background_healer(site), site.rig.config.table("items")
    assert healer.heal(table).error is None
    site.insert(stream, 1001)

    def counting(raw, connection, files, *options):
        scanned.append(sum(file.rows for file in files))
        return scan(raw, connection, files, *options)

    monkeypatch.setattr(RawTable, "scan", counting)
    assert healer.heal(table).error is None and 0 < max(scanned) < 50
    scanned.clear()
    assert healer.heal(table).error is None and not scanned


@on("postgres")
def test_a_new_partition_does_not_cost_the_day_before_it(site):
    partitioned(site)
    site.heal()
    midnight_ms = clock.now_ms()
    add_partition(site, 2)
    site.insert(site.stream("items_2"), 201)
    table = site.rig.config.table("items")
    assert not has_history(table, site.rig.raw("items").state, midnight_ms)
    assert site.heal() == [("healed", "load", 1)]
    assert has_history(table, site.rig.raw("items").state, midnight_ms)


@on("postgres")
def test_a_row_in_doubt_among_folded_rows_is_noticed_and_read_alone(site):
    stream = loaded(site)
    healer, table = background_healer(site), site.rig.config.table("items")
    assert healer.heal(table).error is None
    site.fill("items", [2000])
    site.rig.send([stream.insert(id=2000, name="__debezium_unavailable_value")])  # as after an update of its key
    site.rig.run("ingest", "--drain")
    [entry] = eventually(lambda: healer.heal(table).entries, timeout=30)
    assert (entry.state, entry.action, entry.rows_read) == ("healed", "read_rows", 1)
    site.assert_equal("items")


@on("mariadb")
def test_a_published_day_stays_as_it_was(site):
    site.create("items", [1, 2])
    stream = site.add("items", snapshot="none", assume_complete_after="0s")
    then_ms, record = clock.now_ms() - clock.DAY_MS, stream.insert(id=1, name="then")
    site.rig.send([record._replace(value=re.sub(rb'"ts_ms":\d+', b'"ts_ms":%d' % then_ms, record.value))])
    site.rig.run("ingest", "--drain")
    day = clock.day_of(then_ms, "UTC")
    site.rig.run("merge", "--date", day)

    site.rig.table("items", snapshot="required")
    assert site.heal() == [("healed", "load", 2)]
    assert site.live("items") == site.expected("items")
    assert names(site.rig.merged("items")) == {1: "then"}
    site.assert_equal("items")
    site.rig.run("rollback", "--to", day)
    assert names(site.rig.merged("items")) == {1: "then"}
