"""A small shop whose every write is published as Debezium's MySQL connector would publish it."""

import base64
import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from confluent_kafka import Producer

from lakefeed import clock

Row = dict[str, Any]

_EPOCH = datetime(1970, 1, 1)
_MONEY = {
    "type": "bytes",
    "name": "org.apache.kafka.connect.data.Decimal",
    "parameters": {"scale": "2", "connect.decimal.precision": "10"},
}
_COLUMNS: dict[str, dict[str, dict[str, Any]]] = {
    "customers": {"id": {"type": "int32"}, "name": {"type": "string"}, "city": {"type": "string"}},
    "orders": {
        "id": {"type": "int32"},
        "customer_id": {"type": "int32"},
        "status": {"type": "string"},
        "total": _MONEY,
        "placed_at": {"type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    },
}
_CITIES = ("Lagos", "Lima", "Osaka", "Oslo", "Pune", "Zürich")
_NEXT_STATUS = {"new": "paid", "paid": "shipped", "shipped": "delivered", "delivered": "returned", "returned": "new"}
TOPICS = {table: f"shop.shop.{table}" for table in _COLUMNS}


class Shop:
    def __init__(self, producer: Producer) -> None:
        self.rows: dict[str, dict[int, Row]] = {table: {} for table in _COLUMNS}
        self._columns = {table: dict(columns) for table, columns in _COLUMNS.items()}
        self._producer, self._random = producer, random.Random(7)
        self._position = self._last_order = 0

    def open(self, customers: int, orders: int) -> int:
        """Makes the rows that exist before the connector starts, and publishes them as its snapshot."""
        for id in range(1, customers + 1):
            self.rows["customers"][id] = {"id": id, "name": f"Customer {id}", "city": self._random.choice(_CITIES)}
        for _ in range(orders):
            self._new_order()
        for table, rows in self.rows.items():
            for number, row in enumerate(rows.values(), 1):
                self._publish(table, "r", None, row, {1: "first", len(rows): "last"}.get(number, "true"))
        self._producer.flush()
        return customers + orders

    def trade(self, changes: int) -> int:
        orders, customers = self.rows["orders"], self.rows["customers"]
        for _ in range(changes):
            self._position += 300
            draw, id = self._random.random(), self._random.randint(1, self._last_order)
            if draw < 0.05:
                self._update("customers", self._random.randint(1, len(customers)), city=self._random.choice(_CITIES))
            elif draw < 0.3 or id not in orders:
                self._publish("orders", "c", None, self._new_order())
            elif draw < 0.35:
                self._publish("orders", "d", orders.pop(id), None)
            else:
                self._update("orders", id, status=_NEXT_STATUS[orders[id]["status"]])
        self._producer.flush()
        return changes

    def add_column(self, table: str, name: str, default: str) -> None:
        self._columns[table][name] = {"type": "string", "default": default}
        for row in self.rows[table].values():
            row[name] = default

    def _new_order(self) -> Row:
        self._last_order += 1
        row = {name: field.get("default") for name, field in self._columns["orders"].items()} | {
            "id": self._last_order,
            "customer_id": self._random.randint(1, len(self.rows["customers"])),
            "status": "new",
            "total": Decimal(self._random.randint(99, 50_000)).scaleb(-2),
            "placed_at": datetime.now(UTC).replace(tzinfo=None),
        }
        self.rows["orders"][self._last_order] = row
        return row

    def _update(self, table: str, id: int, **values: str) -> None:
        before = self.rows[table][id]
        self.rows[table][id] = before | values
        self._publish(table, "u", before, self.rows[table][id])

    def _publish(self, table: str, op: str, before: Row | None, after: Row | None, snapshot: str = "false") -> None:
        now = clock.now_ms()
        source = {"connector": "mysql", "name": "shop", "ts_ms": now, "snapshot": snapshot, "db": "shop"}
        source |= {"table": table, "server_id": 1, "file": "binlog.000001", "pos": 4 + self._position, "row": 0}
        fields = [field | {"field": name, "optional": name != "id"} for name, field in self._columns[table].items()]
        images = [{"type": "struct", "fields": fields, "field": name} for name in ("before", "after")]
        envelope = {"before": before, "after": after, "source": source, "op": op, "ts_ms": now}
        key = _message(fields[:1], {"id": (after or before or {})["id"]})
        self._producer.produce(TOPICS[table], _message([*images, {"type": "string", "field": "op"}], envelope), key)
        if op == "d":
            self._producer.produce(TOPICS[table], None, key)


def _message(fields: list[dict[str, Any]], payload: Row) -> bytes:
    document = {"schema": {"type": "struct", "fields": fields}, "payload": payload}
    return json.dumps(document, default=_encoded, separators=(",", ":"), ensure_ascii=False).encode()


def _encoded(value: Decimal | datetime) -> str | int:
    if isinstance(value, datetime):
        return (value - _EPOCH) // timedelta(microseconds=1)
    cents = int(value * 100)
    return base64.b64encode(cents.to_bytes(cents.bit_length() // 8 + 1, signed=True)).decode()
