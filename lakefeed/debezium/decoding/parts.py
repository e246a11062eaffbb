"""The parts of an envelope that are read, one row each, whether a template cut them out or the parser found them."""

from collections.abc import Sequence
from functools import cache

import duckdb
import msgspec
import pyarrow as pa

from lakefeed import sql
from lakefeed.debezium.decoding.records import FORM


class SourceBlock(msgspec.Struct, frozen=True, array_like=True):
    """The members of `source` that many events share."""

    connector: str | None
    name: str | None
    db: str | None
    schema: str | None
    table: str | None
    snapshot: str | None
    file: str | None
    form: str | None


SOURCE_TEXTS = ("connector", "name", "db", "schema", "table", "snapshot", "file", FORM)
SOURCE_NUMBERS = ("ts_ms", "server_id", "pos", "row", "lsn")
# `stamped` is the envelope's own ts_ms. The last two are PostgreSQL's `sequence`.
NUMBERS = ("stamped", *SOURCE_NUMBERS, "commit_lsn", "last_lsn")

_PATHS = ["$.op", "$.after", "$.source.sequence", "$.ts_ms"]
_PATHS += [f"$.source.{name}" for name in (*SOURCE_NUMBERS, *SOURCE_TEXTS)]


def sources(texts: Sequence[str]) -> list[SourceBlock]:
    """Reads the values of the column `source`."""
    return msgspec.json.decode(f"[{','.join(texts)}]", type=list[SourceBlock])


def parse(connection: duckdb.DuckDBPyConnection, envelopes: pa.Table, with_before: bool) -> pa.Table:
    """Replaces `body` with `op` (its letter's code), `source`, the `NUMBERS`, `image` and perhaps `before`.

    `image` is `after`, or a delete's `before`. Where DuckDB changed its numbers or escapes, it is `rewritten`.
    """
    parts = sql.over(connection, envelopes, _statement(with_before))
    return parts.drop_columns("source").append_column("source", parts["source"].combine_chunks().dictionary_encode())


@cache
def _statement(with_before: bool) -> duckdb.Statement:
    numbers = (f'try_cast(e[{at}] AS BIGINT) AS "{name}"' for at, name in enumerate(("stamped", *SOURCE_NUMBERS), 4))
    return duckdb.extract_statements(f"""
        WITH members AS (SELECT *, try(json_extract_string(body, {_PATHS})) AS e FROM given),
        befores AS (
            SELECT *, CASE WHEN e[1] = 'd' OR {with_before} AND e IS NOT NULL
                THEN nullif(json_extract(body, '$.before')::VARCHAR, 'null') END AS before
            FROM members
        ),
        images AS (SELECT *, CASE e[1] WHEN 'd' THEN before WHEN 't' THEN NULL ELSE e[2] END AS found FROM befores),
        compared AS (
            SELECT *, coalesce(NOT contains(body, if(e[1] = 'd', '"before":', '"after":') || found), false) AS rewritten
            FROM images
        )
        SELECT record, key, value_schema, key_schema, e IS NULL AS malformed, rewritten, {"before," * with_before}
            CASE WHEN rewritten AND e[1] <> 'd' AND try(json_type(body, '$.after')) <> 'OBJECT'
                THEN NULL ELSE found END AS image,
            CAST(CASE WHEN strlen(e[1]) = 1 THEN ascii(e[1]) ELSE 0 END AS UTINYINT) AS op,
            to_json([{", ".join(f"e[{at}]" for at in range(-len(SOURCE_TEXTS), 0))}])::VARCHAR AS source,
            {", ".join(numbers)},
            CASE WHEN starts_with(e[3], '["') THEN try_cast(string_split(e[3], '"')[2] AS BIGINT) END AS commit_lsn,
            try_cast(string_split(e[3], '"')[-2] AS BIGINT) AS last_lsn
        FROM compared
    """)[0]
