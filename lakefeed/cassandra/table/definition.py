"""Where a Cassandra table's columns come from, since its messages do not give their types.

They come from the `ddl` file, or else from the lake's copy of the definition in `source`. Scans, polls and verify renew
that copy, and so does ingest when a change names a column that the copy lacks. Planning only reads it.
"""

from collections.abc import Collection

from lakefeed.cassandra.cql.ddl import read_table
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.config import Table
from lakefeed.errors import NotReady, TableStopped, UsageError
from lakefeed.lake import paths
from lakefeed.lake.merged import OWN_COLUMNS
from lakefeed.lake.store import Store


class _SourceCopy(CqlTable, frozen=True):
    """The lake's copy. Whoever needs only the definition reads it as a `CqlTable`."""

    not_in_source: tuple[str, ...] = ()  # columns that changes had named, and that the source did not have


def stored_cql_definition(table: Table, store: Store, sent: Collection[str]) -> CqlTable:
    """It calls no database. `sent` are the columns that changes have named, all of which the definition must have."""
    definition = from_file(table) if table.ddl else store.read_document(paths.cql_definition(table.name), CqlTable)
    if definition is None:
        raise _not_copied(table, "its definition")
    if unknown := _unknown_columns(table, definition, sent):
        copy = None if table.ddl else store.read_document(paths.cql_definition(table.name), _SourceCopy)
        if copy and not set(unknown) <= set(copy.not_in_source):
            raise _not_copied(table, f"the definition of {', '.join(unknown)}")
        raise TableStopped(
            f"Changes of {table.name} have the columns {', '.join(unknown)}, "
            f"which its {'`ddl`' if table.ddl else 'source'} lacks.",
            f"Bring that up to date; or, if they were dropped, set `renames: {{{unknown[0]}: null}}`.",
        )
    return require_usable(table, definition)


def copy_if_behind(table: Table, store: Store, sent: Collection[str]) -> None:
    """Asks the source if the lake has no copy of the definition, or one that lacks some of the `sent` columns."""
    if table.ddl:
        return
    path = paths.cql_definition(table.name)
    stored = store.read_document(path, CqlTable)
    if stored and not _unknown_columns(table, stored, sent):
        return
    with CassandraCluster(table.source[0], table.cassandra) as cluster:
        found = cluster.describe()
    missing = tuple(_unknown_columns(table, found, sent))
    store.write_document(path, _SourceCopy(found.columns, found.default_ttl, found.dropped, missing))


def definition_of(table: Table, store: Store) -> CqlTable:
    """For a job that may call the source, but does so only if the lake has no copy yet."""
    copy_if_behind(table, store, ())
    return stored_cql_definition(table, store, ())


def _unknown_columns(table: Table, definition: CqlTable, sent: Collection[str]) -> list[str]:
    return sorted({*sent} - {*definition.by_name, *definition.dropped, *table.renames})


def _not_copied(table: Table, what: str) -> NotReady:
    return NotReady(
        f"{table.name} waits for ingest to copy {what} from its `source`.",
        "Run `lakefeed ingest --drain` while the source can be reached, or give the table a `ddl` file.",
    )


def describe(table: Table, store: Store, cluster: CassandraCluster) -> CqlTable:
    """Asks the source, and stores the answer as the lake's copy."""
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
        "poll.columns": table.poll.columns if table.poll else [],
    }
    for setting, columns in named.items():
        if strangers := [name for name in columns if name not in {column.name for column in definition.cells}]:
            raise UsageError(
                f"`cassandra.{setting}` of {table.name} names {strangers[0]}, which is not a column outside its key.",
                f"Choose from {', '.join(column.name for column in definition.cells)}.",
            )
    return definition
