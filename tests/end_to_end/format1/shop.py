"""A source table and its connector. It knows its own rows at any time, and shares no code with lakefeed."""

import base64
import json
from datetime import datetime, timedelta
from decimal import Decimal

from tests.support.events import Stream, ms
from tests.support.rig import Record

EPOCH = datetime(1970, 1, 1)
DATETIME = {"type": "int64", "name": "io.debezium.time.MicroTimestamp"}
PRICE = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
UNCHANGED = "__debezium_unavailable_value"


class Shop:
    """`form` is `envelope`, `flattened`, or `placed` for flattened records that have the position's fields added."""

    def __init__(self, form="envelope", keyless=False, **stream):
        self.form, self.keyless, self.stream = form, keyless, Stream(**stream)
        self.changes = []  # the source's time, the key, and the row or None
        self.records = []  # all that the connector has sent

    def at(self, moment):
        self.stream.now = ms(moment)
        return self

    def rows(self, before=None):
        latest = {id: row for time, id, row in self.changes if before is None or time < ms(before)}
        return {id: self._typed(row) for id, row in latest.items() if row}

    def put(self, id, step=100, **values):
        """Inserts or updates. With no `step`, the change has the position of the one before it."""
        old = self._row(id)
        row = (old or {}) | {"id": id} | {name: value for name, value in values.items() if value != UNCHANGED}
        self._send(self.stream.event("u" if old else "c", row | values, step=step), before=old)
        self.changes.append([self.stream.now, id, row])

    def delete(self, id, step=100):
        record = self.stream.event("d", self._row(id), step=step)
        self._send(record)
        self.changes.append([self.stream.now, id, None])

    def put_unseen(self, id, **values):
        """A row that no event tells of."""
        self.changes.append([self.stream.now, id, {"id": id} | values])

    def snapshot(self, rows):
        for record in self.stream.snapshot(rows):
            self._send(record)
        self.changes += [[self.stream.now, row["id"], row] for row in rows]

    def truncate(self):
        """MySQL's, which only the schema-change topic tells of."""
        record = self.stream.schema_change(f"TRUNCATE TABLE {self.stream.table}")
        self.records.append(record._replace(value=_amended(record.value, tableChanges=[])))
        self.changes += [[self.stream.now, id, None] for id in self.rows()]

    def fail_over(self, file=1, position=200):
        self.stream.file, self.stream.position = file, position
        self.stream.server, self.stream.now = self.stream.server + 1, self.stream.now + 30_000

    def repeat(self, records):
        """As after a restart: the same `source` blocks, sent at a later time."""
        self.stream.now += 5000
        for record in records:
            self.stream.now += 1
            value = record.value and _amended(record.value, **self._time_field())
            self.records.append(record._replace(value=value, timestamp=self.stream.now))

    def dump(self):
        def text(part):
            return part.decode() if isinstance(part, bytes) else part

        records = [list(map(text, record)) for record in self.records]
        return json.dumps(vars(self) | {"stream": vars(self.stream), "records": records})

    @classmethod
    def load(cls, text):
        shop, stored = cls(), json.loads(text)
        vars(shop.stream).update(stored.pop("stream"))
        vars(shop).update(stored)
        shop.records = [
            Record(topic, key and key.encode(), value and value.encode(), *rest)
            for topic, key, value, *rest in shop.records
        ]
        return shop

    def _row(self, id):
        return next((row for _, own, row in reversed(self.changes) if own == id), None)

    def _typed(self, row):
        def typed(name, value):
            if value is not None and self.stream.columns[name] == DATETIME:
                return EPOCH + timedelta(microseconds=value)
            if value is not None and self.stream.columns[name] == PRICE:
                return Decimal(int.from_bytes(base64.b64decode(value))) / 100
            return value

        return {name: typed(name, row.get(name)) for name in self.stream.columns}

    def _time_field(self):
        return {"envelope": {"ts_ms": self.stream.now}, "placed": {"__ts_ms": self.stream.now}}.get(self.form, {})

    def _send(self, record, before=None):
        message = json.loads(record.value)
        envelope = message.get("payload", message)
        tombstones = [record._replace(value=None)] if envelope["op"] == "d" else []
        if self.keyless:
            value = _amended(record.value, before=before) if before else record.value
            self.records.append(record._replace(key=None, value=value))
        elif self.form == "envelope":
            self.records += [record, *tombstones]
        else:
            self.records += tombstones or [record._replace(value=self._flattened(message))]

    def _flattened(self, message):
        envelope, schema = message["payload"], message["schema"]["fields"][1]
        added = {f"__source_{name}": value for name, value in envelope["source"].items()}
        added = added | {"__op": envelope["op"], "__ts_ms": envelope["ts_ms"]} if self.form == "placed" else {}
        types = {name: "int64" if isinstance(value, int) else "string" for name, value in added.items()}
        fields = [*schema["fields"], *({"field": name, "type": type, "optional": True} for name, type in types.items())]
        flat = {"schema": {"type": "struct", "fields": fields}, "payload": envelope["after"] | added}
        return json.dumps(flat).encode()


def micros(moment):
    return (datetime.fromisoformat(moment) - EPOCH) // timedelta(microseconds=1)


def cents(amount):
    return base64.b64encode(amount.to_bytes(4)).decode()


def _amended(value, **members):
    message = json.loads(value)
    message.get("payload", message).update(members)
    return json.dumps(message, separators=(",", ":")).encode()
