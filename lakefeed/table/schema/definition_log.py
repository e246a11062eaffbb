"""What goes into the log of a table's definitions.

The log shows that a column's scale changed, or that another column took its name, and which rows may be from before.
`ingest`, `merge` and a copy from `source` write it. Other commands see a definition that is not in it yet as its last
entry.
"""

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.lake.definitions import NO_PLACE, LoggedDefinition, SourceCopy, StreamPlace
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import Definition
from lakefeed.table.schema.definition_readers import TableDefinition
from lakefeed.table.schema.orders import merged_orders
from lakefeed.transforms.masked_definitions import hashed_values, without_masked_values

# The connector's settings that decide how a value without a schema is read.
_SETTINGS = ("decimal.handling.mode", "time.precision.mode", "binary.handling.mode", "bigint.unsigned.handling.mode")


def new_entry(table: Table, current: TableDefinition, copy: SourceCopy | None, seen: StreamPlace) -> LoggedDefinition:
    """`current` is `copy` joined with the `ddl` file."""
    return LoggedDefinition(
        definition=without_masked_values(table, current.definition),
        dialect=current.dialect,
        settings={name: value for name, value in table.debezium.items() if name in _SETTINGS},
        seen=seen,
        hashed=hashed_values(table, current.definition, copy.hashed if copy else {}),
        read_ms=copy.read_ms if copy else 0,
    )


def ending_with(
    table: Table, raw: RawTable, log: list[LoggedDefinition], present: LoggedDefinition
) -> list[LoggedDefinition]:
    """The log, with `present` appended unless the last entry says the same."""
    entries = list(log) or _entry_from_load(raw, present)
    if not entries:
        return [present]
    last = entries[-1]
    if last.says_the_same(present):
        return entries
    present = replace(present, merged=merged_orders(raw))
    is_unused = last.merged == present.merged and last.names == present.names and not table.source
    if is_unused and len(entries) > 1 and entries[-2].says_the_same(present):
        return entries[:-1]  # an edit of the file's types that was taken back before any merge
    return [*entries, present]


def after_older_rows(entry: LoggedDefinition, rows: pa.Table, generation: str) -> LoggedDefinition:
    """Moves an entry's place past those of a batch's rows that the database wrote before it gave the definition.

    When ingest lags, `source` shows a change while rows from before it are still in Kafka.
    """
    if not entry.read_ms or (entry.seen.orders and entry.seen.generation != generation):
        return entry
    older = rows.filter(pc.less(rows["source_ts_ms"], entry.read_ms))
    if not len(older):
        return entry
    orders = dict(entry.seen.orders)
    for last in older.group_by("shard").aggregate([("log_order", "max")]).to_pylist():
        orders[last["shard"]] = max(orders.get(last["shard"], b""), last["log_order_max"])
    source_ms = max(entry.seen.source_ms, pc.max(older["source_ts_ms"]).as_py())
    return replace(entry, seen=StreamPlace(generation, orders, source_ms))


def _entry_from_load(raw: RawTable, present: LoggedDefinition) -> list[LoggedDefinition]:
    """A load that came before the log's first entry has recorded the columns of its time."""
    for shard in raw.state.shards.values():
        loads = {floor.order for floor in shard.floors if floor.loaded}
        for id, span in sorted(shard.schemas.items(), key=lambda item: item[1].last, reverse=True):
            if span.last in loads and (schema := raw.schema(id)).loaded:
                # Its defaults may be hashed or in another wire form. Only its types are wanted.
                columns = tuple(replace(column, default=None, computed_default=False) for column in schema.columns)
                return [LoggedDefinition(Definition(columns), present.dialect, present.settings, NO_PLACE)]
    return []
