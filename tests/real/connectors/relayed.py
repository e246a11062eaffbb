"""Made-up events that fit a real server, for the tests that need a `source` and no Kafka Connect."""

from contextlib import closing

from lakefeed.model.position import BINLOG_FILE_SHIFT
from tests.support.events import Stream


class RelayedStream(Stream):
    """Each event has the server's database, id, time and position as they are when it is made.

    So make the change in the database first. On PostgreSQL it holds a replication slot until `close`.
    """

    def __init__(self, shop, table="items", columns=None, **options):
        dialect, schema = ("mysql", shop.name) if shop.mysql else ("postgres", "public")
        super().__init__(table, columns, dialect=dialect, database=schema, **options)
        self.shop, self._session, self._last, self._within = shop, shop.connect(), None, 0
        if shop.mysql:
            [(self.server,)] = shop.run("SELECT @@server_id")
        else:
            slot = f"{shop.name}_{table}"
            self._session.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput', true)", [slot])

    def close(self):
        self._session.close()

    def _source(self, snapshot):
        with closing(self.shop.source(self.table)) as source:
            now = source.now()
        place, self.now = now.candidates[-1].position, now.time_ms
        self.file, self.position = divmod(place, 1 << BINLOG_FILE_SHIFT) if self.shop.mysql else (0, place)
        self._within = self._within + 1 if self._last == place and snapshot == "false" else 0
        self._last = place
        return super()._source(snapshot) | ({"row": self._within} if self.shop.mysql else {"db": self.shop.name})
