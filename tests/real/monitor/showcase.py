"""Nine days of a shop with 300 tables, run through the real commands on a moved clock, which end in some trouble.

`python -m tests.real.monitor.showcase docs/status-page.png` takes the README's picture of it.
"""

import math
import random
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from lakefeed import clock
from lakefeed.demo.broker import EmbeddedBroker
from lakefeed.monitor.web.server import serve
from tests.monitor.watching import DAY, HOUR, MINUTE, Clock
from tests.real.connectors.shop import Shop
from tests.real.monitor.browser import Browser
from tests.servers import packages
from tests.servers.databases import Postgres
from tests.support.events import Stream
from tests.support.rig import Record, Rig

CHANGES = {"orders": 1500, "order_items": 3200, "payments": 1100, "customers": 260, "products": 40}  # in a batch
BATCHES, NIGHTS, TABLES = 14, 9, 300
MISTYPED = ["price_rules", "tax_rates"]
HEALED = ["coupons", "gift_cards", "invoices"]
_AREAS = "ads auth blog cart crm event forum hr ledger mail media plan search ship stock store support survey wiki"
_THINGS = "accounts batches codes flags groups jobs links logs notes roles rules runs steps tags types users"


class Showcase:
    """The busy tables have a real database as their source. The others are small, and come on the last day."""

    def __init__(self, rig, time, shop, tables=TABLES):
        self.rig, self.time, self.shop = rig, time, shop
        self.chance, self.ids = random.Random(1), dict.fromkeys(CHANGES, 0)
        names = [f"{area}_{thing}" for thing in _THINGS.split() for area in _AREAS.split()]
        self.small = sorted(names[: tables - len(CHANGES) - len(MISTYPED) - len(HEALED)])
        self.stalled = [name for name in self.small if name.startswith(("mail", "ship", "stock"))]
        self.streams = {
            name: Stream(name, dialect="postgres", connector="shop", database="public")
            for name in (*CHANGES, *MISTYPED, *self.small, "wishlists", "referrals")
        }

    def play(self):
        # It ends shortly before the present, so that the database's clock fits.
        self.time.set((clock.now_ms() // DAY - NIGHTS - 1) * DAY + 20 * MINUTE)
        self.rig.configure(monitor={"kafka_to_lake": "off", "source_to_lake": "off", "counts": "off", "verify": "off"})
        for name in CHANGES:
            self.add_with_source(name, topics=[self.streams[name].topic], snapshot="none")
        for night in range(NIGHTS):
            self.time.advance(DAY)
            self.write(0.1)
            self.rig.run("ingest", "--drain")
            if night:
                self.rig.run("merge", "--date", "yesterday")
            if night >= NIGHTS - len(CHANGES):
                self.verify(list(CHANGES)[NIGHTS - 1 - night])
        self.time.advance(6 * HOUR)
        self.rig.run("compact")
        self.add_small_tables()
        self.heal_new_tables()
        for batch in range(BATCHES):
            self.time.advance(5 * MINUTE)
            self.run_batch(batch)

    def add_with_source(self, name, **settings):
        self.shop.run(f"CREATE TABLE {name} (id INT PRIMARY KEY, name TEXT)")
        self.rig.table(name, source=self.shop.url(name), **settings)

    def write(self, share):
        for name in CHANGES:
            first, count = self.ids[name], int(CHANGES[name] * share * self.chance.uniform(0.75, 1.25)) + 1
            self.shop.run(f"INSERT INTO {name} SELECT n, 'x' FROM generate_series({first}, {first + count - 1}) n")
            self.rig.send(self.inserts(name, range(first, first + count)))
            self.ids[name] += count

    def inserts(self, name, ids):
        self.streams[name].now = self.time.now() - MINUTE
        return [self.streams[name].insert(id=id, name="x") for id in ids]

    def verify(self, name):
        self.rig.run("verify", "--table", name, "--settle", "0s", status=None)

    def add_small_tables(self):
        tables = {name: {"topics": [self.streams[name].topic], "snapshot": "none"} for name in (*self.small, *MISTYPED)}
        for name in self.small[7::24]:
            tables[name]["snapshot"] = "required"
        for name in MISTYPED:
            tables[name]["types"] = {"name": "int32"}
        self.rig.configure(tables=self.rig.settings["tables"] | tables)
        names = (*tables, "wishlists", "referrals")
        self.rig.send(record for name in names for record in self.inserts(name, range(self.chance.randrange(2, 40))))
        self.rig.run("ingest", "--drain")
        self.rig.run("merge", "--table", ",".join(MISTYPED), status=1)

    def heal_new_tables(self):
        for name in HEALED:
            self.add_with_source(name, topics=[f"billing.public.{name}"], heal=True)
            self.shop.run(f"INSERT INTO {name} SELECT n, 'x' FROM generate_series(1, {self.chance.randrange(900)}) n")
        self.rig.run("heal", "--table", ",".join(HEALED))

    def run_batch(self, batch):
        rig, left = self.rig, BATCHES - batch
        self.write(0.55 + 0.3 * math.sin(batch / 2) + batch / 80)
        if left == 8:
            rig.send([Record(self.streams["customers"].topic, b'{"id":1}', b"{")] * 3)
        if left == 5:
            rig.send(r for name in self.stalled for r in self.inserts(name, range(50, self.chance.randrange(52, 90))))
        is_stalled = {"order_items": left <= 5, "orders": 4 <= batch < 6}
        # A round over all tables takes seconds, so the small ones have only those that show them late.
        rig.run("monitor", "--once", *(() if left in (5, 1) else ("--table", ",".join(CHANGES))), status=None)
        rig.run("ingest", "--drain", "--table", ",".join(name for name in CHANGES if not is_stalled.get(name)))
        if left == 2:
            self.shop.run("UPDATE payments SET name = 'y' WHERE id IN (3, 40)", "DELETE FROM payments WHERE id = 7")
            self.verify("payments")


def main(picture):
    packages.apt("fonts-inter", lambda: next(Path("/usr/share/fonts").rglob("Inter-Regular.*"), None))
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(EmbeddedBroker()) as broker,
        pytest.MonkeyPatch.context() as patch,
        Postgres(Path(folder) / "postgres") as database,
    ):
        rig = Rig(Path(folder), broker)
        Showcase(rig, Clock(patch), Shop(database)).play()
        with closing(serve("0", rig.config, rig.config.select(None), patience=60)) as server:
            Browser(Path(folder)).photograph(server.url, Path(picture).absolute())
        rig.close()


if __name__ == "__main__":
    main(sys.argv[1])
