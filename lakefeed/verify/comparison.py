"""Pairs a source table's columns with the lake's, and puts the rows of both into one form.

That form has the key as _k0, _k1, ..., the values as _v0, _v1, ..., and their `_digest`.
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
from lakefeed.debezium.placeholders import ALWAYS_INLINE_BYTES
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column, Definition, Type, arrow_schema
from lakefeed.table.dialects.duckdb import DuckDBDialect
from lakefeed.table.schema.evolution import Field
from lakefeed.table.source_shards import masked_columns
from lakefeed.transforms.mask import DROPPED, Mask
from lakefeed.verify import values
from lakefeed.verify.lake_rows import LOST, LakeRows

_TEXT = Type("text")
_WHOLE = ("boolean", "int8", "int16", "int32", "int64", "uint64", "time")


class ColumnPair(NamedTuple):
    lake: Column  # under its published name
    source: Column
    value: str  # the SQL that makes the lake's value of a source row
    alike: bool  # whether both sides write the same text for it
    hashed: bool = False


class RowComparison:
    def __init__(self, db: duckdb.DuckDBPyConnection, table: Table, live: LakeRows, source: Source) -> None:
        assert live.plan
        plan = self._plan = live.plan
        self._db, self._mask, self._dialect = db, Mask(table), source.dialect
        self._table, self.sent = table, source.definition().columns
        unusable = _unusable_columns(table, live, source)
        usable = [column for column in self.sent if column.name not in unusable]
        by_name = {column.name.lower(): column for column in usable} | {column.name: column for column in usable}
        self._by_field = {
            field.name: self._pair(field, column)
            for field in plan.fields
            if (column := by_name.get(field.source_name) or by_name.get(field.source_name.lower()))
        }
        self.pairs = list(self._by_field.values())
        self.unpaired = [field for field in plan.fields if field.name not in self._by_field]
        known = {pair.source.name for pair in self.pairs}
        self.lacking = [column.name for column in usable if column.name not in known]
        only_in_lake = (field.name for field in self.unpaired if field.source_name not in unusable)
        self.left_out = unusable | dict.fromkeys(only_in_lake, "the source lacks it")

        key = [plan.fields[at].name for at in plan.key]
        if unknown := [name for name in key if name not in self._by_field]:
            raise TableStopped(
                f"{source.name} has no column {unknown[0]!r}, which is in the key of {table.name}.",
                "Check `source`, `primary_key` and `renames`.",
            )
        self.key, self.seek = [self._by_field[name] for name in key], source.seek_key()
        self.key_names = ", ".join(f"_k{at}" for at in range(len(key)))
        self.can_look_up = all(pair.alike for pair in self.key)
        self.hides_key = any(pair.hashed for pair in self.key)
        self.hides_index = any(map(self._mask.how, self.seek))
        self.is_unique = self.can_look_up and source.is_unique([pair.source.name for pair in self.key])
        self.indexed = set(self.seek) == {pair.source.name for pair in self.key}

        self.obstacle: str | None = None  # why the database cannot compute the checksums
        if self.indexed:
            self.key.sort(key=lambda pair: self.seek.index(pair.source.name))
        else:
            self.obstacle = "its key cannot be cut into ranges of the primary index"
        if unlike := next((pair for pair in self.pairs if not pair.alike), None):
            form = "hashed" if unlike.hashed else f"as {unlike.lake.type}, not {unlike.source.type}"
            self.obstacle = f"the lake holds column {unlike.lake.name!r} {form}"
        self.digested = [] if self.obstacle else [pair.source for pair in self.pairs]

    @property
    def signature(self) -> str:
        """While it stays the same, digests of different times compare."""
        made = [(p.lake.name, p.lake.type, p.value, self._mask.how(p.source.name)) for p in self.key + self.pairs]
        return repr([self.seek, self.is_unique, made])

    def key_columns(self) -> str:
        return ", ".join(f"_k{at} {values.sql_type(pair.lake.type)}" for at, pair in enumerate(self.key))

    def key_texts(self, relation: str) -> str:
        return ", ".join(values.text(pair.lake.type, f"{relation}._k{at}") for at, pair in enumerate(self.key))

    def same_key(self, one: str, other: str) -> str:
        return " AND ".join(f"{one}._k{at} IS NOT DISTINCT FROM {other}._k{at}" for at in range(len(self.key)))

    def differing_columns(self, one: str, other: str) -> str:
        def differs(at: int, column: Column) -> str:
            left, right = (values.comparable(self._dialect, column, f"{side}._v{at}") for side in (one, other))
            return f"CASE WHEN ({left}) IS DISTINCT FROM ({right}) THEN {sql.literal(column.name)} END"

        names = ", ".join(differs(at, pair.lake) for at, pair in enumerate(self.pairs))
        return f"list_filter([{names}], lambda name: name IS NOT NULL)"

    def large_values(self, side: str, unlike: str | None = None) -> str:
        """A list with a hash of each value that an update's event may leave out, and that `unlike` lacks."""
        hashes = []
        for at, pair in enumerate(self.pairs):
            if pair.lake.type.kind in ("text", "numeric", "binary", "array"):
                value = f"{side}._v{at}"
                is_large = f"strlen({value}::VARCHAR) > {ALWAYS_INLINE_BYTES}"
                if unlike:
                    pieces = (values.comparable(self._dialect, pair.lake, v) for v in (value, f"{unlike}._v{at}"))
                    is_large += " AND ({}) IS DISTINCT FROM ({})".format(*pieces)
                hashes.append(f"CASE WHEN {is_large} THEN hash({at}, {value}) END")
        return f"list_filter([{', '.join(hashes)}]::UBIGINT[], lambda found: found IS NOT NULL)"

    def lake_rows(self, live: str, shard: str, among: str | None = None, shown: str = "true") -> str:
        """The rows of a query of the live table, or those with the keys in `among`. `shown` is over its columns."""
        columns = self._in_form([f"live.{sql.identifier(pair.lake.name)}" for pair in self.pairs])
        rows = f"SELECT {columns}, {shown} AS _shown FROM ({live}) AS live WHERE _shard = {sql.literal(shard)}"
        if among:
            rows = f"SELECT * FROM ({rows}) AS lake SEMI JOIN {among} AS wanted ON {self.same_key('lake', 'wanted')}"
        return f"SELECT *, CASE WHEN _shown THEN {self._digest()} END AS _digest FROM ({rows})"

    def source_rows(self, rows: pa.RecordBatch | None) -> str:
        """Also keeps the source's own columns, as _s0, _s1, ..."""
        columns = [*self.sent, *[DIGEST] * bool(self.digested)]
        given = arrow_schema(columns).empty_table() if rows is None else pa.table(rows)
        fetched = given.rename_columns([f"_s{at}" for at in range(len(columns))])
        for pair in self.pairs:
            if pair.hashed:
                fetched = fetched.append_column(pair.value, self._mask.rows(given.select([pair.source.name]))[0])
        self._db.register("fetched", fetched)
        self._require_exact()
        formed = f"SELECT *, {self._in_form([pair.value for pair in self.pairs])} FROM fetched"
        return f"SELECT *, {f'_s{len(self.sent)}' if self.digested else self._digest()} AS _digest FROM ({formed})"

    def kept_values(self, live: str, shard: str) -> tuple[str, list[str]]:
        """A query of the lake's keys and of the columns that a correction leaves as they are, and their names."""
        fields = [field for field in self.unpaired if not self._mask.how(field.source_name)]
        key = (f"live.{sql.identifier(pair.lake.name)} AS _k{at}" for at, pair in enumerate(self.key))
        kept = (f"live.{sql.identifier(field.name)}" for field in fields)
        known = (f"CASE WHEN {value}::VARCHAR <> {LOST} THEN {value} END AS _kept{at}" for at, value in enumerate(kept))
        query = f"SELECT {', '.join([*key, *known])} FROM ({live}) AS live WHERE _shard = {sql.literal(shard)}"
        return query, [field.source_name for field in fields]

    def correction(self) -> tuple[Definition, dict[str, str]]:
        """What a correction says of the table, and the SQL over `source_rows` of each column that it holds.

        It has the lake's columns and types, even where the source has not, or it would look like a schema change.
        Only hashed columns are the source's, since a load masks them itself.
        """
        columns, held = [], {}
        for field in self._plan.fields:
            column = Column(field.source_name, field.type)
            if pair := self._by_field.get(field.name):
                column = pair.source
                if not pair.hashed and column.type != field.type:
                    column = replace(column, type=field.type, declared=pair.lake.declared, default=None)
                held[column.name] = f"_s{self.sent.index(pair.source)}" if pair.hashed else pair.value
            columns.append(column)
        return Definition(tuple(columns), tuple(columns[at].name for at in self._plan.key)), held

    def _require_exact(self) -> None:
        """A value that the cast to the lake's type rounds would pass as equal, and a repair would store it rounded."""
        for pair in self.pairs:
            old, new, name = pair.source.type, pair.lake.type, pair.lake.name
            if pair.hashed or old == new:
                continue
            chosen = not self._table.types.keys().isdisjoint([name, pair.source.name])
            altered = values.is_altered(f"_s{self.sent.index(pair.source)}", old, new, chosen)
            if self._db.sql(f"SELECT 1 FROM fetched WHERE {altered} LIMIT 1").fetchall():
                raise TableStopped(
                    f"Column {name!r} is {old} in the source, with values that the lake's {new} cannot hold.",
                    (f"Take {name} out of `types`, then run" if chosen else "If ingest has caught up, run")
                    + f" `lakefeed snapshot {self._table.name}`.",
                )

    def _pair(self, field: Field, column: Column) -> ColumnPair:
        at, type = self.sent.index(column), field.type
        if self._mask.rule(column.name):
            return ColumnPair(Column(field.name, _TEXT), column, f"_h{at}", False, True)
        value = f"CAST({DuckDBDialect().convert(f'_s{at}', column.type, type)} AS {values.sql_type(type)})"
        declared = column.declared if column.type.element.kind == type.element.kind else ""
        return ColumnPair(Column(field.name, type, declared=declared), column, value, _written_alike(column.type, type))

    def _in_form(self, row: Sequence[str]) -> str:
        key = (f"{row[self.pairs.index(pair)]} AS _k{at}" for at, pair in enumerate(self.key))
        return ", ".join([*key, *(f"{value} AS _v{at}" for at, value in enumerate(row))])

    def _digest(self) -> str:
        columns = [pair.lake for pair in self.pairs]
        return values.row_digest(self._dialect, columns, [f"_v{at}" for at in range(len(columns))])


def _unusable_columns(table: Table, live: LakeRows, source: Source) -> dict[str, str]:
    """The source's columns whose values never reach the lake, each with the reason."""
    definition, masked, mask = source.definition(), masked_columns(table, live.raw), Mask(table)
    names = [column.name for column in definition.columns]
    return (
        definition.left_out()
        | dict.fromkeys([*source.withheld, *(name for name in names if name in masked)], "the connector withholds it")
        | dict.fromkeys([name for name in names if mask.how(name) == DROPPED], "`mask` drops it")
    )


def _written_alike(source: Type, lake: Type) -> bool:
    if source.item and lake.item:
        return _written_alike(source.item, lake.item)
    if source.kind in _WHOLE and lake.kind in _WHOLE:
        return True
    if source.kind == lake.kind == "decimal":
        return source.scale == lake.scale
    return source == lake or source.kind == lake.kind == "numeric"
