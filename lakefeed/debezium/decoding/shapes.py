"""What a group of events has in common: the table that they came from, and their columns."""

import json

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lakefeed.debezium.decoding.keys import key_members, router_field
from lakefeed.debezium.decoding.rewriting import BEFORE_IS_KEY, TOMBSTONE
from lakefeed.debezium.schemas import SHARD_FIELD, ConnectSchema, Schema, described
from lakefeed.debezium.source_block import SourceBlock, SourceBlocks

ROUTED = "routed"  # the label that holds the member which a topic router added to the key
_SOURCE_LABELS = ("name", "db", "schema", "table")


class Origin(Struct, frozen=True):
    """The table that an event came from, as far as the event says."""

    topic: str
    name: str | None  # connector.database.table
    connector: str | None  # its `topic.prefix`
    dialect: str | None
    flattened: bool
    binlog: str = ""  # the name of the log that its position is in
    tombstone: bool = False  # the event was a tombstone, so it has no position, and no time but Kafka's
    labels: tuple[tuple[str, str], ...] = ()  # all that it says of its table, by the member of `source` that says it
    database: str | None = None  # only where each of a connector's databases has a log of its own
    respelled: bool = False  # its message key is an unusual spelling of its row's key, as 1.0 is of 1


class Shape(Struct, frozen=True):
    origin: Origin
    schema: Schema | None  # a truncate has none
    message_key: tuple[str, ...] = ()  # its columns, which may differ from the table's `primary_key`
    key_is_object: bool = True  # if not, those columns are only presumed


class SampleEvent(Struct, kw_only=True):
    """One event that stands for its group. `key` and `value` are without framing."""

    topic: str
    key: bytes
    value: bytes
    row: str | None
    key_fields: list[ConnectSchema]  # empty if the message has no schema
    value_fields: list[ConnectSchema]


def shape_of(event: SampleEvent, primary_key: tuple[str, ...], source_blocks: SourceBlocks) -> Shape:
    envelope = json.loads(event.value)
    source = envelope.get("source") or {}
    block = msgspec.convert(source, source_blocks.of_source(event.topic, source))
    if event.row is None:
        return Shape(_origin(event.topic, block, routed_from=None), None)
    key = key_members(event.key, primary_key)
    names = tuple(name for name in json.loads(event.row) if name != SHARD_FIELD)
    router = router_field(key, names)
    origin = _origin(event.topic, block, routed_from=json.loads(bytes(key[router])) if router else None)
    is_delete, row_is_key = envelope["op"] == "d", BEFORE_IS_KEY in envelope
    key_only = is_delete and (row_is_key or not envelope.get("before"))
    fields = event.key_fields if key_only else event.value_fields
    if fields and not (origin.flattened or row_is_key):
        names = tuple(field["field"] for field in fields if field["field"] != SHARD_FIELD)
    elif is_delete and not fields:
        key_only = True  # `before` may hold no more than the key, which must not read as dropped columns.
    message_key = tuple(name for name in key if name != router)
    schema = described(names, primary_key or message_key, fields, key_only)
    return Shape(
        origin=origin,
        schema=replace(schema, implied_settings=block.implied_settings()),
        message_key=message_key,
        key_is_object=event.key.lstrip().startswith(b"{"),
    )


def _origin(topic: str, block: SourceBlock, routed_from: str | None) -> Origin:
    labels = {label: str(value) for label in _SOURCE_LABELS if (value := getattr(block, label))}
    if routed_from:
        labels[ROUTED] = str(routed_from)
    return Origin(
        topic=topic,
        name=block.table_name() or labels.get(ROUTED),
        connector=labels.get("name"),
        dialect=block.dialect,
        flattened=block.made_from is not None,
        binlog=block.log_name(),
        tombstone=block.made_from == TOMBSTONE,
        labels=tuple(labels.items()),
        database=labels.get("db") if block.has_log_per_database else None,
        respelled=block.respelled is not None,
    )
