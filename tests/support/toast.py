"""Builds what Debezium sends for a PostgreSQL table with a column `v` that has no placeholder for unchanged values."""

import json

from tests.support.events import Stream


def array(items, **field):
    return {"type": "array", "items": {"type": items} if isinstance(items, str) else items} | field


FLOATS = array("double")
LARGE, SMALL = [number / 8 for number in range(900)], [1.5, 2.5]


class Toasted(Stream):
    def __init__(self, field=FLOATS, **settings):
        super().__init__(columns={"id": "int32", "n": "int32", "v": field}, dialect="postgres", **settings)

    def full_update(self, before, **row):
        """As under REPLICA IDENTITY FULL."""
        return edited(self.update(**row), lambda envelope: envelope | {"before": row | before})

    def move(self, before, **row):
        """A key update. `before` has the whole old row only under REPLICA IDENTITY FULL."""
        return [self.delete(**before), self.event("c", row, step=0)._replace(headers=(("__debezium.oldkey", "{}"),))]


def edited(record, change):
    value = json.loads(record.value)
    value = value | {"payload": change(value["payload"])} if "payload" in value else change(value)
    return record._replace(value=json.dumps(value, separators=(",", ":")).encode())
