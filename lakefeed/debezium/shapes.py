"""What events have in common: the table that they came from, and their columns."""

import json
from typing import Any

from msgspec import Struct

from lakefeed.debezium import records
from lakefeed.debezium.connectors import DIALECTS, connector_of, require_rows
from lakefeed.debezium.framing import Unusable, members
from lakefeed.debezium.schemas import SHARD_FIELD, ConnectSchema, Schema, described


class Origin(Struct, frozen=True):
    """The table that an event came from, as far as the event says."""

    topic: str
    name: str | None  # connector.database.table
    connector: str | None
    dialect: str | None
    flattened: bool
    binlog: str = ""
    tombstone: bool = False


class Shape(Struct, frozen=True):
    origin: Origin
    schema: Schema | None  # a truncate has none


class Sample(Struct):
    """One event, with the fields of its messages' schemas."""

    topic: str
    key: bytes
    value: bytes
    row: str | None
    key_fields: list[ConnectSchema]
    value_fields: list[ConnectSchema]


def shape_of(event: Sample, primary_key: tuple[str, ...]) -> Shape:
    envelope = json.loads(event.value)
    source = envelope.get("source") or {}
    try:
        key = {name: json.loads(bytes(value)) for name, value in members(event.key).items()}
    except Unusable:
        if event.row is not None and not primary_key:
            raise
        key = {}
    origin = _origin(event.topic, source, key.get(SHARD_FIELD))
    if event.row is None:
        return Shape(origin, None)
    key_only = envelope["op"] == "d" and not envelope.get("before")
    fields = event.key_fields if key_only else event.value_fields
    names = tuple(name for name in json.loads(event.row) if name != SHARD_FIELD)
    if fields and not origin.flattened:
        names = tuple(field["field"] for field in fields if field["field"] != SHARD_FIELD)
    elif not fields and envelope["op"] == "d":
        key_only = True  # `before` may hold no more than the key, which must not read as dropped columns
    return Shape(origin, described(names, primary_key or _key_columns(key, names), fields, key_only))


def _origin(topic: str, source: ConnectSchema, routed_from: str | None) -> Origin:
    form = source.get(records.FORM)
    parts = (source.get("name"), source.get("schema") or source.get("db"), source.get("table"))
    name = ".".join(parts) if all(parts) and not (form == records.ORPHAN and routed_from) else routed_from  # type: ignore[arg-type]
    kind = connector_of(source.get("connector"), [field for field, value in source.items() if value is not None])
    require_rows(topic, [kind])
    dialect = DIALECTS.get(kind or "")
    flattened = form in (records.FLATTENED, records.TOMBSTONE)
    connector = source.get("name")
    binlog = (source.get("file") or "").rpartition(".")[0]
    tombstone = form == records.TOMBSTONE
    return Origin(topic, name and str(name), connector and str(connector), dialect, flattened, binlog, tombstone)


def _key_columns(key: dict[str, Any], names: tuple[str, ...]) -> tuple[str, ...]:
    columns = [name for name in key if name != SHARD_FIELD]
    # The router's field can be given any name. It comes last, and the row lacks it.
    if len(columns) > 1 and columns[-1] not in names and isinstance(key[columns[-1]], str):
        columns.pop()
    return tuple(columns)
