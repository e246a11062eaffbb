"""Checks row images and keys with one SQL query. The row itself stays the text that Debezium sent."""

from functools import cache

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.debezium.formats.screening import MALFORMED, joined_chunks
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.debezium.schemas import SHARD_FIELD
from lakefeed.sql import literal, pointer

NO_KEY = "no message key"
NOT_AN_OBJECT = "the message key is not a JSON object"
NO_OLD_KEY = "primary_key is not the message key, which needs REPLICA IDENTITY FULL"
NO_ROW = "no row in the event"
NO_KEY_COLUMN = "a column of primary_key is missing or null"


class ImageChecker:
    def __init__(self, primary_key: list[str], placeholder: Placeholder) -> None:
        self._primary_key, self._placeholders = tuple(primary_key), tuple(placeholder.traces())

    def check(self, connection: duckdb.DuckDBPyConnection, events: pa.Table) -> pa.Table:
        """`events` has `op`, `image`, `key`, with a primary key `before`, and these flags:

        needs_names     no schema tells the row's columns
        may_be_routed   perhaps only the key tells which table the row is of
        was_envelope    the record was neither flattened nor a tombstone

        The result has `problem`, `partial` and `layout`, which is a hash of the columns of row and key. With a primary
        key it also has `row_key`, and `old_key` where an update changed the key.
        """
        suspect = any(map(self._may_hold_placeholder, joined_chunks(events["image"])))
        return sql.over(connection, events, _statement(self._primary_key, self._placeholders if suspect else ()))

    def _may_hold_placeholder(self, rows: bytes) -> bool:
        has_escapes = b"\\" in rows and (b"\\u" in rows or b"\\/" in rows)
        return has_escapes or b"\n" in rows or any(text.encode() in rows for text in self._placeholders)


@cache
def _statement(primary_key: tuple[str, ...], placeholders: tuple[str, ...]) -> duckdb.Statement:
    if primary_key:
        keys, key_problems = _keys_from_rows(primary_key), _primary_key_problems(primary_key)
    else:
        keys = ""
        key_problems = f"""
            WHEN key IS NULL THEN '{NO_KEY}'
            WHEN coalesce(len(key_names), 0) = 0 THEN '{NOT_AN_OBJECT}'"""
    # Escapes and line breaks can hide a placeholder. Writing the JSON anew removes them.
    plain_image = r"if(contains(image, '\') OR contains(image, chr(10)), try(json(image)::VARCHAR), image)"
    has_placeholder = " OR ".join(f"contains({plain_image}, {literal(text)})" for text in placeholders) or "false"
    # The member that a topic router adds to the key can be given any name. It comes last, and the row lacks it.
    last_member = """'"' || key_names[-1] || '":'"""
    return duckdb.extract_statements(f"""
        SELECT {keys}
            CASE WHEN op = 't' THEN NULL
                WHEN image IS NULL OR NOT starts_with(image, '{{') THEN '{NO_ROW}'
                WHEN needs_names AND names IS NULL THEN '{MALFORMED}'
                {key_problems}
            END AS problem,
            coalesce(op IN ('c', 'u') AND ({has_placeholder}), false) AS partial,
            hash(names, key_names, op = 'd' AND image = key,
                CASE WHEN may_be_routed THEN try(json_extract_string(key, {pointer(SHARD_FIELD)})) END,
                CASE WHEN len(key_names) > 1 AND key_names[-1] <> '{SHARD_FIELD}' AND NOT contains(image, {last_member})
                    THEN string_split(key, {last_member})[-1] END) AS layout
        FROM (
            SELECT *, try(json_keys(key)) AS key_names, try(json_keys(if(needs_names, image, NULL))) AS names FROM given
        )
    """)[0]


def _keys_from_rows(primary_key: tuple[str, ...]) -> str:
    """The columns `row_key` and `old_key`. Debezium splits an update of its own key in two, but not one of this key."""
    row_key = _key_of("image", primary_key)
    is_complete = " AND ".join(f"json_extract_string(before, {pointer(name)}) IS NOT NULL" for name in primary_key)
    old_key = f"CASE WHEN op = 'u' AND {is_complete} THEN nullif({_key_of('before', primary_key)}, {row_key}) END"
    return f"CASE WHEN op <> 't' THEN try({row_key}) END AS row_key, try({old_key}) AS old_key,"


def _primary_key_problems(primary_key: tuple[str, ...]) -> str:
    """Branches of a CASE expression."""
    values = [f"json_extract_string(image, {pointer(name)})" for name in primary_key]
    lacks_column = " OR ".join(f"{value} IS NULL" for value in values)
    in_message_key = " AND ".join(f"json_exists(key, {pointer(name)})" for name in primary_key)
    # The ExtractField transform leaves one value of the key, without its name. StringConverter writes that without
    # quotes, and text such as 12e4 then reads as another number, so both spellings are compared.
    listed = ", ".join(values)
    is_extracted = f"len(key_names) = 0 AND (key IN ({listed}) OR json_extract_string(key, '$') IN ({listed}))"
    has_other_key = (
        f"CASE WHEN was_envelope AND key_names IS NOT NULL THEN NOT ({in_message_key} OR {is_extracted}) END"
    )
    return f"""
        WHEN {lacks_column} THEN CASE WHEN op = 'd' AND {has_other_key} THEN '{NO_OLD_KEY}' ELSE '{NO_KEY_COLUMN}' END
        WHEN op = 'u' AND before IS NULL AND {has_other_key} THEN '{NO_OLD_KEY}'"""


def _key_of(row: str, columns: tuple[str, ...]) -> str:
    pairs = ", ".join(f"{literal(name)}, json_extract({row}, {pointer(name)})" for name in columns)
    return f"json_object({pairs})::VARCHAR"
