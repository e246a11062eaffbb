"""Rewrites a `Stream`'s envelopes as Kafka Connect's transforms would, and feeds records to a lake in batches."""

import json

from tests.support.events import encoded
from tests.support.rig import source_columns


def payload(message):
    document = json.loads(message)
    return document.get("payload", document)


def edited(record, change):
    message = json.loads(record.value)
    change(message.get("payload", message))
    return record._replace(value=encoded(message))


def tombstone(record):
    return record._replace(value=None, timestamp=record.timestamp + 1)


def flattened(record, fields=(), headers=(), rewrite=False):
    """As ExtractNewRecordState with add.fields and add.headers. Without `rewrite`, a delete is a tombstone."""
    message, event = json.loads(record.value), payload(record.value)

    def added(names):
        return {
            "__" + name.replace(".", "_"): event[name] if name in event else event["source"][name.rpartition(".")[2]]
            for name in names
        }

    record = record._replace(headers=(*record.headers, *((name, str(own)) for name, own in added(headers).items())))
    if event["op"] == "d" and not rewrite:
        return record._replace(value=None)
    row = (event["after"] or event["before"]) | added(fields)
    row |= {"__deleted": str(event["op"] == "d").lower()} if rewrite else {}
    schema = message["schema"]["fields"][1] if "schema" in message else None
    return record._replace(value=encoded({"schema": schema, "payload": row} if schema else row))


def ingest(lake, records, size=1000, between=lambda: None):
    for start in range(0, len(records), size):
        assert not lake.ingest(records[start : start + size])
        between()


def rows(lake):
    """The table's rows as sorted tuples, which must be the same before and after a merge."""

    def read(table):
        return sorted(
            (tuple(row.values()) for row in source_columns(lake.query(f"FROM {table}")).to_pylist()), key=repr
        )

    live = read("items")
    lake.merge()
    assert read("merged.items") == live
    return live
