"""Builds the records that Debezium would send for changes to one table."""

import json
from datetime import datetime

from tests.support.rig import Record

_SQL_TYPES = {"int16": "SMALLINT", "int32": "INT", "int64": "BIGINT", "string": "TEXT", "double": "DOUBLE PRECISION"}


def ms(moment):
    return int(datetime.fromisoformat(moment).timestamp() * 1000)


class Stream:
    """Each change moves `position` and `now` on. A test may set them, and `columns`, `file` and `server`.

    `columns` maps a name to a Kafka Connect type, or to a whole field such as {"type": "int32", "default": 7}.
    """

    def __init__(self, table="items", columns=None, key=("id",), dialect="mysql", schemas=True, partitions=1, **names):
        self.table, self.key, self.dialect, self.schemas, self.partitions = table, key, dialect, schemas, partitions
        self.columns = dict(columns or {"id": "int32", "name": "string"})
        self.connector, self.database = names.get("connector", "db"), names.get("database", "shop")
        self.topic = names.get("topic", f"{self.connector}.{self.database}.{table}")
        self.now, self.position, self.file, self.server = ms("2026-03-01T12:00Z"), 1000, 1, 1

    def ddl(self):
        columns = (f"{name} {_SQL_TYPES[type]}" for name, type in self.columns.items())
        return f"CREATE TABLE {self.table} ({', '.join(columns)}, PRIMARY KEY ({', '.join(self.key)}));"

    def insert(self, **row):
        return self.event("c", row)

    def update(self, **row):
        return self.event("u", row)

    def delete(self, **key):
        return self.event("d", key)

    def truncate(self):
        return self.event("t", None)

    def snapshot(self, rows):
        """The connector's own, at one position."""
        self.position += 100
        marks = ["first", *["true"] * (len(rows) - 2), "last"][-len(rows) :]
        return [self.event("r", row, mark, step=0) for row, mark in zip(rows, marks, strict=True)]

    def schema_change(self, statement, fields=None, kind="ALTER"):
        """`fields` maps each column after the change to its MySQL type, or to members of its description."""
        self.position, self.now = self.position + 100, self.now + 10
        described = ({"typeName": field} if isinstance(field, str) else field for field in (fields or {}).values())
        columns = [{"name": name, **field} for name, field in zip(fields or (), described, strict=True)]
        change = {"type": kind, "id": f'"{self.database}"."{self.table}"', "table": {"columns": columns}}
        value = {"source": self._source("false"), "ts_ms": self.now, "databaseName": self.database, "ddl": statement}
        return Record(self.connector, None, encoded(value | {"tableChanges": [change]}), 0, self.now)

    def event(self, op, row, snapshot="false", step=100):
        self.position, self.now = self.position + step, self.now + step // 10
        image = row and {name: row.get(name) for name in self.columns}
        before, after = (image, None) if op == "d" else (None, image)
        value = {"before": before, "after": after, "source": self._source(snapshot), "op": op, "ts_ms": self.now}
        key = row and {name: row[name] for name in self.key}
        partition = sum(encoded(key)) % self.partitions
        if self.schemas:
            images = [self._struct(self.columns) | {"field": name} for name in ("before", "after")]
            envelope = {"type": "struct", "fields": [*images, {"type": "string", "field": "op"}]}
            value, key = {"schema": envelope, "payload": value}, key and {"schema": self._struct(key), "payload": key}
        return Record(self.topic, encoded(key) if key else None, encoded(value), partition, self.now)

    def _struct(self, names):
        def field(name):
            given = self.columns[name]
            return {"optional": name not in self.key, "field": name} | (
                {"type": given} if isinstance(given, str) else given
            )

        return {"type": "struct", "fields": [field(name) for name in names]}

    def _source(self, snapshot):
        source = {"name": self.connector, "ts_ms": self.now, "snapshot": snapshot, "table": self.table}
        if self.dialect == "postgres":
            return source | {"connector": "postgresql", "db": "app", "schema": self.database, "lsn": self.position}
        place = {"file": f"binlog.{self.file:06}", "pos": self.position, "row": 0}
        server = self.server if snapshot == "false" else 0
        return source | place | {"connector": "mysql", "db": self.database, "server_id": server}


def encoded(document):
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()
