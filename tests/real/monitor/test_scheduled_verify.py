"""`monitor.verify` on a real database, with the test as its connector."""

from contextlib import closing, contextmanager

import httpx
import pytest

from lakefeed import clock
from lakefeed.lake import paths
from lakefeed.lake.last_verify import last_verify
from lakefeed.monitor.memory import read_monitor_memory
from lakefeed.monitor.runner import Monitor
from lakefeed.monitor.web.server import serve
from lakefeed.scheduler import Scheduler
from tests.monitor.watching import Receiver, found, refusing_address, status
from tests.real.connectors.shop import Shop
from tests.real.monitor.test_source_probes import Captured, deliver
from tests.support.rig import eventually

ONLY_VERIFY = {"verify": "1s", "interval": "200ms", "kafka_to_lake": "off", "source_to_lake": "off", "counts": "off"}


@pytest.fixture
def shop(servers):
    return Shop(servers("postgres"))


@contextmanager
def monitoring(rig):
    config, scheduler = rig.config, Scheduler()
    monitor = Monitor(config, config.select(None), scheduler.closing)
    scheduler.add("monitor", monitor.run_if_due, on_close=monitor.close)
    with closing(scheduler):
        yield


def result(rig, table):
    return last_verify(rig.store, table)


def test_a_changed_value_raises_an_alert_that_a_repair_by_hand_clears(rig, shop):
    for name in ("items", "sound"):
        deliver(rig, Captured(shop, name).watch(rig).insert(1, 2, 3))
    shop.run("UPDATE items SET name = 'private' WHERE id = 2")
    with closing(Receiver()) as hook:
        rig.configure(monitor=ONLY_VERIFY | {"late_after": "100ms", "webhooks": [hook.url]})
        with monitoring(rig):
            assert eventually(hook.events) == [("raised", "The lake differs from the source", ["items"])]
            eventually(lambda: result(rig, "sound"))
        items, sound = status(rig), status(rig, "sound")
        assert (items["state"], items["equal_ms"], sound["state"]) == ("lost", None, "ok")
        assert "1 changed" in items["cause"] and "private" not in str(items)
        with closing(serve("0", rig.config, rig.config.select(None), patience=60)) as server:
            metrics = httpx.get(f"{server.url}/metrics", timeout=60).text
        assert sound["equal_ms"] and metrics.count("lakefeed_last_equal_timestamp_seconds{") == 1

        rig.configure(monitor=ONLY_VERIFY | {"verify": "off", "webhooks": [hook.url]})
        shop.run("ALTER TABLE items RENAME TO hidden")
        rig.run("verify", "--table", "items", status=None)
        assert result(rig, "items").state == "failed" and status(rig)["state"] == "lost", "a failure shows nothing"
        shop.run("ALTER TABLE hidden RENAME TO items")
        rig.run("verify", "--repair", "--table", "items", "--settle", "0s")
        assert not found(rig) and status(rig)["equal_ms"]
        assert hook.events() == [("cleared", "The lake differs from the source", ["items"])]


def test_only_a_snapshot_after_the_difference_closes_it(rig, shop):
    Captured(shop).insert(1, 2)
    rig.table("items", source=shop.url("items"))
    rig.run("snapshot", "items")
    shop.run("DELETE FROM items WHERE id = 2")
    rig.run("verify", status=1)
    assert status(rig)["state"] == "lost"
    rig.run("snapshot", "items")
    assert (status(rig)["state"], status(rig)["equal_ms"]) == ("ok", None)


def test_a_table_that_is_added_later_does_not_wait_for_its_slot(rig, shop):
    rig.configure(monitor=ONLY_VERIFY | {"verify": "36500d"})
    for name in ("first", "added"):
        deliver(rig, Captured(shop, name).watch(rig).insert(1))
        found(rig)
    assert (result(rig, "first"), result(rig, "added").state) == (None, "equal")


def test_nothing_is_called_lost_while_the_connectors_filters_cannot_be_asked(rig, shop):
    items = Captured(shop).watch(rig)
    deliver(rig, items.insert(1))
    items.insert(2)
    with refusing_address() as address:
        rig.configure(monitor={"verify": "1ms", "late_after": "0s"}, connect={"url": f"http://{address}"})
        for _ in range(2):
            assert found(rig) == {("items", "connector", "failed")}
    assert result(rig, "items").state == "failed"


def test_a_wait_for_ingest_holds_up_neither_the_probes_nor_another_table(rig, shop):
    items, other = Captured(shop).watch(rig), Captured(shop, "other").watch(rig)
    deliver(rig, items.insert(1) + other.insert(1))
    rig.send(items.insert(2))
    rig.configure(monitor=ONLY_VERIFY)
    with monitoring(rig):
        eventually(lambda: rig.store.list(paths.verify_folder("items", *rig.raw("items").state.shards)), "the pause")
        paused_ms = clock.now_ms()
        eventually(lambda: (last := result(rig, "other")) and last.started_ms > paused_ms)
        eventually(lambda: read_monitor_memory(rig.store).checked_ms > paused_ms)
        assert result(rig, "items") is None
        items.stream.now = clock.now_ms()
        deliver(rig, [items.stream.update(id=1, name="n1")])
        assert eventually(lambda: result(rig, "items")).state == "equal"


def test_a_restart_goes_on_where_the_comparison_was_and_keeps_to_the_limit(rig, shop):
    deliver(rig, Captured(shop).watch(rig).insert(*range(1, 3001)))
    rig.configure(monitor=ONLY_VERIFY | {"rows_per_second": 100})
    with monitoring(rig):
        eventually(lambda: rig.store.list(paths.verify_folder("items", *rig.raw("items").state.shards)), "a save")
    assert result(rig, "items") is None
    assert rig.store.list(paths.verify_folder("items", *rig.raw("items").state.shards))

    shop.run("UPDATE items SET name = 'x' WHERE id = 1")  # It would be found by a comparison that began anew.
    rig.configure(monitor=ONLY_VERIFY | {"late_after": "0s"})
    assert not found(rig) and (result(rig, "items").state, result(rig, "items").rows) == ("equal", 3000)


def test_a_probe_that_cannot_read_the_table_gives_way_to_the_failed_merge(rig, shop):
    items = Captured(shop).watch(rig)
    deliver(rig, [*items.insert(1), items.stream.insert(id="no number", name="x")])
    assert {kind for _, _, kind in found(rig)} == {"failed"}
    assert rig.run("status").out.count("does not fit") == 1, "two probes met it"
    rig.run("merge", status=1)
    assert [finding["probe"] for finding in status(rig)["findings"]] == ["merge"]
    assert found(rig) == {("items", "merge", "failed")}
