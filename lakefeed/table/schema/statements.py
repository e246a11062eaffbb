"""The statements of the schema-change topic that concern one shard, each at its place in the shard's order."""

from dataclasses import dataclass, field

from lakefeed.connectors import connector_for
from lakefeed.connectors.schema_changes import SchemaChangeReader
from lakefeed.debezium.order import Log
from lakefeed.debezium.order.statements import statement_orders
from lakefeed.debezium.schema_changes import Action, SchemaChange
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Shard
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.model.types import Column
from lakefeed.table.schema.orders import LOG_POSITION

# A dropped column whose name another column has taken, or may take, goes on under a name that contains this.
DISPLACED = " (dropped at "


@dataclass(kw_only=True)
class Statement:
    change: SchemaChange  # the record that it was read from
    dialect: str  # of the connector that read it
    order: bytes
    columns: dict[str, Column]  # the table's columns after it, without those of unknown types
    renames: dict[str, str]  # from old name to new name
    dropped: set[str]  # even if it adds them again
    displaced: dict[str, str] = field(default_factory=dict)  # new names for dropped columns that a rename replaces

    @property
    def action(self) -> Action:
        return self.change.action

    @property
    def source_ms(self) -> int:
        return self.change.source_ms

    @property
    def names(self) -> list[str]:
        """Of all the columns after it, those of unknown types too."""
        return [item.name for item in self.change.fields]

    @property
    def generated(self) -> list[str]:
        """The columns whose values the connector does not stream."""
        return [item.name for item in self.change.fields if item.generated]


def read_statements(raw: RawTable, shard_name: str, cutoff_ms: int | None) -> list[Statement]:
    """Those from before the source time `cutoff_ms`, in order."""
    shard = raw.state.shards[shard_name]
    reader = connector_for(shard.dialect).schema_changes
    if not (reader and shard.schema_topic):
        return []

    def is_in_time(ms: int) -> bool:
        return cutoff_ms is None or ms < cutoff_ms

    changes = SchemaHistory(raw.store, shard.schema_topic).of(".".join(shard.captured[1:]))
    orders = statement_orders(raw.state.logs.get(shard.log, Log()), changes)
    statements = [
        _statement(reader, change, order)
        for change, order in zip(changes, orders, strict=True)
        if is_in_time(change.source_ms)
    ]
    statements.sort(key=lambda statement: statement.order)
    _put_before_their_rows(statements, raw, shard)
    exported_ms = max(filter(is_in_time, (floor.taken_ms or 0 for floor in shard.floors)), default=0)
    _follow_drops(statements, exported_ms)
    return statements


def _statement(reader: SchemaChangeReader, change: SchemaChange, order: bytes) -> Statement:
    return Statement(
        change=change,
        dialect=reader.dialect,
        order=order,
        columns=reader.columns(change),
        renames=reader.renamed_columns(change),
        dropped=reader.dropped_columns(change),
    )


def _put_before_their_rows(statements: list[Statement], raw: RawTable, shard: Shard) -> None:
    """A record with the position of a neighbouring change is placed just above it. That change may have its columns."""
    for earlier, statement in zip([None, *statements], statements, strict=False):
        if earlier is None and statement.action != "create":
            continue
        below = (statement.change.position - 1).to_bytes(8, signed=True)
        new_names = set(statement.names).difference(earlier.names if earlier else ())
        for id, span in shard.schemas.items():
            is_near = span.first[LOG_POSITION] == below and (earlier.order if earlier else b"") < span.first
            if is_near and not raw.schema(id).loaded and not new_names.isdisjoint(raw.schema(id).names):
                statement.order = min(statement.order, span.first)


def _follow_drops(statements: list[Statement], exported_ms: int) -> None:
    """Corrects each statement's `dropped` by the columns that the one before it left, and sets `displaced`."""
    names_before: list[str] = []
    gone: set[str] = set()  # in lower case: the dropped columns whose names have not come back
    for statement in statements:
        if not statement.names:
            continue
        if statement.source_ms < exported_ms:  # the export shows its result, though it may be placed below it
            statement.dropped = set()
        elif names_before:
            kept = {name.lower() for name in (*statement.names, *statement.renames)}
            kept -= {name.lower() for name in statement.dropped}
            statement.dropped = {name for name in names_before if name.lower() not in kept}
        gone |= {name.lower() for name in statement.dropped}
        replaced = (name for name in statement.renames.values() if name.lower() in gone)
        statement.displaced = {name: f"{name}{DISPLACED}{statement.source_ms})" for name in replaced}
        names_before = statement.names
        gone -= {name.lower() for name in names_before}
