"""A workload's events as a connector sends them. All forms but the last two are MySQL's.

json         JSON without schemas
statements   the same with the SQL statement in `source.query`, as under `include.query=true`
schemas      JSON with its schema
avro         Confluent Avro
postgres     JSON without schemas from PostgreSQL, with full before-images
cassandra    JSON without schemas from Debezium's Cassandra connector
"""

import json
from collections.abc import Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Producer

from benchmarks import cells
from benchmarks.workload import START_MS, Column, Workload, with_hash

PARTITIONS = 4
LARGEST_MESSAGE = 100_000_000
_TEXT, _NUMBER = {"type": "string"}, {"type": "int64"}
_NOW = f"({START_MS} + i * 5)"
_NO_TEXT = "NULL::VARCHAR"
_SOURCE = {
    "version": ("'3.6.3.Final'", _TEXT),
    "connector": ("'mysql'", _TEXT),
    "name": ("'prod'", _TEXT),
    "ts_ms": (f"{_NOW} // 1000 * 1000", _NUMBER),
    "snapshot": ("'false'", _TEXT),
    "db": ("'shop'", _TEXT),
    "sequence": (_NO_TEXT, _TEXT),
    "ts_us": (f"{_NOW} // 1000 * 1000000", _NUMBER),
    "ts_ns": (f"{_NOW} // 1000 * 1000000000", _NUMBER),
    "table": ("'orders'", _TEXT),
    "server_id": ("101", _NUMBER),
    "gtid": ("'7c1f5e0a-92b4-11f0-8d3e-0242ac120002:' || (5000000 + i)", _TEXT),
    "file": ("printf('mysql-bin.%06d', 1 + i // 2000000)", _TEXT),
    "pos": ("4 + i % 2000000 * 500", _NUMBER),
    "row": ("if(hash(i, 2) % 10 = 0, hash(i, 3) % 200, 0)::INT", {"type": "int32"}),
    "thread": ("(980 + hash(i, 4) % 40)::BIGINT", _NUMBER),
    "query": (_NO_TEXT, _TEXT),
}
_LSN = "(24000000 + i * 400)"  # Each event is a transaction of its own.
_POSTGRES_SOURCE = {
    **{name: _SOURCE[name][0] for name in ("version", "connector", "name", "ts_ms", "snapshot", "db")},
    "connector": "'postgresql'",
    "sequence": f"""printf('["%d","%d"]', {_LSN} - 48, {_LSN})""",
    **{name: _SOURCE[name][0] for name in ("ts_us", "ts_ns")},
    "schema": "'public'",
    "table": "'orders'",
    "txId": "7000 + i",
    "lsn": _LSN,
    **dict.fromkeys(("xmin", "origin", "origin_lsn"), _NO_TEXT),
}
# As an ORM writes them: about 200 bytes, no two alike, and with quotes and a line break that JSON must escape.
_STATEMENT = """
    printf(
        CASE op
            WHEN 'c' THEN 'INSERT INTO `orders` (`revision`, `note`, `quantity`, `id`) VALUES (%d, "%s", %d, %d)'
            WHEN 'u' THEN 'UPDATE `orders` SET `revision` = %d, `note` = "%s", `quantity` = %d WHERE `orders`.`id` = %d'
            ELSE 'DELETE FROM `orders` WHERE `revision` < %d AND `note` <> "%s" AND `quantity` <> %d AND `id` = %d'
        END, revision, 'Leave at door ' || hex(own), 1 + own % 9, id
    ) || chr(10) || printf('/*application=shop,controller=orders,request_id=%x*/', hash(i, 5))"""


def _struct(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    members = [field | {"optional": own != "id", "field": own} for own, field in fields.items()]
    return {"type": "struct", "fields": members, "name": name}


def connect_schemas(workload: Workload) -> tuple[dict[str, Any], dict[str, Any]]:
    row = _struct("prod.shop.orders.Value", {column.name: column.field for column in workload.columns})
    source = _struct("io.debezium.connector.mysql.Source", {name: field for name, (_, field) in _SOURCE.items()})
    fields = {"before": row, "after": row, "source": source, "transaction": _struct("event.block", {"txid": _TEXT})}
    fields |= {"op": _TEXT, "ts_ms": _NUMBER, "ts_us": _NUMBER, "ts_ns": _NUMBER}
    return _struct("prod.shop.orders.Key", {"id": _NUMBER}), _struct("prod.shop.orders.Envelope", fields)


def avro_schemas(workload: Workload) -> dict[int, str]:
    def convert(schema: dict[str, Any], named: set[str]) -> Any:
        if schema["type"] != "struct":
            kind = {"int16": "int", "int32": "int", "int64": "long"}.get(schema["type"], schema["type"])
            extras = {f"connect.{key}": schema[key] for key in ("name", "parameters") if key in schema}
            extras |= {"connect.type": "int16"} if schema["type"] == "int16" else {}
            return {"type": kind, **extras} if extras else kind
        if schema["name"] in named:
            return schema["name"]
        named.add(schema["name"])
        fields = [
            {
                "name": item["field"],
                "type": ["null", convert(item, named)] if item["optional"] else convert(item, named),
            }
            for item in schema["fields"]
        ]
        return {"type": "record", "name": schema["name"], "fields": fields, "connect.name": schema["name"]}

    return {id: json.dumps(convert(schema, set())) for id, schema in enumerate(connect_schemas(workload), 1)}


def as_sent(column: Column, as_json: bool) -> str:
    value = column.sent or column.value
    return f"to_base64({value})" if as_json and column.field["type"] == "bytes" else value


def envelopes(workload: Workload, start: int, end: int, form: str) -> str:
    def image(h: str) -> str:
        members = [f"'{column.name}': {as_sent(column, as_json=form != 'avro')}" for column in workload.columns]
        return f"list_transform([{h}], lambda h: {{{', '.join(members)}}})[1]"

    if form == "cassandra":
        return cells.envelopes(workload, start, end)
    members = _POSTGRES_SOURCE if form == "postgres" else {name: value for name, (value, _) in _SOURCE.items()}
    if form == "statements":
        members["query"] = _STATEMENT
    source = ", ".join(f"'{name}': {value}" for name, value in members.items())
    return f"""
        SELECT i, id, op, {{'id': {workload.columns[0].value}}} AS key, {{
            'before': CASE WHEN op <> 'c' THEN {image("own + 1")} END,
            'after': CASE WHEN op <> 'd' THEN {image("own")} END,
            'source': {{{source}}}, 'transaction': {_NO_TEXT}, 'op': op,
            'ts_ms': {_NOW}, 'ts_us': {_NOW} * 1000, 'ts_ns': {_NOW} * 1000000
        }} AS value
        FROM (SELECT * RENAME (h AS own) FROM {with_hash(workload.changes(start, end))})"""


def _varints(numbers: pa.Array) -> pa.Array:
    """Of numbers that are not negative."""
    shifted = (numbers.fill_null(0).to_numpy().astype(np.uint64) * 2)[:, None] >> np.arange(0, 64, 7, dtype=np.uint64)
    used = (shifted > 0) | (np.arange(10) == 0)
    digits = (shifted & 0x7F | (shifted > 0x7F).astype(np.uint64) << 7).astype(np.uint8)
    ends = np.append(0, used.sum(axis=1).cumsum()).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(numbers), [None, pa.py_buffer(ends), pa.py_buffer(digits[used])])


def _avro(values: pa.Array, optional: bool) -> pa.Array:
    if pa.types.is_struct(values.type):
        parts = [_avro(values.field(at), field.name != "id") for at, field in enumerate(values.type)]
    elif pa.types.is_integer(values.type):
        parts = [_varints(values)]
    else:
        parts = [_varints(pc.binary_length(values)), values.cast(pa.binary())]
    union_branch = b"\2" if optional else b""
    joined = pc.binary_join_element_wise(union_branch, *parts, b"")
    return pc.if_else(values.is_valid(), joined, b"\0")


def batches(workload: Workload, form: str) -> Iterator[list[tuple[int, bytes, bytes | None]]]:
    """Partition, key and value of each record. A tombstone follows a relational delete."""
    key_head, value_head = (
        b'{"schema":%b,"payload":' % json.dumps(schema, separators=(",", ":")).encode()
        for schema in connect_schemas(workload)
    )
    key_head, value_head, tail = {
        "schemas": (key_head, value_head, b"}"),
        "avro": (b"\0\0\0\0\1", b"\0\0\0\0\2", b""),
    }.get(form, (b"", b"", b""))
    with duckdb.connect() as connection:
        for start in range(0, workload.events, workload.batch):
            query = envelopes(workload, start, min(start + workload.batch, workload.events), form)
            if form != "avro":
                query = f"SELECT id, op, encode(to_json(key)) AS key, encode(to_json(value)) AS value FROM ({query})"
            table = connection.sql(query).to_arrow_table()
            keys, values = (table[name].combine_chunks() for name in ("key", "value"))
            if form == "avro":
                keys, values = _avro(keys, False), _avro(values, False)
            records: list[tuple[int, bytes, bytes | None]] = []
            for id, op, key, value in zip(
                *(c.to_pylist() for c in (table["id"], table["op"], keys, values)), strict=True
            ):
                records.append((id % PARTITIONS, key_head + key + tail, value_head + value + tail))
                if op == "d" and form != "cassandra":
                    records.append((*records[-1][:2], None))
            yield records


def fill(address: str, topic: str, workload: Workload, form: str) -> list[list[int]]:
    """Returns each partition's end offset after each batch."""
    settings = {"compression.type": "lz4", "enable.idempotence": "true", "linger.ms": "20", "batch.size": "262144"}
    settings |= {"log_level": "3", "message.max.bytes": str(LARGEST_MESSAGE)}
    failures: list[object] = []
    reports = {"delivery.report.only.error": True, "on_delivery": lambda error, _: failures.append(error)}
    producer = Producer({"bootstrap.servers": address} | settings | reports)
    ends, history = [0] * PARTITIONS, []
    for records in batches(workload, form):
        for partition, key, value in records:
            producer.produce(topic, value, key, partition)
            ends[partition] += 1
        producer.flush()
        assert not failures, failures[0]
        history.append(list(ends))
    return history
