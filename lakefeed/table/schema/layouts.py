"""Cuts a shard's rows into layouts: runs of rows whose JSON is read alike, with each column under its latest name."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors import connector_for
from lakefeed.debezium.placeholders import COLUMNS_IN_MASK_BYTE
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.errors import TableStopped
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor, SchemaSpan
from lakefeed.model.types import Column
from lakefeed.remedies import LoadShards
from lakefeed.table.schema.column_numbers import Identity
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.definition_readers import propagated_column
from lakefeed.table.schema.orders import just_above, just_below
from lakefeed.table.schema.reading_changes import ReadingChange, ReadingChanges
from lakefeed.table.schema.readings import IN_DOUBT, read_as, with_nanoseconds
from lakefeed.table.schema.renames import ColumnNames, Namer
from lakefeed.table.schema.statements import Statement


@dataclass
class Layout:
    """Rows of one schema under one declaration. With no `schema_id`, a schema change that no row has shown yet."""

    shard: str
    schema_id: str | None
    first: bytes  # the orders of its first row and its last
    last: bytes
    columns: dict[str, Column]  # by published name; each column's own name is that of its JSON field
    source_names: dict[str, str]  # by published name
    key: list[str]
    low: bytes | None = None  # the orders that it is for, where the schema has several declarations
    high: bytes | None = None
    key_only: bool = False  # deletes that have no other columns
    loaded: bool = False  # its rows come from a snapshot, an export or a repair, and not from Kafka
    absent: set[str] = field(default_factory=set)  # columns that an export lacked
    hidden: dict[str, str] = field(default_factory=dict)  # by JSON field: what `mask` did to it
    unlikely: bool = False  # the schema came before and after, and another was probably in use here
    described: bool = False  # its messages carry their schema
    ops: str = ""  # the kinds of event that had its schema
    masked: set[str] = field(default_factory=set)  # columns that the connector masks
    placeholder_is_null: set[str] = field(default_factory=set)  # columns in which it is not the earlier value
    doubts: dict[str, TableStopped] = field(default_factory=dict)  # columns whose identity, scale or unit is not known
    identified: set[str] = field(default_factory=set)  # columns that the catalog's numbers tell from others of the name


def layouts_of(
    table: Table,
    raw: RawTable,
    shard_name: str,
    declarations: Declarations,
    namer: Namer,
    floor: Floor | None,
    cutoff_ms: int | None,
) -> list[Layout]:
    """Those above the shard's `floor`. The latest is there even if the floor has removed its rows."""
    declarations.wait_for_source_copy()
    shard = _ShardLayouts(table, raw, shard_name, declarations, namer, cutoff_ms)
    layouts = shard.of_rows()
    _trust_empty_values(layouts, raw.state.shards[shard_name].filled_fields)
    lowest_kept = max(floor.order, floor.last_covered_order) if floor else b""
    for layout in layouts:
        # A later export with the same schema may lie among the events that the floor covers, too.
        if layout.loaded and floor and floor.order <= layout.last <= lowest_kept:
            layout.first = layout.last = max(layout.last, floor.last_covered_order)
    whole_rows = sorted((layout for layout in layouts if not layout.key_only), key=lambda layout: layout.last)
    latest = whole_rows[-1] if whole_rows else None
    if latest and (without_rows := shard.after_last_row(latest)):
        layouts.append(without_rows)
        latest = without_rows
    return [layout for layout in layouts if layout.last >= lowest_kept or layout is latest]


def _trust_empty_values(layouts: list[Layout], filled_fields: list[str]) -> None:
    """One value in a column that needs a setting of the connector shows that the connector has the setting."""
    if any(own.empty_without and own.name in filled_fields for layout in layouts for own in layout.columns.values()):
        for layout in layouts:
            layout.columns = {name: replace(own, empty_without="") for name, own in layout.columns.items()}


class _ShardLayouts:
    def __init__(
        self, table: Table, raw: RawTable, name: str, declarations: Declarations, namer: Namer, cutoff_ms: int | None
    ) -> None:
        self._table, self._raw, self._name = table, raw, name
        self._declarations, self._namer = declarations, namer
        shard = raw.state.shards[name]
        self._dialect = shard.dialect
        self._statements = [statement for statement in declarations.statements(name) if statement.columns]
        self._spans = {id: span for id, span in shard.schemas.items() if cutoff_ms is None or span.first_ms < cutoff_ms}
        self._ever_sent = {unescape(name, table.debezium) for id in self._spans for name in raw.schema(id).names}

    def of_rows(self) -> list[Layout]:
        return [layout for id, span in self._spans.items() for layout in self._of_schema(self._raw.schema(id), span)]

    def after_last_row(self, last: Layout) -> Layout | None:
        """The layout that later statements, or else later copies from `source`, have made of the last row's.

        Only their differences are taken, since the connector may leave some of the table's columns out.
        """
        return self._after_statements(last) if self._statements else self._after_copies(last)

    def _after_copies(self, last: Layout) -> Layout | None:
        numbers, shard = self._declarations.numbers, self._raw.state.shards[self._name]
        then = numbers.first_entry_after(self._name, last.last) - 1
        if not (0 <= then < numbers.target and numbers.speaks_for_all and (self._table.topics or shard.topic)):
            return None
        if not numbers.log[then].read_ms and not numbers.of_entry(then):
            return None  # It is from `ddl`, which may have been out of date.
        before, after = self._logged_columns(then), self._logged_columns(numbers.target)
        columns = {name: column for name, column in last.columns.items() if name in after or name not in before}
        source_names, identified = dict(last.source_names), set(last.identified)
        for name, (source_name, column) in after.items():
            if name in before and name in columns:
                was = before[name][1]
                if (was.type, was.digits) != (column.type, column.digits) and columns[name].type == was.type:
                    columns[name] = column
            elif name not in before and name not in columns and self._is_to_come(source_name):
                columns[name], source_names[name] = column, source_name
                identified.add(name)
        if columns == last.columns:
            return None
        return Layout(
            shard=self._name,
            schema_id=None,
            first=just_above(last.last),
            last=just_above(last.last),
            columns=columns,
            source_names=source_names,
            key=last.key,
            identified=identified,
        )

    def _logged_columns(self, index: int) -> dict[str, tuple[str, Column]]:
        """As `Namer.declared_by`, for an entry of the log of definitions."""
        numbers = self._declarations.numbers
        columns = numbers.log[index].definition.columns
        present = numbers.present_names([column.name for column in columns], numbers.of_entry(index))
        names = self._namer.name(list(present.values()), [])
        return {names[present[own.name]].published: (present[own.name], own) for own in columns}

    def _is_to_come(self, source_name: str) -> bool:
        """Whether the next message will have a column that is new to the log. One from `ddl` alone is a dropped one."""
        declarations = self._declarations
        return declarations.source_has(source_name) and declarations.is_sent(self._name, source_name)

    def _after_statements(self, last: Layout) -> Layout | None:
        earlier = [statement for statement in self._statements if statement.order <= last.last]
        later = self._statements[len(earlier) :]
        if not (earlier and later):
            return None
        before = self._namer.declared_by(self._name, earlier[-1])
        after = self._namer.declared_by(self._name, later[-1])
        dropped = {name for statement in later for name in self._namer.dropped_by(self._name, statement)}
        columns = {name: column for name, column in last.columns.items() if name in after or name not in before}
        source_names = dict(last.source_names)
        for name, (source_name, column) in after.items():
            if name in before:
                was = before[name][1]
                is_changed = name in dropped or (was.type, was.digits) != (column.type, column.digits)
                if not (is_changed and name in columns):
                    continue
            columns[name], source_names[name] = column, source_name
        if columns.keys() == after.keys():
            columns = {name: columns[name] for name in after}
        return Layout(
            shard=self._name,
            schema_id=None,
            first=later[-1].order,
            last=later[-1].order,
            columns=columns,
            source_names=source_names,
            key=last.key,
        )

    def _of_schema(self, schema: Schema, span: SchemaSpan) -> Iterator[Layout]:
        """One for each stretch between the places at which a declaration changes."""
        cuts = [] if schema.loaded else [statement.order for statement in self._statements]
        # Rows that have neither a schema nor a statement before them are read as `source` and `ddl` said.
        first_stated = self._statements[0].order if self._statements else None
        changes = None
        if not schema.columns and (first_stated is None or span.first < first_stated):
            changes = self._declarations.reading_changes(self._name)
            cuts = sorted({*cuts, *(cut for cut in changes.cuts() if first_stated is None or cut < first_stated)})
        cuts = [cut for cut in cuts if span.first < cut <= span.last]
        names = {self._column_name(schema, name) for name in schema.names}
        for low, high in zip([None, *cuts], [*cuts, None], strict=True):
            first, last = low or span.first, span.last if high is None else just_below(high)
            statement = next((item for item in reversed(self._statements) if item.order <= first), None)
            declared_names = set(statement.names) if low and high and statement else names
            if not names <= declared_names:
                continue  # between these two statements, the rows had another schema
            layout = self._layout(schema, first, last, statement, changes)
            layout.low, layout.high, layout.ops = low, high, span.ops
            layout.unlikely = bool((declared_names - names) & self._ever_sent)
            yield layout

    def _layout(
        self, schema: Schema, first: bytes, last: bytes, statement: Statement | None, changes: ReadingChanges | None
    ) -> Layout:
        """`statement` is the last one before the rows."""
        sent = {column.name: column for column in schema.columns}
        json_fields = list(sent if schema.loaded else schema.names)
        names_then = {name: self._column_name(schema, name) for name in (*json_fields, *schema.key)}
        numbers = self._declarations.numbers
        identities = numbers.of_rows(self._name, schema, first, last)
        present = numbers.present_names(list(names_then.values()), identities)
        published = self._namer.name(list(present.values()), self._namer.since(self._name, last))
        renamed = {name: published[now] for name, now in present.items()}
        layout = Layout(
            shard=self._name,
            schema_id=schema.id,
            first=first,
            last=last,
            columns={},
            source_names={},
            key=[renamed[names_then[name]].published for name in schema.key],
            key_only=schema.key_only,
            loaded=schema.loaded,
            hidden=dict(schema.hidden),
            described=bool(sent) and not schema.loaded,
        )
        left_out = self._left_out(schema).union(statement.generated if statement and not schema.loaded else ())
        for name in json_fields:
            names, identity = renamed[names_then[name]], identities.get(names_then[name])
            if identity and identity.is_sure:
                layout.identified.add(names.published)
            if left_out.intersection(names) and name not in schema.key:
                continue
            layout.source_names[names.published] = names.in_source
            if schema.loaded:
                layout.columns[names.published] = sent[name]
                continue
            column = self._streamed_column(schema, name, sent.get(name), names, statement, identity)
            earlier = changes.at(first, identity, names_then[name], *names) if changes and column.assumed else None
            if identity and identity.is_lost:
                column = replace(column, declared=IN_DOUBT)
                layout.doubts[names.published] = self._lost_track_of(names_then[name])
            elif isinstance(earlier, ReadingChange):
                column = replace(column, declared=IN_DOUBT)
                layout.doubts[names.published] = earlier.error(self._table.name)
            elif earlier:
                column = replace(earlier, name=name, assumed=True)
            if name in schema.key and statement and names_then[name] in statement.generated:
                layout.doubts[names.published] = self._generated_key(names_then[name])
            if len(json_fields) > COLUMNS_IN_MASK_BYTE and self._lacks_old_value(names_then[name], statement):
                layout.placeholder_is_null.add(names.published)
            truncated = self._table.truncate_nanoseconds and name not in schema.key
            layout.columns[names.published] = with_nanoseconds(column, self._reading_dialect(), truncated)
        layout.absent = {name for name, column in layout.columns.items() if column.name not in schema.names}
        layout.masked = {name for name, column in layout.columns.items() if column.name in schema.masked}
        return layout

    def _streamed_column(
        self,
        schema: Schema,
        json_field: str,
        sent: Column | None,
        names: ColumnNames,
        statement: Statement | None,
        identity: Identity | None,
    ) -> Column:
        """What the message's schema says of a field, joined with its best declaration."""
        name_then, declared = self._column_name(schema, json_field), None
        if self._dialect and (source_type := dict(schema.source_types).get(json_field)):
            declared = propagated_column(json_field, self._dialect, source_type)
        if declared is None and statement:
            declared = statement.columns.get(name_then)
        is_assumed = declared is None and sent is None
        if declared is None and identity:
            declared = self._declarations.numbers.latest_column(identity.number)
        declared = declared or self._declarations.column(name_then, *names)
        settings = dict(schema.implied_settings) | self._table.debezium
        column = read_as(json_field, sent, declared, self._reading_dialect(), settings)
        return replace(column, name=json_field, assumed=is_assumed)

    def _lacks_old_value(self, name: str, statement: Statement | None) -> bool:
        """If so, no message can show that its placeholder is wrong, as decoding/null_placeholders.py explains."""
        if not (types := connector_for(self._reading_dialect()).types_without_old_value):
            return False
        declared = (statement.columns.get(name) if statement else None) or self._declarations.column(name)
        return declared is not None and declared.declared in types

    def _generated_key(self, name: str) -> TableStopped:
        return TableStopped(
            f"The key of {self._table.name} has the generated column {name!r}, whose values are not streamed.",
            "Name other unique columns in the connector's `message.key.columns`, and have it take a new snapshot.",
        )

    def _lost_track_of(self, name: str) -> TableStopped:
        return TableStopped(
            f"Columns of {self._table.name} were renamed several times between two readings of `source`, so it is not "
            f"known which of them some messages call {name!r}.",
            f"Load the table anew with `lakefeed snapshot {self._table.name}`.",
            remedy=LoadShards((self._name,)),
        )

    def _reading_dialect(self) -> str | None:
        if self._dialect:
            return self._dialect
        current = self._declarations.current
        return current.dialect if current else self._declarations.connector(self._name).dialect

    def _left_out(self, schema: Schema) -> set[str]:
        """The generated columns, where changes do not carry them. A scan of `source` has left them out already."""
        if connector_for(self._dialect).streams_generated_columns or (schema.loaded and not self._table.ddl):
            return set()
        return set(self._declarations.left_out())

    def _column_name(self, schema: Schema, json_field: str) -> str:
        return json_field if schema.loaded else unescape(json_field, self._table.debezium)
