"""Hashes the keys of rows that are still JSON, as the record of erased keys has them."""

from contextlib import suppress

import duckdb
import pyarrow as pa

from lakefeed import sql
from lakefeed.debezium.schemas import Schema
from lakefeed.lake.erased.hashing import HashedColumns, KeyColumn
from lakefeed.lake.plain_values import plain_text
from lakefeed.model.types import Column, Type
from lakefeed.table.dialects.duckdb import add_functions
from lakefeed.table.dialects.forgiving import ForgivingDialect
from lakefeed.table.schema.readings import read_as

_DIALECT = ForgivingDialect()
_SPELT_AS_IN_THE_ROW = ("int8", "int16", "int32", "int64", "text")


def is_in_row_key(column: Column) -> bool:
    """Whether a column of the key can be read from raw's `row_key`, which is much shorter than the row."""
    return column.wire == "plain" and column.type.kind in _SPELT_AS_IN_THE_ROW


class RowHasher:
    """`settings` are the connector's."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, secret: str, settings: dict[str, str]) -> None:
        self._connection, self._secret, self._settings = connection, secret, settings
        with suppress(duckdb.NotImplementedException, duckdb.CatalogException):  # It has them already.
            add_functions(connection)

    def hashes(self, key: HashedColumns, schema: Schema, dialect: str | None, rows: pa.Table) -> pa.Array | None:
        """`rows` has raw's `row_key` and `json_record`. None if that is no key of their schema's rows."""
        if not key.applies_to(schema):
            return None
        if schema.loaded:
            query = f"SELECT {key.loaded_hash(self._secret, schema)} FROM given"
        elif not (query := self._query(key, schema, dialect)):
            return None
        return sql.over(self._connection, rows, query).column(0).combine_chunks()

    def _query(self, key: HashedColumns, schema: Schema, dialect: str | None) -> str:
        sent = {at: own for at, column in enumerate(key.columns) if (own := self._reading(column, schema, dialect))}
        if not sent:
            return ""
        is_short = key.is_key_of(schema) and all(map(is_in_row_key, sent.values()))
        row = "row_key" if is_short else "json_record"
        fields = [f"try(json_extract_string({row}, {sql.pointer(own.name)})) AS t{at}" for at, own in sent.items()]
        typed, texts = [], ["NULL::VARCHAR"] * len(key.columns)
        for at, own in sent.items():
            type = key.columns[at].type
            typed.append(f"{_DIALECT.decode(f't{at}', own, row, Column(own.name, type))} AS c{at}")
            texts[at] = plain_text(f"c{at}", type)
        values = f"SELECT {', '.join(typed)} FROM (SELECT {row}, {', '.join(fields)} FROM given)"
        return f"SELECT {key.hash(self._secret, texts)} FROM ({values})"

    def _reading(self, column: KeyColumn, schema: Schema, dialect: str | None) -> Column | None:
        if (name := column.name_in(schema)) is None:
            return None
        if name in dict(schema.hidden):
            return Column(name, Type("text"))
        sent = next((own for own in schema.columns if own.name == name), None)
        if sent is None and column.is_streamed:
            declared = column.declared
            return Column(name, declared.type, declared.wire, wire_scale=declared.wire_scale, assumed=True)
        return read_as(name, sent, column.declared, dialect, dict(schema.implied_settings) | self._settings)
