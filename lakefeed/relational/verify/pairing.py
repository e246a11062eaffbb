"""Pairs a source table's columns with the lake's, and writes the SQL that puts the rows of both into one form.

In that form a row has its key as _k0, _k1, ..., all its paired values as _v0, _v1, ..., and their `_digest`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from lakefeed import sql
from lakefeed.config import Table
from lakefeed.connectors import Source
from lakefeed.connectors.source import DIGEST
from lakefeed.connectors.sql_source import SqlSource
from lakefeed.debezium.placeholders import ALWAYS_INLINE_BYTES
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column, Definition, Type, arrow_schema, holds_documents
from lakefeed.model.verify_report import VerifyReport
from lakefeed.relational.verify import values
from lakefeed.remedies import LoadShards
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.model import CurrentRows
from lakefeed.table.schema.fields import Field
from lakefeed.table.source_shards import masked_columns
from lakefeed.table.whole_rows.current import LOST
from lakefeed.transforms.mask import DROPPED, Mask

_TEXT = Type("text")
_INTEGER_KINDS = ("boolean", "int8", "int16", "int32", "int64", "uint64", "time")


class ColumnPair(NamedTuple):
    lake: Column  # under its published name
    source: Column
    value: str  # the SQL that makes the lake's value of a source row
    same_text: bool  # both sides write a value as the same text, so the source can compute its digest
    hashed: bool = False  # by `mask`, or it has documents whose members that hides


class ColumnPairing:
    def __init__(self, db: duckdb.DuckDBPyConnection, table: Table, lake: CurrentRows, source: Source) -> None:
        self._db, self._table, self._plan = db, table, lake.plan
        self._mask, self._spelling = Mask(table), source.spelling
        self.source_columns = source.definition().columns  # those that the connector sends
        self._documents = self._mask.of_documents() if table.mask and holds_documents(self.source_columns) else None
        self._pair_columns(_unusable_columns(table, lake, source))
        self._pair_key(source)

        self.why_no_checksums: str | None = None  # if set, the source's rows must be read out
        if set(self.index) == {pair.source.name for pair in self.key}:
            self.key.sort(key=lambda pair: self.index.index(pair.source.name))
        else:
            self.why_no_checksums = "its key cannot be cut into ranges of the primary index"
        if unlike := next((pair for pair in self.pairs if not pair.same_text), None):
            form = "hashed" if unlike.hashed else f"as {unlike.lake.type}, not {unlike.source.type}"
            self.why_no_checksums = f"the lake holds column {unlike.lake.name!r} {form}"
        if not isinstance(source, SqlSource):
            self.why_no_checksums = "the database cannot compute checksums"
        self.digested = [] if self.why_no_checksums else [pair.source for pair in self.pairs]  # by the source

    def _pair_columns(self, unusable: dict[str, str]) -> None:
        usable = [column for column in self.source_columns if column.name not in unusable]
        by_name = {column.name.lower(): column for column in usable} | {column.name: column for column in usable}
        self._by_field = {
            field.name: self._pair(field, column)
            for field in self._plan.fields
            if (column := by_name.get(field.source_name) or by_name.get(field.source_name.lower()))
        }
        self.pairs = list(self._by_field.values())
        self.unpaired = [field for field in self._plan.fields if field.name not in self._by_field]  # of the lake
        paired = {pair.source.name for pair in self.pairs}
        self.missing_in_lake = [column.name for column in usable if column.name not in paired]
        only_in_lake = (field.name for field in self.unpaired if field.source_name not in unusable)
        self.left_out = unusable | dict.fromkeys(only_in_lake, "the source lacks it")
        if self._documents:
            self.left_out |= {path: "`mask` drops it" for path, how in self._mask.hows.items() if how == DROPPED}

    def _pair_key(self, source: Source) -> None:
        key = [self._plan.fields[at].name for at in self._plan.key]
        if unknown := [name for name in key if name not in self._by_field]:
            raise TableStopped(
                f"{source.name} has no column {unknown[0]!r}, which is in the key of {self._table.name}.",
                "Check `source`, `primary_key` and `renames`.",
            )
        self.key = [self._by_field[name] for name in key]
        self.key_names = ", ".join(f"_k{at}" for at in range(len(key)))
        self.key_is_hashed = any(pair.hashed for pair in self.key)
        self.can_look_up = all(pair.same_text for pair in self.key)  # the source can find a row by the lake's key
        self.is_unique = self.can_look_up and source.is_unique([pair.source.name for pair in self.key])
        self.index = source.seek_key()  # the columns by which the source's table is cut into ranges
        self.index_is_masked = any(map(self._mask.how, self.index))

    @property
    def signature(self) -> str:
        """Digests from two different times can be compared only if this was the same at both."""
        columns = [
            (pair.lake.name, pair.lake.type, pair.value, self._mask.how(pair.source.name))
            for pair in self.key + self.pairs
        ]
        paths = sorted(self._mask.hows.items()) if self._documents else []
        return repr([self.index, self.is_unique, columns, *paths])

    def key_columns(self) -> str:
        """The key's columns as CREATE TABLE declares them."""
        return ", ".join(f"_k{at} {values.sql_type(pair.lake.type)}" for at, pair in enumerate(self.key))

    def key_texts(self, relation: str) -> str:
        """A select list of the key's values as plain text."""
        return ", ".join(values.text(pair.lake.type, f"{relation}._k{at}") for at, pair in enumerate(self.key))

    def same_key(self, one: str, other: str) -> str:
        return " AND ".join(f"{one}._k{at} IS NOT DISTINCT FROM {other}._k{at}" for at in range(len(self.key)))

    def differing_columns(self, one: str, other: str) -> str:
        """SQL for the list of the names of the columns in which two rows differ."""

        def differs(at: int, column: Column) -> str:
            left, right = (values.comparable(self._spelling, column, f"{side}._v{at}") for side in (one, other))
            return f"CASE WHEN ({left}) IS DISTINCT FROM ({right}) THEN {sql.literal(column.name)} END"

        names = ", ".join(differs(at, pair.lake) for at, pair in enumerate(self.pairs))
        return f"list_filter([{names}], lambda name: name IS NOT NULL)"

    def large_values(self, side: str, unlike: str | None = None) -> str:
        """SQL for a list with a hash of each value of the row `side` that an update's event may leave out.

        With `unlike`, it lists only the values that differ in that other row.
        """
        hashes = []
        for at, pair in enumerate(self.pairs):
            if pair.lake.type.kind in ("text", "numeric", "binary", "array"):
                value = f"{side}._v{at}"
                is_large = f"strlen({value}::VARCHAR) > {ALWAYS_INLINE_BYTES}"
                if unlike:
                    pieces = (values.comparable(self._spelling, pair.lake, v) for v in (value, f"{unlike}._v{at}"))
                    is_large += " AND ({}) IS DISTINCT FROM ({})".format(*pieces)
                hashes.append(f"CASE WHEN {is_large} THEN hash({at}, {value}) END")
        return f"list_filter([{', '.join(hashes)}]::UBIGINT[], lambda found: found IS NOT NULL)"

    def lake_rows(self, current: str, shard: str, *, among: str | None = None, exists: str = "true") -> str:
        """A shard's rows in the query `current`, or only those whose keys are in the relation `among`.

        A row that fails the condition `exists`, as a deleted one does, has a null digest.
        """
        columns = self._in_common_form([f"live.{sql.identifier(pair.lake.name)}" for pair in self.pairs])
        rows = f"SELECT {columns}, {exists} AS _exists FROM ({current}) AS live WHERE _shard = {sql.literal(shard)}"
        if among:
            rows = f"SELECT * FROM ({rows}) AS lake SEMI JOIN {among} AS wanted ON {self.same_key('lake', 'wanted')}"
        return f"SELECT *, CASE WHEN _exists THEN {self._digest()} END AS _digest FROM ({rows})"

    def source_rows(self, rows: pa.RecordBatch | None) -> str:
        """A query of a batch of the source's rows, or of no rows. It also keeps their own columns, as _s0, _s1, ...

        It is good until the next call.
        """
        columns = [*self.source_columns, DIGEST] if self.digested else self.source_columns
        given = arrow_schema(columns).empty_table() if rows is None else pa.table(rows)
        fetched = given.rename_columns([f"_s{at}" for at in range(len(columns))])
        for pair in self.pairs:
            if self._documents and holds_documents([pair.source]):
                fetched = fetched.append_column(pair.value, self._documents.column(given[pair.source.name]))
            elif pair.hashed:
                fetched = fetched.append_column(pair.value, self._mask.rows(given.select([pair.source.name]))[0])
        self._db.register("fetched", fetched)
        self._require_exact()
        formed = f"SELECT *, {self._in_common_form([pair.value for pair in self.pairs])} FROM fetched"
        digest = f"_s{len(self.source_columns)}" if self.digested else self._digest()
        return f"SELECT *, {digest} AS _digest FROM ({formed})"

    def kept_values(self, current: str, shard: str) -> tuple[str, list[str]]:
        """A query of the lake's keys and of the columns that a correction leaves as they are, and their names."""
        fields = [field for field in self.unpaired if not self._mask.how(field.source_name)]
        key = (f"live.{sql.identifier(pair.lake.name)} AS _k{at}" for at, pair in enumerate(self.key))
        kept = (f"live.{sql.identifier(field.name)}" for field in fields)
        known = (f"CASE WHEN {value}::VARCHAR <> {LOST} THEN {value} END AS _kept{at}" for at, value in enumerate(kept))
        query = f"SELECT {', '.join([*key, *known])} FROM ({current}) AS live WHERE _shard = {sql.literal(shard)}"
        return query, [field.source_name for field in fields]

    def correction(self) -> tuple[Definition, dict[str, str]]:
        """The definition that corrections are stored under, and by column the SQL of their value in `source_rows`.

        It has the lake's columns and types, even where the source has not, or it would look like a schema change.
        Only hashed columns are the source's, since a load masks them itself.
        """
        columns, value_sql = [], {}
        for field in self._plan.fields:
            column = Column(field.source_name, field.type)
            if pair := self._by_field.get(field.name):
                column = pair.source
                if not pair.hashed and column.type != field.type:
                    column = replace(column, type=field.type, declared=pair.lake.declared, default=None)
                value_sql[column.name] = f"_s{self.source_columns.index(pair.source)}" if pair.hashed else pair.value
            columns.append(column)
        return Definition(tuple(columns), tuple(columns[at].name for at in self._plan.key)), value_sql

    def note_columns(self, report: VerifyReport, caught_up: bool) -> None:
        """Adds the columns that were not compared to the report."""
        report.left_out |= self.left_out
        if self.left_out:
            report.note(f"Not compared: {', '.join(f'{name} ({why})' for name, why in self.left_out.items())}.")
        if self.missing_in_lake and caught_up:
            report.note(
                f"The lake lacks the columns {', '.join(self.missing_in_lake)}, so no row can be repaired. If the "
                "connector leaves them out, copy its column.exclude.list to the table's `debezium` settings; if they "
                f"are new, run `lakefeed snapshot {self._table.name}`."
            )

    def _require_exact(self) -> None:
        """A value that the cast to the lake's type rounds would pass as equal, and a repair would store it rounded."""
        for pair in self.pairs:
            old, new, name = pair.source.type, pair.lake.type, pair.lake.name
            if pair.hashed or old == new:
                continue
            chosen = not self._table.types.keys().isdisjoint([name, pair.source.name])
            altered = values.is_altered(f"_s{self.source_columns.index(pair.source)}", old, new, chosen)
            if self._db.sql(f"SELECT 1 FROM fetched WHERE {altered} LIMIT 1").fetchall():
                first_step = f"Take {name} out of `types`, then" if chosen else "If ingest has caught up,"
                raise TableStopped(
                    f"Column {name!r} is {old} in the source, with values that the lake's {new} cannot hold.",
                    f"{first_step} run `lakefeed snapshot {self._table.name}`.",
                    remedy=None if chosen else LoadShards(),
                )

    def _pair(self, field: Field, column: Column) -> ColumnPair:
        at, type = self.source_columns.index(column), field.type
        if self._mask.rule(column.name) or (self._documents and holds_documents([column])):
            return ColumnPair(Column(field.name, _TEXT), column, f"_h{at}", same_text=False, hashed=True)
        value = f"CAST({DuckDBDialect().convert(f'_s{at}', column.type, type)} AS {values.sql_type(type)})"
        declared = column.declared if column.type.element.kind == type.element.kind else ""
        return ColumnPair(Column(field.name, type, declared=declared), column, value, _has_same_text(column.type, type))

    def _in_common_form(self, row: Sequence[str]) -> str:
        key = (f"{row[self.pairs.index(pair)]} AS _k{at}" for at, pair in enumerate(self.key))
        return ", ".join([*key, *(f"{value} AS _v{at}" for at, value in enumerate(row))])

    def _digest(self) -> str:
        columns = [pair.lake for pair in self.pairs]
        return values.row_digest(self._spelling, columns, [f"_v{at}" for at in range(len(columns))])


def _unusable_columns(table: Table, lake: CurrentRows, source: Source) -> dict[str, str]:
    """The source's columns whose values never reach the lake, each with the reason."""
    definition, masked, mask = source.definition(), masked_columns(table, lake.raw), Mask(table)
    names = [column.name for column in definition.columns]
    return (
        definition.left_out()
        | dict.fromkeys([*source.withheld, *(name for name in names if name in masked)], "the connector withholds it")
        | dict.fromkeys([name for name in names if mask.how(name) == DROPPED], "`mask` drops it")
    )


def _has_same_text(source: Type, lake: Type) -> bool:
    if source.item and lake.item:
        return _has_same_text(source.item, lake.item)
    if source.kind in _INTEGER_KINDS and lake.kind in _INTEGER_KINDS:
        return True
    if source.kind == lake.kind == "decimal":
        return source.scale == lake.scale
    return source == lake or source.kind == lake.kind == "numeric"
