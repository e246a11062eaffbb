"""Marks the events in which a null may stand for a TOAST value that was left unchanged.

They are `partial`, which keeps the key's earlier row from being folded away: the merge tells from that row what the
null means. Rows are partial for other reasons too, so these also get a first member that says so.

Under REPLICA IDENTITY FULL, Debezium copies such values from the old row, and every null is real.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakefeed import sql
from lakefeed.debezium.decoding.keys import OLD_KEY_HEADER
from lakefeed.debezium.decoding.shapes import Origin, Shape
from lakefeed.debezium.decoding.unlogged_columns import with_unlogged_listed
from lakefeed.debezium.formats.screening import as_strings, joined_chunks
from lakefeed.debezium.placeholders import Placeholder, Unmarked, unmarked_by_declaration
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.debezium.source_block import SourceBlock, SourceBlocks
from lakefeed.kafka.records import Headers
from lakefeed.model.types import Column, Definition

Rows = NDArray[np.intp]  # indexes into the events

MARKED_ROW = '{"__lakefeed_null_may_be_unchanged":true,'  # how the JSON of such a row starts

EMPTY_OR_UNCHANGED = "is Protobuf, in which a large value that did not change looks like the empty array in "  # a field

_NO_BEFORE = b'{"before":null'
# Where a column is not in the replica identity, Debezium fills `before` with zero or '' for these kinds.
_FILLED_WITH_BLANK = ("int16", "int32", "int64", "float", "double", "text")


def unmarked(schema: Schema, name: str, declared: Column | None, settings: dict[str, str]) -> Unmarked | None:
    """Whether a field of PostgreSQL's rows lacks a placeholder. One of unknown type may."""
    by_schema = dict(schema.unmarked).get(name)
    if schema.columns and (by_schema != "strings" or declared is None):
        return by_schema
    return unmarked_by_declaration(declared, settings) if declared else "certain"


@dataclass
class _Events:
    """The events of one batch. Each `with_` method keeps those of the given rows that have what it names."""

    connection: duckdb.DuckDBPyConnection
    table: pa.Table
    envelopes: pa.ChunkedArray  # by record
    headers: list[Headers]  # by record

    def with_op(self, rows: Rows, *ops: str) -> Rows:
        return np.asarray(rows[pc.is_in(self.table["op"].take(rows), pa.array(ops)).to_numpy()])

    def with_null(self, rows: Rows, names: list[str]) -> Rows:
        """In one of these fields."""
        rows = rows[pc.match_substring(self.table["json_record"].take(rows), "null").to_numpy()] if names else rows[:0]
        lacking = " OR ".join(f"members[{at}] IS NULL" for at in range(1, len(names) + 1))
        return self._where(rows, self.table["json_record"].take(rows), "text", names, lacking)

    def with_array_like(self, rows: Rows, pattern: str) -> Rows:
        """`pattern` matches the text of an array. It is slow to compile, so a batch with no array is spared that."""
        texts = self.table["json_record"].take(rows)
        if not any(b"[" in chunk for chunk in joined_chunks(texts)):
            return rows[:0]
        return np.asarray(rows[pc.match_substring_regex(texts, pattern).to_numpy()])

    def with_before(self, rows: Rows) -> Rows:
        rows = rows[~pc.starts_with(self._envelopes(rows), _NO_BEFORE).to_numpy(zero_copy_only=False)]
        return self._where(rows, as_strings(self._envelopes(rows))[0], "text", ["before"], "members[1] IS NOT NULL")

    def with_whole_before(self, rows: Rows, witnesses: dict[str, bool]) -> Rows:
        """`witnesses` are the columns to look at, each with whether it is nullable.

        A `before` that holds only the replica identity has null in those that are, and zero or '' in the others.
        """
        if not witnesses:
            return rows[:0]
        rows = rows[~pc.starts_with(self._envelopes(rows), _NO_BEFORE).to_numpy(zero_copy_only=False)]
        real = " OR ".join(
            f"members[{at}] IS NOT NULL" if nullable else f"regexp_matches(members[{at}], '[1-9a-z]')"
            for at, nullable in enumerate(witnesses.values(), 1)
        )
        envelopes = as_strings(self._envelopes(rows))[0]
        return self._where(rows, envelopes, "json_extract(text, '$.before')", list(witnesses), real)

    def with_old_key(self, rows: Rows) -> Rows:
        headers = (self.headers[at] or () for at in self.table["record"].take(rows).to_pylist())
        return np.asarray(rows[np.fromiter((OLD_KEY_HEADER in dict(own) for own in headers), bool, len(rows))])

    def _envelopes(self, rows: Rows) -> pa.Array:
        return self.envelopes.take(self.table["record"].take(rows)).combine_chunks()

    def _where(self, rows: Rows, texts: pa.Array, row: str, names: list[str], condition: str) -> Rows:
        """`row` is SQL for a JSON object within `text`. `condition` reads its `names` as the list `members`."""
        if not len(rows) or not names:
            return rows[:0]
        members = f"try(json_extract_string({row}, [{', '.join(map(sql.pointer, names))}]))"
        query = f"SELECT number FROM (SELECT number, {members} AS members FROM given) WHERE {condition} ORDER BY 1"
        return np.asarray(sql.over(self.connection, pa.table({"text": texts, "number": rows}), query)["number"])


class UnchangedNulls:
    """Serves one decoder, since it remembers each table's replica identity from one batch to the next."""

    def __init__(self, settings: dict[str, str], source_blocks: SourceBlocks) -> None:
        # The table's `ddl` or `source` and its dialect. It narrows down the columns that messages give no type for.
        self.defined: tuple[Definition, str] | None = None
        # Whether the lake knows by now which of the table's columns are computed.
        self.knows_computed: Callable[[], bool] = lambda: True
        self._settings, self._source_blocks = settings, source_blocks
        self._placeholders = "|".join(re.escape(trace) for trace in Placeholder(settings).fraction_traces())
        self._has_full_identity: dict[Origin, bool] = {}  # as the last events showed

    def mark(
        self,
        connection: duckdb.DuckDBPyConnection,
        table: pa.Table,
        shapes: list[Shape],
        envelopes: pa.ChunkedArray,
        headers: list[Headers],
    ) -> pa.Table:
        """`table` holds decoded events, whose `record` indexes `envelopes` and `headers`."""
        blanking = {at: own for at, own in enumerate(shapes) if self.source_block(own).blanks_computed_columns}
        if blanking and pc.any(pc.equal(table["op"], "u")).as_py() and not self.knows_computed():
            table = with_unlogged_listed(table, blanking, envelopes, only_computed=True)
        fields = {shape: found for shape in shapes if (found := self.unmarked_fields(shape))}
        if not fields:
            return table
        events, shape_numbers = _Events(connection, table, envelopes, headers), table["shape"].to_numpy()

        def rows_of(*wanted: Shape) -> Rows:
            return np.flatnonzero(np.isin(shape_numbers, [at for at, own in enumerate(shapes) if own in wanted]))

        partial = np.array(table["partial"])
        marked, created = np.zeros((2, len(table)), bool)
        for shape, names in fields.items():
            rows, witnesses = rows_of(shape), self._witnesses(shape, names)
            written = events.with_op(rows, "c", "u")
            partial[events.with_array_like(written, self._placeholders)] = True

            nulled = events.with_null(events.with_op(rows, "u"), list(names))
            marked[np.setdiff1d(nulled, events.with_whole_before(nulled, witnesses))] = True

            # A flattened record that does not name its op is read as an update.
            creates = written if shape.origin.flattened else events.with_op(rows, "c")
            certain = [name for name, how in names.items() if how == "certain"]
            moved = events.with_null(events.with_old_key(creates), certain)
            of_table = rows_of(*(other for other in shapes if other.origin == shape.origin))
            moved = self._without_full_identity(events, shape.origin, moved, of_table, witnesses)
            marked[moved] = created[moved] = True
        for shape, names in fields.items():
            of_table = rows_of(*(other for other in shapes if other.origin == shape.origin))
            self._note_identity(events, shape.origin, of_table, self._witnesses(shape, names))
        columns = {"partial": pa.array(partial | marked), "op": pc.if_else(created, "c", table["op"])}
        if marked.any():
            rows_as_marked = pc.binary_replace_slice(table["json_record"], 0, 1, MARKED_ROW)
            columns["json_record"] = pc.if_else(marked, rows_as_marked, table["json_record"])
        return pa.table({name: columns.get(name, table[name]) for name in table.column_names})

    def empty_or_unchanged(
        self,
        connection: duckdb.DuckDBPyConnection,
        table: pa.Table,
        shapes: list[Shape],
        envelopes: pa.ChunkedArray,
        headers: list[Headers],
        fields: set[str],
    ) -> dict[int, str]:
        """For `fields` whose null is sent as an empty array: a cause for each record that `mark` would have marked."""
        events, shape_numbers = _Events(connection, table, envelopes, headers), table["shape"].to_numpy()
        causes: dict[int, str] = {}
        for number, shape in enumerate(shapes):
            unmarked_fields = self.unmarked_fields(shape)
            for name in sorted(fields.intersection(unmarked_fields)):
                witnesses = self._witnesses(shape, unmarked_fields)
                is_empty = pc.match_substring(table["json_record"], f'"{name}":[]').fill_null(False)
                rows = np.flatnonzero((shape_numbers == number) & np.asarray(is_empty))
                updates, moved = events.with_op(rows, "u"), events.with_old_key(events.with_op(rows, "c"))
                of_table = np.flatnonzero(np.array([own.origin == shape.origin for own in shapes])[shape_numbers])
                moved = self._without_full_identity(events, shape.origin, moved, of_table, witnesses)
                in_doubt = np.union1d(np.setdiff1d(updates, events.with_before(updates)), moved)
                causes |= dict.fromkeys(table["record"].take(in_doubt).to_pylist(), EMPTY_OR_UNCHANGED + name)
        return causes

    def _without_full_identity(
        self, events: _Events, origin: Origin, moved: Rows, of_table: Rows, witnesses: dict[str, bool]
    ) -> Rows:
        """A key update's create has no `before`, so its delete or the last update must show the replica identity."""
        if not len(moved) or origin.flattened:
            return moved
        positions = events.table["position"].fill_null(-1).to_numpy()
        deletes = events.with_op(of_table, "d")
        shown = positions[events.with_whole_before(deletes[np.isin(positions[deletes], positions[moved])], witnesses)]
        updates = events.with_op(of_table, "u")
        updates = updates[np.argsort(positions[updates], kind="stable")]
        was_full = np.append(self._has_full_identity.get(origin, False), np.isin(updates, events.with_before(updates)))
        after_full = was_full[np.searchsorted(positions[updates], positions[moved])]
        return np.asarray(moved[~after_full & ~np.isin(positions[moved], shown[shown >= 0])])

    def _note_identity(self, events: _Events, origin: Origin, of_table: Rows, witnesses: dict[str, bool]) -> None:
        if len(last_update := events.with_op(of_table, "u")[-1:]):
            self._has_full_identity[origin] = bool(len(events.with_before(last_update)))
        elif len(last_delete := events.with_op(of_table, "d")[-1:]):
            self._has_full_identity[origin] = bool(len(events.with_whole_before(last_delete, witnesses)))

    def source_block(self, shape: Shape) -> type[SourceBlock]:
        """A flattened record need not say which database it is from, but then the table's definition may."""
        return self._source_blocks.of_dialect(shape.origin.dialect or (self.defined[1] if self.defined else None))

    def unmarked_fields(self, shape: Shape) -> dict[str, Unmarked]:
        schema = shape.schema
        if schema is None or not self.source_block(shape).omits_unchanged_values:
            return {}
        names, declared = (name for name in schema.names if name not in schema.key), self.declared(schema.names)
        return {name: how for name in names if (how := unmarked(schema, name, declared.get(name), self._settings))}

    def _witnesses(self, shape: Shape, unmarked_fields: dict[str, Unmarked]) -> dict[str, bool]:
        """The columns that show whether `before` is the whole row. A default may stand in for the others' values."""
        assert shape.schema
        columns = self.declared(shape.schema.names) | {column.name: column for column in shape.schema.columns}
        witnesses = {}
        for name in set(shape.schema.names) - {*shape.schema.key, *shape.schema.masked}:
            column = columns.get(name)
            if column is None or column.default is not None or column.computed_default:
                continue
            if column.nullable or (column.type.kind in _FILLED_WITH_BLANK and name not in unmarked_fields):
                witnesses[name] = column.nullable
        return witnesses

    def declared(self, fields: tuple[str, ...]) -> dict[str, Column]:
        columns = {column.name: column for column in self.defined[0].columns} if self.defined else {}
        return {field: columns[name] for field in fields if (name := unescape(field, self._settings)) in columns}
