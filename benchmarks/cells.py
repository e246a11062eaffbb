"""A workload as a Cassandra table. Each write sets every cell, so it carries as many values as a relational one."""

import duckdb

from benchmarks.workload import START_MS, Column, Workload, digest, with_hash

_TYPES = {"BIGINT": "bigint", "INT": "int", "SMALLINT": "smallint", "DATE": "date", "DATETIME(6)": "timestamp"}
# Cassandra's timestamps have milliseconds, and its decimals are sent and stored as text.
_SENT = {"total": "({value})::VARCHAR", "placed_at": "({sent}) // 1000"}
_STORED = "total::VARCHAR AS total, date_trunc('millisecond', placed_at) AS placed_at"
SETTINGS = {"debezium": {"decimal.handling.mode": "string"}}


def cql(workload: Workload) -> str:
    def declared(column: Column) -> str:
        return "decimal" if column.name == "total" else _TYPES.get(column.declared, "text")

    return f"CREATE TABLE orders ({', '.join(f'{c.name} {declared(c)}' for c in workload.columns)}, PRIMARY KEY (id));"


def envelopes(workload: Workload, start: int, end: int) -> str:
    now = f"({START_MS} + i * 5)"

    def cell(column: Column) -> str:
        value = _SENT.get(column.name, "{sent}").format(value=column.value, sent=column.sent or column.value)
        if column.name != "id":
            value = f"CASE WHEN op <> 'd' THEN {value} END"
        deleted_at = f"CASE WHEN ({value}) IS NULL THEN {now} * 1000 END"
        return f"'{column.name}': {{'value': {value}, 'deletion_ts': {deleted_at}, 'set': true}}"

    return f"""
        SELECT i, id, op, {{'id': id}} AS key, {{
            'ts_ms': {now}, 'op': if(op = 'c', 'i', op),
            'source': {{
                'version': '3.4.1.Final', 'connector': 'cassandra', 'name': 'prod', 'ts_ms': {now}, 'snapshot': 'false',
                'db': 'NULL', 'sequence': NULL, 'ts_us': {now} * 1000, 'ts_ns': {now} * 1000000, 'cluster': 'prod',
                'file': 'CommitLog-7-{START_MS}.log', 'pos': i * 200, 'keyspace': 'shop', 'table': 'orders'
            }},
            'after': {{{", ".join(map(cell, workload.columns))}, '_range_start': NULL, '_range_end': NULL}}
        }} AS value
        FROM {with_hash(workload.changes(start, end))}"""


def truth(workload: Workload) -> list[int]:
    with duckdb.connect() as connection:
        return digest(connection, f"(SELECT * REPLACE ({_STORED}) FROM ({workload.typed(workload.versions(False))}))")
