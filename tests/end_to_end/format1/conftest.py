import json
import tarfile
import time
from pathlib import Path

import pytest
import yaml

from lakefeed import clock
from tests.end_to_end.format1.shop import Shop
from tests.support.events import ms

UPGRADED_AT = "2026-03-06T10:00Z"  # within an hour of each lake's last write


class OldLake:
    """An archive's lake, with its topics as they were, under a clock that the test sets."""

    def __init__(self, rig, name, monkeypatch):
        self.rig, self._monkeypatch = rig, monkeypatch
        with tarfile.open(Path(__file__).with_name("lakes") / f"{name}.tar.xz") as archive:
            archive.extractall(rig.folder, filter="data")
        rig.configure(**yaml.safe_load(rig.path.read_text()))
        self.shop = Shop.load((rig.folder / "shop.json").read_text())
        self.old_records, self._sent = list(self.shop.records), 0
        rig.create_topic(self.shop.stream.topic, self.shop.stream.partitions)
        self.send()
        self.travel(UPGRADED_AT)

    def travel(self, moment):
        """Sets the shop's clock, and lakefeed's a minute later."""
        self.shop.at(moment)
        shift_ms = ms(moment) + 60_000 - time.time_ns() // 1_000_000
        self._monkeypatch.setattr(clock, "now_ms", lambda: time.time_ns() // 1_000_000 + shift_ms)

    def send(self):
        self.rig.send(self.shop.records[self._sent :])
        self._sent = len(self.shop.records)

    def ingest(self):
        self.send()
        self.rig.run("ingest", "--drain")

    def status(self):
        [table] = self.rig.run("status", "--json", status=None).json["tables"]
        return table

    def format_version(self):
        return json.loads((self.rig.folder / "lake/lakefeed.json").read_text())["format_version"]

    def files(self):
        return {path: path.read_bytes() for path in (self.rig.folder / "lake").rglob("*") if path.is_file()}


@pytest.fixture
def old_lake(rig, monkeypatch):
    return lambda name: OldLake(rig, name, monkeypatch)
