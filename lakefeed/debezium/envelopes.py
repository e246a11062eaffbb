"""Reads a batch of envelopes with one SQL query. The row itself stays the text that Debezium sent."""

import re
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa

from lakefeed.debezium.order import Read
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.position import BINLOG_FILE_SHIFT
from lakefeed.debezium.records import FORM, ORPHAN
from lakefeed.debezium.schemas import SHARD_FIELD
from lakefeed.sql import literal

MAX_DEPTH = 64
SKIP = "skip"
NO_KEY = "no message key"

_LAST_MS = 253_402_214_400_000  # the start of 9999-12-31
_TEXTS = ("name", "db", "schema", "table", "snapshot", "file", "sequence", FORM)
_NUMBERS = ("ts_ms", "server_id", "pos", "row", "lsn")
_PATHS = ["$.op", "$.ts_ms", "$.after", *(f"$.source.{name}" for name in (*_TEXTS, *_NUMBERS))]
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?', re.DOTALL)


def pointer(name: str) -> str:
    return literal("/" + name.replace("~", "~0").replace("/", "~1"))


class EnvelopeReader:
    """Turns (body, key, value_schema, key_schema) into one row of facts per envelope."""

    def __init__(self, primary_key: list[str], placeholder: Placeholder) -> None:
        self._sql = _query(primary_key, placeholder)

    def read(self, connection: duckdb.DuckDBPyConnection, envelopes: pa.Table) -> pa.Table:
        connection.register("envelopes", envelopes)
        try:
            return connection.sql(_parsed(self._sql)).to_arrow_table().combine_chunks()
        finally:
            connection.unregister("envelopes")


@cache
def _parsed(query: str) -> duckdb.Statement:
    return duckdb.extract_statements(query)[0]


def too_deep(bodies: pa.Array) -> list[int]:
    """The bodies nested past the limit. Few have enough brackets to be looked at."""
    if not len(bodies) or bodies.buffers()[2] is None:
        return []
    ends = np.frombuffer(bodies.buffers()[1], np.int32, len(bodies) + 1)
    if np.diff(ends).max() <= MAX_DEPTH:
        return []
    opening = np.flatnonzero(np.frombuffer(bodies.buffers()[2], np.uint8, ends[-1]) | 0x20 == ord("{"))
    suspects = np.flatnonzero(np.diff(np.searchsorted(opening, ends)) > MAX_DEPTH)
    return [int(index) for index in suspects if _depth(bodies[index].as_py()) > MAX_DEPTH]


def _depth(body: bytes) -> int:
    folded = np.frombuffer(_STRING.sub(b"0", body), np.uint8) | 0x20
    steps = (folded == ord("{")).view(np.int8) - (folded == ord("}")).view(np.int8)
    return int(np.cumsum(steps[steps != 0], dtype=np.int32).max(initial=0))


def _key_of(row: str, columns: list[str]) -> str:
    pairs = ", ".join(f"{literal(name)}, json_extract({row}, {pointer(name)})" for name in columns)
    return f"json_object({pairs})::VARCHAR"


def _query(primary_key: list[str], placeholder: Placeholder) -> str:
    before = "nullif(json_extract(body, '$.before')::VARCHAR, 'null')"
    if primary_key:
        row_key = _key_of("record", primary_key)
        lacking = " OR ".join(f"json_extract_string(record, {pointer(name)}) IS NULL" for name in primary_key)
        in_key = " AND ".join(f"json_exists(key, {pointer(name)})" for name in primary_key)
        key_problems = f"""
            WHEN {lacking} THEN 'a column of primary_key is missing or null'
            WHEN op = 'u' AND form IS NULL AND key_names IS NOT NULL AND {before} IS NULL AND NOT ({in_key})
                THEN 'primary_key is not the message key, which needs REPLICA IDENTITY FULL'"""
        # Debezium splits an update of the message key in two, but knows nothing of this key.
        complete = " AND ".join(f"json_extract_string({before}, {pointer(name)}) IS NOT NULL" for name in primary_key)
        old_key = f"CASE WHEN op = 'u' AND {complete} THEN nullif({_key_of(before, primary_key)}, {row_key}) END"
    else:
        row_key, old_key = "key", "NULL::VARCHAR"
        key_problems = f"""
            WHEN key IS NULL THEN '{NO_KEY}'
            WHEN coalesce(len(key_names), 0) = 0 THEN 'the message key is not a JSON object'"""
    traces = " OR ".join(f"contains(record, {literal(trace)})" for trace in placeholder.traces())
    source = [f'e[{at}] AS "{name}"' for at, name in enumerate(_TEXTS, 4)]
    source += [f'try_cast(e[{at}] AS BIGINT) AS "{name}"' for at, name in enumerate(_NUMBERS, 4 + len(_TEXTS))]
    return f"""
    WITH parsed AS (SELECT *, try(json_extract_string(body, {_PATHS})) AS e FROM envelopes),
    named AS (
        SELECT body, key, value_schema, key_schema, e IS NULL AS malformed, e[1] AS op,
            try_cast(e[2] AS BIGINT) AS stamped, e[3] AS after, {", ".join(source)}
        FROM parsed
    ),
    parts AS (
        SELECT *, {FORM} AS form, try(json_keys(key)) AS key_names,
            CASE op WHEN 'd' THEN coalesce({before}, key) WHEN 't' THEN NULL ELSE after END AS record,
            try_cast(string_split(file, '.')[-1] AS INTEGER) AS file_number,
            try_cast(string_split(sequence, '"')[-2] AS BIGINT) AS last_lsn,
            CASE WHEN starts_with(sequence, '["')
                THEN try_cast(string_split(sequence, '"')[2] AS BIGINT) END AS commit_lsn
        FROM named
    ),
    facts AS (
        SELECT *,
            CASE WHEN s.snapshot = 'incremental' THEN {Read.INCREMENTAL}
                WHEN s.snapshot IN ('first', 'first_in_data_collection') THEN {Read.SNAPSHOT_FIRST}
                WHEN s.snapshot IN ('last', 'last_in_data_collection') THEN {Read.SNAPSHOT_LAST}
                WHEN s.snapshot = 'true' THEN {Read.SNAPSHOT}
                WHEN op = 'r' THEN {Read.INCREMENTAL} ELSE {Read.STREAM} END AS read,
            coalesce(nullif(s.ts_ms, 0), stamped) AS source_ts_ms,
            -- The commit before an event's own bounds it in the stream, where its LSN alone may not.
            coalesce(file_number::BIGINT * {1 << BINLOG_FILE_SHIFT} + try_cast(s.pos AS UINTEGER),
                greatest(coalesce(s.lsn, last_lsn), commit_lsn)) AS position,
            CASE WHEN value_schema = 0 OR op = 'd' THEN try(json_keys(record)) END AS names,
            -- DuckDB rewrites numbers and escapes. Where it did, the caller takes the original.
            coalesce(NOT contains(body, record) AND (op <> 'd' OR record IS DISTINCT FROM key), false) AS rewritten
        FROM parts AS s
    )
    SELECT
        CASE WHEN malformed THEN 'not valid JSON'
            WHEN op = 'm' THEN '{SKIP}'
            WHEN op IS NULL OR op NOT IN ('c', 'u', 'd', 'r', 't') THEN 'no known op'
            WHEN source_ts_ms NOT BETWEEN 0 AND {_LAST_MS} OR stamped NOT BETWEEN 0 AND {_LAST_MS}
                THEN 'timestamp out of range'
            WHEN position < 0 OR s.row < 0 THEN 'negative log position'
            WHEN op = 't' THEN NULL
            WHEN record IS NULL OR NOT starts_with(record, '{{') THEN 'no row in the event'
            WHEN rewritten AND op <> 'd' AND try(json_type(body, '$.after')) <> 'OBJECT' THEN 'no row in the event'
            {key_problems}
        END AS problem,
        CASE WHEN op <> 't' AND NOT malformed THEN try({row_key}) END AS row_key,
        try({old_key}) AS old_key,
        op, coalesce(stamped, source_ts_ms) AS ts_ms, record AS json_record, source_ts_ms, position,
        CASE WHEN read = {Read.STREAM} THEN greatest(coalesce(s.row, s.lsn, last_lsn), 0) ELSE 0 END AS within,
        coalesce(s.server_id, 0) AS server, read::BIGINT AS read,
        coalesce(form = '{ORPHAN}', false) AS orphan,
        coalesce(op IN ('u', 'c') AND ({traces}), false) AS partial,
        rewritten,
        hash(value_schema, key_schema, names, key_names, op = 't', op = 'd', op = 'd' AND record = key, form,
            s.name, s.db, s.schema, s.table, CASE WHEN s.table IS NULL OR form = '{ORPHAN}'
                THEN try(json_extract_string(key, {pointer(SHARD_FIELD)})) END
        ) AS shape
    FROM facts AS s
    """
