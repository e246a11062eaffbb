"""A real database, the embedded broker, and the events that a connector would send."""

import re

from tests.real.connectors.relayed import RelayedStream
from tests.support.rig import by_key


class Site:
    def __init__(self, shop, rig):
        self.shop, self.rig, self._streams = shop, rig, {}
        rig.configure(ingest={"interval": "100ms"}, monitor={"interval": "200ms", "verify": "off"})

    def create(self, table, ids=(), rest="", columns=""):
        self.shop.run(f"CREATE TABLE {table} (id INT PRIMARY KEY, name VARCHAR(20){columns}) {rest}")
        self.fill(table, ids)

    def fill(self, table, ids):
        """With no events."""
        if ids:
            self.shop.run(f"INSERT INTO {table} (id, name) VALUES {', '.join(f'''({id}, 'n{id}')''' for id in ids)}")

    def close(self):
        for stream in self._streams.values():
            stream.close()

    def stream(self, table):
        if table not in self._streams:
            self._streams[table] = RelayedStream(self.shop, table)
        return self._streams[table]

    def add(self, table, **settings):
        stream = self.stream(table)
        self.rig.table(table, **{"topics": [stream.topic], "source": self.shop.url(table)} | settings)
        return stream

    def insert(self, stream, id, drain=True):
        self.fill(stream.table, [id])
        self.rig.send([stream.insert(id=id, name=f"n{id}")])
        if drain:
            self.rig.run("ingest", "--drain")

    def snapshot(self, stream, ids):
        """The connector's own. PostgreSQL's log may move on meanwhile, so all rows get the first one's position."""
        records = stream.snapshot([{"id": id, "name": f"n{id}"} for id in ids])
        position = re.search(rb'"lsn":\d+', records[0].value)[0]
        self.rig.send(record._replace(value=re.sub(rb'"lsn":\d+', position, record.value)) for record in records)

    def heal(self, *options, status=0):
        """Each entry's state, action and rows read."""
        self.result = self.rig.run("heal", "--json", *options, status=status)
        return [(entry["state"], entry["action"], entry["rows_read"]) for entry in self.result.json]

    def expected(self, table):
        return dict(self.shop.run(f"SELECT id, name FROM {table}"))

    def live(self, table):
        return {id: row["name"] for id, row in by_key(self.rig.query(f"SELECT id, name FROM {table}")).items()}

    def assert_equal(self, table):
        self.rig.run("merge", "--table", table)
        assert {id: row["name"] for id, row in self.rig.merged(table).items()} == self.expected(table)
        assert self.heal("--table", table) == []
