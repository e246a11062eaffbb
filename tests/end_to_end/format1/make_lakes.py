"""Makes the archives in lakes/ again: `python -m tests.end_to_end.format1.make_lakes [NAME ...]`."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from lakefeed.demo.broker import EmbeddedBroker
from tests.end_to_end.format1.stories import STORIES
from tests.servers.base import OFFLINE
from tests.servers.s3 import Moto
from tests.support.rig import Rig

COMMIT = "3f22487"
HERE = Path(__file__).parent
# Reads a time, a folder and a command from each line, and answers with the exit status. One process saves start-ups.
RUNNER = """
import json, os, sys, time
from contextlib import redirect_stdout
from lakefeed import clock
from lakefeed.cli import main
clock.now_ms = lambda: time.time_ns() // 1_000_000 + shift_ms
for line in sys.stdin:
    now_ms, folder, arguments = json.loads(line)
    shift_ms, status = now_ms - time.time_ns() // 1_000_000, 0
    os.chdir(folder)
    try:
        with redirect_stdout(sys.stderr):
            main([*arguments, "--log-level", "warning"])
    except SystemExit as end:
        status = end.code or 0
    print(status, flush=True)
"""


class OldLakefeed:
    """The commit's lakefeed, whose clock is just past the shop's. Its files are dated by that clock too."""

    def __init__(self, runner, rig, moto):
        self._runner, self._rig, self._moto = runner, rig, moto
        self._shop, self._sent, self._now_ms, self._dated = None, set(), 0, {}

    def begin(self, shop, **table):
        self._shop = shop
        self._rig.create_topic(shop.stream.topic, shop.stream.partitions)
        self._rig.table("items", topics=[shop.stream.topic], **table)
        return shop

    def configure(self, **settings):
        self._rig.configure(**settings)

    def write(self, name, text):
        (self._rig.folder / name).write_text(text)

    def ingest(self, partitions=None, status=0):
        due = {
            at: record
            for at, record in enumerate(self._shop.records)
            if at not in self._sent and (partitions is None or record.partition in partitions)
        }
        self._rig.send(due.values())
        self._sent |= due.keys()
        self.run("ingest", "--drain", status=status)

    def export(self):
        path = self._rig.folder / "export.parquet"
        pq.write_table(pa.Table.from_pylist(list(self._shop.rows().values())), path)
        taken_at = datetime.fromtimestamp(self._shop.stream.now / 1000, UTC).isoformat()
        self.run("snapshot", "items", "--from", path.name, "--taken-at", taken_at)
        path.unlink()

    def keep_target(self):
        self.write("target.json", json.dumps(self._moto.client("dynamodb").scan(TableName="items")["Items"]))

    def run(self, *arguments, status=0):
        self._now_ms = max(self._now_ms, self._shop.stream.now) + 60_000
        print(json.dumps([self._now_ms, str(self._rig.folder), arguments]), file=self._runner.stdin, flush=True)
        found = int(self._runner.stdout.readline())
        assert status in (None, found), f"{arguments} exited {found}"
        for path in self._files():
            if self._dated.get(path.stat().st_ino) != path.stat().st_mtime_ns:
                os.utime(path, ns=(self._now_ms * 10**6,) * 2)
                self._dated[path.stat().st_ino] = path.stat().st_mtime_ns

    def pack(self, archive):
        settings = {name: value for name, value in self._rig.settings.items() if name != "kafka"}
        self.write("lakefeed.yaml", yaml.safe_dump(settings, sort_keys=False))
        self.write("shop.json", self._shop.dump())
        with tarfile.open(archive, "w:xz") as packed:
            for path in self._files():
                content = path.read_bytes()
                if path.match("_delta_log/*0000.json"):  # delta-rs notes where it made the table, and nothing reads it
                    content = content.replace(str(self._rig.folder).encode(), b"/data")
                assert str(self._rig.folder).encode() not in content, f"{path} names this machine's folder"
                entry = tarfile.TarInfo(str(path.relative_to(self._rig.folder)))
                entry.size, entry.mtime = len(content), min(int(path.stat().st_mtime), self._now_ms // 1000)
                packed.addfile(entry, io.BytesIO(content))

    def _files(self):
        return sorted(path for path in self._rig.folder.rglob("*") if path.is_file())


def start_runner(source, moto):
    packed = subprocess.check_output(["git", "archive", COMMIT, "lakefeed"], cwd=HERE.parents[2])
    with tarfile.open(fileobj=io.BytesIO(packed)) as files:
        files.extractall(source, filter="data")
    environment = os.environ | OFFLINE | {"PYTHONPATH": source, "DYNAMODB": moto.url}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", "-c", RUNNER], env=environment, **pipes)


def main(names):
    with tempfile.TemporaryDirectory() as temp, Moto(Path(temp)) as moto, start_runner(temp, moto) as runner:
        for name in names or STORIES:
            folder, archive = Path(temp, name), HERE / "lakes" / f"{name}.tar.xz"
            folder.mkdir()
            with closing(EmbeddedBroker()) as broker, closing(Rig(folder, broker)) as rig:
                old = OldLakefeed(runner, rig, moto)
                STORIES[name](old)
                old.pack(archive)
            print(f"{archive.name}: {archive.stat().st_size} bytes", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
