"""lakefeed between a real connector and a lake, driven through its command line."""

import io
import json
import random
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple

import yaml

from lakefeed.cli import main
from lakefeed.config import load_config
from lakefeed.lake.store import Store
from lakefeed.merge.live import LiveTable, open_duckdb
from lakefeed.sources.kafka import Cluster


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Pipeline:
    """Without `connect`, tables have no topics, and the lake holds only what is loaded."""

    def __init__(self, shop, folder, connect=None):
        self.shop, self.folder, self.connect = shop, folder, connect
        self.path, self.prefix, self.tables = folder / "lakefeed.yaml", f"to{shop.name}", {}
        self.capturing, self._marks = False, 0

    def topic(self, table):
        return self.shop.server.topic(self.prefix, self.shop.name, table)

    def add(self, table, **settings):
        topics = {"topics": [self.topic(table)]} if self.connect else {}
        self.tables[table] = topics | {"source": self.shop.url(table)} | settings
        kafka = {"kafka": {"bootstrap.servers": self.connect.kafka.address}} if self.connect else {}
        self.path.write_text(
            yaml.safe_dump({"lake": "lake", "ingest": {"interval": "1s"}, **kafka, "tables": self.tables})
        )

    def capture(self, **overrides):
        """Stream the changes from now on, without the rows that are there."""
        self.shop.run("CREATE TABLE marks (id INT PRIMARY KEY)")
        settings = {"snapshot.mode": "no_data", "heartbeat.interval.ms": 500, "poll.interval.ms": 50} | overrides
        self.settings = self.shop.server.connector(self.prefix, self.shop.name, **settings)
        self.capturing = True
        self.connect.add(self.prefix, self.settings)
        self.connect.wait_streaming(self.prefix)
        if self.shop.mysql:  # The log says "streaming" before the binlog is open, but the position is fixed by then.
            self.flush()

    def flush(self):
        """Wait until every committed change is in Kafka."""
        topic = self.topic("marks")
        with closing(Cluster({"bootstrap.servers": self.connect.kafka.address})) as cluster:

            def sent():
                return sum(cluster.ends((topic, number) for number in cluster.topics().get(topic, [])).values())

            for _ in range(2):  # The second leaves the producer after all that went with the first.
                self._marks += 1
                self.shop.run(f"INSERT INTO marks VALUES ({self._marks})")
                self.connect.wait(lambda: sent() >= self._marks, "send the mark")

    def drain(self):
        self.flush()
        self.run("ingest", "--drain")

    def run(self, *arguments, expect=0):
        out, err, status = io.StringIO(), io.StringIO(), 0
        with redirect_stdout(out), redirect_stderr(err):
            try:
                main([*map(str, arguments), "--config", str(self.path)])
            except SystemExit as exit:
                status = exit.code or 0
        assert expect in (None, status), f"{arguments} exited with {status}:\n{out.getvalue()}{err.getvalue()}"
        return Result(status, out.getvalue(), err.getvalue())

    @contextmanager
    def running(self, *arguments):
        """The command in a process of its own, which is killed when the block ends."""
        with (self.folder / "process.log").open("ab") as log:
            command = [sys.executable, "-m", "lakefeed", *map(str, arguments), "--config", self.path]
            process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def live(self, table, order="id", own=()):
        config = load_config(self.path)
        store = Store(config.lake)
        with open_duckdb(config, store) as connection:
            rows = LiveTable(store, config.table(table), connection).rows()
            hidden = ", ".join(name for name in ("_shard", "_ts_ms", "_order") if name not in own)
            return (
                connection.sql(f"SELECT * EXCLUDE ({hidden}) FROM ({rows}) ORDER BY {order}")
                .to_arrow_table()
                .to_pylist()
            )

    def assert_equal(self, table, order="id"):
        """The lake against a plain SELECT, which shares no code with the scan."""
        expected = self.shop.run(f"SELECT * FROM {table} ORDER BY {order}")
        assert [tuple(row.values()) for row in self.live(table, order)] == expected

    def wait(self, condition, what):
        return self.shop.server.wait(condition, what)

    def close(self):
        if self.capturing:
            with suppress(RuntimeError):  # a test may have removed it
                self.connect.remove(self.prefix)


@contextmanager
def writing(shop, ids, pause=0.005, table="orders"):
    """Updates, deletes and inserts of the orders with these ids, until the block ends. Yields a list of the changes."""
    stop, made, failures = threading.Event(), [], []

    def write():
        chance = random.Random(len(ids))
        with shop.connect() as connection, connection.cursor() as cursor:
            while not stop.wait(pause):
                id, kind = chance.choice(ids), chance.random()
                if kind < 0.7:
                    cursor.execute(f"UPDATE {table} SET total = total + 1, status = 'paid' WHERE id = {id}")
                else:
                    cursor.execute(f"DELETE FROM {table} WHERE id = {id}")
                if kind > 0.8:
                    cursor.execute(f"INSERT INTO {table} (id, customer, status, total) VALUES ({id}, 1, 'again', 0)")
                made.append(id)

    def guarded():
        try:
            write()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=guarded)
    thread.start()
    try:
        yield made
    finally:
        stop.set()
        thread.join()
    assert made and not failures
