"""The layouts that a shard's rows have had, in order, with every column under its latest name."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.debezium.readings import IN_DOUBT, read_as
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.errors import TableStopped
from lakefeed.lake.declaration_log import just_below
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor, Span
from lakefeed.model.types import Column
from lakefeed.table.schema.declarations import Declarations, Statement, propagated
from lakefeed.table.schema.reading_changes import ReadingChange, ReadingChanges

Renames = dict[str, str]


@dataclass
class Layout:
    """Rows of one schema under one declaration. With no `schema_id`, a schema change that no row has shown yet."""

    shard: str
    schema_id: str | None
    first: bytes
    last: bytes
    columns: dict[str, Column]  # by published name; each column's own name is that of its JSON field
    source_names: dict[str, str]  # by published name
    key: list[str]
    low: bytes | None = None  # the orders that it is for, where the schema has several declarations
    high: bytes | None = None
    key_only: bool = False
    loaded: bool = False
    absent: set[str] = field(default_factory=set)  # columns that an export lacked
    hidden: dict[str, str] = field(default_factory=dict)  # by JSON field: what `mask` did to it
    unlikely: bool = False  # the schema came before and after, and another was probably in use here
    described: bool = False  # its messages carry their schema
    ops: str = ""  # the kinds of event that had its schema
    masked: set[str] = field(default_factory=set)  # columns that the connector masks
    doubts: dict[str, TableStopped] = field(default_factory=dict)  # columns whose scale or unit is not known


class Namer:
    """Applies the renames that came after some point: the source's own, and then those of the config."""

    def __init__(self, table: Table, statements: dict[str, list[Statement]]) -> None:
        self._config = table.renames
        self._steps = {shard: [item for item in own if item.renames] for shard, own in statements.items()}

    def step_ids(self) -> list[str]:
        """A rename counts once, however many shards make it."""
        return list(self._numbered())

    def since(self, shard: str, order: bytes) -> list[Renames]:
        own = _number(self._steps[shard])
        elsewhere = [item.renames for id, item in self._numbered().items() if id not in own]
        return [item.displaced | item.renames for item in self._steps[shard] if item.order > order] + elsewhere

    def unapplied(self, applied: list[str]) -> list[Renames]:
        return [item.displaced | item.renames for id, item in self._numbered().items() if id not in applied]

    def name(self, names: list[str], steps: list[Renames]) -> dict[str, tuple[str, str]]:
        """For each name, the source's name for it now, and the name that is published."""
        current = names
        for renames in steps:
            current = _renamed(current, renames)
        published = current
        for _ in self._config:  # a to b, and later b to c
            published = _renamed(published, {old: new for old, new in self._config.items() if new})
        return dict(zip(names, zip(current, published, strict=True), strict=True))

    def _numbered(self) -> dict[str, Statement]:
        return {id: item for steps in self._steps.values() for id, item in _number(steps).items()}


def _number(steps: list[Statement]) -> dict[str, Statement]:
    texts = [repr(sorted(step.renames.items())) for step in steps]
    return {f"{text}#{texts[:at].count(text)}": steps[at] for at, text in enumerate(texts)}


def _renamed(names: list[str], renames: Renames) -> list[str]:
    # MySQL ignores the case of column names. A name that is taken again is another column.
    folded = {old.lower(): new for old, new in renames.items()}
    staying = {name for name in names if name.lower() not in folded}
    return [new if (new := folded.get(name.lower(), name)) not in staying else name for name in names]


def layouts_of(
    table: Table,
    raw: RawTable,
    shard_name: str,
    declarations: Declarations,
    namer: Namer,
    floor: Floor | None,
    cutoff_ms: int | None,
) -> list[Layout]:
    shard, statements = raw.state.shards[shard_name], declarations.statements(shard_name)
    declaring = [statement for statement in statements if statement.columns]
    spans = {id: span for id, span in shard.schemas.items() if cutoff_ms is None or span.first_ms < cutoff_ms}
    ever_sent = {unescape(name, table.debezium) for id in spans for name in raw.schema(id).names}
    layouts: list[Layout] = []
    for id, span in spans.items():
        schema = raw.schema(id)
        inner = [] if schema.loaded else [item.order for item in declaring if span.first < item.order <= span.last]
        # Rows that have neither a schema nor a statement before them are read as `source` and `ddl` said.
        stated_from = declaring[0].order if declaring else None
        changes = None
        if not schema.columns and (stated_from is None or span.first < stated_from):
            changes = declarations.reading_changes(shard_name)
            cuts = (cut for cut in changes.cuts() if stated_from is None or cut < stated_from)
            inner = sorted({*inner, *(cut for cut in cuts if span.first < cut <= span.last)})
        for low, high in zip([None, *inner], [*inner, None], strict=True):
            part = Span(low or span.first, span.last if high is None else just_below(high), span.first_ms)
            statement = next((item for item in reversed(declaring) if item.order <= part.first), None)
            names = {name if schema.loaded else unescape(name, table.debezium) for name in schema.names}
            between = set(statement.names) if low and high and statement else names
            if not names <= between:
                continue  # in between, the rows had another schema
            layout = _layout(table, shard_name, schema, part, statement, declarations, changes, namer, shard.dialect)
            layout.low, layout.high, layout.hidden = low, high, dict(schema.hidden)
            layout.ops = span.ops
            layout.unlikely = bool((between - names) & ever_sent)
            # A later export with this schema may lie among the events that the floor covers, too.
            if schema.loaded and floor and floor.order <= part.last <= max(floor.order, floor.covers):
                layout.first = layout.last = max(part.last, floor.covers)
            layouts.append(layout)
    rows = sorted((layout for layout in layouts if not layout.key_only), key=lambda layout: layout.last)
    if rows and (later := _after_last_row(rows[-1], declaring, namer)):
        layouts.append(later)
        rows.append(later)
    cut = max(floor.order, floor.covers) if floor else b""
    return [layout for layout in layouts if layout.last >= cut or layout in rows[-1:]]


def _layout(
    table: Table,
    shard: str,
    schema: Schema,
    span: Span,
    statement: Statement | None,
    declarations: Declarations,
    changes: ReadingChanges | None,
    namer: Namer,
    dialect: str | None,
) -> Layout:
    sent, source_types = {column.name: column for column in schema.columns}, dict(schema.source_types)
    fields = list(sent if schema.loaded else schema.names)
    own_name = {name: name if schema.loaded else unescape(name, table.debezium) for name in (*fields, *schema.key)}
    names = namer.name(list(own_name.values()), namer.since(shard, span.last))
    columns, source_names, doubts = {}, {}, {}
    # A scan reads no generated column, so its rows are planned without the database.
    left_out = {} if dialect == "mysql" or (schema.loaded and not table.ddl) else declarations.left_out()
    for name in fields:
        source_name, published = names[own_name[name]]
        if {source_name, published} & left_out.keys() and name not in schema.key:
            continue
        source_names[published] = source_name
        if schema.loaded:
            columns[published] = sent[name]
            continue
        declared = propagated(name, dialect, source_types[name]) if name in source_types and dialect else None
        declared = declared or (statement.columns.get(own_name[name]) if statement else None)
        assumed = not declared and name not in sent
        declared = declared or declarations.column(own_name[name], source_name, published)
        known = dialect or (declarations.dialect() if not sent else "")
        column = read_as(name, sent.get(name), declared, known, table.debezium)
        earlier = changes.at(span.first, own_name[name], source_name, published) if assumed and changes else None
        if isinstance(earlier, ReadingChange):
            column, doubts[published] = replace(column, declared=IN_DOUBT), earlier.error(table.name)
        elif earlier:
            column = earlier
        columns[published] = replace(column, name=name, assumed=assumed)
    key = [names[own_name[name]][1] for name in schema.key]
    absent = {published for published, column in columns.items() if column.name not in schema.names}
    return Layout(
        shard,
        schema.id,
        span.first,
        span.last,
        columns,
        source_names,
        key,
        None,
        None,
        schema.key_only,
        schema.loaded,
        absent,
        described=bool(sent) and not schema.loaded,
        masked={published for published, column in columns.items() if column.name in schema.masked},
        doubts=doubts,
    )


def _after_last_row(last: Layout, statements: list[Statement], namer: Namer) -> Layout | None:
    """Only the differences are taken, since the connector may leave some of the table's columns out."""
    earlier = [statement for statement in statements if statement.order <= last.last]
    if not earlier or earlier[-1] is statements[-1]:
        return None
    before, after = (declared_as_published(last.shard, statement, namer) for statement in (earlier[-1], statements[-1]))
    columns = {name: column for name, column in last.columns.items() if name in after or name not in before}
    source_names = dict(last.source_names)
    anew = {name for item in statements[len(earlier) :] for name in dropped_as_published(last.shard, item, namer)}
    for name, (source_name, column) in after.items():
        was = before[name][1] if name in before else None
        if was is None or (
            name in columns and (name in anew or (was.type, was.digits) != (column.type, column.digits))
        ):
            columns[name], source_names[name] = column, source_name
    if columns.keys() == after.keys():
        columns = {name: columns[name] for name in after}
    return Layout(last.shard, None, statements[-1].order, statements[-1].order, columns, source_names, last.key)


def dropped_as_published(shard: str, statement: Statement, namer: Namer) -> set[str]:
    names = namer.name(list(statement.dropped), namer.since(shard, just_below(statement.order)))
    return {published for _, published in names.values()}


def declared_as_published(shard: str, statement: Statement, namer: Namer) -> dict[str, tuple[str, Column]]:
    names = namer.name(list(statement.columns), namer.since(shard, statement.order))
    return {published: (source, statement.columns[name]) for name, (source, published) in names.items()}
