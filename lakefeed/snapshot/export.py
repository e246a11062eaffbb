"""`snapshot --from`: a table's history from an export."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from lakefeed.config import Config, Table
from lakefeed.connectors import connector_for
from lakefeed.connectors.source import is_sent
from lakefeed.debezium.readings import BINARY_AS_TEXT, UNDECLARED
from lakefeed.errors import UsageError
from lakefeed.exports import ExportOptions, read_export
from lakefeed.lake.loads import Load, place_export
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.raw_state import Shard
from lakefeed.lake.store import Store
from lakefeed.model.types import Column, Definition
from lakefeed.table.completeness.readiness import history_since
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.evolution import chosen_type
from lakefeed.table.schema.layouts import Namer, layouts_of
from lakefeed.table.source_shards import masked_columns

_FILE_BYTES = 16 << 20


def load_export(
    config: Config,
    table: Table,
    path: Path,
    taken_ms: int,
    shard: str | None = None,
    options: ExportOptions | None = None,
    note: Callable[[str], None] = lambda _: None,
    progress: Callable[[int], None] = lambda _: None,
) -> int:
    """Replaces the history of the table, or of one shard, and returns the number of rows. A failure changes nothing."""
    if table.is_wide_column:
        from lakefeed.cassandra.export import load_copy

        return load_copy(config, table, path, taken_ms, shard, options or ExportOptions(), note, progress)
    raw = RawTable(Store(config.lake), table.name)
    place = place_export(config, raw, table, shard, taken_ms)
    if shard is not None and place.shard not in (*raw.state.shards, *table.topics):
        _check_new_shard(table, raw, shard, note)
    declarations = Declarations(table, raw)
    definition, dialect = _definition(table, raw, declarations, place.shard)
    # What the connector keeps out of Kafka must not enter the lake by this door.
    captured = _captured(table, raw, place.shard)
    masked, others = masked_columns(table, raw), (c.name for c in definition.columns if c.name not in definition.key)
    withheld = [name for name in others if name in masked or not is_sent(table, captured, name)]
    if withheld:
        note(f"Left out, as the connector withholds or masks them: {', '.join(withheld)}.")
    options = options or ExportOptions()
    options = dataclasses.replace(
        options,
        as_streamed=connector_for(dialect).as_streamed,
        ignore_columns=(*options.ignore_columns, *withheld, *declarations.left_out()),
        renames=_renames(raw, declarations, place.shard, taken_ms) | table.renames,
    )
    if config.merge.temp_dir:
        config.merge.temp_dir.mkdir(parents=True, exist_ok=True)
    with closing(read_export(path, definition, options, note, config.merge.temp_dir)) as batches:
        first = next(batches)
        present = first.column_names
        columns = [
            _stored(column, column.name in present) for column in definition.columns if column.name not in withheld
        ]
        if absent := [column.name for column in columns if column.name not in present]:
            note(f"The export lacks {', '.join(absent)}; its rows take the default.")
        load = Load(config, table, raw, place, Definition(tuple(columns), definition.key), present)
        files: list[RawFile] = []
        try:
            for rows in _gathered(chain([first], batches)):
                files += load.write(rows)
                progress(sum(file.rows for file in files))
        except BaseException:
            raw.store.delete(file.path for file in files)
            load.abandon()
            raise
    try:
        load.commit(files)
    finally:  # the files stay, since a commit that seems to fail may have landed
        load.abandon()
    if waiting := _without_history(table, raw):
        note(f"These shards have no history yet: {', '.join(waiting)}.")
    return sum(file.rows for file in files)


def _captured(table: Table, raw: RawTable, shard: str) -> str:
    """The source table as the connector's column lists name it: database.table."""
    name = raw.state.shards.get(shard, Shard()).source or shard
    if "." not in name and any(setting.startswith("column.") and value for setting, value in table.debezium.items()):
        raise UsageError(
            f"The connector withholds columns, and no event has shown which table of the source {table.name} is.",
            "Name it with --shard database.table.",
        )
    return ".".join(name.split(".")[-2:])


def _check_new_shard(table: Table, raw: RawTable, name: str, note: Callable[[str], None]) -> None:
    """Rows under a mistyped name would never meet their changes."""
    shards, topics = raw.state.shards.values(), [topic for topic in table.topics if not topic.startswith("^")]
    streamed = [shard for shard in shards if shard.source]
    is_routed = not streamed or any(shard.source != shard.topic for shard in streamed)
    if "." not in name or (topics == table.topics and not is_routed):
        known = ", ".join(list(dict.fromkeys([*raw.state.shards, *topics]))[:20])
        raise UsageError(
            f"{table.name} has no shard {name}.",
            "Write it as database.table, and check the table's `topics`." + f" Known: {known}." * bool(known),
        )
    note(f"No event has come from {name} yet. If the name is wrong, load an empty export under it to remove its rows.")


def _without_history(table: Table, raw: RawTable) -> list[str]:
    shards = raw.state.shards
    seen = {*shards, *(shard.topic for shard in shards.values())}
    silent = [topic for topic in table.topics if not topic.startswith("^") and topic not in seen]
    lacking = [name for name, shard in shards.items() if history_since(raw.state, shard) is None]
    return lacking + (silent if len(table.topics) > 1 else []) if table.snapshot == "required" else []


def _definition(table: Table, raw: RawTable, declarations: Declarations, shard: str) -> tuple[Definition, str | None]:
    streamed, dialect = _as_streamed(table, raw, declarations, shard)
    definition, dialect = declarations.current or (streamed, dialect)
    if definition is None or any(column.declared in (UNDECLARED, BINARY_AS_TEXT) for column in definition.columns):
        raise UsageError(
            f"The column types of {table.name} are not known, so its export cannot be read.",
            "Give the table `ddl` or `source`, or run `lakefeed ingest --drain` first.",
        )
    # The rows must meet their changes, which come under the message key.
    key = tuple(table.primary_key) or (streamed.key if streamed else ()) or definition.key
    if not key:
        raise UsageError(f"{table.name} has no key.", "Name unique columns in `primary_key`.")
    if unknown := set(key) - {column.name for column in definition.columns}:
        raise UsageError(f"{table.name} has no column {min(unknown)!r} for its key.", "Check `primary_key` and `ddl`.")
    return Definition(tuple(_widened(table, column) for column in definition.columns), key), dialect


def _as_streamed(
    table: Table, raw: RawTable, declarations: Declarations, shard: str
) -> tuple[Definition | None, str | None]:
    """The table as its latest messages have it, in this shard or else in another."""
    shards = raw.state.shards
    namer = Namer(table, {name: declarations.statements(name) for name in shards})
    for name in sorted(shards, key=lambda name: name != shard):
        layouts = layouts_of(table, raw, name, declarations, namer, None, None)
        if whole := [layout for layout in layouts if not layout.key_only and not layout.loaded]:
            last = max(whole, key=lambda layout: layout.last)
            columns = tuple(replace(column, name=last.source_names[own]) for own, column in last.columns.items())
            key = tuple(last.source_names.get(own, own) for own in last.key)
            return Definition(columns, key), shards[name].dialect
    return None, None


def _widened(table: Table, column: Column) -> Column:
    """A decimal that `types` publishes as text may hold NaN."""
    if column.type.kind != "decimal" or column.name not in table.types:
        return column
    if chosen_type(table.name, column.name, table.types[column.name]).kind not in ("numeric", "text"):
        return column
    return replace(column, type=replace(column.type, kind="numeric"))


def _stored(column: Column, present: bool) -> Column:
    """Loaded values are plain. A column without values keeps the wire form that its default is in."""
    if not present or column.wire == "plain":
        return column
    return replace(column, wire="plain", wire_scale=None, default=None, computed_default=column.default is not None)


def _renames(raw: RawTable, declarations: Declarations, shard: str, taken_ms: int) -> dict[str, str | None]:
    statements = declarations.statements(shard) if shard in raw.state.shards else []
    later = (statement for statement in statements if statement.source_ms >= taken_ms - 1000)  # stamped in seconds
    return {old: new for statement in later for old, new in statement.renames.items()}


def _gathered(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= _FILE_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)
