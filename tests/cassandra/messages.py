"""Builds the records of the three connector formats. Debezium's follow captured/events.jsonl."""

import json

from lakefeed import clock
from tests.support.rig import Record

SETTINGS = {
    "debezium": {},
    "legacy": {},
    "advanced": {"cdc.output.format": "advanced", "cdc.include.after": "full"},
}


class Connector:
    """Values are given as the connector spells them. A key that is cut short has null for the rest."""

    def __init__(self, form, topic, key, columns):
        self.form, self.topic, self._key, self._columns = form, topic, key, columns

    def insert(self, key, at, cells, expires=None):
        return self._write("i" if self.form == "debezium" else "c", key, at, cells, expires)

    def update(self, key, at, cells, expires=None):
        return self._write("u", key, at, cells, expires)

    def delete(self, key, at):
        if self.form != "debezium":
            return self._record("d", key, at, {"before": self._row(key, {}), "after": None})
        gone = {name: _cell(None, at) for name in [*self._key[len(key) :], *self._columns]}
        return self._record("d", key, at, {"after": self._row(key, gone)})

    def delete_range(self, partition, at, start, end):
        """Each end is (values, inclusive), in the order in which the partition stores its rows."""

        def bound(side, prefix, inclusive):
            names = self._key[len(partition) :]
            parts = [{"name": n, "value": str(v), "type": ""} for n, v in zip(names, prefix, strict=False)]
            return {"method": f"{'INCL' if inclusive else 'EXCL'}_{side}_BOUND", "values": parts[::-1]}

        ends = {"_range_start": bound("START", *start), "_range_end": bound("END", *end)}
        return self._record("r", partition, at, {"after": self._row(partition, ends)})

    def _write(self, op, key, at, cells, expires):
        wrap = {
            "debezium": lambda value: _cell(value, expires * 10**6 if expires and value is not None else None),
            "legacy": lambda value: {"value": value},
            "advanced": lambda value: value,
        }[self.form]
        return self._record(op, key, at, {"after": self._row(key, {n: wrap(v) for n, v in cells.items()})})

    def _row(self, key, cells):
        own = [_cell(part, None) for part in key] if self.form == "debezium" else key
        return dict.fromkeys([*self._key, *self._columns]) | dict(zip(self._key, own, strict=False)) | cells

    def _record(self, op, key, at, images):
        source = {"connector": "cassandra" if self.form == "debezium" else "scylla", "name": "app", "ts_us": at}
        value = images | {"op": op, "ts_ms": clock.now_ms(), "source": source | {"snapshot": "false"}}
        named = dict.fromkeys(self._key) | dict(zip(self._key, key, strict=False))
        return Record(self.topic, json.dumps(named).encode(), json.dumps(value).encode())


def sent_again(record):
    return record._replace(value=json.dumps(json.loads(record.value) | {"ts_ms": clock.now_ms()}).encode())


def _cell(value, deletion_ts):
    return {"value": value, "deletion_ts": deletion_ts, "set": True}
