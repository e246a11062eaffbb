"""Stages an export in CSV, TSV, JSON Lines or Parquet as the history of one shard."""

import dataclasses
from collections.abc import Callable, Generator, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from lakefeed.config import Config, Table
from lakefeed.connectors import connector_for, parse_address
from lakefeed.connectors.source import is_sent
from lakefeed.errors import UsageError
from lakefeed.exports import read_export
from lakefeed.lake.loads import Load, place_export
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Shard
from lakefeed.lake.row_groups import group_by_size
from lakefeed.model.types import TIME_KINDS, Column, Definition, Type
from lakefeed.table.access.export import ExportReader, ExportRequest, StagedRows
from lakefeed.table.completeness.known_rows import history_since
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.layouts import layouts_of
from lakefeed.table.schema.readings import BINARY_AS_TEXT, UNDECLARED
from lakefeed.table.schema.renames import Namer
from lakefeed.table.schema.rules.column_types import chosen_type
from lakefeed.table.schema.source_copy import copy_source_definition
from lakefeed.table.source_shards import masked_columns

_STATEMENT_TIME_PRECISION_MS = 1000


class RowExportReader(ExportReader):
    def __init__(self, config: Config, table: Table, raw: RawTable, request: ExportRequest) -> None:
        self._config, self._table, self._raw, self._request = config, table, raw, request
        self._place = place_export(config, raw, table, request.shard, request.taken_ms)
        if request.shard is not None and self._place.shard not in (*raw.state.shards, *table.topics):
            _check_new_shard(table, raw, request.shard, request.note)
        self._batches: Generator[pa.Table, None, None] | None = None

    def open_load(self) -> Load:
        """Reads the first batch, which shows the columns that the export has."""
        table, raw, request, shard = self._table, self._raw, self._request, self._place.shard
        copy_failure = copy_source_definition(table, raw)
        declarations = Declarations(table, raw)
        if copy_failure and declarations.current is None:
            raise copy_failure  # The load would keep the types of the messages, which may not be the database's.
        definition, dialect = _definition(table, raw, declarations, shard)
        if withheld := _withheld_columns(table, raw, shard, definition):
            request.note(f"Left out, as the connector withholds or masks them: {', '.join(withheld)}.")
        # The stored messages have lost the columns that `mask` drops, and ingest has checked their names.
        dropped = table.mask.drop if table.mask and declarations.current is None else []
        options = dataclasses.replace(
            request.options,
            as_streamed=_respelling(table, definition, dialect),
            ignore_columns=(*request.options.ignore_columns, *withheld, *dropped, *declarations.left_out()),
            renames=_renames_since(raw, declarations, shard, request.taken_ms) | table.renames,
        )
        if temp_dir := self._config.merge.temp_dir:
            temp_dir.mkdir(parents=True, exist_ok=True)
        if read_own_format := connector_for(dialect).read_export:
            self._batches = read_own_format(request.path, table, _captured_name(table, raw, shard), temp_dir)
        else:
            self._batches = read_export(request.path, definition, options, request.note, temp_dir)
        self._first_batch = next(self._batches)

        present = self._first_batch.column_names
        columns = [column for column in definition.columns if column.name not in withheld]
        if absent := [column.name for column in columns if column.name not in present]:
            request.note(f"The export lacks {', '.join(absent)}; its rows take the default.")
        # A column without values keeps the wire form that its default is in.
        stored = tuple(_in_plain_form(column) if column.name in present else column for column in columns)
        stored += tuple(Column(name, Type("text")) for name in dropped)
        self._load = Load(self._config, table, raw, self._place, Definition(stored, definition.key), present)
        return self._load

    def stage(self, file_bytes: int) -> Iterator[StagedRows]:
        assert self._batches
        for batches in group_by_size(chain([self._first_batch], self._batches), lambda batch: batch.nbytes, file_bytes):
            rows = pa.concat_tables(batches)
            yield StagedRows(len(rows), self._load.write(rows))

    def final_notes(self) -> list[str]:
        waiting = _shards_without_history(self._table, self._raw)
        return [f"These shards have no history yet: {', '.join(waiting)}."] if waiting else []

    def close(self) -> None:
        if self._batches:
            self._batches.close()


def _respelling(table: Table, definition: Definition, dialect: str | None) -> Callable[[pa.Array, Column], pa.Array]:
    def as_streamed(cells: pa.Array, column: Column) -> pa.Array:
        is_kept = column.name in definition.key or table.types.get(column.name, "").lower() == "text"
        if table.truncate_nanoseconds and column.type.kind in TIME_KINDS and not is_kept:
            return pc.replace_substring_regex(cells, r"(:\d\d\.\d{6})\d+", r"\1")
        return connector_for(dialect).as_streamed(cells, column)

    return as_streamed


def _check_new_shard(table: Table, raw: RawTable, name: str, note: Callable[[str], None]) -> None:
    """Rows loaded under a mistyped name would never meet their changes."""
    named_topics = [topic for topic in table.topics if not topic.startswith("^")]
    streamed = [shard for shard in raw.state.shards.values() if shard.source]
    has_topic_for_each_shard = bool(streamed) and all(shard.source == shard.topic for shard in streamed)
    all_shards_are_known = named_topics == table.topics and has_topic_for_each_shard
    if "." not in name or all_shards_are_known:
        fix = "Write it as database.table, and check the table's `topics`."
        if known := list(dict.fromkeys([*raw.state.shards, *named_topics])):
            fix += f" Known: {', '.join(known[:20])}."
        raise UsageError(f"{table.name} has no shard {name}.", fix)
    note(f"No event has come from {name} yet. If the name is wrong, load an empty export under it to remove its rows.")


def _shards_without_history(table: Table, raw: RawTable) -> list[str]:
    if table.snapshot != "required":
        return []
    shards = raw.state.shards
    names = [name for name, shard in shards.items() if history_since(raw.state, shard) is None]
    if len(table.topics) > 1:  # A topic that has sent nothing yet is a shard too.
        seen = {*shards, *(shard.topic for shard in shards.values())}
        names += [topic for topic in table.topics if not topic.startswith("^") and topic not in seen]
    return names


def _captured_name(table: Table, raw: RawTable, shard: str) -> str:
    """The shard's table as database.table, if an event, its topic or `source` says so."""
    known = raw.state.shards.get(shard, Shard())
    if not known.source and len(table.source) == 1 and not (address := parse_address(table.source[0])).is_pattern:
        return address.name
    return ".".join((known.captured if known.source else shard.split("."))[-2:])


def _withheld_columns(table: Table, raw: RawTable, shard: str, definition: Definition) -> list[str]:
    """What the connector keeps out of Kafka must not enter the lake by an export."""
    name = raw.state.shards.get(shard, Shard()).source or shard
    if "." not in name and any(setting.startswith("column.") and value for setting, value in table.debezium.items()):
        raise UsageError(
            f"The connector withholds columns, and no event has shown which table of the source {table.name} is.",
            "Name it with --shard database.table.",
        )
    source_table = ".".join(name.split(".")[-2:])  # as the connector's column lists name it
    masked = masked_columns(table, raw)
    outside_key = (column.name for column in definition.columns if column.name not in definition.key)
    return [column for column in outside_key if column in masked or not is_sent(table, source_table, column)]


def _definition(table: Table, raw: RawTable, declarations: Declarations, shard: str) -> tuple[Definition, str | None]:
    """The columns and the key by which the export is read, and the dialect of the database that wrote it."""
    streamed, dialect = _definition_in_messages(table, raw, declarations, shard)
    definition, dialect = declarations.current or (streamed, dialect)
    if definition is None or any(column.declared in (UNDECLARED, BINARY_AS_TEXT) for column in definition.columns):
        raise UsageError(
            f"The column types of {table.name} are not known, so its export cannot be read.",
            "Give the table `ddl` or `source`, or run `lakefeed ingest --drain` first.",
        )
    # The rows must meet their changes, which come under the message key.
    key = tuple(table.primary_key) or (streamed.key if streamed else ()) or definition.key
    if table.mode == "append":
        key = ()
    elif not key:
        raise UsageError(f"{table.name} has no key.", "Name unique columns in `primary_key`, or set `mode: append`.")
    if unknown := set(key) - {column.name for column in definition.columns}:
        raise UsageError(f"{table.name} has no column {min(unknown)!r} for its key.", "Check `primary_key` and `ddl`.")
    return Definition(tuple(_allowing_nan(table, column) for column in definition.columns), key), dialect


def _definition_in_messages(
    table: Table, raw: RawTable, declarations: Declarations, shard: str
) -> tuple[Definition | None, str | None]:
    """The table as its latest messages have it, in this shard or else in another."""
    shards = raw.state.shards
    namer = Namer(table, {name: declarations.statements(name) for name in shards})
    for name in sorted(shards, key=lambda name: name != shard):
        layouts = layouts_of(table, raw, name, declarations, namer, None, None)
        if streamed := [layout for layout in layouts if not layout.key_only and not layout.loaded]:
            last = max(streamed, key=lambda layout: layout.last)
            columns = tuple(replace(column, name=last.source_names[own]) for own, column in last.columns.items())
            key = tuple(last.source_names.get(own, own) for own in last.key)
            return Definition(columns, key), shards[name].dialect
    return None, None


def _allowing_nan(table: Table, column: Column) -> Column:
    """A decimal that `types` publishes as text may hold NaN, so it is read as a numeric."""
    if column.type.kind != "decimal" or column.name not in table.types:
        return column
    if chosen_type(table.name, column.name, table.types[column.name]).kind not in ("numeric", "text"):
        return column
    return replace(column, type=replace(column.type, kind="numeric"))


def _in_plain_form(column: Column) -> Column:
    """Loaded values are stored in the "plain" wire form. A default in another form could not be read with them."""
    if (column.wire, column.shifted_before_1970) == ("plain", "no"):
        return column
    plain = replace(column, wire="plain", wire_scale=None, shifted_before_1970="no")
    return replace(plain, default=None, computed_default=column.default is not None)


def _renames_since(raw: RawTable, declarations: Declarations, shard: str, taken_ms: int) -> dict[str, str | None]:
    """The columns that the export has under an older name."""
    statements = declarations.statements(shard) if shard in raw.state.shards else []
    later = (statement for statement in statements if statement.source_ms >= taken_ms - _STATEMENT_TIME_PRECISION_MS)
    return {old: new for statement in later for old, new in statement.renames.items()}
