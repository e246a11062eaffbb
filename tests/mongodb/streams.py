"""Captured and made-up records of Debezium's MongoDB connector, as the test rigs take them."""

import json

from tests.mongodb import captured
from tests.support.rig import Record

TOPIC = "prod.shop.items"
START_MS = 1_772_366_400_000


def replayed(stream, collection, *, headers=True):
    return [
        Record(
            own["topic"],
            own["key"].encode(),
            own["value"] and own["value"].encode(),
            own["partition"],
            own["timestamp"],
            headers=[tuple(pair) for pair in own["headers"] if pair[1] is not None] if headers else [],
        )
        for own in captured.records(stream, collection)
    ]


def event(op, id, document, second, *, before=None, partition=0):
    """`id` and `document` are texts of Extended JSON. `second` counts from `START_MS`."""
    time_ms = START_MS + 1000 * second + 1
    source = {"connector": "mongodb", "name": "prod", "ts_ms": time_ms, "snapshot": "false", "db": "shop"}
    source |= {"collection": "items", "ord": 1, "wallTime": time_ms}
    value = {"before": before, "after": document, "updateDescription": None, "source": source, "op": op}
    return Record(TOPIC, compact({"id": id}), compact(value | {"ts_ms": time_ms + 5}), partition, time_ms + 5)


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def documents(rows):
    """From a rig's rows by `_id`."""
    return {id: row["document"] for id, row in rows.items()}
