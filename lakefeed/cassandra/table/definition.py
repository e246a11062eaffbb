"""Where a Cassandra table's columns come from: its messages do not say enough."""

from collections.abc import Collection

from lakefeed.cassandra.cql.ddl import read_table
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.config import Table
from lakefeed.errors import TableStopped, UsageError
from lakefeed.lake import paths
from lakefeed.lake.merged import OWN_COLUMNS
from lakefeed.lake.store import Store


def definition_of(table: Table, store: Store, sent: Collection[str] = ()) -> CqlTable:
    """`sent` are the columns that changes have named. The source is asked again only when one of them is new."""

    def unknown(definition: CqlTable) -> list[str]:
        return sorted({*sent} - {*definition.by_name, *definition.dropped, *table.renames})

    if table.ddl:
        definition = from_file(table)
    elif (stored := store.read_document(paths.cql_definition(table.name), CqlTable)) and not unknown(stored):
        definition = stored
    else:
        with CassandraCluster(table.source[0], table.cassandra) as cluster:
            definition = describe(table, store, cluster)
    if names := unknown(definition):
        raise TableStopped(
            f"Changes of {table.name} have the columns {', '.join(names)}, "
            f"which its {'`ddl`' if table.ddl else 'source'} lacks.",
            f"Bring that up to date; or, if they were dropped, set `renames: {{{names[0]}: null}}`.",
        )
    return require_usable(table, definition)


def describe(table: Table, store: Store, cluster: CassandraCluster) -> CqlTable:
    """Asks the source, and keeps the answer for the merges."""
    definition = require_usable(table, cluster.describe())
    if table.ddl and from_file(table).columns != definition.columns:
        raise TableStopped(f"{table.ddl} is not how {cluster.name} is defined.", "Remove `ddl`; `source` is enough.")
    if store.read_document(paths.cql_definition(table.name), CqlTable) != definition:
        store.write_document(paths.cql_definition(table.name), definition)
    return definition


def from_file(table: Table) -> CqlTable:
    assert table.ddl
    try:
        text = table.ddl.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {table.ddl}: {error}.", f"Check `ddl` of {table.name}.") from None
    names = [url.rpartition("/")[2] for url in table.source] + [topic.rpartition(".")[2] for topic in table.topics]
    return read_table(text, [*names, table.name], str(table.ddl))


def require_usable(table: Table, definition: CqlTable) -> CqlTable:
    if definition.counters and table.topics:
        raise TableStopped(
            f"{table.name} has the counter {definition.counters[0]}, whose value no connector sends.",
            "Remove `topics`, and keep the table up to date with `cassandra.poll`.",
        )
    names = [name.lower() for name in (*definition.by_name, *OWN_COLUMNS.names, "_deleted", "_expires")]
    if clashes := [name for name in definition.by_name if names.count(name.lower()) > 1]:
        raise TableStopped(
            f"The column {clashes[0]} of {table.name} has the name of another, or of one of lakefeed's own.",
            "Delta ignores case in names. Copy the source to a table with other names.",
        )
    named = {
        "as_json": table.cassandra.as_json,
        "poll.columns": table.cassandra.poll.columns if table.cassandra.poll else [],
    }
    for setting, columns in named.items():
        if strangers := [name for name in columns if name not in {column.name for column in definition.cells}]:
            raise UsageError(
                f"`cassandra.{setting}` of {table.name} names {strangers[0]}, which is not a column outside its key.",
                f"Choose from {', '.join(column.name for column in definition.cells)}.",
            )
    return definition
