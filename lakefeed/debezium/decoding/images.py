"""Checks row images and keys with one SQL query. The row itself stays the text that Debezium sent."""

from functools import cache

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.debezium.formats.screening import MALFORMED, blocks
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.schemas import SHARD_FIELD
from lakefeed.sql import literal, pointer

NO_KEY = "no message key"
NOT_AN_OBJECT = "the message key is not a JSON object"
NO_OLD_KEY = "primary_key is not the message key, which needs REPLICA IDENTITY FULL"
NO_ROW = "no row in the event"


class ImageReader:
    """Takes `image`, `key`, `op`, the flags below, and with a primary key `before`.

        named   no schema tells the row's columns
        routed  perhaps only the key tells which table the row is of
        plain   the record was an envelope

    Gives `problem`, `partial` and `layout`: a hash of the columns of row and key. With a primary key, also `row_key`,
    and `old_key` where an update changed it.
    """

    def __init__(self, primary_key: list[str], placeholder: Placeholder) -> None:
        self._primary_key, self._traces = tuple(primary_key), tuple(placeholder.traces())

    def read(self, connection: duckdb.DuckDBPyConnection, images: pa.Table) -> pa.Table:
        # One search through all the rows is quicker than one in each.
        traces = self._traces if any(map(self._may_be_partial, blocks(images["image"]))) else ()
        return sql.over(connection, images, _statement(self._primary_key, traces))

    def _may_be_partial(self, block: bytes) -> bool:
        escaped = b"\\" in block and (b"\\u" in block or b"\\/" in block)
        return escaped or any(trace.encode() in block for trace in self._traces)


@cache
def _statement(primary_key: tuple[str, ...], traces: tuple[str, ...]) -> duckdb.Statement:
    create, update, delete, truncate = b"cudt"
    if primary_key:
        row_key = _key_of("image", primary_key)
        lacking = " OR ".join(f"json_extract_string(image, {pointer(name)}) IS NULL" for name in primary_key)
        in_key = " AND ".join(f"json_exists(key, {pointer(name)})" for name in primary_key)
        # The ExtractField transform leaves one value of the key, without its name.
        values = ", ".join(f"json_extract_string(image, {pointer(name)})" for name in primary_key)
        # StringConverter writes it without quotes, and text such as 12e4 then reads as another number.
        same_value = f"key IN ({values}) OR json_extract_string(key, '$') IN ({values})"
        extracted = f"len(key_names) = 0 AND ({same_value})"
        other_key = f"CASE WHEN plain AND key_names IS NOT NULL THEN NOT ({in_key} OR {extracted}) END"
        key_problems = f"""
            WHEN json_valid(before) IS false THEN '{MALFORMED}'
            WHEN {lacking} THEN CASE WHEN op = {delete} AND {other_key} THEN '{NO_OLD_KEY}'
                ELSE 'a column of primary_key is missing or null' END
            WHEN op = {update} AND before IS NULL AND {other_key} THEN '{NO_OLD_KEY}'"""
        # Debezium splits an update of the message key in two, but knows nothing of this key.
        complete = " AND ".join(f"json_extract_string(before, {pointer(name)}) IS NOT NULL" for name in primary_key)
        old_key = f"CASE WHEN op = {update} AND {complete} THEN nullif({_key_of('before', primary_key)}, {row_key}) END"
        keys = f"CASE WHEN op <> {truncate} THEN try({row_key}) END AS row_key, try({old_key}) AS old_key,"
    else:
        keys = ""
        key_problems = f"""
            WHEN key IS NULL THEN '{NO_KEY}'
            WHEN coalesce(len(key_names), 0) = 0 THEN '{NOT_AN_OBJECT}'"""
    # The parser undoes the escapes that hide a trace.
    spelled = r"if(contains(image, '\'), try(json(image)::VARCHAR), image)"
    partial = " OR ".join(f"contains({spelled}, {literal(trace)})" for trace in traces) or "false"
    # The router's member of the key can be given any name. It comes last, and the row lacks it.
    last = """'"' || key_names[-1] || '":'"""
    return duckdb.extract_statements(f"""
        SELECT {keys}
            CASE WHEN op = {truncate} THEN NULL
                WHEN image IS NULL OR NOT starts_with(image, '{{') THEN '{NO_ROW}'
                WHEN CASE WHEN named THEN names IS NULL ELSE NOT json_valid(image) END THEN '{MALFORMED}'
                {key_problems}
            END AS problem,
            coalesce(op IN ({create}, {update}) AND ({partial}), false) AS partial,
            hash(names, key_names, op = {delete} AND image = key,
                CASE WHEN routed THEN try(json_extract_string(key, {pointer(SHARD_FIELD)})) END,
                CASE WHEN len(key_names) > 1 AND key_names[-1] <> '{SHARD_FIELD}' AND NOT contains(image, {last})
                    THEN string_split(key, {last})[-1] END) AS layout
        FROM (SELECT *, try(json_keys(key)) AS key_names, try(json_keys(if(named, image, NULL))) AS names FROM given)
    """)[0]


def _key_of(row: str, columns: tuple[str, ...]) -> str:
    pairs = ", ".join(f"{literal(name)}, json_extract({row}, {pointer(name)})" for name in columns)
    return f"json_object({pairs})::VARCHAR"
