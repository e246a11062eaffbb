"""A long call takes up the tables that `init` adds."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import lakefeed
from lakefeed.lake.raw import RawTable
from tests.support.events import Stream
from tests.support.rig import eventually


@pytest.fixture(autouse=True)
def quick(rig, caplog):
    caplog.set_level("INFO", "lakefeed")
    group = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 200}
    rig.configure(ingest={"interval": "100ms"}, kafka=rig.settings["kafka"] | group)


def test_run_takes_up_new_tables_and_outlives_a_broken_config(rig, caplog):
    orders, items, stop = Stream("orders"), Stream("items"), Event()
    rig.send(orders.snapshot([{"id": 1}]))
    lakefeed.init(rig.path)
    valid, store = rig.path.read_text(), rig.store

    def events(table):
        return RawTable(store, table).state.events

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lakefeed.open(rig.path).run, stop=stop)
        try:
            rig.path.write_text(valid.replace("orders: {", "orders: {mode: none, "))
            eventually(lambda: "tables.orders.mode" in caplog.text, timeout=30)
            rig.send([orders.insert(id=2)])
            eventually(lambda: events("orders") == 2, timeout=30)

            rig.path.write_text(valid.replace("orders: {", "orders: {mask: {drop: [name]}, "))
            rig.send(items.snapshot([{"id": 7}]))
            lakefeed.init(rig.path)
            eventually(lambda: events("items") == 1, timeout=30)
            rig.send([orders.insert(id=3, name="as before")])
            eventually(lambda: events("orders") == 3, timeout=30)
        finally:
            stop.set()
    assert {result.table: result.events for result in running.result().results} == {"orders": 3, "items": 1}
    assert "at the next start" in caplog.text
    rig.path.write_text(valid)
    assert rig.live("orders")[3]["name"] == "as before"


@pytest.mark.wide
def test_a_table_that_was_dropped_or_taken_out_stays_away(rig, caplog):
    names, stop = ("dropped", "removed", "kept"), Event()
    rig.send(Stream(name).insert(id=1) for name in names)
    rig.configure(tables={name: {"topics": [f"db.shop.{name}"]} for name in names})
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lakefeed.open(rig.path).ingest, stop=stop, strict=False)
        try:
            eventually(lambda: all(rig.raw(name).exists for name in names), timeout=30)
            lakefeed.open(rig.path).drop("dropped", yes=True)
            del rig.settings["tables"]["removed"]
            rig.configure()
            # The consumer with the old config may still read a batch after the edit is noticed, so wait for the next.
            eventually(lambda: "partitions assigned" in caplog.text.partition("taking up")[2], timeout=30)
            rig.send(Stream(name).insert(id=2) for name in names)
            eventually(lambda: rig.raw("kept").state.events == 2, timeout=30)
        finally:
            stop.set()
    assert running.result().ok and not rig.raw("dropped").exists and rig.raw("removed").state.events == 1
