"""Nine days of a small shop, run through the real commands on a moved clock, which end in some trouble.

`python -m tests.real.monitor.showcase docs/status-page.png` takes the README's picture of it.
"""

import math
import random
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from lakefeed.demo.broker import EmbeddedBroker
from lakefeed.monitor.web.server import serve
from tests.monitor.watching import DAY, MINUTE, Clock, refusing_address, skip_record
from tests.real.monitor.browser import Browser
from tests.servers import packages
from tests.support.events import Stream, ms
from tests.support.rig import Record, Rig

CHANGES = {"orders": 1500, "order_items": 3200, "payments": 1100, "customers": 260, "products": 40}  # in a batch
BATCHES, NIGHTS = 26, 9


def play(rig, time, database):
    chance, ids = random.Random(1), dict.fromkeys(CHANGES, 0)
    streams = {name: Stream(name, connector="shop") for name in CHANGES}
    for name, stream in streams.items():
        rig.table(name, topics=[stream.topic], snapshot="none", source=f"mysql://{database}/shop/{name}")
    rig.configure(monitor={"source_to_lake": "off", "counts": "off"})  # no database runs

    def write(share):
        for name, stream in streams.items():
            stream.now, count = time.now() - MINUTE, int(CHANGES[name] * share * chance.uniform(0.75, 1.25)) + 1
            rig.send([stream.insert(id=ids[name] + number, name="x") for number in range(count)])
            ids[name] += count

    time.set(ms("2026-03-01T00:20Z"))
    for night in range(NIGHTS):
        time.advance(DAY)
        write(0.1)
        rig.run("ingest", "--drain")
        if night:
            rig.run("merge", "--date", "yesterday")
    time.advance(DAY // 3)
    rig.run("compact")
    for batch in range(BATCHES):
        time.advance(5 * MINUTE)
        write(0.55 + 0.3 * math.sin(batch / 3.5) + batch / 80)
        payments, customers = streams["payments"], streams["customers"]
        if batch == BATCHES - 8:
            rig.send([Record(customers.topic, b'{"id":1}', b"{")] * 3)
        if batch == BATCHES - 4:
            rig.run("ingest", "--drain", "--table", "payments")
            rig.send([payments.insert(id=-1, name="x")])
            skip_record(rig, "payments", payments.topic)
        rig.run("monitor", "--once", status=None)
        is_stalled = {"order_items": batch >= BATCHES - 5, "orders": 8 <= batch < 10}
        rig.run("ingest", "--drain", "--table", ",".join(name for name in CHANGES if not is_stalled.get(name)))


def main(picture):
    packages.apt("fonts-inter", lambda: next(Path("/usr/share/fonts").rglob("Inter-Regular.*"), None))
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(EmbeddedBroker()) as broker,
        pytest.MonkeyPatch.context() as patch,
        refusing_address() as database,
    ):
        rig = Rig(Path(folder), broker)
        play(rig, Clock(patch), database)
        with closing(serve("0", rig.config, rig.config.select(None))) as server:
            Browser(Path(folder)).photograph(server.url, Path(picture).absolute())
        rig.close()


if __name__ == "__main__":
    main(sys.argv[1])
