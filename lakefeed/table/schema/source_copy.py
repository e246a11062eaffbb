"""The one step that asks `source` for a table's definition, and stores the answer in the lake with its time.

The jobs that may talk to the database call it: `ingest`, `snapshot` and `verify`. Everything else reads the copy.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from lakefeed import clock
from lakefeed.config import Table
from lakefeed.connectors import closing_all, connector_for, is_relational, open_sources, parse_address
from lakefeed.connectors.address import fits
from lakefeed.connectors.catalog import TableCatalog, changes_between
from lakefeed.errors import LakefeedError, explained
from lakefeed.lake.definitions import LOG_LOCK, KnownRows, SourceCopy, StoredDefinitions
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.model.types import Definition
from lakefeed.table.schema.catalogs import read_catalogs
from lakefeed.table.schema.copy_age import known_rows
from lakefeed.table.schema.declarations import Declarations
from lakefeed.transforms.masked_definitions import hashed_values, without_masked_values

_log = logging.getLogger(__name__)

_KEPT_CHANGES = 100


class SourceAnswer(NamedTuple):
    definition: Definition
    dialect: str
    catalogs: dict[str, TableCatalog]


DefinitionReader = Callable[[Table], SourceAnswer]


def ask_source(table: Table) -> SourceAnswer:
    """Connects to the database. The first shard's definition speaks for the table."""
    with closing_all(open_sources(table)) as sources:
        definition = sources[0].definition()
        # Its parts come from several statements, and one from each side of a migration would fit no rows.
        while (again := sources[0].definition(fresh=True)) != definition:
            definition = again
        return SourceAnswer(definition, sources[0].dialect, read_catalogs(table, sources))


def copy_source_definition(table: Table, raw: RawTable, ask: DefinitionReader = ask_source) -> LakefeedError | None:
    """Does nothing for a table without a relational `source`. It blocks for as long as the database takes.

    A failure is logged and returned, and leaves the last copy in place. Planning decides whether that is new enough.
    """
    if not is_relational(table):
        return None
    try:
        store_copy(raw.store, table, read_copy(table, known_rows(raw), ask))
    except (LakefeedError, OSError) as error:  # `verify` may have no right to write to the lake
        failure = explained(error)
        warn_not_copied(table, failure.cause)
        return failure
    return None


def read_copy(table: Table, known: KnownRows, ask: DefinitionReader) -> SourceCopy:
    """`known` must have been taken before this call."""
    read_ms = clock.now_ms()
    definition, dialect, catalogs = ask(table)
    hashed = hashed_values(table, definition, {})
    return SourceCopy(without_masked_values(table, definition), dialect, hashed, read_ms, known, catalogs)


def store_copy(store: Store, table: Table, copy: SourceCopy) -> None:
    stored = StoredDefinitions(store, table)
    last = stored.source_copy
    if last is None:
        stored.write_source_copy(copy)
        return
    was_asked_since = copy.read_ms < last.read_ms <= clock.now_ms()  # by another process
    if not was_asked_since:
        copy = _with_unsent_changes(table, last, copy)
    if (last.definition, last.dialect, last.hashed) == (copy.definition, copy.dialect, copy.hashed):
        # The process that asked later may have looked at raw earlier. The same answer speaks for the rows of both.
        earlier, later = (copy, last) if was_asked_since else (last, copy)
        known = earlier.known_rows if _is_ahead(earlier.known_rows, later.known_rows) else later.known_rows
        stored.write_source_copy(replace(later, known_rows=known))
        return
    if was_asked_since:
        return
    # Both definitions must be in the log, or the change would not show. The last may not be there yet.
    with LOG_LOCK:
        raw = RawTable(store, table.name)
        _log_definition(table, raw)
        stored.write_source_copy(copy)
        _log_definition(table, raw)


def warn_not_copied(table: Table, cause: str) -> None:
    _log.warning("the definition in `source` was not copied: %s", cause, extra={"table": table.name})


def _with_unsent_changes(table: Table, last: SourceCopy, copy: SourceCopy) -> SourceCopy:
    """A shard that did not answer keeps its last catalog, so that the next one shows all that happened since."""
    catalogs, unsent = dict(copy.catalogs), list(last.unsent)
    for place in catalogs.keys() & last.catalogs.keys():
        if not catalogs[place].read_ms:
            catalogs[place] = last.catalogs[place]
        elif last.catalogs[place].read_ms:
            unsent += changes_between(last.catalogs[place], catalogs[place], connector_for(copy.dialect).ddl)
    connector, now_ms = connector_for(copy.dialect), max((own.read_ms for own in catalogs.values()), default=0)
    if connector.access and connector.access.notes_dropped_shards:
        for place, old in last.catalogs.items():
            if place not in catalogs and old.read_ms and _is_in_source(table, old):
                unsent += changes_between(old, TableCatalog(old.name, old.index, now_ms, {}), connector.ddl)
    return replace(copy, catalogs=catalogs, unsent=unsent[-_KEPT_CHANGES:])


def _is_in_source(table: Table, catalog: TableCatalog) -> bool:
    urls = table.source[catalog.index or 0 :][:1]
    return any(fits(parse_address(url).name, catalog.name) for url in urls)


def _is_ahead(one: KnownRows, other: KnownRows) -> bool:
    """True if `one` has all the rows of `other`, and more."""
    orders, others = one.place.orders, other.place.orders
    has_all = all(orders.get(shard, b"") >= order for shard, order in others.items())
    return one.place.generation == other.place.generation and has_all and orders != others


def _log_definition(table: Table, raw: RawTable) -> None:
    with suppress(LakefeedError):  # a `ddl` file that cannot be read is for the merge to report
        Declarations(table, raw).record()
