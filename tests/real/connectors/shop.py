"""A fresh database on a running server, and the tables that the tests fill it with."""

import uuid

import pytest

from lakefeed.config.model import Table
from lakefeed.connectors import open_sources


def on(*servers):
    """Run a test on these servers only."""
    return pytest.mark.parametrize("shop", servers, indirect=True)


class Shop:
    def __init__(self, server):
        self.server, self.name = server, f"shop{uuid.uuid4().hex[:7]}x"  # A final number would look like a shard's.
        self.mysql, self.kind = server.dialect == "mysql", type(server).__name__.lower()
        server.create_database(self.name)

    def connect(self):
        return self.server.connect(self.name)

    def run(self, *statements):
        """The rows of the last statement."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def url(self, table, server=None):
        return (server or self.server).url(self.name, table)

    def source(self, table, server=None, **settings):
        [source] = open_sources(Table(name="t", source=self.url(table, server), **settings))
        return source

    def numbers(self, count):
        """SQL for a table of the numbers `n` from 1 to `count`."""
        if not self.mysql:
            return f"generate_series(1, {count}::int8) AS numbers(n)"
        digits = "(" + " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10)) + ")"
        places = range(len(str(count - 1)))
        total = " + ".join(f"p{place}.d * {10**place}" for place in places)
        tables = ", ".join(f"{digits} p{place}" for place in places)
        return f"(SELECT 1 + {total} AS n FROM {tables} WHERE {total} < {count} ORDER BY 1) AS numbers"

    def orders(self, count, table="orders"):
        self.run(
            f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, customer INT NOT NULL, status VARCHAR(12) NOT NULL, "
            f"total DECIMAL(12,2), weight DOUBLE PRECISION, placed {'DATETIME' if self.mysql else 'TIMESTAMP'}(6), "
            "note VARCHAR(200))",
            f"INSERT INTO {table} SELECT n, 1 + n % 5000, 'new', n * 0.37, n / 7e0, "
            f"TIMESTAMP '2024-01-01 00:00:00' + {'INTERVAL n SECOND' if self.mysql else '''n * INTERVAL '1 s' '''}, "
            f"CONCAT('Leave it at door ', n, ', code ', MD5(CONCAT(n, '')), MD5(CONCAT(n, '.'))) "
            f"FROM {self.numbers(count)}",
        )


def rows_of(batches):
    return [row for batch in batches for row in batch.to_pylist()]
