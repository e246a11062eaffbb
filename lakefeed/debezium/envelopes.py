"""Reads a batch of envelopes with one SQL query. The row itself stays the text that Debezium sent."""

from functools import cache

import duckdb
import pyarrow as pa

from lakefeed.debezium.order import Read
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.position import BINLOG_FILE_SHIFT
from lakefeed.debezium.records import FORM, ORPHAN
from lakefeed.debezium.schemas import SHARD_FIELD
from lakefeed.sql import literal

SKIP = "skip"
NO_KEY = "no message key"
MALFORMED = "not valid JSON"
# The members of `source` that are read.
TEXTS = ("name", "db", "schema", "table", "snapshot", "file", "sequence", FORM)
NUMBERS = ("ts_ms", "server_id", "pos", "row", "lsn")

_LAST_MS = 253_402_214_400_000  # the start of 9999-12-31
_PATHS = ["$.op", "$.ts_ms", "$.after", *(f"$.source.{name}" for name in (*TEXTS, *NUMBERS))]


def pointer(name: str) -> str:
    return literal("/" + name.replace("~", "~0").replace("/", "~1"))


class EnvelopeReader:
    """Gives one row of facts per envelope. Its input has `record`, `key`, `value_schema` and `key_schema`."""

    def __init__(self, primary_key: list[str], placeholder: Placeholder) -> None:
        self._primary_key, self._traces = tuple(primary_key), tuple(placeholder.traces())

    def read(self, connection: duckdb.DuckDBPyConnection, envelopes: pa.Table) -> pa.Table:
        """Takes whole envelopes in `body`, or the columns that `cutting` made of them."""
        whole = "body" in envelopes.column_names
        # One search through all the rows is quicker than one in each.
        traces = self._traces if whole or _any_holds(envelopes["after"], self._traces) else ()
        connection.register("envelopes", envelopes)
        try:
            return connection.sql(_statement(whole, self._primary_key, traces)).to_arrow_table()
        finally:
            connection.unregister("envelopes")


def _any_holds(texts: pa.ChunkedArray, traces: tuple[str, ...]) -> bool:
    blocks = (chunk.buffers()[2].to_pybytes() for chunk in texts.chunks if chunk.buffers()[2])
    return any(_may_hold(block, traces) for block in blocks)


def _may_hold(block: bytes, traces: tuple[str, ...]) -> bool:
    escaped = b"\\" in block and (b"\\u" in block or b"\\/" in block)
    return escaped or any(trace.encode() in block for trace in traces)


@cache
def _statement(whole: bool, primary_key: tuple[str, ...], traces: tuple[str, ...]) -> duckdb.Statement:
    return duckdb.extract_statements(_query(whole, list(primary_key), traces))[0]


def _key_of(row: str, columns: list[str]) -> str:
    pairs = ", ".join(f"{literal(name)}, json_extract({row}, {pointer(name)})" for name in columns)
    return f"json_object({pairs})::VARCHAR"


def _parsed(with_before: bool) -> str:
    source = [f'e[{at}] AS "{name}"' for at, name in enumerate(TEXTS, 4)]
    source += [f'try_cast(e[{at}] AS BIGINT) AS "{name}"' for at, name in enumerate(NUMBERS, 4 + len(TEXTS))]
    return f"""(
        SELECT *, e[1] AS op, try_cast(e[2] AS BIGINT) AS stamped, e[3] AS after, {", ".join(source)},
            CASE WHEN e[1] = 'd' OR {with_before} AND e IS NOT NULL
                THEN nullif(json_extract(body, '$.before')::VARCHAR, 'null') END AS before
        FROM (SELECT *, try(json_extract_string(body, {_PATHS})) AS e FROM envelopes)
    )"""


def _query(whole: bool, primary_key: list[str], traces: tuple[str, ...]) -> str:
    if whole:
        malformed, not_a_row = "e IS NULL", "rewritten AND op <> 'd' AND try(json_type(body, '$.after')) <> 'OBJECT'"
        # DuckDB rewrites numbers and escapes. Where it did, the caller takes the original.
        rewritten = "coalesce(NOT contains(body, image) AND (op <> 'd' OR image IS DISTINCT FROM key), false)"
    else:
        malformed = "CASE WHEN names IS NULL THEN json_valid(image) IS false ELSE false END"
        malformed += " OR coalesce(ends_with(image, ',}'), false)"  # which DuckDB alone accepts
        malformed += " OR json_valid(before) IS false" * bool(primary_key)
        not_a_row = rewritten = "false"
    if primary_key:
        row_key = _key_of("image", primary_key)
        lacking = " OR ".join(f"json_extract_string(image, {pointer(name)}) IS NULL" for name in primary_key)
        in_key = " AND ".join(f"json_exists(key, {pointer(name)})" for name in primary_key)
        key_problems = f"""
            WHEN {lacking} THEN 'a column of primary_key is missing or null'
            WHEN op = 'u' AND form IS NULL AND key_names IS NOT NULL AND before IS NULL AND NOT ({in_key})
                THEN 'primary_key is not the message key, which needs REPLICA IDENTITY FULL'"""
        # Debezium splits an update of the message key in two, but knows nothing of this key.
        complete = " AND ".join(f"json_extract_string(before, {pointer(name)}) IS NOT NULL" for name in primary_key)
        old_key = f"CASE WHEN op = 'u' AND {complete} THEN nullif({_key_of('before', primary_key)}, {row_key}) END"
    else:
        row_key, old_key = "key", "NULL::VARCHAR"
        key_problems = f"""
            WHEN key IS NULL THEN '{NO_KEY}'
            WHEN coalesce(len(key_names), 0) = 0 THEN 'the message key is not a JSON object'"""
    # The parser has undone the escapes that hide a trace.
    spelled = "image" if whole else r"if(contains(image, '\'), try(json(image)::VARCHAR), image)"
    partial = " OR ".join(f"contains({spelled}, {literal(trace)})" for trace in traces) or "false"
    return f"""
    WITH parts AS (
        SELECT *, {FORM} AS form, try(json_keys(key)) AS key_names,
            CASE op WHEN 'd' THEN coalesce(before, key) WHEN 't' THEN NULL ELSE after END AS image,
            try_cast(string_split(file, '.')[-1] AS INTEGER) AS file_number,
            try_cast(string_split(sequence, '"')[-2] AS BIGINT) AS last_lsn,
            CASE WHEN starts_with(sequence, '["')
                THEN try_cast(string_split(sequence, '"')[2] AS BIGINT) END AS commit_lsn
        FROM {_parsed(bool(primary_key)) if whole else "envelopes"}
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
            CASE WHEN value_schema = 0 OR op = 'd' THEN try(json_keys(image)) END AS names,
            {malformed} AS malformed, {rewritten} AS rewritten
        FROM parts AS s
    )
    SELECT record,
        CASE WHEN malformed THEN '{MALFORMED}'
            WHEN op = 'm' THEN '{SKIP}'
            WHEN op IS NULL OR op NOT IN ('c', 'u', 'd', 'r', 't') THEN 'no known op'
            WHEN source_ts_ms NOT BETWEEN 0 AND {_LAST_MS} OR stamped NOT BETWEEN 0 AND {_LAST_MS}
                THEN 'timestamp out of range'
            WHEN position < 0 OR s.row < 0 THEN 'negative log position'
            WHEN op = 't' THEN NULL
            WHEN image IS NULL OR NOT starts_with(image, '{{') OR {not_a_row} THEN 'no row in the event'
            {key_problems}
        END AS problem,
        CASE WHEN op <> 't' AND NOT malformed THEN try({row_key}) END AS row_key,
        try({old_key}) AS old_key,
        op, coalesce(stamped, source_ts_ms) AS ts_ms, image AS json_record, source_ts_ms, position,
        CASE WHEN read = {Read.STREAM} THEN greatest(coalesce(s.row, s.lsn, last_lsn), 0) ELSE 0 END AS within,
        coalesce(s.server_id, 0) AS server, read::BIGINT AS read,
        coalesce(form = '{ORPHAN}', false) AS orphan,
        coalesce(op IN ('u', 'c') AND ({partial}), false) AS partial,
        rewritten,
        hash(value_schema, key_schema, names, key_names, op = 't', op = 'd', op = 'd' AND image = key, form,
            s.name, s.db, s.schema, s.table, CASE WHEN s.table IS NULL OR form = '{ORPHAN}'
                THEN try(json_extract_string(key, {pointer(SHARD_FIELD)})) END
        ) AS shape
    FROM facts AS s
    """
