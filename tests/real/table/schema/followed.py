"""A real table whose writes become made-up events, and whose migrations send none."""

import threading
from decimal import Decimal

from lakefeed.heal.job import Healer
from lakefeed.rate_limit import RateLimiter
from lakefeed.table.schema.source_copy import copy_source_definition
from tests.real.connectors.relayed import RelayedStream
from tests.support.direct import Direct

_SETTINGS = {"debezium": {"column.exclude.list": "", "decimal.handling.mode": "string"}}


class Followed(Direct):
    def __init__(self, shop, folder, columns, rows, schemas=True, before=(), options="", **settings):
        super().__init__(
            folder, {"source": shop.url("items")} | _SETTINGS | settings, monitor={"rows_per_second": 9999}
        )
        self.shop, self._unread = shop, []
        shop.run(*before, f"CREATE TABLE items (id int PRIMARY KEY, {columns}) {options}")
        self.stream = RelayedStream(shop, schemas=schemas)
        if rows:
            self.write(f"INSERT INTO items VALUES {rows}")
            self.catch_up()
            self.merge()

    def alter(self, *clauses):
        print("ALTER", clauses)  # pytest shows these if the test fails
        self.shop.run(*(f"ALTER TABLE items {clause}" for clause in clauses))

    def write(self, statement):
        print(statement)
        before = self.in_source()
        self.shop.run(statement)
        after = self.in_source()
        self.stream.columns = {column.name: _field(column) for column in self._definition().columns}
        self.stream.key = self._definition().key
        for id, row in after.items():
            if row != before.get(id):
                sent = {name: f"{value:f}" if isinstance(value, Decimal) else value for name, value in row.items()}
                self._unread.append(self.stream.event("u" if id in before else "c", sent))

    def catch_up(self):
        """Ingests the writes so far as one batch, and copies the definition as ingest then does."""
        print("ingest")
        if self._unread:
            self.ingest(self._unread)
        self._unread = []
        self.raw.refresh()
        assert copy_source_definition(self.table, self.raw) is None

    def heal(self):
        """Each remedy that it took, with the rows that it read."""
        outcome = Healer(self.config, RateLimiter(0), threading.Event(), backs_off=False).heal(self.table)
        print([(entry.cause, entry.done) for entry in outcome.entries])
        assert outcome.error is None, outcome
        assert all(entry.state == "healed" for entry in outcome.entries), outcome
        return [(entry.action, entry.rows_read) for entry in outcome.entries]

    def in_source(self):
        with self.shop.connect() as connection, connection.cursor() as cursor:
            cursor.execute("SELECT * FROM items")
            names = [item[0] for item in cursor.description]
            return {row[0]: dict(zip(names, row, strict=True)) for row in cursor.fetchall()}

    def assert_equal(self):
        expected = self.in_source()
        key = next(iter(next(iter(expected.values()), {"id": None})))
        assert self.live(key) == expected
        self.merge()
        assert self.merged(key) == expected
        if self.table.mode == "history":
            assert len(self.query("FROM history.items WHERE _valid_to IS NULL")) == len(expected)

    def close(self):
        self.stream.close()

    def _definition(self):
        source = self.shop.source("items")
        try:
            return source.definition()
        finally:
            source.close()


def _field(column):
    type = column.type.element.kind if column.type.element.kind.startswith("int") else "string"
    field = {"type": "array", "items": {"type": type}} if column.type.item else {"type": type}
    return field | {"optional": column.nullable}
