"""Drives lakefeed through its command line, in a folder with a config, against any broker."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from confluent_kafka import Producer

from lakefeed.cli import main
from lakefeed.config import load_config
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from tests.support.delta_reader import delta_table


class Record(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    partition: int = 0
    timestamp: int = 0
    headers: tuple = ()


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def eventually(condition, what="the condition", timeout=120):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def run_command(*arguments):
    """In this process, which saves the start-up. LAKEFEED_LOG_LEVEL=debug shows tracebacks."""
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    status = 0
    try:
        with redirect_stdout(out), redirect_stderr(err):
            main([str(argument) for argument in arguments])
    except SystemExit as end:
        status = end.code
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)
    return Result(status, out.buffer.getvalue().decode(), err.getvalue())


class Rig:
    """`broker` is the embedded one, a real one, or None."""

    def __init__(self, folder, broker=None):
        self.folder, self.broker, self.path = folder, broker, folder / "lakefeed.yaml"
        self.settings = {"lake": "lake", "tables": {}}
        if broker:
            self.settings["kafka"] = {"bootstrap.servers": broker.address}
        self.topics, self._processes, self._producer = set(), [], None

    def configure(self, **settings):
        self.settings |= settings
        self.path.write_text(yaml.safe_dump(self.settings, sort_keys=False))

    def table(self, name, **settings):
        """Adds a table, or changes some of its settings. With no `source`, its topic holds its whole life."""
        tables = self.settings["tables"]
        known = tables.get(name, {} if "source" in settings else {"snapshot": "none"})
        self.configure(tables=tables | {name: known | settings})

    @property
    def config(self):
        return load_config(self.path)

    @property
    def store(self):
        return Store(self.config.lake)

    def create_topic(self, name, partitions=1, **options):
        if name not in self.topics:
            self.broker.create_topic(name, partitions, **options)
            self.topics.add(name)

    def send(self, records):
        if self._producer is None:
            settings = {"compression.type": "zstd", "enable.idempotence": True, "message.max.bytes": 100 << 20}
            settings["enable.sparse.connections"] = False  # or it waits half a second for its producer id
            self._producer = Producer({"bootstrap.servers": self.broker.address, "log_level": 0} | settings)
        records, failures = list(records), []
        for topic in {record.topic for record in records} - self.topics:
            self.create_topic(topic, 1 + max(record.partition for record in records))
        for start in range(0, len(records), 20_000):
            for topic, key, value, partition, timestamp, headers in records[start : start + 20_000]:
                options = {"timestamp": timestamp, "headers": list(headers)}
                self._producer.produce(topic, value, key, partition, lambda e, _: e and failures.append(e), **options)
            assert not self._producer.flush(60) and not failures, failures

    def interrupt_broker(self):
        self._producer = None  # it would send a record again, and the embedded broker would keep both
        self.broker.set_reachable(False)
        self.broker.set_reachable(True)

    def run(self, *arguments, status=0):
        """`status=None` accepts any."""
        result = run_command(*arguments, "--config", self.path)
        assert status in (None, result.status), f"{arguments} exited {result.status}:\n{result.out}{result.err}"
        assert "Traceback" not in result.err or "debug" in (*arguments, os.environ.get("LAKEFEED_LOG_LEVEL"))
        return result

    def sync(self):
        self.run("ingest", "--drain")
        return self.run("merge", "--json").json

    def start(self, *arguments, env=None, module="lakefeed"):
        """As a process of its own, which ends with the rig. `log` is the file of its output."""
        log = self.folder / f"process-{len(self._processes)}.log"
        with log.open("wb") as file:
            command = [sys.executable, "-m", module, *map(str, arguments), "--config", str(self.path)]
            process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | (env or {}))
        process.log = log
        self._processes.append(process)
        return process

    def query(self, sql):
        path = self.folder / "result.parquet"
        self.run("query", sql, "--output", path)
        return pq.read_table(path)

    def delta(self, layer, name):
        """As any Delta reader sees the table."""
        store = self.store
        return pa.table(delta_table(store, f"{layer}/{name}").scan())

    def raw(self, name):
        return RawTable(self.store, name)

    def live(self, name, key="id"):
        return by_key(self.query(f'SELECT * FROM "{name}"'), key)

    def merged(self, name, key="id"):
        return by_key(self.delta("merged", name), key)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        self._producer = None


def source_columns(table):
    return table.select([name for name in table.column_names if name == "_id" or not name.startswith("_")])


def by_key(table, key="id"):
    rows = {row[key]: row for row in source_columns(table).to_pylist()}
    assert len(rows) == len(table), "a key is repeated"
    return rows
