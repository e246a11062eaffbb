"""lakefeed between a real connector and a lake."""

import random
import threading
from contextlib import closing, contextmanager, suppress

from lakefeed.kafka.cluster import KafkaCluster
from tests.support.rig import Rig, source_columns


class Pipeline(Rig):
    """Without `connect`, tables have no topics, and the lake holds only what is loaded."""

    def __init__(self, shop, folder, connect=None):
        super().__init__(folder, connect and connect.kafka)
        self.shop, self.connect, self.prefix = shop, connect, f"to{shop.name}"
        self.capturing, self._marks = False, 0
        self.configure(ingest={"interval": "1s"})

    def topic(self, table):
        return self.shop.server.topic(self.prefix, self.shop.name, table)

    def add(self, table, **settings):
        topics = {"topics": [self.topic(table)]} if self.connect else {}
        self.table(table, **topics | {"source": self.shop.url(table)} | settings)

    def capture(self, **overrides):
        """Stream the changes from now on, without the rows that are there."""
        self.shop.run("CREATE TABLE marks (id INT PRIMARY KEY)")
        settings = {"snapshot.mode": "no_data", "heartbeat.interval.ms": 500, "poll.interval.ms": 50} | overrides
        self.capturing = True
        self.connect.add(self.prefix, self.shop.server.connector(self.prefix, self.shop.name, **settings))
        self.connect.wait_streaming(self.prefix)
        if self.shop.mysql:  # The log says "streaming" before the binlog is open, but the position is fixed by then.
            self.flush()

    def flush(self):
        """Wait until every committed change is in Kafka."""
        topic = self.topic("marks")
        with closing(KafkaCluster({"bootstrap.servers": self.broker.address})) as cluster:

            def sent():
                return sum(cluster.ends((topic, number) for number in cluster.topics().get(topic, [])).values())

            for _ in range(2):  # The second leaves the producer after all that went with the first.
                self._marks += 1
                self.shop.run(f"INSERT INTO marks VALUES ({self._marks})")
                self.connect.wait(lambda: sent() >= self._marks, "send the mark")

    def drain(self):
        self.flush()
        self.run("ingest", "--drain")

    @contextmanager
    def running(self, *arguments):
        """The command in a process of its own, which is killed when the block ends."""
        process = self.start(*arguments)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def rows(self, table, order="id"):
        """The live table, sorted."""
        return source_columns(self.query(f"SELECT * FROM {table} ORDER BY {order}")).to_pylist()

    def assert_equal(self, table, order="id"):
        """The lake against a plain SELECT, which shares no code with the scan."""
        expected = self.shop.run(f"SELECT * FROM {table} ORDER BY {order}")
        assert [tuple(row.values()) for row in self.rows(table, order)] == expected

    def wait(self, condition, what):
        return self.shop.server.wait(condition, what)

    def close(self):
        super().close()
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
