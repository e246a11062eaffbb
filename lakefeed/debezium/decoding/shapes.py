"""What events have in common: the table that they came from, and their columns."""

import json
from typing import Any

from msgspec import Struct

from lakefeed.debezium.connectors import DIALECTS, connector_of, require_rows
from lakefeed.debezium.decoding import records
from lakefeed.debezium.decoding.keys import key_members, router_field
from lakefeed.debezium.schemas import SHARD_FIELD, ConnectSchema, Schema, described

ROUTED = "routed"  # the label that holds the router's member of the key
_SOURCE_LABELS = ("name", "db", "schema", "table")


class Origin(Struct, frozen=True):
    """The table that an event came from, as far as the event says."""

    topic: str
    name: str | None  # connector.database.table
    connector: str | None
    dialect: str | None
    flattened: bool
    binlog: str = ""
    tombstone: bool = False  # and so it has no position, and no time but Kafka's
    labels: tuple[tuple[str, str], ...] = ()  # all that it says of its table, by the member of `source` that says it


class Shape(Struct, frozen=True):
    origin: Origin
    schema: Schema | None  # a truncate has none
    message_key: tuple[str, ...] = ()  # its columns, which a table's `primary_key` need not be
    key_is_object: bool = True  # if not, those columns are only presumed


class SampleEvent(Struct):
    """One event, with the fields of its messages' schemas."""

    topic: str
    key: bytes
    value: bytes
    row: str | None
    key_fields: list[ConnectSchema]
    value_fields: list[ConnectSchema]


def shape_of(event: SampleEvent, primary_key: tuple[str, ...]) -> Shape:
    envelope = json.loads(event.value)
    source = envelope.get("source") or {}
    if event.row is None:
        return Shape(_origin(event.topic, source, None), None)
    key = key_members(event.key, primary_key)
    names = tuple(name for name in json.loads(event.row) if name != SHARD_FIELD)
    router = router_field(key, names)
    origin = _origin(event.topic, source, json.loads(bytes(key[router])) if router else None)
    key_only = envelope["op"] == "d" and (records.FROM_KEY in envelope or not envelope.get("before"))
    fields = event.key_fields if key_only else event.value_fields
    if fields and not (origin.flattened or records.FROM_KEY in envelope):
        names = tuple(field["field"] for field in fields if field["field"] != SHARD_FIELD)
    elif not fields and envelope["op"] == "d":
        key_only = True  # `before` may hold no more than the key, which must not read as dropped columns
    message_key = tuple(name for name in key if name != router)
    return Shape(
        origin,
        described(names, primary_key or message_key, fields, key_only),
        message_key,
        event.key.lstrip().startswith(b"{"),
    )


def _origin(topic: str, source: dict[str, Any], routed_from: str | None) -> Origin:
    kind = connector_of(source.get("connector"), [field for field, value in source.items() if value is not None])
    require_rows(topic, [kind])
    labels = {label: str(source[label]) for label in _SOURCE_LABELS if source.get(label)}
    parts = [labels.get("name", ""), labels.get("schema") or labels.get("db", ""), labels.get("table", "")]
    form = source.get(records.FORM)
    # Flattening may add PostgreSQL's database and leave out the schema, which is what the name needs.
    whole = all(parts) and (not form or kind != "postgresql" or "schema" in labels)
    if routed_from:
        labels[ROUTED] = str(routed_from)
    return Origin(
        topic=topic,
        name=".".join(parts) if whole else labels.get(ROUTED),
        connector=labels.get("name"),
        dialect=DIALECTS.get(kind or ""),
        flattened=form is not None,
        binlog=(source.get("file") or "").rpartition(".")[0],
        tombstone=form == records.TOMBSTONE,
        labels=tuple(labels.items()),
    )
