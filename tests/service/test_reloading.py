"""A long call takes up the tables that `init` adds."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import lakefeed
from tests.support.events import Stream
from tests.support.rig import eventually


def test_run_takes_up_new_tables_and_outlives_a_broken_config(rig, caplog):
    caplog.set_level("INFO", "lakefeed")
    orders, items, stop = Stream("orders"), Stream("items"), Event()
    rig.send(orders.snapshot([{"id": 1}]))
    rig.configure(ingest={"interval": "100ms"}, kafka=rig.settings["kafka"] | {"session.timeout.ms": 2000})
    rig.configure(kafka=rig.settings["kafka"] | {"heartbeat.interval.ms": 200})
    lakefeed.init(rig.path)
    valid, raw = rig.path.read_text(), rig.raw("orders")

    def events(table):
        return type(raw)(raw.store, table).state.events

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
