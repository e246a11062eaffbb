"""Remembers which servers a table's `source` has led to, so that `heal` notices when it leads to a copy."""

from collections.abc import Iterable
from contextlib import closing

from lakefeed.config import Table
from lakefeed.connectors import Source, open_sources
from lakefeed.lake import paths
from lakefeed.lake.store import Store


def known_identities(store: Store, table: Table) -> dict[str, str]:
    return store.read_document(paths.source_identities(table.name), dict[str, str]) or {}


def identities_of(sources: Iterable[Source]) -> dict[str, str]:
    """By the place of the URL in `source` and the server's id. A replica or a successor may have another such id."""
    found = {}
    for index, source in {(own.root or own).index: own for own in sources}.items():
        with closing(source):
            identity = source.identity()
        if identity.unique_id:
            found[f"{index}/{identity.server_id}"] = identity.unique_id
    return found


def accept_identities(store: Store, table: Table, sources: Iterable[Source]) -> None:
    """Loading or repairing a table from a server says that it is the right one."""
    known = known_identities(store, table)
    if (now := known | identities_of(sources)) != known:
        store.write_document(paths.source_identities(table.name), now)


def note_first_identities(store: Store, table: Table) -> None:
    if store.read(paths.source_identities(table.name)) is None:
        store.write_document(paths.source_identities(table.name), identities_of(open_sources(table)))
