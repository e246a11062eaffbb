"""What happens beside healing: a stop in the middle of a load, and a dry run."""

import threading
from concurrent.futures import ThreadPoolExecutor

from lakefeed.heal.job import Healer
from lakefeed.rate_limit import RateLimiter
from lakefeed.table.source_identities import known_identities
from tests.real.connectors.shop import on


@on("postgres")
def test_a_stop_that_comes_during_a_load_gets_a_load_of_its_own(site):
    site.shop.run("CREATE TABLE logs (id INT, name TEXT)", "INSERT INTO logs VALUES (1, 'a')")
    site.shop.run("ALTER TABLE logs REPLICA IDENTITY FULL")
    stream = site.add("logs", mode="append")
    has_read, may_end = threading.Event(), threading.Event()

    class Holding(RateLimiter):
        def chunk_rows(self, wanted, seconds=1):  # The scan calls it once it has read its rows.
            has_read.set()
            assert may_end.wait(60)
            return wanted

    config = site.rig.config
    with ThreadPoolExecutor(1) as pool:
        healing = pool.submit(Healer(config, Holding(0), threading.Event(), backs_off=False).heal, config.table("logs"))
        assert has_read.wait(60)
        site.shop.run("UPDATE logs SET name = 'b'")
        site.rig.send([stream.update(id=1, name="b")._replace(key=None)])
        assert "updates a row" in site.rig.run("ingest", "--drain", status=1).err
        may_end.set()
    outcome = healing.result()
    assert outcome.error is None and [entry.action for entry in outcome.entries] == ["load", "load"]
    site.rig.run("ingest", "--drain")
    assert site.live("logs") == site.expected("logs") == {1: "b"}


@on("postgres")
def test_a_dry_run_does_not_accept_a_server_as_the_connectors(site):
    site.create("items", [1])
    site.add("items")
    table = site.rig.config.table("items")
    assert site.heal("--dry-run") == [("planned", "load", 0)]
    assert not known_identities(site.rig.store, table)
    assert site.heal() == [("healed", "load", 1)]
    assert known_identities(site.rig.store, table)
