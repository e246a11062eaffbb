"""The table as its `source` and `ddl` describe it now."""

import logging
from contextlib import suppress

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.connectors.ddl.definitions import read_ddl
from lakefeed.errors import LakefeedError
from lakefeed.lake import paths
from lakefeed.lake.raw import RawTable
from lakefeed.model.types import Definition

_log = logging.getLogger(__name__)

Defined = tuple[Definition, str]  # with its dialect


def stored_definition(table: Table, raw: RawTable) -> Defined | None:
    """From `ddl` and the last answer of `source`. It calls no database."""
    return joined(last_answer(table, raw), from_ddl(table, raw))


def left_out_note(table: Table, raw: RawTable) -> str:
    """Names the source's columns that the lake does not publish, if there are any."""
    defined = None if table.is_wide_column else stored_definition(table, raw)
    left_out = defined[0].left_out() if defined else {}
    return " ".join(f"Column {name!r} is left out: {reason}." for name, reason in left_out.items())


def joined(live: Defined | None, written: Defined | None) -> Defined | None:
    """The database's own word wins. The file adds the columns that the database has dropped."""
    if not (live and written):
        return live or written
    known = {*(column.name for column in live[0].columns), *live[0].generated}
    dropped = tuple(column for column in written[0].columns if column.name not in known)
    added = tuple((dict(written[0].added_values) | dict(live[0].added_values)).items())
    key = live[0].key or written[0].key
    return replace(live[0], columns=live[0].columns + dropped, key=key, added_values=added), live[1]


def from_ddl(table: Table, raw: RawTable) -> Defined | None:
    if not table.ddl:
        return None
    shards = raw.state.shards.values()
    captured = [shard.captured[-1] for shard in shards] + [topic.rpartition(".")[2] for topic in table.topics]
    dialect = next((shard.dialect for shard in shards if shard.dialect), None)
    return read_ddl(table.ddl, list(dict.fromkeys([*captured, table.name])), dialect)


def from_source(table: Table, raw: RawTable) -> tuple[Defined | None, bool]:
    """The definition, and whether the database gave it just now.

    A copy is kept, so that a night's merge does not depend on the database being up.
    """
    from lakefeed.connectors import closing_all, is_relational, open_sources

    if not table.source or not is_relational(table):
        return None, False
    kept = last_answer(table, raw)
    try:
        with closing_all(open_sources(table)) as sources:
            found = sources[0].definition(), sources[0].dialect
    except LakefeedError as error:
        if kept is None and table.ddl is None:
            raise
        _log.warning("using the column types known before: %s", error.cause, extra={"table": table.name})
        return kept, False
    if (copy := without_masked_values(table, found)) != kept:
        with suppress(OSError):  # a reader of the lake may not write to it
            raw.store.write_document(paths.source_definition(table.name), copy)
    return found, True


def last_answer(table: Table, raw: RawTable) -> Defined | None:
    return (
        raw.store.read_document(paths.source_definition(table.name), tuple[Definition, str]) if table.source else None
    )


def without_masked_values(table: Table, defined: Defined) -> Defined:
    """What the lake may store. A masked column's default is the value of many rows, so it becomes an unknown one."""
    if not table.mask:
        return defined
    from lakefeed.transforms.mask import Mask

    (definition, dialect), is_masked = defined, Mask(table).how
    columns = tuple(
        replace(column, default=None, computed_default=True) if column.default and is_masked(column.name) else column
        for column in definition.columns
    )
    added = tuple((name, value) for name, value in definition.added_values if value == "null" or not is_masked(name))
    return replace(definition, columns=columns, added_values=added), dialect
